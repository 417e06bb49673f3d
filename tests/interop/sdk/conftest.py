"""The fixtures: `library` is each library in turn, and `connect` gives one of its clients."""

import contextlib
import functools

import pytest

import cluster as servers
import secured_cluster
from sdk.driver import Client, Driver
from sdk.library import FEATURES, all_libraries
from sdk.proxy import Proxy

OPTIONS = ("--allow-origin", "*")


@pytest.fixture(scope="package")
def sdk_cluster():
    with servers.trefoil(*OPTIONS, hop=True) as nodes:
        yield nodes


@pytest.fixture
def cluster(sdk_cluster):
    return sdk_cluster


@pytest.fixture
def own_cluster():
    with servers.trefoil(*OPTIONS, hop=True) as nodes:
        yield nodes


@pytest.fixture(scope="package")
def secured():
    with secured_cluster.start(*OPTIONS) as started:
        yield started


@pytest.fixture(scope="session", params=all_libraries(), ids=lambda library: library.name)
def library(request):
    return request.param


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        library = item.callspec.params["library"]
        for feature in mark.args:
            assert feature in FEATURES
            if reason := library.cannot.get(feature):
                pytest.skip(f"{library.name} lacks {feature}: {reason}")


@pytest.fixture(scope="session")
def idle_driver(library):
    """Gives the library's driver, or a new one if a scenario has left it stuck."""
    command = functools.cache(library.command)
    drivers = []

    def get():
        if drivers and drivers[0].busy:
            drivers.pop().close()
        if not drivers:
            drivers.append(Driver(command()))
        return drivers[0]

    yield get
    for driver in drivers:
        driver.close()


@pytest.fixture
def connect(request, library, idle_driver, stack):
    """Connects to the first that answers of some nodes or addresses."""
    if "own_cluster" in request.fixturenames:
        request.getfixturevalue("own_cluster")  # So that it outlives the clients.
    driver = idle_driver()
    with contextlib.ExitStack() as clients:

        def connect(*nodes, **options):
            addresses = [n if isinstance(n, str) else library.address(n) for n in nodes]
            return clients.enter_context(contextlib.closing(Client(driver, addresses, **options)))

        yield connect


@pytest.fixture
def proxy(library, a, stack):
    """Leads to broker `a`."""
    return stack.enter_context(contextlib.closing(Proxy(library.port(a))))


@pytest.fixture
def topic(name):
    return f"{name}/t"
