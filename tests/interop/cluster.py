"""Starts the servers that scenarios run against: three brokers, or one server of another make."""

import contextlib
import functools
import json
import os
import socket
import ssl
import subprocess
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
ROOT = Path(__file__).resolve().parents[2]
# Seconds for anything that should happen at once. Only a failure waits this long.
PATIENCE = float(os.environ.get("INTEROP_PATIENCE", "30"))


def unique():
    """A name that no other scenario uses, valid in every protocol."""
    return f"n{uuid.uuid4().hex[:12]}"


def eventually(condition, what):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def free_ports(count):
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [holder.getsockname()[1] for holder in holders]


@functools.cache
def programs():
    """The folder of Trefoil's commands, which are built unless TREFOIL_BIN names it."""
    if given := os.environ.get("TREFOIL_BIN"):
        return Path(given)
    build = ["cargo", "build", "--locked", "--workspace", "--bins"]
    build.append("--message-format=json-render-diagnostics")
    messages = subprocess.run(build, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    paths = (json.loads(line).get("executable") for line in messages.splitlines())
    return Path(next(filter(None, paths))).parent


@contextlib.contextmanager
def running(*command, **options):
    """A process that is killed when the block ends."""
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@dataclass
class Node:
    """Where clients connect."""

    port: int
    websocket_port: int
    process: subprocess.Popen | None = None
    hop_port: int | None = None
    # The authority of its certificate, if it has one. Clients then connect by TLS.
    ca: Path | None = None
    host: str = HOST
    folder: str | None = None
    # The files of a certificate and its key, which clients then present.
    identity: tuple[Path, Path] | None = None

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def hop_address(self):
        return f"{self.host}:{self.hop_port}"

    def tls(self):
        """A client's TLS settings, or None for plaintext."""
        context = self.ca and ssl.create_default_context(cafile=self.ca)
        if self.identity:
            context.load_cert_chain(*self.identity)
        return context

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self, stack):
        """Kills it, and starts it again on the same folder until the stack is closed."""
        self.kill()
        stack.enter_context(running(*self.process.args, cwd=self.folder))

    def report(self, *options, commands=None):
        """What `trefoil cluster` says here, or nothing while the broker does not answer."""
        command = [(commands or programs()) / "trefoil", "cluster", "--json", self.address]
        done = subprocess.run([*command, *options], capture_output=True, timeout=PATIENCE)
        return json.loads(done.stdout or "{}")

    def links(self):
        assert self.process.poll() is None, f"the broker at {self.address} has exited"
        return sum(peer["state"] == "linked" for peer in self.report().get("brokers", []))


@contextlib.contextmanager
def trefoil(*options, hop=False):
    """Three linked brokers. Their logs are printed at the end, and a crash is a failure."""
    ports = free_ports(6)
    nodes = [Node(ports[i], ports[i], hop_port=ports[i + 3] if hop else None) for i in range(3)]
    shared = ["--network", unique(), *options, "-b", *(node.address for node in nodes)]
    with tempfile.TemporaryDirectory(prefix="interop-") as scratch:
        log = Path(scratch, "log")
        try:
            with contextlib.ExitStack() as stack:
                output = stack.enter_context(log.open("ab"))
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                for node in nodes:
                    command = [programs() / "broker", node.port, *shared]
                    command += ["--hop", node.hop_port] if hop else []
                    node.folder = scratch
                    node.process = stack.enter_context(running(*command, cwd=scratch, **streams))
                eventually(lambda: all(node.links() == 2 for node in nodes), "the brokers to link")
                yield nodes
                spared = [node for node in nodes if node.process.returncode is None]
                assert all(node.process.poll() is None for node in spared), "a broker crashed"
        finally:
            print(text := log.read_text(errors="replace"))
        assert "panicked" not in text


@contextlib.contextmanager
def other_server(kind):
    """Mosquitto or RabbitMQ, which stands for all three brokers."""
    script = ROOT / "bench/servers.sh"
    ports = free_ports({"mosquitto": 2, "rabbitmq": 3}[kind])
    with tempfile.TemporaryDirectory(prefix="interop-") as scratch:
        try:
            subprocess.run([script, "start", scratch, kind, *map(str, ports)], check=True)
            yield [Node(ports[0], ports[1])] * 3
        finally:
            subprocess.run([script, "stop", scratch], check=True)
