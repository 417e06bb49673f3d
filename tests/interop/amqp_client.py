"""pika's blocking channel, with publisher confirms and a few calls that wait."""

import collections
import contextlib

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker

from cluster import eventually

PERSISTENT = {"delivery_mode": 2}

Message = collections.namedtuple("Message", "method properties body")


@contextlib.contextmanager
def refused(code, by=ChannelClosedByBroker):
    with pytest.raises(by) as caught:
        yield
    assert caught.value.reply_code == code


def connection_refused(code):
    return refused(code, ConnectionClosedByBroker)


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel = channel
        self.messages = collections.deque()
        self.tag = channel.basic_consume(
            queue, lambda _channel, *parts: self.messages.append(Message(*parts)), **options
        )

    def waiting(self):
        self.channel.connection.process_data_events()
        return len(self.messages)

    def take(self):
        eventually(lambda: self.messages or self.waiting(), "a delivery")
        return self.messages.popleft()

    def bodies(self, count):
        return [self.take().body for _ in range(count)]

    def until(self, last):
        """The bodies that come before `last`."""
        return list(iter(lambda: self.take().body, last))


class Channel:
    """Has every method of pika's channel too."""

    def __init__(self, node, confirms=True, login=None, **options):
        if login:
            options["credentials"] = pika.PlainCredentials(*login)
        if node.ca:
            options["ssl_options"] = pika.SSLOptions(node.tls(), node.host)
        parameters = pika.ConnectionParameters(node.host, node.port, **options)
        self.connection = pika.BlockingConnection(parameters)
        self.pika = self.connection.channel()
        if confirms:
            self.pika.confirm_delivery()

    def __getattr__(self, name):
        return getattr(self.pika, name)

    def send(self, exchange, key, *bodies, mandatory=False, **properties):
        for body in bodies:
            self.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def listen(self, queue, **options):
        return Consumer(self.pika, queue, **options)

    def tap(self, exchange, *keys):
        """Consumes from a private queue that is bound with each key."""
        queue = self.queue_declare("", exclusive=True).method.queue
        for key in keys:
            self.queue_bind(queue, exchange, key)
        return self.listen(queue, auto_ack=True)

    def get(self, queue, **options):
        def attempt():
            message = Message(*self.basic_get(queue, **options))
            return message if message.method else None

        return eventually(attempt, f"a message in {queue}")

    def drain(self, queue):
        """The bodies of all that waits in a queue."""
        return list(iter(lambda: self.basic_get(queue, auto_ack=True)[2], None))

    def bound(self, exchange, key="", arguments=None):
        """The name of a new private queue with this binding."""
        queue = self.queue_declare("", exclusive=True).method.queue
        self.queue_bind(queue, exchange, key, arguments)
        return queue

    def state(self, queue):
        """The queue's counts of ready messages and of consumers."""
        answer = self.queue_declare(queue, passive=True).method
        return answer.message_count, answer.consumer_count

    def await_state(self, queue, messages, consumers):
        wanted = (messages, consumers)
        eventually(lambda: self.state(queue) == wanted, f"{queue} to have the counts {wanted}")

    def has(self, kind, name):
        """Whether the queue or exchange exists."""
        channel = self.connection.channel()
        try:
            getattr(channel, f"{kind}_declare")(name, passive=True)
        except ChannelClosedByBroker as error:
            assert error.reply_code in (404, 405)
            return error.reply_code == 405
        channel.close()
        return True

    def close(self):
        with contextlib.suppress(AMQPError):  # Many scenarios make the broker close it.
            self.connection.close()
