"""AMQP clients, through pika."""

import contextlib
from typing import Any

from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, ConsumerCancelled, NackError

from amqp_client import PERSISTENT, Channel
from campaign import topics
from campaign.clients import roles
from campaign.history import Ack, Message
from cluster import Node


def open_channel(node: Node) -> contextlib.closing[Any]:
    return contextlib.closing(Channel(node, heartbeat=roles.TIMEOUT))


def route(selector: str) -> tuple[str, str]:
    """The exchange and the key that stand for a topic or a pattern."""
    if selector == topics.EXCHANGE:
        return selector, ""
    return "amq.topic", selector.replace("/", ".").replace("+", "*")


def bindings(selector: str) -> set[tuple[str, str]]:
    """What AMQP publishes to the named exchange does not reach `amq.topic`."""
    covers_exchange = topics.EXCHANGE in topics.SELECTORS[selector]
    return {route(selector), route(topics.EXCHANGE if covers_exchange else selector)}


def declare_exchange(node: Node) -> None:
    with open_channel(node) as channel:
        channel.exchange_declare(topics.EXCHANGE, "fanout", durable=True)


class Amqp(roles.Client):
    failures = (OSError, AMQPError, AMQPConnectorException)

    def connect(self, stack: contextlib.ExitStack) -> None:
        self.channel = stack.enter_context(open_channel(self.node))


class Publisher(Amqp, roles.Publisher):
    kind = "amqp-publisher"
    writes = [*topics.LIVE, *topics.LIVE, topics.NARROW]

    def publish(self, topic: str, burst: list[Message]) -> None:
        for message in burst:
            try:
                self.channel.send(*route(topic), message.body.encode(), **PERSISTENT)
            except NackError:
                self.refused(message, "basic.nack")
            else:
                self.acknowledged(message, Ack.STORED)


class Consuming(Amqp, roles.Subscriber):
    is_bound = True

    def consume(self, queue: str) -> None:
        self.queue, self._is_cancelled = queue, False
        self.channel.add_on_cancel_callback(self._on_cancel)
        self.channel.basic_qos(prefetch_count=50)
        self.channel.basic_consume(queue, self._on_message)

    def subscribe(self) -> None:
        for binding in bindings(self.selector):
            self.channel.queue_bind(self.queue, *binding)

    def poll(self) -> None:
        self.channel.connection.process_data_events(roles.POLL)
        if self._is_cancelled:
            raise ConsumerCancelled
        if self.channel.is_closed:
            raise ConnectionError("the broker has closed the channel")

    def _on_cancel(self, _frame: object) -> None:
        self._is_cancelled = True

    def _on_message(self, channel: Any, method: Any, _properties: object, body: bytes) -> None:
        self.delivered(body, is_redelivery=method.redelivered)
        channel.basic_ack(method.delivery_tag)


class Listener(Consuming, roles.LiveSubscriber):
    """Has an exclusive queue, which is in its broker's memory."""

    kind = "amqp-exclusive-queue"

    def subscribe(self) -> None:
        self.consume(self.channel.queue_declare("", exclusive=True).method.queue)
        super().subscribe()


class Worker(Consuming, roles.DurableSubscriber):
    kind = "amqp-durable-queue"
    count = 3

    def connect(self, stack: contextlib.ExitStack) -> None:
        super().connect(stack)
        self.channel.queue_declare(self.identity, durable=True)
        self.consume(self.identity)

    def unsubscribe(self, selector: str) -> None:
        for binding in bindings(selector) - bindings(self.selector):
            self.channel.queue_unbind(self.queue, *binding)

    def discard(self) -> None:
        self.channel.queue_delete(self.queue)

    def _on_cancel(self, frame: object) -> None:
        """A usual worker takes this for the end of its queue, and stops for good."""
        super()._on_cancel(frame)
        if not self.is_spent:
            self.let_down("stalled", f"its consumer of {self.queue} is cancelled")
