"""Reads each broker's memory, descriptors and disk, for the day's report."""

import contextlib
import time
from pathlib import Path

HEADING = "second  memory, MiB        descriptors        disk, MiB"


def disk_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def measure(pid: int, folder: Path) -> tuple[float, int, float]:
    """A broker's memory in MiB, its descriptors, and its data folder in MiB."""
    process = Path("/proc", str(pid))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    descriptors = len(list((process / "fd").iterdir()))
    return int(status["VmRSS"].split()[0]) / 2**10, descriptors, disk_bytes(folder) / 2**20


class Gauges:
    def __init__(self, secured):
        self.secured = secured
        self.started = time.monotonic()
        print(HEADING)

    def show(self):
        rows = [self._of(node) for node in self.secured.nodes]
        columns = (" ".join(f"{it:5.0f}" for it in column) for column in zip(*rows, strict=True))
        print(f"{time.monotonic() - self.started:6.0f}", *columns, sep="  ", flush=True)

    def _of(self, node):
        return measure(node.process.pid, self.secured.folder / "trefoil-data" / str(node.port))
