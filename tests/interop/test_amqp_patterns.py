"""The seven usual patterns of AMQP applications: here with pika, and through node with amqplib."""

import os
import subprocess
from pathlib import Path

import pytest

from amqp_client import PERSISTENT

pytestmark = pytest.mark.rabbitmq


def test_the_same_patterns_run_with_amqplib(cluster):
    brokers = {"INTEROP_BROKERS": ",".join(node.address for node in cluster)}
    script = Path(__file__).with_name("amqplib.test.js")
    subprocess.run(["node", script], env=os.environ | brokers, check=True)


def test_hello(amqp, a, b, name):
    sender = amqp(a, confirms=False)
    sender.queue_declare(name)
    sender.send("", name, b"hello")
    sender.close()
    receiver = amqp(b)
    receiver.queue_declare(name)
    method, _, body = receiver.listen(name, auto_ack=True).take()
    assert (method.exchange, method.routing_key, body) == ("", name, b"hello")


@pytest.mark.parametrize("kind", [None, "classic", "quorum"])
def test_work_queue(amqp, a, b, c, name, kind):
    boss, slow, quick = amqp(a), amqp(b), amqp(c)
    for channel in (boss, slow, quick):
        channel.queue_declare(name, durable=True, arguments=kind and {"x-queue-type": kind})
        channel.basic_qos(prefetch_count=1)
    boss.send("", name, b"0", b"1", b"2", b"3", **PERSISTENT)
    assert slow.listen(name).take().body == b"0"
    tasks = quick.listen(name)
    for expected in (b"1", b"2", b"3"):
        method, _, body = tasks.take()
        assert (body, method.redelivered) == (expected, False)
        quick.basic_ack(method.delivery_tag)
    slow.close()
    method, _, body = tasks.take()
    assert (body, method.redelivered) == (b"0", True)


def test_fan_out(amqp, a, b, c, name):
    source = amqp(a)
    source.exchange_declare(name, "fanout")
    source.send(name, "", b"unheard")
    taps = [amqp(b).tap(name, ""), amqp(c).tap(name, "ignored")]
    source.send(name, "any", b"one", b"two")
    assert [tap.bodies(2) for tap in taps] == [[b"one", b"two"]] * 2


def test_routing(amqp, a, b, c, name):
    source = amqp(a)
    source.exchange_declare(name, "direct")
    alarms, journal = amqp(b).tap(name, "error", "end"), amqp(c).tap(name, "info", "error", "end")
    for level in ("debug", "info", "error", "end"):
        source.send(name, level, level)
    assert alarms.until(b"end") == [b"error"]
    assert journal.until(b"end") == [b"info", b"error"]


@pytest.mark.parametrize("exchange", [None, "amq.topic"])
def test_topics(amqp, a, b, name, exchange):
    keys = ["", ".eu", ".eu.paid", ".us.paid", ".eu.card.paid", "..paid"]
    bindings = {
        (".#",): keys,
        (".*",): [".eu"],
        (".*.paid",): [".eu.paid", ".us.paid", "..paid"],
        (".#.paid",): [".eu.paid", ".us.paid", ".eu.card.paid", "..paid"],
        (".eu.#", ".*.card.*"): [".eu", ".eu.paid", ".eu.card.paid"],
    }
    source, reader = amqp(a), amqp(b)
    exchange = exchange or name
    source.exchange_declare(exchange, "topic", durable=exchange != name)
    taps = {
        patterns: reader.tap(exchange, f"{name}-end", *(name + pattern for pattern in patterns))
        for patterns in bindings
    }
    for key in keys:
        source.send(exchange, name + key, key)
    source.send(exchange, f"{name}-end", b"end")
    for patterns, tap in taps.items():
        assert [body.decode() for body in tap.until(b"end")] == bindings[patterns], patterns


def test_rpc(amqp, a, b, name):
    server, client = amqp(b), amqp(a)
    server.queue_declare(name)
    requests = server.listen(name)
    inbox = client.queue_declare("", exclusive=True).method.queue
    answers = client.listen(inbox, auto_ack=True)
    for number in range(5):
        client.send("", name, str(number), reply_to=inbox, correlation_id=f"call-{number}")
        method, asked, body = requests.take()
        server.send("", asked.reply_to, str(int(body) ** 2), correlation_id=asked.correlation_id)
        server.basic_ack(method.delivery_tag)
        _, answered, body = answers.take()
        assert (answered.correlation_id, int(body)) == (f"call-{number}", number**2)


@pytest.mark.parametrize("durable", [False, True])
def test_confirms(amqp, a, b, name, durable):
    sender, receiver = amqp(a), amqp(b)
    sender.queue_declare(name, durable=durable)
    bodies = [b"%d" % number for number in range(20)]
    sender.send("", name, *bodies, **PERSISTENT)
    assert receiver.state(name) == (20, 0)
    assert receiver.listen(name, auto_ack=True).bodies(20) == bodies
