"""A secured network, set up and operated with the commands of docs/three-machines.md."""

import contextlib
import itertools
import json
import logging
import subprocess
from pathlib import Path
from typing import Any

from campaign.brokers import RECOVERY, Broker, Brokers, StuckError, within_recovery
from campaign.machines import Machine
from plant.soak.journal import Name, password

DISK_MIB = 1024
CONFIGURATION = """\
bind = "0.0.0.0"
network = "{name}"
tls-cert = "{folder}/certs/{machine}.pem"
tls-key = "{folder}/certs/{machine}.key"
tls-ca = "{folder}/certs/ca.pem"
cluster-secret-file = "{folder}/certs/cluster.secret"
users = "{folder}/users.toml"
"""

_numbers = itertools.count(1)


class CommandError(StuckError):
    """`trefoil` has failed."""


def rights(publish: list[str], subscribe: list[str]) -> list[str]:
    return [f"--publish={it}" for it in publish] + [f"--subscribe={it}" for it in subscribe]


class Site:
    def __init__(
        self,
        name: str,
        count: int,
        programs: Path,
        folder: Path,
        stack: contextlib.ExitStack,
        users: dict[str, list[str]],
    ) -> None:
        """Its users file has the admin `ops`, and these users with their options."""
        self.name, self._programs, self._stack = name, programs, stack
        self.folder = folder / name
        self.folder.mkdir()
        self.ca = self.folder / "certs/ca.pem"
        for user, options in {"ops": ["--admin"], **users}.items():
            file = str(self.folder / "users.toml")
            self._run("user", "add", user, "--file", file, *options, text=password())
        self.brokers = Brokers(self.folder, stack, self._make, count=count)
        self.first = self.brokers.members[0]
        self.brokers.await_links()
        if not within_recovery(self.first.report):
            raise StuckError(f"the {name} does not start")

    def _make(self) -> Broker:
        machine = Machine(number := next(_numbers), self.folder, self._stack, DISK_MIB)
        host = f"{self.name}-{number}"
        self._run("cert", "--out", str(self.ca.parent), f"{host},{machine.host}")
        file = self.folder / f"{host}.toml"
        file.write_text(CONFIGURATION.format(name=self.name, folder=self.folder, machine=host))
        broker = Broker(machine, ["--config", str(file)], self.folder)
        broker.programs, broker.node.ca = self._programs, self.ca
        broker.access = ["--tls-ca", str(self.ca), "--user", "ops"]
        return broker

    def _run(self, *words: str, text: str = "") -> str:
        command = [str(self._programs / "trefoil"), *words]
        try:
            done = subprocess.run(
                command, input=text, capture_output=True, text=True, timeout=2 * RECOVERY
            )
        except subprocess.TimeoutExpired:
            raise CommandError(f"trefoil {' '.join(words)} does not end") from None
        if done.returncode:
            raise CommandError(f"trefoil {' '.join(words)}: {done.stderr}{done.stdout[:2000]}")
        return done.stdout

    def ops(self, *words: str, text: str = "") -> str:
        return self._run(*words, "-b", self.first.node.address, *self.first.access, text=text)

    def add_user(self, user: str, publish: list[str], subscribe: list[str]) -> None:
        self.ops("user", "add", user, *rights(publish, subscribe), text=password())

    def records(self, *words: str) -> list[Any]:
        return [json.loads(line) for line in self.ops(*words, "--json").splitlines()]

    def read(self, topic: str) -> dict[str, Name]:
        """By position, in each partition's order."""
        return {
            f"{it['partition']}:{it['offset']}": Name.of(it["message"].encode())
            for it in self.records("topics", "read", topic)
        }

    def await_well(self) -> None:
        complaints = []

        def is_well() -> bool:
            try:
                self.ops("cluster", "check")
            except CommandError as error:
                logging.info("%s", error)
                complaints.append(error)
                return False
            return True

        if not within_recovery(is_well):
            raise complaints[-1]

    def upgrade(self, programs: Path) -> None:
        """The four steps of docs/backup.md."""
        for broker in self.brokers.members:
            broker.stop()
        for broker in self.brokers.members:
            subprocess.run(["cp", "-a", broker.data, self.folder / f"copy-{broker}"], check=True)
        self._programs = programs
        for broker in self.brokers.members:
            broker.programs = programs
            self.brokers.start(broker)
        self.await_well()
