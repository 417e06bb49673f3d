"""What publishers and subscribers do in any protocol. A kind of client fills in the calls."""

import abc
import contextlib
import itertools
import logging
import math
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from campaign import topics
from campaign.history import (
    Ack,
    Delivery,
    Finding,
    History,
    Message,
    Notice,
    Position,
    Promise,
    Subscription,
)
from cluster import Node

# Seconds of silence after which a client gives its broker up. It outlasts a freeze.
TIMEOUT = 20
# Seconds that one look for messages may wait.
POLL = 0.5
# The ranges of seconds that a client stays at a broker, is away, and keeps a durable subscription.
STAY, AWAY, TERM = (3, 15), (0.2, 1.5), (3, 10)
LONGEST_BURST = 3


@dataclass
class Stage:
    """What the clients share."""

    history: History
    seed: int
    nodes: Callable[[], list[Node]]
    # The mean of the seconds between a publisher's messages.
    interval: float
    publishing_ended: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)


class Client(abc.ABC):
    """Visits one broker after another, in a thread of its own.

    The first of each kind never leaves of its own accord, and nobody does after the faults. So a
    connection that has stalled is not mended by chance.
    """

    kind: ClassVar[str]
    count: ClassVar[int] = 3
    # The errors that faults may cause. Any other fails the campaign.
    failures: ClassVar[tuple[type[Exception], ...]] = (OSError,)

    def __init__(self, stage: Stage, number: int) -> None:
        self.stage, self.history = stage, stage.history
        self.name = f"{self.kind}-{number}"
        self.chance = random.Random(f"{stage.seed} {self.name}")
        self.log = logging.getLogger(self.name)
        self.is_steady = number == 0
        self.visits = 0
        self.node: Node
        self._leaves_at = math.inf
        self.thread = threading.Thread(target=self._run, name=self.name, daemon=True)

    @abc.abstractmethod
    def connect(self, stack: contextlib.ExitStack) -> None:
        """Connects to `self.node`, until the stack is closed."""

    @abc.abstractmethod
    def work(self) -> None:
        """Returns when it no longer `stays`."""

    def is_done(self) -> bool:
        return self.stage.ended.is_set()

    def is_due(self, moment: float) -> bool:
        """Whether it is time for a change that was planned for this moment."""
        return not self.is_steady and moment < self.history.now() < self.history.healed

    def stays(self) -> bool:
        return not self.is_done() and not self.is_due(self._leaves_at)

    def _run(self) -> None:
        while not self.is_done():
            self.node = self.chance.choice(self.stage.nodes())
            self.visits += 1
            self.log.info("connects to %s", self.node.host)
            try:
                with contextlib.ExitStack() as stack:
                    self.connect(stack)
                    self._leaves_at = self.history.now() + self.chance.uniform(*STAY)
                    self.work()
                    self.log.info("leaves")
            except self.failures as error:
                self.log.info("has lost %s: %r", self.node.host, error)
            except Exception as error:
                self.log.exception("has crashed")
                self.history.incidents.append(Finding("a client crashed", self.name, repr(error)))
                return
            time.sleep(self.chance.uniform(*AWAY))


class Publisher(Client):
    """Sends short bursts. It stays at a broker that refuses them, and does not repeat them."""

    writes: ClassVar[list[str]]

    def __init__(self, stage: Stage, number: int) -> None:
        super().__init__(stage, number)
        self.history.publishers[self.name] = self.kind

    @abc.abstractmethod
    def publish(self, topic: str, burst: list[Message]) -> None:
        """Sends them in order, and calls `acknowledged` or `refused` for each answer."""

    def acknowledged(self, message: Message, ack: Ack, position: Position | None = None) -> None:
        message.acked, message.position = self.history.now(), position
        message.ack = ack

    def refused(self, message: Message, cause: object) -> None:
        self.log.info("%s on %s is refused: %s", message.body, message.topic, cause)

    def is_done(self) -> bool:
        return self.stage.publishing_ended.is_set()

    def work(self) -> None:
        while self.stays():
            topic, size = self.chance.choice(self.writes), self.chance.randint(1, LONGEST_BURST)
            origin = (topic, self.name, self.visits, self.node.host)
            self.publish(topic, [self.history.send(*origin) for _ in range(size)])
            pause = size * self.stage.interval * self.chance.uniform(0.5, 1.5)
            self.stage.publishing_ended.wait(pause)


class Subscriber(Client):
    promise: ClassVar[Promise]
    # The first is the steady client's.
    selectors: ClassVar[list[str]] = [it for it in topics.SELECTORS if it != topics.WILLS]
    may_repeat: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = True
    is_bound: ClassVar[bool] = False

    def __init__(self, stage: Stage, number: int) -> None:
        super().__init__(stage, number)
        self.history.subscribers[self.name] = self.kind
        self.selector: str
        self.subscription: Subscription

    @abc.abstractmethod
    def subscribe(self) -> None:
        """Subscribes to `self.selector`, and returns once that is answered."""

    @abc.abstractmethod
    def poll(self) -> None:
        """Waits a moment, and calls `delivered` and `noticed` for what comes."""

    def delivered(
        self, body: bytes | str, position: Position | None = None, is_redelivery: bool = False
    ) -> None:
        text = body if isinstance(body, str) else body.decode(errors="replace")
        self.subscription.events.append(Delivery(self.history.now(), text, position, is_redelivery))

    def noticed(self, topic: str | None, count: int | None) -> None:
        self.log.info("is told that it has missed %s of %s", count or "some", topic)
        topic = topic if topic in topics.ALL else None
        self.subscription.events.append(Notice(self.history.now(), topic, count))

    def let_down(self, rule: str, detail: str) -> None:
        detail = f"{detail}, at {self.node.host} at {self.history.now():.2f}"
        self.history.incidents.append(Finding(rule, self.name, detail))

    def plan(self, selector: str) -> None:
        """Messages may overtake the answer, so the record is there before it is asked for."""
        self.selector = selector
        self.subscription = Subscription(
            [self.name],
            topics.SELECTORS[selector],
            self.promise,
            may_repeat=self.may_repeat,
            is_ordered=self.is_ordered,
            is_bound=self.is_bound,
        )
        self.history.subscriptions.append(self.subscription)

    def begin(self) -> None:
        self.subscribe()
        self.subscription.broker, self.subscription.since = self.node.host, self.history.now()
        self.log.info("has subscribed to %s", self.selector)


class LiveSubscriber(Subscriber):
    """Has one subscription on each connection."""

    promise = Promise.LIVE

    def work(self) -> None:
        self.plan(self.selectors[0] if self.is_steady else self.chance.choice(self.selectors))
        try:
            self.begin()
            while self.stays():
                self.poll()
        finally:
            if not self.is_done():
                self.subscription.until = self.history.now()


class DurableSubscriber(Subscriber):
    """Has a session, queue or group that outlasts its connections, named `self.identity`.

    It ends a subscription only once it has all that is owed. An identity never returns to a
    selector, because a frozen broker may act on an old request to unsubscribe when it thaws.
    """

    promise = Promise.DURABLE
    count = 2
    # Each costs a durable copy of every message that it covers.
    selectors = ["live/+", *topics.LIVE, *topics.ALL]
    subscriptions_per_identity: ClassVar[int] = 2

    def __init__(self, stage: Stage, number: int) -> None:
        super().__init__(stage, number)
        self._identities = (f"{self.name}-{serial}" for serial in itertools.count())
        self._ends_at = math.inf
        self.is_spent = False
        self._renew()

    def unsubscribe(self, selector: str) -> None:
        raise NotImplementedError

    def discard(self) -> None:  # noqa: B027
        """Deletes what the brokers keep for `self.identity`."""

    def _renew(self) -> None:
        self.identity = next(self._identities)
        distinct = list(dict.fromkeys(self.chance.sample(self.selectors, len(self.selectors))))
        self._later = distinct[1 : self.subscriptions_per_identity]
        self.plan(self.selectors[0] if self.is_steady else distinct[0])

    def work(self) -> None:
        while self.stays() and not self.is_spent:
            subscription = self.subscription
            if subscription.since == math.inf:
                self.begin()
                self._ends_at = self.history.now() + self.chance.uniform(*TERM)
            self.poll()
            if subscription.until == math.inf:
                if self.is_due(self._ends_at):
                    subscription.until = self.history.now()
            elif not self.history.undelivered(subscription):
                self.is_spent = not self._later
                if self._later:
                    ended = self.selector
                    self.plan(self._later.pop())
                    self.unsubscribe(ended)
        if self.is_spent:
            self.discard()
            self.is_spent = False
            self._renew()


class GroupMember(Subscriber):
    """Joins and leaves a group, named after its kind, that is owed the whole of its topic."""

    promise = Promise.DURABLE
    count = 2
    selectors = [topics.WIDE]
    may_repeat = True

    def __init__(self, stage: Stage, number: int) -> None:
        super().__init__(stage, number)
        self.selector = self.selectors[0]
        if self.is_steady:
            self.plan(self.selector)
            self.subscription.broker, self.subscription.since = "any broker", 0
        else:
            first = [f"{self.kind}-0"]
            self.subscription = next(
                it for it in self.history.subscriptions if it.clients[:1] == first
            )
            self.subscription.clients.append(self.name)

    def work(self) -> None:
        self.subscribe()
        self.log.info("has joined")
        while self.stays():
            self.poll()
