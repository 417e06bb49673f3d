"""The fixtures: `a`, `b` and `c` are three brokers, and `mqtt` and `amqp` connect to one."""

import contextlib
import signal

import pytest

import browser
import cluster as servers
import kafka_client
import secured_cluster
import web_page
from amqp_client import Channel
from mqtt_client import Client
from sites import Site

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def pytest_addoption(parser):
    parser.addoption("--against", choices=("mosquitto", "rabbitmq"), help="run it, not Trefoil")


def interrupt(_number, _frame):
    """Ends the run through the fixtures' clean-up, which a second signal must not cut short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def pytest_sessionstart(session):
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    if not session.config.getoption("against"):
        servers.programs()  # The build does not count against the first scenario's time.


def pytest_collection_modifyitems(config, items):
    if other := config.getoption("against"):
        chosen = [
            item
            for item in items
            if item.get_closest_marker(other) and not item.get_closest_marker("trefoil_only")
        ]
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = chosen


# A debug broker with many durable topics is never idle, so no cluster outlives its file.
@pytest.fixture(scope="module")
def cluster(pytestconfig):
    other = pytestconfig.getoption("against")
    with servers.other_server(other) if other else servers.trefoil() as nodes:
        yield nodes


@pytest.fixture
def own_cluster():
    """Three brokers that the scenario may kill."""
    with servers.trefoil() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def secured():
    """Three brokers with TLS, a secret and users."""
    with secured_cluster.start() as started:
        yield started


@pytest.fixture
def a(cluster):
    return cluster[0]


@pytest.fixture
def b(cluster):
    return cluster[1]


@pytest.fixture
def c(cluster):
    return cluster[2]


@pytest.fixture
def name():
    return servers.unique()


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def site(stack):
    """Starts a network of so many brokers."""
    return lambda count=3: Site(stack, count)


@pytest.fixture
def mqtt(request, stack):
    """Connects in the dialect that the scenario is parametrized with, or in 5 over TCP."""
    version, transport = getattr(request, "param", "5-tcp").split("-")

    def connect(node, **options):
        return stack.enter_context(contextlib.closing(Client(node, version, transport, **options)))

    return connect


@pytest.fixture
def amqp(stack):
    """Opens a connection with one channel."""

    def connect(node, **options):
        return stack.enter_context(contextlib.closing(Channel(node, **options)))

    return connect


@pytest.fixture
def kafka(stack):
    """Starts a consumer of a group."""

    def connect(*arguments, **options):
        return stack.enter_context(contextlib.closing(kafka_client.Consumer(*arguments, **options)))

    return connect


@pytest.fixture(scope="module")
def engine():
    with browser.launched() as started:
        yield started


@pytest.fixture
def web(engine, stack):
    """Opens a broker's web console."""

    def connect(node, **options):
        return stack.enter_context(web_page.console(engine, node, **options))

    return connect
