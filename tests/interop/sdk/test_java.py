"""The Java library's example, and the tests that are its own."""

import contextlib
import os
import re
import shutil
import subprocess
import textwrap
import threading

import pytest

from cluster import PATIENCE
from sdk.libraries.java import HOME, QUICK, java, library_path
from sdk.proxy import Proxy
from secured_cluster import trefoil


def cases(suite):
    return re.findall(r"public void (\w+)\(\)", (HOME / f"tests/{suite}.java").read_text())


def test_the_readme_shows_the_example():
    shown = re.search(r"```java\n(.*?)```", (HOME / "README.md").read_text(), re.DOTALL)[1]
    assert textwrap.indent(shown, "    ") in (HOME / "examples/Tour.java").read_text()


def test_the_example_runs_on_the_jar_outside_the_checkout(own_cluster, tmp_path):
    jar, protobuf = library_path().split(":")
    shutil.copy(jar, tmp_path)
    shutil.copy(HOME / "examples/Tour.java", tmp_path)
    tour = ["java", *QUICK, "-cp", f"trefoil.jar:{protobuf}", "Tour.java", own_cluster[0].address]
    output = subprocess.check_output(tour, cwd=tmp_path, text=True, timeout=3 * PATIENCE)
    assert output.splitlines() == [
        "plant/press/heat: 71.5",
        "stored: Position[partition=0, offset=0]",
        "billed: 2 pumps",
    ]


def run_case(suite, case, node, topic, commands=None, **variables):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        contextlib.closing(Proxy(node.port)) as proxy,
        subprocess.Popen(
            [*java(), suite, case, proxy.address, topic], env=os.environ | variables, **pipes
        ) as process,
    ):
        commands = {"cut": proxy.cut, "mute": proxy.mute, **(commands or {})}
        deadline = threading.Timer(3 * PATIENCE, process.kill)
        deadline.start()
        try:
            for line in process.stdout:
                commands[line.strip()]()
                print("done", file=process.stdin, flush=True)
            assert process.wait() == 0
        finally:
            deadline.cancel()
            process.kill()


@pytest.mark.parametrize("case", cases("Cases"))
def test_case(case, a, topic):
    run_case("Cases", case, a, topic)


@pytest.mark.parametrize("case", cases("SecuredCases"))
def test_secured_case(case, secured, name):
    rights = [name, f"{name}/#"]
    user, password = secured.add_user(publish=rights, subscribe=rights)

    def withdraw():
        trefoil("user", "add", user, "--file", secured.users_file, input=password)
        secured.reload()

    variables = {"CA": secured.ca, "NAME": user, "PASSWORD": password}
    run_case("SecuredCases", case, secured.nodes[0], name, {"withdraw": withdraw}, **variables)
