"""Clients of a compacted topic: they race to raise counters, give it cause to be cleaned, and
change its settings."""

import contextlib

from campaign import topics
from campaign.clients import rest
from campaign.history import Finding, History
from cluster import Node

COUNTERS = ["a", "b"]
BALLAST = "." * 200_000
# Past a few times what is worth a cleaning.
CLEANED_BYTES = 48 << 20
MOST_PARTITIONS = 4


def note_count(history: History, key: str, count: int, offset: int) -> None:
    if (first := history.counts.setdefault((key, count), offset)) != offset:
        detail = f"it became {count} at offset {first}, and at {offset}"
        history.incidents.append(Finding("a condition did not hold", key, detail))


def read_count(history: History, node: Node, key: str) -> tuple[int, dict[str, str]]:
    """A counter, and the condition that it is still so."""
    known = max((count for other, count in list(history.counts) if other == key), default=0)
    count, condition = 0, {"If-None-Match": "*"}
    try:
        record = rest.call(node, "GET", rest.path(topics.KEYED, f"/keys/{key}"))
        count, condition = int(record["message"]), {"If-Match": f'"{record["offset"]}"'}
        note_count(history, key, count, record["offset"])
    except rest.StatusError as error:
        if error.status != 404 or "no value" not in str(error):
            raise
    if count < known:
        detail = f"{node.host} gave {count} after {known} was known"
        history.incidents.append(Finding("a key went back", key, detail))
    return count, condition


def check(history: History, nodes: list[Node]) -> None:
    """In the end. It fails while a replica is still to be cleaned."""
    for node in nodes:
        for key in COUNTERS:
            read_count(history, node, key)
        logs = rest.call(node, "GET", rest.path(topics.KEYED, "/details"))["partitions"]
        if any(log["bytes"] > CLEANED_BYTES for log in logs):
            raise OSError(f"{topics.KEYED} is not cleaned: {logs}")
    if not history.counts:
        history.incidents.append(Finding("too little done", Counter.kind, "no count was raised"))


class Counter(rest.Rest):
    kind = "http-counter"

    def work(self) -> None:
        while self.stays():
            key = self.chance.choice(COUNTERS)
            count, condition = read_count(self.history, self.node, key)
            target, body = rest.path(topics.KEYED, f"/keys/{key}"), {"message": str(count + 1)}
            try:
                stored = rest.call(self.node, "PUT", target, body, condition)
                note_count(self.history, key, count + 1, stored["offset"])
            except rest.StatusError as error:
                if error.status != 412:
                    raise
            self.stage.ended.wait(self.chance.uniform(0, 0.4))


class Overwriter(rest.Rest):
    kind = "http-overwriter"
    count = 1

    def work(self) -> None:
        while self.stays():
            target = rest.path(topics.KEYED, "/keys/ballast")
            rest.call(self.node, "PUT", target, {"message": BALLAST})
            self.stage.ended.wait(0.2)


class Alterer(rest.Rest):
    """Changes nothing that could excuse a loss."""

    kind = "http-alterer"
    count = 1
    partitions = 1

    def work(self) -> None:
        while self.stays():
            self.stage.ended.wait(self.chance.uniform(1, 8))
            self.partitions = min(self.partitions + (self.chance.random() < 0.3), MOST_PARTITIONS)
            days = {"retention": f"{self.chance.randrange(1, 100)}d"}
            for topic, change in (
                (self.chance.choice(topics.DURABLE), days),
                (topics.KEYED, {"partitions": self.partitions}),
            ):
                with contextlib.suppress(rest.StatusError):
                    rest.call(self.node, "PATCH", rest.path(topic), change)
