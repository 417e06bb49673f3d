"""The reply codes of the usual mistakes."""

import pika
import pytest

from amqp_client import connection_refused, refused

pytestmark = pytest.mark.rabbitmq

# `it` names a transient queue with a message and a consumer, and a direct exchange bound to it.
MISTAKES = {
    "check a missing queue": (404, lambda ch, it: ch.queue_declare("none", passive=True)),
    "check a missing exchange": (404, lambda ch, it: ch.exchange_declare("none", passive=True)),
    "consume from a missing queue": (404, lambda ch, it: ch.listen("none")),
    "get from a missing queue": (404, lambda ch, it: ch.basic_get("none")),
    "purge a missing queue": (404, lambda ch, it: ch.queue_purge("none")),
    "bind a missing queue": (404, lambda ch, it: ch.queue_bind("none", it, "key")),
    "bind to a missing exchange": (404, lambda ch, it: ch.queue_bind(it, "none", "key")),
    "publish to a missing exchange": (404, lambda ch, it: ch.send("none", "key", b"x")),
    "bind to the default exchange": (403, lambda ch, it: ch.queue_bind(it, "", "key")),
    "declare a reserved queue": (403, lambda ch, it: ch.queue_declare("amq.mine")),
    "declare a reserved exchange": (403, lambda ch, it: ch.exchange_declare("amq.mine")),
    "delete a standard exchange": (403, lambda ch, it: ch.exchange_delete("amq.direct")),
    "consume alone beside another": (403, lambda ch, it: ch.listen(it, exclusive=True)),
    "make a queue exclusive": (405, lambda ch, it: ch.queue_declare(it, exclusive=True)),
    "make a queue durable": (406, lambda ch, it: ch.queue_declare(it, durable=True)),
    "make a queue auto-delete": (406, lambda ch, it: ch.queue_declare(it, auto_delete=True)),
    "change a queue's arguments": (
        406,
        lambda ch, it: ch.queue_declare(it, arguments={"x-dead-letter-exchange": it}),
    ),
    "change an exchange's type": (406, lambda ch, it: ch.exchange_declare(it, "fanout")),
    "make an exchange durable": (406, lambda ch, it: ch.exchange_declare(it, durable=True)),
    "delete a used queue": (406, lambda ch, it: ch.queue_delete(it, if_unused=True)),
    "delete a filled queue": (406, lambda ch, it: ch.queue_delete(it, if_empty=True)),
    "delete a used exchange": (406, lambda ch, it: ch.exchange_delete(it, if_unused=True)),
    "change an exchange's alternate": (
        406,
        lambda ch, it: ch.exchange_declare(it, arguments={"alternate-exchange": "other"}),
    ),
    "change a queue's length": (
        406,
        lambda ch, it: ch.queue_declare(it, arguments={"x-max-length": 1}),
    ),
    "match headers in an unknown way": (
        406,
        lambda ch, it: ch.queue_bind(it, "amq.headers", "", {"x-match": "some"}),
    ),
    "copy by a CC that is no array": (
        406,
        lambda ch, it: ch.send("", it, b"x", headers={"CC": it}),
    ),
    "acknowledge direct replies": (406, lambda ch, it: ch.listen("amq.rabbitmq.reply-to")),
    "ask for replies that nobody takes": (
        406,
        lambda ch, it: ch.send("", it, b"x", reply_to="amq.rabbitmq.reply-to"),
    ),
    "mix confirms and transactions": (406, lambda ch, it: ch.tx_select()),
    "commit without a transaction": (406, lambda ch, it: ch.tx_commit()),
    "ack an unknown tag": (406, lambda ch, it: (ch.basic_ack(9), ch.state(it))),
    "ack twice": (406, lambda ch, it: (ch.get(it), ch.basic_ack(1), ch.basic_ack(1), ch.state(it))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_closes_its_channel_and_loses_nothing(amqp, a, b, name, mistake):
    owner, culprit = amqp(a), amqp(b)
    owner.exchange_declare(name, "direct")
    owner.queue_declare(name)
    owner.queue_bind(name, name, "key")
    owner.send(name, "key", b"1", b"2", b"3")
    owner.basic_qos(prefetch_count=1)
    owner.listen(name).take()
    code, act = MISTAKES[mistake]
    with refused(code):
        act(culprit, name)
    assert culprit.has("exchange", name)
    owner.await_state(name, 1 if mistake == "ack twice" else 2, 1)


def test_a_prefetch_in_bytes_is_not_implemented(amqp, a):
    with connection_refused(540):
        amqp(a).basic_qos(prefetch_size=1000)


def test_a_body_over_the_limit_closes_the_channel(amqp, a, name):
    with refused(406):
        amqp(a).send("amq.direct", name, bytes(2**24 + 1))


@pytest.mark.trefoil_only("RabbitMQ always has users")
def test_any_login_passes(amqp, a):
    assert amqp(a, credentials=pika.PlainCredentials("ada", "secret")).has("exchange", "amq.topic")
