"""A server with no login serves only private addresses, and those that it is told of.

Each scenario has a network namespace of its own. There the address that a client dials decides
which one it comes from, so that unmodified clients can play other machines.
"""

import os
import shutil
import subprocess
import sys

import pytest

from cluster import PATIENCE, eventually, programs, running

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs network namespaces")

# The address to dial, for each address to come from.
PUBLIC, NAMED, ALLOWED, PRIVATE = (f"192.0.2.{number}" for number in range(1, 5))
SOURCES = {
    PUBLIC: "203.0.113.9",
    NAMED: "203.0.113.5",
    ALLOWED: "198.51.100.7",
    PRIVATE: "10.1.1.1",
}
HOP = """
import socket, sys
with socket.create_connection((sys.argv[1], 7001)) as hop:
    print(hop.makefile("rb").read1(4096))
"""
AMQP = "import pika, sys; pika.BlockingConnection(pika.ConnectionParameters(sys.argv[1], 7000))"


class Namespace:
    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        as_user = ["--map-root-user"] if os.geteuid() else []
        holder = ["unshare", "--net", *as_user, "sh", "-c", "echo; exec cat"]
        holder = stack.enter_context(
            running(*holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout.readline(), "it needs root, or user namespaces"
        self._enter = ["nsenter", f"--target={holder.pid}", "--net"]
        self._enter += ["--user", "--preserve-credentials"] if as_user else []
        lines = ["link set lo up"]
        for dialled, source in SOURCES.items():
            lines += [
                f"address add {source} dev lo",
                f"route add local {dialled} dev lo src {source}",
            ]
        ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
        assert self.run(ip, "-batch", "-", text="\n".join(lines)).returncode == 0

    def run(self, *command, text=""):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": PATIENCE}
        return subprocess.run([*self._enter, *command], input=text, text=True, **options)

    def serve(self, program, port, *options):
        """Returns its log's path, once it listens."""
        log = self._folder / f"{port}.log"
        output = self._stack.enter_context(log.open("w"))
        command = [*self._enter, programs() / program, port, "--bind", "0.0.0.0", *options]
        self._stack.enter_context(running(*command, cwd=self._folder, stderr=output))
        eventually(lambda: "listening on" in log.read_text(), "it to listen")
        return log


@pytest.fixture
def namespace(stack, tmp_path):
    return Namespace(stack, tmp_path)


def clients(host):
    return {
        "native": [programs() / "subscriber", "bob", host, "7000"],
        "udp": [programs() / "subscriber", "bob", host, "7000", "--udp"],
        "grpc": [programs() / "trefoil", "cluster", f"{host}:7000"],
        "http": ["curl", "-sS", "--noproxy", "*", "--fail-with-body", f"http://{host}:7000/topics"],
        "mqtt": ["mosquitto_pub", "-V", "5", "-h", host, "-p", "7000", "-t", "t", "-n", "-q", "1"],
        "amqp": [sys.executable, "-c", AMQP, host],
    }


def test_a_broker_refuses_public_addresses_in_every_protocol(namespace):
    options = ["--hop", "7001", "-b", f"{SOURCES[NAMED]}:9", "--allow-from", "198.51.100.0/24"]
    log = namespace.serve("broker", 7000, *options)
    for protocol, command in clients(PUBLIC).items():
        done = namespace.run(*command)
        assert done.returncode, protocol
        # Mosquitto's tools do not show the reason's text.
        assert ("authorized" if protocol == "mqtt" else "--allow-from") in done.stdout, protocol
    assert "--allow-from" in namespace.run(sys.executable, "-c", HOP, PUBLIC).stdout
    assert any(SOURCES[PUBLIC] in it and "--allow-from" in it for it in log.read_text().split("\n"))

    for host in (NAMED, ALLOWED, PRIVATE, SOURCES[PUBLIC]):
        for protocol, command in clients(host).items():
            done = namespace.run(*command)
            assert done.returncode == 0, (host, protocol, done.stdout)


def test_a_stranger_can_neither_link_nor_register(namespace):
    first = namespace.serve("broker", 7000)
    directory = namespace.serve("directory", 9000)
    second = namespace.serve("broker", 7002, "-b", f"{PUBLIC}:7000", "-d", f"{PUBLIC}:9000")
    for log in (first, directory, second):
        eventually(lambda log=log: "--allow-from" in log.read_text(), "the refusal to be logged")
    assert "linked to" not in first.read_text()


def test_a_broker_with_the_secret_links_from_anywhere(namespace, tmp_path):
    (tmp_path / "secret").write_text("a secret that is long enough for any cluster")
    first = namespace.serve("broker", 7000, "--cluster-secret-file", "secret")
    namespace.serve("broker", 7002, "-b", f"{PUBLIC}:7000", "--cluster-secret-file", "secret")
    eventually(lambda: "linked to" in first.read_text(), "the brokers to link")
    assert namespace.run(*clients(PUBLIC)["http"]).returncode
