"""The frameworks in programs/, and a Mosquitto bridge, before and after a broker is killed."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from cluster import HOST, PATIENCE, ROOT, Node, eventually, free_ports, running

FOLDER = Path(__file__).with_name("programs")
LAPIN = ["--locked", "--quiet", "--manifest-path", FOLDER / "lapin/Cargo.toml"]
LAPIN += ["--target-dir", ROOT / "target/interop/lapin"]
CELERY = [sys.executable, FOLDER / "celery_app.py"]
PROGRAMS = {
    "celery": CELERY,
    "celery-quorum": ["env", "QUORUM=1", *CELERY],
    "aio-pika": [sys.executable, FOLDER / "aio_pika_app.py"],
    "faststream": [sys.executable, FOLDER / "faststream_app.py"],
    "dramatiq": [sys.executable, FOLDER / "dramatiq_app.py"],
    "nestjs": ["node", FOLDER / "nest_app.js"],
    "amqp-connection-manager": ["node", FOLDER / "connection_manager_app.js"],
    "lapin": ["cargo", "run", *LAPIN, "--"],
    "mqtt.js": ["node", FOLDER / "mqtt_js_app.js"],
}


def environment(name, *nodes):
    brokers = ",".join(node.address for node in nodes)
    return os.environ | {"NAME": name, "BROKERS": brokers, "C_FORCE_ROOT": "1"}


@contextlib.contextmanager
def serving(command, env):
    """Its own process group ends with it, since a worker has children."""
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with running(*command, "serve", env=env, **options) as server:
        try:
            assert "ready\n" in iter(server.stdout.readline, ""), "the server did not start"
            yield server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_works_and_goes_on_when_a_broker_dies(own_cluster, name, program):
    a, b, c = own_cluster
    command = PROGRAMS[program]

    def call():
        subprocess.run(
            [*command, "call"], env=environment(name, c), check=True, timeout=4 * PATIENCE
        )

    # A server that takes several addresses starts at the broker that dies.
    with serving(command, environment(name, a, b)) as server:
        call()
        a.kill()
        call()
        assert server.poll() is None


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def test_a_mosquitto_bridge_carries_each_message_once_both_ways(own_cluster, mqtt, stack, tmp_path):
    a, b, c = own_cluster
    edge = Node(*free_ports(1) * 2)
    settings = f"""listener {edge.port} {HOST}
allow_anonymous true
connection up
address {a.address} {b.address}
restart_timeout 1
topic site/# both 1
"""
    (tmp_path / "edge.conf").write_text(settings)
    mosquitto = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    stack.enter_context(running(mosquitto, "-c", tmp_path / "edge.conf"))
    eventually(lambda: is_listening(edge.port), "Mosquitto to start")
    low, high = mqtt(edge), mqtt(c)

    def exchange(round):
        below, above = mqtt(edge).subscribe("site/#"), mqtt(c).subscribe("site/#")
        # Retained, so that they cross though the bridge may not be up yet.
        high.publish(f"site/down/{round}", b"down" + round.encode(), retain=True)
        low.publish(f"site/up/{round}", b"up" + round.encode(), retain=True)
        wanted = {b"down" + round.encode(), b"up" + round.encode()}
        for reader in (below, above):
            seen = set()
            while not wanted <= seen:
                seen.add(reader.take().payload)
        # Once each end has had the other's mark, nothing earlier is on its way.
        for first, second in ((below, above), (above, below)):
            second.publish("site/mark", b"mark")
            first.until(b"mark")
            second.until(b"mark")
        numbers = [b"%d" % number for number in range(20)]
        for sender in (low, high):
            for number in numbers:
                sender.publish("site/count", number)
            assert below.payloads(20) == above.payloads(20) == numbers
        low.publish("site/end", b"end")
        assert below.until(b"end") == above.until(b"end") == []
        assert mqtt(c).subscribe(f"site/up/{round}").take().retain
        assert mqtt(edge).subscribe(f"site/down/{round}").take().retain

    exchange("1")
    a.kill()
    exchange("2")
