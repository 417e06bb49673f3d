"""Servers for the benchmarks, and what /proc says of them."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
SCRIPT = Path(__file__).with_name("servers.sh")


def command(name: str, *arguments: str | Path) -> list[str]:
    """A program beside TREFOIL_BROKER. A console must not see that, being an address to it."""
    program = Path(os.environ["TREFOIL_BROKER"]).with_name(name)
    return ["env", "-u", "TREFOIL_BROKER", *map(str, (program, *arguments))]


@dataclass
class Servers:
    ports: list[int]
    pids: list[int]

    def largest(self, file: str, field: str) -> int:
        lines = "".join(Path(f"/proc/{pid}/{file}").read_text() for pid in self.pids).splitlines()
        return max(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))

    def peak_mib(self) -> int:
        return self.largest("status", "VmHWM") >> 10

    def written_mb(self) -> float:
        return self.largest("io", "write_bytes") / 1e6


@contextlib.contextmanager
def start(kind: str, nodes: int = 3, settings: dict[str, str] | None = None) -> Iterator[Servers]:
    """One or three nodes of `trefoil` or `rabbitmq`, or one of `nats`, with more environment."""
    count = 2 * nodes + 1 if kind == "rabbitmq" else nodes
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        ports = [holder.getsockname()[1] for holder in holders]
    with tempfile.TemporaryDirectory() as folder:
        try:
            starting = [str(SCRIPT), "start", folder, kind, *map(str, ports)]
            pids = subprocess.check_output(starting, env=os.environ | (settings or {}))
            yield Servers((ports[:nodes] * 3)[:3], [*map(int, pids.split(b","))])
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)
