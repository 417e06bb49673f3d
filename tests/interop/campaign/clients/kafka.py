"""Kafka's clients, through librdkafka, which finds the other brokers by itself."""

import contextlib
import functools
from typing import Any

import confluent_kafka

from campaign import topics
from campaign.clients import roles
from campaign.history import Ack, Message, Position


class Kafka(roles.Client):
    count = 2
    failures = (confluent_kafka.KafkaException,)

    is_lost: bool = False

    def stays(self) -> bool:
        return not self.is_lost and super().stays()

    def note(self, error: Any) -> None:
        # The library then goes back to its first address alone, whose broker may have been removed.
        self.is_lost |= error.name() == "_ALL_BROKERS_DOWN"

    def settings(self) -> dict[str, Any]:
        self.is_lost = False
        return {
            "bootstrap.servers": self.node.address,
            "client.id": self.name,
            "socket.timeout.ms": 1000 * roles.TIMEOUT,
            "socket.connection.setup.timeout.ms": 3000,
            "reconnect.backoff.max.ms": 1000,
            "error_cb": self.note,
            "logger": self.log,
        }


class Producer(Kafka, roles.Publisher):
    """It is idempotent, so whatever it repeats has to be stored once."""

    kind = "kafka-producer"
    writes = topics.DURABLE

    def connect(self, stack: contextlib.ExitStack) -> None:
        more = {"enable.idempotence": True, "message.timeout.ms": 1000 * roles.TIMEOUT}
        self.producer = confluent_kafka.Producer(self.settings() | more)

    def report(self, message: Message, error: Any, stored: Any) -> None:
        if error:
            self.refused(message, error)
        else:
            self.acknowledged(message, Ack.STORED, Position(stored.partition(), stored.offset()))

    def publish(self, topic: str, burst: list[Message]) -> None:
        for message in burst:
            report = functools.partial(self.report, message)
            self.producer.produce(topic, message.body, self.name, on_delivery=report)
        self.producer.flush()


class Member(Kafka, roles.GroupMember):
    kind = "kafka-group"

    def connect(self, stack: contextlib.ExitStack) -> None:
        more = {
            "group.id": self.kind,
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 500,
            "session.timeout.ms": 6000,
            "heartbeat.interval.ms": 1000,
        }
        self.consumer = confluent_kafka.Consumer(self.settings() | more)
        stack.callback(self.consumer.close)

    def subscribe(self) -> None:
        self.consumer.subscribe([self.selector])

    def poll(self) -> None:
        messages: list[Any] = self.consumer.consume(1000, roles.POLL)
        for it in messages:
            if it.error():
                self.log.info("is told: %s", it.error())
            else:
                self.delivered(it.value(), Position(it.partition(), it.offset()))
