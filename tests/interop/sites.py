"""Brokers that a scenario stops, wipes and starts as an operator would, and `trefoil`."""

import contextlib
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from cluster import HOST, PATIENCE, Node, eventually, free_ports, programs, running, unique
from secured_cluster import request


def tool(*words, status=0, **options):
    """Runs `trefoil`, and checks its exit status."""
    command = [programs() / "trefoil", *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE, **options)
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def ask(node, *words, **options):
    """What a command says in JSON."""
    return json.loads(tool(*words, "-b", node.address, "--json", **options).stdout)


def rest(node, method, path, body=None, login=None, status=200):
    answer = request(node, login, method, path, body if body is None else json.dumps(body))
    assert status is None or answer.status == status, answer.text
    return answer


def stored(node, topic):
    """Every record of a topic, by partition and offset."""
    lines = tool("topics", "read", topic, "-b", node.address, "--json").stdout.splitlines()
    return sorted(map(json.loads, lines), key=lambda it: (it["partition"], it["offset"]))


def write(node, topic, lines, *options):
    text = "".join(f"{line}\n" for line in lines)
    tool("topics", "write", topic, "-b", node.address, *options, input=text)


def series(node, login=None):
    """Prometheus's samples, each by its name and labels."""
    lines = rest(node, "GET", "/metrics", login=login).text.splitlines()
    samples = (re.fullmatch(r"trefoil_(.*) (\S+)", line) for line in lines)
    return {it[1]: float(it[2]) for it in samples if it}


class Site:
    """One network. Each broker has a data folder and a log of its own."""

    def __init__(self, stack, count=3):
        self.stack, self.name = stack, unique()
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="interop-")))
        self.nodes = [Node(port, port) for port in free_ports(count)]
        stack.callback(self.check_logs)
        self.start(*self.nodes)

    def __iter__(self):
        return iter(self.nodes)

    @property
    def addresses(self):
        return ",".join(node.address for node in self.nodes)

    def start(self, *nodes):
        for node in nodes:
            output = self.stack.enter_context((self.folder / f"{node.port}.log").open("ab"))
            words = [node.port, "--network", self.name, "--data-dir", self.data(node)]
            words += ["-b", *(f"{HOST}:{other.port}" for other in self.nodes)]
            command = running(programs() / "broker", *words, stdout=output, stderr=output)
            node.process = self.stack.enter_context(command)
        up = [node for node in self.nodes if node.process.poll() is None]
        eventually(
            lambda: all(self.serves(node, len(up) - 1) for node in up), "the brokers to link"
        )

    @staticmethod
    def serves(node, peers):
        states = [it["state"] for it in node.report().get("brokers", [])]
        return "serving" in states and states.count("linked") >= peers

    def data(self, node):
        return self.folder / f"data-{node.port}"

    def lose(self, *nodes):
        """Kills brokers, and their disks with them."""
        for node in nodes:
            node.kill()
        for node in nodes:
            shutil.rmtree(self.data(node))

    def log(self, node):
        return (self.folder / f"{node.port}.log").read_text(errors="replace")

    def await_health(self):
        def is_well():
            done = tool("cluster", "check", "-b", self.nodes[0].address, status=None)
            self.last_check = done.stdout
            return done.returncode == 0

        try:
            eventually(is_well, "`trefoil cluster check` to pass")
        finally:
            print(self.last_check)

    def check_logs(self):
        for node in self.nodes:
            with contextlib.suppress(FileNotFoundError):
                print(f"--- {node.address}\n{self.log(node)[-6000:]}")
                assert "panicked" not in self.log(node)
