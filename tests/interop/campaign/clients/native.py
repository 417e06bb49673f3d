"""Clients of the native protocol, through the Python library."""

import contextlib

import trefoil
import trefoil.blocking

from campaign import topics
from campaign.clients import roles
from campaign.history import Ack, Message, Position


class Native(roles.Client):
    failures = (OSError, trefoil.Error)
    # Seconds for which the library moves to other brokers by itself.
    reconnect_for = 0

    def connect(self, stack: contextlib.ExitStack) -> None:
        self.client = stack.enter_context(
            trefoil.blocking.connect(
                self.node.address,
                name=self.name,
                timeout=roles.TIMEOUT,
                reconnect_for=self.reconnect_for,
            )
        )


class Publisher(Native, roles.Publisher):
    kind = "native-publisher"
    writes = [topics.EXCHANGE, topics.EXCHANGE, *topics.DURABLE]

    def connect(self, stack: contextlib.ExitStack) -> None:
        super().connect(stack)
        for topic in dict.fromkeys(self.writes):
            self.client.declare(topic)

    def publish(self, topic: str, burst: list[Message]) -> None:
        for message in burst:
            try:
                self.client.publish(topic, message.body, key=self.name)
            except trefoil.RefusedError as error:
                self.refused(message, error)
            else:
                self.acknowledged(message, Ack.STORED if topic in topics.DURABLE else Ack.ACCEPTED)


class Producer(Native, roles.Publisher):
    kind = "native-producer"
    count = 2
    writes = topics.DURABLE
    reconnect_for = roles.TIMEOUT

    def connect(self, stack: contextlib.ExitStack) -> None:
        super().connect(stack)
        self.producers = {topic: self.client.producer(topic) for topic in self.writes}

    def publish(self, topic: str, burst: list[Message]) -> None:
        receipts = []
        for message in burst:
            message.may_be_resent = True
            receipts.append(self.producers[topic].send(message.body, key=self.name))
        for message, receipt in zip(burst, receipts, strict=True):
            self.acknowledged(message, Ack.STORED, Position(*receipt.result()))


class Subscriber(Native, roles.LiveSubscriber):
    kind = "native-subscriber"
    count = 4

    def subscribe(self) -> None:
        self.client.subscribe(self.selector, wait=self.selector == topics.UNDECLARED)

    def poll(self) -> None:
        try:
            event = self.client.receive(roles.POLL)
        except TimeoutError:
            return
        match event:
            case trefoil.Message():
                self.delivered(event.data)
            case trefoil.Notice(ends_subscription=True) | trefoil.ConnectionLost():
                raise ConnectionError(event)
            case trefoil.Notice(kind=trefoil.NoticeKind.MISSED | trefoil.NoticeKind.BROKER_LOST):
                self.noticed(event.topic, event.missed or None)


class Consuming(Native, roles.Subscriber):
    consumer: trefoil.blocking.Consumer

    def poll(self) -> None:
        """Takes a few records, and only then commits them."""
        with contextlib.suppress(TimeoutError):
            for _ in range(20):
                record = self.consumer.receive(roles.POLL)
                self.delivered(record.data, Position(record.partition, record.offset))
        try:
            self.consumer.commit()
        except trefoil.RefusedError as error:
            self.log.info("its commit is refused: %s", error)


class Member(Consuming, roles.GroupMember):
    kind = "native-group"
    reconnect_for = roles.TIMEOUT

    def subscribe(self) -> None:
        self.consumer = self.client.consumer(self.selector, self.kind)


class NewGroup(Consuming, roles.DurableSubscriber):
    """Makes groups that begin at the end of their topic."""

    kind = "native-new-group"
    selectors = topics.DURABLE
    subscriptions_per_identity = 1
    may_repeat = True

    def connect(self, stack: contextlib.ExitStack) -> None:
        super().connect(stack)
        self.consumer = self.client.consumer(self.selector, self.identity, from_latest=True)

    def subscribe(self) -> None:
        """The first join has made the group."""
