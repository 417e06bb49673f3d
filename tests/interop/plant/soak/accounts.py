"""Reads the journals, and accounts for each acknowledged message at each of its destinations."""

import collections
import dataclasses
import math
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from campaign.history import Finding, History
from plant.soak.journal import Name

# Seconds, not counting those of faults. A device may be away for half as long.
MAX_DELAY = 60
RULES = ("lost", "repeated", "reordered", "stray", "late")


class Arrival(NamedTuple):
    at: float
    reader: str
    name: Name
    is_marked: bool = False
    position: str = "-"


@dataclasses.dataclass
class Account:
    destination: str
    owed: int = 0
    # The repeats that the protocol allows: of a message that was sent again, or marked ones.
    allowed_repeats: int = 0
    slowest: float = 0
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def blame(self, rule: str, detail: str) -> None:
        self.findings.append(Finding(rule, self.destination, detail))

    def count(self, rule: str) -> int:
        return sum(it.rule == rule for it in self.findings)


class Ledger:
    """Times are the history's."""

    def __init__(self, folder: Path, history: History) -> None:
        self._folder, self._history = folder, history
        self._start = time.monotonic() - history.now()
        self._offsets: collections.Counter[Path] = collections.Counter()
        self.sends: collections.Counter[Name] = collections.Counter()
        self.first_sent: dict[Name, float] = {}
        self.acknowledged: dict[Name, float] = {}
        self.arrivals: list[Arrival] = []
        # The clients of which each other kind of event was noted, and how often.
        self.events: dict[str, collections.Counter[str]] = collections.defaultdict(
            collections.Counter
        )

    def update(self) -> "Ledger":
        for path in self._folder.glob("*.journal"):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                for line in file:
                    # The last one may be half written.
                    if line.endswith(b"\n"):
                        self._offsets[path] += len(line)
                        self._enter(*map(sys.intern, line.decode().split()))
        return self

    def _enter(self, moment: str, event: str, *words: str) -> None:
        at = float(moment) - self._start
        if event not in ("sent", "acknowledged", "got"):
            self.events[event][words[0]] += 1
            return
        name = Name(words[0], int(words[1]))
        if event == "sent":
            self.sends[name] += 1
            self.first_sent.setdefault(name, at)
        elif event == "acknowledged":
            self.acknowledged[name] = at
        else:
            self.arrivals.append(Arrival(at, words[2], name, words[3] == "1", words[4]))

    def names(self, kind: str, since: float = 0, until: float = math.inf) -> list[Name]:
        """Those of this kind that were sent and acknowledged within that time."""
        return [
            name
            for name, at in self.acknowledged.items()
            if name.source.startswith(kind) and since <= self.first_sent[name] and at < until
        ]

    def arrivals_at(self, *readers: str) -> list[Arrival]:
        wanted = set(readers)
        return [it for it in self.arrivals if it.reader in wanted]

    def unanswered(self) -> list[Finding]:
        """Publishers never give up, so each message should be acknowledged, and soon."""
        findings = []
        for name, sent in self.first_sent.items():
            at = self.acknowledged.get(name, math.inf)
            if at == math.inf or self._is_late(sent, at):
                detail = f"{name.number}, sent at {sent:.2f}, is acknowledged at {at:.2f}"
                findings.append(Finding("never-ending", name.source, detail))
        return findings

    def account(
        self,
        destination: str,
        owed: Iterable[tuple[str, Name]],
        arrivals: list[Arrival],
        *,
        is_ordered: bool = True,
        is_prompt: bool = True,
    ) -> Account:
        """A source sends a message only once the one before is acknowledged. So first copies
        come in order, whatever becomes of repeats."""
        account = Account(destination)
        first: dict[tuple[str, Name], float] = {}
        unmarked: collections.Counter[tuple[str, Name]] = collections.Counter()
        latest: dict[tuple[str, str], int] = {}
        for it in arrivals:
            key, stream = (it.reader, it.name), (it.reader, it.name.source)
            kind, _, addressee = it.name.source.partition(":")
            unmarked[key] += not it.is_marked
            if it.name not in self.sends or (kind == "command" and addressee != it.reader):
                account.blame("stray", str(it))
            elif unmarked[key] > self.sends[it.name] and not it.is_marked:
                account.blame("repeated", f"{it}, which was sent {self.sends[it.name]} times")
            elif key in first:
                account.allowed_repeats += 1
            elif is_ordered and it.name.number < latest.get(stream, 0):
                account.blame("reordered", f"{it} follows number {latest[stream]}")
            first.setdefault(key, it.at)
            latest[stream] = max(it.name.number, latest.get(stream, 0))
        for reader, name in owed:
            account.owed += 1
            since, at = self.acknowledged[name], first.get((reader, name))
            if at is None:
                account.blame("lost", f"{name} for {reader}, acknowledged at {since:.2f}")
            elif is_prompt:
                account.slowest = max(account.slowest, at - since)
                if self._is_late(since, at):
                    account.blame("late", f"{name} for {reader}, from {since:.2f} to {at:.2f}")
        return account

    def _is_late(self, start: float, end: float) -> bool:
        return end - start > MAX_DELAY and self._history.calm_between(start, end) > MAX_DELAY


def print_accounts(accounts: list[Account]) -> None:
    print(f"\n{'':34}{'owed':>9}", *(f"{it:>9}" for it in RULES), " allowed repeats  slowest")
    for it in accounts:
        slowest = f"{it.slowest:6.1f} s" if it.slowest else f"{'-':>8}"
        counts = (f"{it.count(rule):9}" for rule in RULES)
        print(f"{it.destination:34}{it.owed:9}", *counts, f"{it.allowed_repeats:16}", slowest)
