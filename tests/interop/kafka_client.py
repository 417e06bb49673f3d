"""confluent-kafka, with calls that wait."""

import contextlib

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from cluster import PATIENCE, eventually


def settings(node, **more):
    """A dot in a setting's name is written as an underscore."""
    return {"bootstrap.servers": node.address} | {k.replace("_", "."): v for k, v in more.items()}


@contextlib.contextmanager
def refused(code):
    with pytest.raises(confluent_kafka.KafkaException) as caught:
        yield
    assert caught.value.args[0].name() == code


def only(futures):
    (future,) = futures.values()
    return future.result(PATIENCE)


def admin(node, **more):
    return AdminClient(settings(node, **more))


def create(node, topic, partitions=1, **config):
    client = admin(node)
    config = {name.replace("_", "."): value for name, value in config.items()}
    only(client.create_topics([NewTopic(topic, partitions, config=config)]))


class Producer:
    def __init__(self, node, **more):
        self.inner = confluent_kafka.Producer(settings(node, **more))
        self.reports = []

    def start(self, topic, *values, **fields):
        for value in values:
            self.inner.produce(
                topic, value, on_delivery=lambda *it: self.reports.append(it), **fields
            )

    def finish(self):
        """The offsets of all that was started."""
        assert self.inner.flush(2 * PATIENCE) == 0
        reports, self.reports = self.reports, []
        for error, _ in reports:
            if error:
                raise confluent_kafka.KafkaException(error)
        return [message.offset() for _, message in reports]

    def send(self, topic, *values, **fields):
        self.start(topic, *values, **fields)
        return self.finish()


class Consumer:
    """Has every method of the library's too."""

    def __init__(self, node, group, *topics, **more):
        more = {"group_id": group, "auto_offset_reset": "earliest"} | more
        self.inner = confluent_kafka.Consumer(settings(node, **more))
        self.messages, self.revocations = [], 0
        if topics:
            self.inner.subscribe(list(topics), on_revoke=self.count_revocation)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def count_revocation(self, _consumer, _partitions):
        self.revocations += 1

    def gather(self):
        for message in self.inner.consume(10_000, 0.02):
            if message.error():
                raise confluent_kafka.KafkaException(message.error())
            self.messages.append(message)
        return len(self.messages)

    def take(self, count):
        eventually(lambda: self.gather() >= count, f"{count} messages")
        taken, self.messages = self.messages[:count], self.messages[count:]
        return taken

    def values(self, count):
        return [message.value() for message in self.take(count)]

    def held(self):
        self.gather()
        return {(it.topic, it.partition) for it in self.inner.assignment()}
