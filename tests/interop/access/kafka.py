"""Kafka through librdkafka."""

import contextlib
import functools

from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import kafka_client
from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from cluster import PATIENCE, eventually


def explained(operation):
    @functools.wraps(operation)
    def run(self, *arguments):
        self.log_in()
        try:
            return operation(self, *arguments)
        except KafkaException as error:
            assert error.args[0].name().endswith("_AUTHORIZATION_FAILED"), error
            raise Refused(FORBIDDEN, error) from None

    return run


class Kafka(Visitor):
    @functools.cached_property
    def settings(self):
        # Without SASL a client is only closed, so one that is given no login sends a default.
        user, password = self.login or ("guest", "guest")
        tls = {"security_protocol": "SASL_SSL", "ssl_ca_location": str(self.node.ca)}
        return tls | {"sasl_mechanism": "PLAIN", "sasl_username": user, "sasl_password": password}

    def consumer(self, *arguments):
        consumer = kafka_client.Consumer(self.node, *arguments, **self.settings)
        return self.stack.enter_context(contextlib.closing(consumer))

    def log_in(self):
        errors, answers = [], []
        # It must not try again, since failures slow down an address that others share.
        once = {"reconnect_backoff_ms": 60_000, "reconnect_backoff_max_ms": 60_000}
        settings = kafka_client.settings(self.node, **once, **self.settings)
        self.admin = AdminClient(settings | {"error_cb": errors.append})

        def is_answered():
            with contextlib.suppress(KafkaException):
                answers.append(self.admin.list_topics(timeout=0.3))
            self.admin.poll(0)
            return answers or errors

        eventually(is_answered, "an answer to the login")
        if not answers:
            del self.admin
            assert errors[0].name() == "_AUTHENTICATION", errors
            raise Refused(BAD_LOGIN, errors[0])

    @explained
    def list(self):
        self.received += " ".join(self.admin.list_topics(timeout=PATIENCE).topics).encode()

    @explained
    def create_durable(self, topic):
        kafka_client.only(self.admin.create_topics([NewTopic(topic, 1)]))

    @explained
    def delete_durable(self, topic):
        kafka_client.only(self.admin.delete_topics([topic]))

    @explained
    def write(self, topic, text):
        kafka_client.Producer(self.node, **self.settings).send(topic, text)

    @explained
    def read(self, topic):
        self.received += self.consumer(self.mark, topic).values(1)[0]

    @explained
    def commit(self, topic, group):
        partitions = self.admin.list_topics(topic, PATIENCE).topics[topic].partitions
        offsets = [TopicPartition(topic, it, 1) for it in partitions]
        (done, *_) = self.consumer(group).commit(offsets=offsets, asynchronous=False)
        if done.error:
            raise KafkaException(done.error)
