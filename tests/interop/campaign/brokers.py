"""The brokers of a campaign, and what an operator does with them."""

import contextlib
import logging
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from campaign.history import Finding, History
from campaign.machines import Machine
from cluster import PATIENCE, Node, programs

PORT = 7000
# Seconds in which a cluster with no fault must recover. Only a failure waits this long.
RECOVERY = 3 * PATIENCE


class StuckError(Exception):
    """The cluster has not recovered, so no more faults can follow."""


def within_recovery(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + RECOVERY
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True


@contextlib.contextmanager
def unless_stuck(history: History) -> Iterator[None]:
    try:
        yield
    except StuckError as error:
        logging.warning("stuck: %s", str(error).partition("\n")[0])
        history.incidents.append(Finding("stuck", f"for {RECOVERY:g} s", str(error)))


class Broker:
    def __init__(self, machine: Machine, options: list[str], folder: Path) -> None:
        self.machine, self._options = machine, options
        self.node = Node(PORT, PORT, host=machine.host)
        self.data = machine.disk / "data"
        # The folder of its release's commands, and the options with which `trefoil` logs in.
        self.programs: Path = programs()
        self.access: list[str] = []
        self.log = folder / f"broker-{machine.host}.log"
        self.process: subprocess.Popen[bytes] | None = None
        # How it has ended other than by our signals.
        self.failures: list[str] = []

    def __str__(self) -> str:
        return self.machine.host

    def start(self, peers: list["Broker"]) -> None:
        command = [str(self.programs / "broker"), str(PORT), "--data-dir", str(self.data)]
        command += [*self._options, "-b", *(peer.node.address for peer in peers)]
        self.process = self.machine.launch(command, self.log)

    def report(self) -> Any:
        return self.node.report(*self.access, commands=self.programs)

    def signal(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)

    def kill(self) -> None:
        if process := self.process:
            if process.poll() is not None:
                self.failures.append(f"it has exited with {process.returncode}")
            process.kill()
            process.wait()
            self.process = None

    def stop(self) -> None:
        assert self.process
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self.process.wait(RECOVERY) == 0:
                self.process = None
                return
        self.failures.append("it has not stopped in order")
        self.kill()


class Brokers:
    def __init__(
        self,
        folder: Path,
        stack: contextlib.ExitStack,
        make: Callable[[], Broker],
        data: Sequence[Path] = (),
        count: int = 3,
    ) -> None:
        """They begin with copies of these data folders, or else with none."""
        self._folder, self._stack, self._make_broker = folder, stack, make
        self._all: list[Broker] = []
        self.members = [self._make() for _ in range(count)]
        # No fault strikes this one, except that its links may be cut.
        self.spared: Broker | None = None
        for broker, source in zip(self.members, data, strict=False):
            shutil.copytree(source, broker.data)
        for broker in self.members:
            self.start(broker)

    def _make(self) -> Broker:
        self._all.append(broker := self._make_broker())
        self._stack.callback(broker.kill)
        return broker

    def nodes(self) -> list[Node]:
        return [broker.node for broker in self.members]

    def others(self, broker: Broker) -> list[Broker]:
        return [other for other in self.members if other is not broker]

    def exposed(self, besides: Broker | None = None) -> list[Broker]:
        """Those that a fault may strike."""
        return [it for it in self.members if it not in (self.spared, besides)]

    def start(self, broker: Broker) -> None:
        broker.start(self.others(broker))

    def add(self) -> Broker:
        self.start(broker := self._make())
        self.members = [*self.members, broker]
        return broker

    def command(self, asked: Broker, *words: str) -> subprocess.Popen[bytes]:
        """Starts `trefoil cluster WORDS`."""
        command = [str(asked.programs / "trefoil"), "cluster", *words, "-b", asked.node.address]
        command += asked.access
        return asked.machine.launch(command, self._folder / "operator.log")

    def await_links(self) -> None:
        if not within_recovery(lambda: all(map(self._is_linked, self.members))):
            raise StuckError("the brokers do not link")

    def await_whole(self, storing: list[Broker] | None = None) -> None:
        """Waits until these brokers, or all, agree that they are the stores, and are at rest."""
        brokers = storing or self.members
        seen = []
        while not within_recovery(lambda: all(self._sees(it, brokers) for it in brokers)):
            # Shards move slowly on a busy machine, so the wait lasts as long as they do move.
            reports = [broker.report().get("storage", {}) for broker in brokers]
            places = [shard["replicas"] for shard in reports[0].get("shards", [])]
            if places in seen:
                raise StuckError("\n".join(["storage does not come to rest", *map(str, reports)]))
            seen.append(places)

    def _is_linked(self, broker: Broker) -> bool:
        states = [peer["state"] for peer in broker.report().get("brokers", [])]
        return states.count("linked") == len(self.members) - 1

    def _sees(self, broker: Broker, storing: list[Broker]) -> bool:
        if not (storage := broker.report().get("storage")):
            return False
        members, shards = storage["members"], storage["shards"]
        return (
            sorted(it["address"] for it in members) == sorted(it.node.address for it in storing)
            and all(it["up"] and not it["leaving"] for it in members)
            and all(it["leader"] and not it["moving"] and len(it["replicas"]) == 3 for it in shards)
            and {store for it in shards for store in it["replicas"]}
            == {it["store"] for it in members}
        )

    def shut_down(self, history: History) -> None:
        """Kills them all, and records the crashes."""
        for broker in self._all:
            broker.kill()
            lines = broker.log.read_text(errors="replace").splitlines()
            for failure in broker.failures + [line for line in lines if "panicked" in line]:
                history.incidents.append(Finding("a broker failed", str(broker), failure))

    def keep_data(self) -> None:
        for broker in self.members:
            if broker.data.exists():
                shutil.copytree(broker.data, self._folder / f"data-{broker}")
