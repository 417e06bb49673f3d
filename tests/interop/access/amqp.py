"""AMQP through pika."""

import contextlib
import functools

from pika.credentials import PlainCredentials
from pika.exceptions import ChannelClosedByBroker, ProbableAuthenticationError

from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from amqp_client import Channel

ACCESS_REFUSED = 403


def key(selector):
    return selector.replace("/", ".")


class Amqp(Visitor):
    consumer = None

    @functools.cached_property
    def channel(self):
        # The protocol cannot leave a login out, so a client that is given none sends its default.
        credentials = PlainCredentials(*(self.login or ("guest", "guest")))
        try:
            channel = Channel(self.node, credentials=credentials)
        except ProbableAuthenticationError as error:
            assert f"({ACCESS_REFUSED})" in str(error)
            raise Refused(BAD_LOGIN, error) from None
        return self.stack.enter_context(contextlib.closing(channel))

    def call(self, method, *arguments, **options):
        try:
            return getattr(self.channel, method)(*arguments, **options)
        except ChannelClosedByBroker as error:
            assert error.reply_code == ACCESS_REFUSED, error
            raise Refused(FORBIDDEN, error) from None

    def catch_up(self):
        while self.consumer and self.consumer.waiting():
            self.received += self.consumer.take().body

    def log_in(self):
        self.call("basic_qos", prefetch_count=10)

    def publish(self, topic, text):
        self.call("send", "amq.topic", key(topic), text)

    def subscribe(self, selector):
        self.consumer = self.call("tap", "amq.topic", key(selector))

    def declare_queue(self, queue, **options):
        self.call("queue_declare", queue, **options)

    def delete_queue(self, queue):
        self.call("queue_delete", queue)

    def enqueue(self, queue, text):
        self.call("send", "", queue, text)

    def consume(self, queue):
        self.consumer = self.call("listen", queue, auto_ack=True)

    def purge(self, queue):
        self.call("queue_purge", queue)

    def bind(self, queue, exchange):
        self.call("queue_bind", queue, exchange)

    def dead_letter(self, topic, text):
        """Lets a message die in a queue of its own, from where it goes to the topic."""
        queue = f"out/{self.mark}"
        target = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": key(topic)}
        self.declare_queue(queue, arguments=target)
        self.enqueue(queue, text)
        self.channel.basic_reject(self.channel.get(queue).method.delivery_tag, requeue=False)
