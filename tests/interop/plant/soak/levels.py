"""Samples the broker that is spared, and judges whether what it uses levels off."""

import logging
import statistics
import threading
from pathlib import Path
from typing import NamedTuple

from campaign.brokers import PORT, Broker
from campaign.history import Finding, History
from plant.gauges import measure

INTERVAL, ROWS = 5, 10
# The last third of the run may exceed the middle third by this factor, plus a gauge's slack.
GROWTH = 1.1
SLACK = {"memory_mib": 8, "other_descriptors": 16, "disk_mib": 16}
ESTABLISHED = "01"


class Sample(NamedTuple):
    second: float
    connections: int
    memory_mib: float
    descriptors: int
    # Without those of connections to its port, whose number follows the faults.
    other_descriptors: int
    disk_mib: float


def connections(pid: int) -> int:
    rows = map(str.split, Path(f"/proc/{pid}/net/tcp").read_text().splitlines())
    return sum(row[1].endswith(f":{PORT:04X}") and row[3] == ESTABLISHED for row in rows)


class Levels:
    def __init__(self, broker: Broker, history: History) -> None:
        self._broker, self._history = broker, history
        self._samples: list[Sample] = []
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def _sample(self) -> None:
        process = self._broker.process
        while not self._ended.wait(INTERVAL) and process and process.poll() is None:
            count = connections(process.pid)
            memory, descriptors, disk = measure(process.pid, self._broker.data)
            now = self._history.now()
            self._samples.append(Sample(now, count, memory, descriptors, descriptors - count, disk))
            logging.info("%s", self._samples[-1])

    def end(self) -> None:
        self._ended.set()
        self._thread.join()

    def report(self, warm_up: float) -> list[Finding]:
        """Only a run whose first third is as long as `warm_up` is judged."""
        print(f"\nThe broker at {self._broker}, which no fault struck: medians, and peaks")
        print(*(f"{it.replace('_mib', ', MiB').replace('_', ' '):>17}" for it in Sample._fields))
        for part in self._parts(ROWS):
            columns = list(zip(*part, strict=True))[1:]
            cells = (f"{statistics.median(it):10.0f} {max(it):6.0f}" for it in columns)
            print(f"{part[-1].second:17.0f}", *cells)
        if len(self._samples) * INTERVAL < 3 * warm_up:
            print(f"A verdict needs a run of more than {3 * warm_up / 60:g} minutes.")
            return []
        findings = []
        for gauge, slack in SLACK.items():
            _, middle, last = (
                statistics.median(getattr(it, gauge) for it in part) for part in self._parts(3)
            )
            is_level = last <= middle * GROWTH + slack
            detail = f"{middle:.0f} in the middle third, and {last:.0f} in the last"
            print(f"{gauge} {'levels off' if is_level else 'GROWS'}: {detail}")
            findings += [] if is_level else [Finding("does not level off", gauge, detail)]
        return findings

    def _parts(self, count: int) -> list[list[Sample]]:
        size = len(self._samples)
        parts = (self._samples[size * n // count : size * (n + 1) // count] for n in range(count))
        return [part for part in parts if part]
