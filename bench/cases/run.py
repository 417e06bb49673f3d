"""One run of a case: its brokers, its commands, and what they all spend."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import rig

SMALL_BYTES, LARGE_BYTES = 100, 50_000
# Ends each message, so that a reader can count them without knowing the format around them.
MARK = b"@end@"
PATIENCE_SECONDS = 60


class Failure(Exception):
    """Something was refused, lost or repeated."""


def cpu_seconds(pids: list[int]) -> float:
    # These are the ids of clock_getcpuclockid. /proc has the same figure only in steps of 10 ms.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


@dataclass(frozen=True)
class Figures:
    """Operations a second, and microseconds of CPU for each."""

    rate: float
    brokers_us: float
    command_us: float


@dataclass
class Run:
    """`count` is how many there are of what the case grows. `topic` is this run's alone."""

    servers: rig.Servers
    settings: dict[str, str]
    size: int
    count: int
    topic: str
    cleanup: contextlib.ExitStack
    commands: list[int] = field(default_factory=list)
    figures: Figures | None = None

    @property
    def data(self) -> bytes:
        words = b"oven 17 is at 231.5 degrees, "
        return (words * (self.size // len(words) + 1))[: self.size - len(MARK)] + MARK

    def pick(self, small: int, large: int) -> int:
        return small if self.size == SMALL_BYTES else large

    def address(self, broker: int = 0) -> str:
        return f"{rig.HOST}:{self.servers.ports[broker]}"

    def dial(self, port: int) -> socket.socket:
        connection = socket.create_connection((rig.HOST, port), PATIENCE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self.cleanup.enter_context(connection)

    def second_network(self) -> "Run":
        """This run at a broker of its own, whose CPU time counts too."""
        far = self.cleanup.enter_context(rig.start("trefoil", 1))
        self.servers = rig.Servers(self.servers.ports, self.servers.pids + far.pids)
        return replace(self, servers=far)

    def trefoil(self, *arguments: str) -> None:
        """Runs a command that prepares the case."""
        command = rig.command("trefoil", *arguments, "-b", self.address())
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True, timeout=PATIENCE_SECONDS)

    def spawn(self, name: str, *arguments: str) -> "subprocess.Popen[bytes]":
        """Starts a command whose CPU time counts."""
        pipe, command = subprocess.PIPE, rig.command(name, *arguments)
        quiet = os.environ | {"TREFOIL_LOG": "error"}
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=quiet)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        self.commands.append(process.pid)
        return process

    @contextlib.contextmanager
    def timed(self, operations: int) -> Iterator[None]:
        self._await_rest()
        brokers, commands = cpu_seconds(self.servers.pids), cpu_seconds(self.commands)
        began = time.monotonic()
        yield
        self.figures = Figures(
            operations / (time.monotonic() - began),
            (cpu_seconds(self.servers.pids) - brokers) / operations * 1e6,
            (cpu_seconds(self.commands) - commands) / operations * 1e6,
        )

    def _await_rest(self) -> None:
        """What is left of the preparations must not count."""
        step_seconds = 0.02
        for _ in range(100):
            before = cpu_seconds(self.servers.pids)
            time.sleep(step_seconds)
            if cpu_seconds(self.servers.pids) - before < step_seconds / 10:
                return


def await_success(process: "subprocess.Popen[bytes]") -> None:
    """Leaves the process unreaped, so that its CPU time can still be read."""
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    if ended is None or ended.si_status:
        raise Failure(f"{process.args!r} failed")


Body = Callable[[Run], None]


@dataclass(frozen=True)
class Case:
    """`counts` has the usual number of what `grows`, for each size of message."""

    body: Body
    grows: str
    counts: dict[int, int]
    brokers: int
    settings: Callable[[Path], dict[str, str]]

    @property
    def name(self) -> str:
        return self.body.__name__.replace("_", "-")


CASES: list[Case] = []


def case(
    grows: str,
    small: int,
    large: int = 0,
    *,
    brokers: int = 3,
    large_bytes: int = LARGE_BYTES,
    settings: Callable[[Path], dict[str, str]] = lambda _: {},
) -> Callable[[Body], None]:
    """Adds a case. `settings` gives the brokers' environment, and may keep files in its folder."""
    counts = {SMALL_BYTES: small} | ({large_bytes: large} if large else {})
    return lambda body: CASES.append(Case(body, grows, counts, brokers, settings))
