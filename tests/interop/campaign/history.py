"""What the clients did and saw, and when the faults were. Times are seconds since the start."""

import bisect
import enum
import itertools
import math
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple


class Ack(enum.IntEnum):
    """What a publisher was told of a message. Each promises all that those before it do."""

    # Refused or unanswered. It may never arrive, or arrive late.
    NONE = 0
    # Sent with no wish for an answer, as at QoS 0.
    UNASKED = 1
    # Taken by a broker, as a native publish on a live topic is.
    ACCEPTED = 2
    STORED = 3


class Promise(enum.Enum):
    """What a subscriber can count on."""

    # Whatever it gets comes once and in order.
    BEST_EFFORT = "best effort"
    # It gets each accepted message, or a notice in its place, or is disconnected.
    LIVE = "live"
    # It gets each stored message, at whichever broker it returns to.
    DURABLE = "durable"


class Position(NamedTuple):
    partition: int
    offset: int


@dataclass
class Message:
    body: str
    topic: str
    publisher: str
    # Counts the publisher's connections. Live order holds within one.
    connection: int
    broker: str
    sent: float
    ack: Ack = Ack.NONE
    acked: float = math.inf
    position: Position | None = None
    # A refused write may be sent again under a new id, and a binding then copies it again.
    may_be_resent: bool = False


@dataclass(frozen=True)
class Delivery:
    at: float
    body: str
    position: Position | None = None
    # The protocol marks it as sent before, so it may be a repeat, and may be late.
    is_redelivery: bool = False


@dataclass(frozen=True)
class Notice:
    """Says that messages were missed. None stands for any topic, and for an unknown count."""

    at: float
    topic: str | None = None
    count: int | None = None


@dataclass
class Subscription:
    clients: list[str]
    topics: list[str]
    promise: Promise
    broker: str = ""
    # It is owed the messages that were sent after `since`, and acknowledged before `until`.
    since: float = math.inf
    until: float = math.inf
    may_repeat: bool = False
    is_ordered: bool = True
    # It gets the copies that a binding makes.
    is_bound: bool = False
    events: list[Delivery | Notice] = field(default_factory=list)


@dataclass
class Fault:
    what: str
    began: float
    ended: float = math.inf


class Finding(NamedTuple):
    """A broken promise: the rule's name, who was let down, and how."""

    rule: str
    victim: str
    detail: str


@dataclass
class History:
    """Each client's thread adds to it, while the checker reads."""

    # The kind of each client, by its name.
    publishers: dict[str, str] = field(default_factory=dict)
    subscribers: dict[str, str] = field(default_factory=dict)
    # In the order of sending.
    messages: list[Message] = field(default_factory=list)
    subscriptions: list[Subscription] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    # When the last fault was over, and the cluster said that it was whole.
    healed: float = math.inf
    # What a durable topic holds in the end, by topic and then by the broker that was asked.
    logs: dict[str, dict[str, dict[Position, str]]] = field(default_factory=dict)
    # The offset at which a counter of the compacted topic got each count.
    counts: dict[tuple[str, int], int] = field(default_factory=dict)
    # What needs no checker to be seen, such as a crash.
    incidents: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._start = time.monotonic()
        self._sending = threading.Lock()

    def now(self) -> float:
        return time.monotonic() - self._start

    def send(self, topic: str, publisher: str, connection: int, broker: str) -> Message:
        """Records a message that is about to be sent."""
        with self._sending:
            body = f"m{len(self.messages)}"
            self.messages.append(Message(body, topic, publisher, connection, broker, self.now()))
            return self.messages[-1]

    def owed(self, subscription: Subscription) -> list[Message]:
        if subscription.promise is Promise.BEST_EFFORT:
            return []
        least = Ack.STORED if subscription.promise is Promise.DURABLE else Ack.ACCEPTED
        until = subscription.until
        first = bisect.bisect(self.messages, subscription.since, key=lambda it: it.sent)
        sent = itertools.takewhile(lambda it: it.sent < until, self.messages[first:])
        return [
            message
            for message in sent
            if message.topic in subscription.topics
            and message.ack >= least
            and message.acked < until
        ]

    def undelivered(self, subscription: Subscription) -> list[Message]:
        owed = self.owed(subscription)
        got = {event.body for event in subscription.events[:] if isinstance(event, Delivery)}
        return [message for message in owed if message.body not in got]

    def is_during_fault(self, moment: float) -> bool:
        return any(fault.began <= moment < fault.ended for fault in self.faults)

    def calm_between(self, start: float, end: float) -> float:
        """The seconds in which there was no fault. Faults may overlap."""
        calm = 0.0
        for fault in self.faults:
            calm += max(0, min(fault.began, end) - start)
            start = max(start, fault.ended)
        return calm + max(0, end - start)
