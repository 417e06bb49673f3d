"""Trefoil's own commands, which are also the Rust client."""

import contextlib
import functools
import re
import socket
import subprocess

from access.native import Native
from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from cluster import HOST, PATIENCE, Node, eventually, free_ports, programs, running
from secured_cluster import client_options, environment


class Command(Visitor):
    """Its output goes to a log in the cluster's folder."""

    process = None

    @functools.cached_property
    def log(self):
        return self.secured.folder / f"{self.mark}.log"

    def start(self, program, *words, env=None):
        output = self.stack.enter_context(self.log.open("ab"))
        options = environment(self.login) | {"stdout": output, "stderr": output}
        options["env"] |= env or {}
        command = running(programs() / program, *words, stdin=subprocess.PIPE, **options)
        self.process = self.stack.enter_context(command)
        self.secured.note_command_line(self.process)

    def run(self, program, *words, typed=""):
        self.start(program, *words, *client_options(self.node, self.login))
        self.process.communicate(typed.encode(), PATIENCE)
        self.raise_refusal()

    def raise_refusal(self):
        status = self.process.poll()
        if self.heard("may not"):
            raise Refused(FORBIDDEN, self.received)
        if status:
            assert status == 1 and re.search(rb"log ?in|password", self.received), self.received
            raise Refused(BAD_LOGIN, self.received)

    def catch_up(self):
        self.received = self.log.read_bytes()


class Tool(Command):
    """`trefoil topics` and `trefoil groups`."""

    def trefoil(self, *words):
        self.run("trefoil", *words, "-b", self.node.address)
        assert self.process.returncode == 0, self.received

    def list(self):
        self.trefoil("topics", "list")

    def create_durable(self, topic):
        self.trefoil("topics", "create", topic, "--partitions=1")

    def delete_durable(self, topic):
        self.trefoil("topics", "delete", topic)

    def write(self, topic, text):
        self.trefoil("topics", "write", topic, text)

    def read(self, topic):
        self.trefoil("topics", "read", topic)

    def join(self, topic, group):
        self.trefoil("groups", "read", topic, group, "--limit=1")


class Cluster(Command):
    """`trefoil cluster`, which speaks gRPC."""

    def log_in(self):
        self.run("trefoil", "cluster", self.node.address)
        assert self.heard("3 brokers")

    def found_storage(self):
        self.run("trefoil", "cluster", "init", "-b", self.node.address)

    def remove_broker(self, address):
        self.run("trefoil", "cluster", "remove", address, "-b", self.node.address)


class Consoles(Command):
    def enter(self, console, line):
        """Types a line and waits for its answer. The console goes on running."""
        self.start(console, "root", self.node.address, *client_options(self.node, self.login))
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.raw.write(f"{line}\n".encode())
        eventually(
            lambda: self.process.poll() or self.heard("success") or self.heard("may not"),
            "the console's answer",
        )
        self.raise_refusal()

    def publish(self, topic, text):
        self.run("publisher", "root", self.node.address, "--pipe", topic, typed=f"{text}\n")

    def subscribe(self, selector):
        self.enter("subscriber", f"sub {selector}")

    def list(self):
        self.run("subscriber", "root", self.node.address, typed="list\n")

    def create(self, topic):
        self.enter("publisher", f"create {topic} Its name")


class Plaintext(Native):
    @functools.cached_property
    def link(self):
        address = (HOST, self.node.port)
        return self.stack.enter_context(socket.create_connection(address, PATIENCE))


class Relay(Command):
    """Relays between the cluster and an open broker of its own."""

    @functools.cached_property
    def outside(self):
        """A client of the open broker."""
        [port] = free_ports(1)
        quiet = {"cwd": self.secured.folder, "stderr": subprocess.DEVNULL}
        self.stack.enter_context(running(programs() / "broker", port, **quiet))
        client = Plaintext(self.secured, Node(port, port), None, self.stack)

        def is_up():
            with contextlib.suppress(ConnectionRefusedError):
                return client.link

        eventually(is_up, "the open broker")
        return client

    def carry(self, secured_side, selector, topic, text):
        """Publishes at the source until the text arrives, or the relay reports a refusal."""
        inside = Native(self.secured, self.node, self.secured.admin, self.stack)
        source, sink = (inside, self.outside) if secured_side == "from" else (self.outside, inside)
        words = [source.node.address, sink.node.address, selector]
        words += [f"--{secured_side}-tls-ca", self.node.ca]
        env = {}
        if self.login:
            words += [f"--{secured_side}-user", self.login.user]
            env[f"TREFOIL_{secured_side.upper()}_PASSWORD"] = self.login.password
        self.start("trefoil", "relay", *words, env=env)
        sink.subscribe(selector)

        def arrived():
            self.raise_refusal()
            source.publish(topic, text)
            return sink.heard(text)

        eventually(arrived, "the relay to carry a message")

    def publish(self, topic, text):
        self.carry("to", topic, topic, text)

    def subscribe(self, selector):
        self.carry("from", selector, selector.removesuffix("/#"), self.mark)

    def catch_up(self):
        super().catch_up()
        self.outside.catch_up()
        self.received += self.outside.received
