"""Getting, settling and redelivering messages, and what they carry, with pika."""

import datetime
import decimal
import os

import pika
import pytest
from pika.exceptions import AMQPConnectionError

from amqp_client import Consumer, refused
from cluster import eventually

pytestmark = pytest.mark.rabbitmq


@pytest.fixture(params=["transient", "durable"])
def queue(request, amqp, a, name):
    """A queue that holds the bodies 1 to 4."""
    source = amqp(a)
    source.queue_declare(name, durable=request.param == "durable")
    source.send("", name, b"1", b"2", b"3", b"4")
    return name


def drain(channel, queue, count):
    """The bodies of all that the queue holds, each with its `redelivered` flag."""
    channel.await_state(queue, count, 0)
    messages = [channel.get(queue, auto_ack=True) for _ in range(count)]
    assert channel.basic_get(queue) == (None, None, None)
    return [(message.body, message.method.redelivered) for message in messages]


def test_get_counts_what_is_left(amqp, b, queue):
    reader = amqp(b)
    got = [reader.basic_get(queue) for _ in range(4)]
    seen = [(method.delivery_tag, method.message_count, body) for method, _, body in got]
    assert seen == [(1, 3, b"1"), (2, 2, b"2"), (3, 1, b"3"), (4, 0, b"4")]
    assert reader.basic_get(queue) == (None, None, None)


def test_closing_returns_what_was_not_acknowledged(amqp, b, c, queue):
    reader = amqp(b)
    reader.listen(queue).bodies(4)
    reader.basic_ack(3)
    reader.basic_ack(1, multiple=True)
    reader.close()
    assert drain(amqp(c), queue, 2) == [(b"2", True), (b"4", True)]


def test_nack_and_reject_requeue_or_drop(amqp, b, c, queue):
    reader = amqp(b)
    for _ in range(4):
        reader.get(queue)
    reader.basic_reject(1, requeue=False)
    reader.basic_nack(3, multiple=True, requeue=True)
    reader.basic_reject(4, requeue=True)
    assert drain(amqp(c), queue, 3) == [(b"2", True), (b"3", True), (b"4", True)]


def test_recover_requeues_at_the_front(amqp, b, c, queue):
    reader = amqp(b)
    reader.get(queue)
    reader.basic_recover(requeue=True)
    assert drain(amqp(c), queue, 4) == [(b"1", True), (b"2", False), (b"3", False), (b"4", False)]


def test_prefetch_bounds_a_consumer_and_acks_count_after_its_cancel(amqp, b, c, queue):
    reader, other = amqp(b), amqp(c)
    reader.basic_qos(prefetch_count=2)
    consumer = reader.listen(queue)
    assert consumer.bodies(2) == [b"1", b"2"]
    assert other.state(queue) == (2, 1)
    reader.basic_ack(1)
    assert consumer.take().body == b"3"
    reader.basic_cancel(consumer.tag)
    reader.basic_ack(0, multiple=True)
    reader.close()
    assert drain(other, queue, 1) == [(b"4", False)]


def test_consumers_share_a_queue(amqp, a, b, c, name):
    source = amqp(a)
    source.queue_declare(name)
    consumers = [amqp(node).listen(name, auto_ack=True) for node in (b, c)]
    bodies = [b"%02d" % number for number in range(20)]
    source.send("", name, *bodies)
    eventually(lambda: sum(consumer.waiting() for consumer in consumers) >= 20, "the deliveries")
    first, second = ([message.body for message in each.messages] for each in consumers)
    assert first and second
    assert sorted(first + second) == bodies


def test_channels_fail_and_count_their_tags_alone(amqp, b, queue):
    first = amqp(b)
    second = first.connection.channel()
    assert first.get(queue).method.delivery_tag == 1
    with refused(404):
        first.basic_get(f"{queue}-missing")
    with refused(404):
        first.connection.process_data_events()  # pika reports it a second time.
    consumer = Consumer(second, queue)
    messages = [consumer.take() for _ in range(4)]
    assert [message.method.delivery_tag for message in messages] == [1, 2, 3, 4]
    assert sorted(message.body for message in messages) == [b"1", b"2", b"3", b"4"]


@pytest.mark.parametrize("new_key", [None, "dead"])
def test_a_rejected_message_goes_to_the_dead_letter_exchange(amqp, a, b, c, name, new_key):
    source, worker = amqp(a), amqp(b)
    source.exchange_declare(f"{name}-dead", "direct")
    arguments = {"x-dead-letter-exchange": f"{name}-dead"}
    if new_key:
        arguments["x-dead-letter-routing-key"] = new_key
    source.queue_declare(name, arguments=arguments)
    morgue = amqp(c).tap(f"{name}-dead", new_key or name)
    source.send("", name, b"poison", message_id="m", headers={"try": 1})
    worker.basic_reject(worker.get(name).method.delivery_tag, requeue=False)
    method, properties, body = morgue.take()
    assert (method.exchange, method.routing_key) == (f"{name}-dead", new_key or name)
    assert (body, properties.message_id, properties.headers["try"]) == (b"poison", "m", 1)
    (death,) = properties.headers["x-death"]
    history = {"reason": "rejected", "queue": name, "count": 1, "exchange": ""}
    assert death.items() >= (history | {"routing-keys": [name]}).items()


def test_heartbeats_end_a_blocked_consumer_unless_they_are_off(amqp, a, b, c, name):
    source = amqp(a)
    source.queue_declare(name)
    source.send("", name, b"unwatched", b"watched")
    unwatched, watched, lively = amqp(b, heartbeat=0), amqp(b, heartbeat=2), amqp(c, heartbeat=2)
    assert [unwatched.get(name).body, watched.get(name).body] == [b"unwatched", b"watched"]
    heir = lively.listen(name)
    lively.connection.sleep(10)  # It answers heartbeats, while the other two are blocked.
    method, _, body = heir.take()
    assert (body, method.redelivered) == (b"watched", True)
    with pytest.raises(AMQPConnectionError):
        watched.state(name)
    unwatched.basic_ack(1)
    unwatched.close()
    source.send("", name, b"end")
    assert heir.until(b"end") == []


def test_every_property_and_header_type_is_kept(amqp, a, b, name):
    headers = {
        "text": "Grüße",
        "empty": "",
        "bytes": b"\x00\xff",
        "yes": True,
        "int": -5,
        "long": 2**40,
        "decimal": decimal.Decimal("3.14"),
        "time": datetime.datetime(2030, 1, 2, 3, 4, 5, tzinfo=datetime.timezone.utc),
        "void": None,
        "list": [1, "two", [False]],
        "table": {"inner": {"deep": 1}},
    }
    texts = "content_type content_encoding correlation_id reply_to message_id type app_id"
    full = {text: text.upper() for text in texts.split()}
    full |= {"headers": headers, "delivery_mode": 2, "priority": 5, "timestamp": 1_900_000_000}
    full |= {"expiration": "600000", "user_id": "guest"}
    source, reader = amqp(a), amqp(b)
    reader.queue_declare(name, durable=True)
    reader.queue_bind(name, "amq.direct", name)
    tap = reader.tap("amq.direct", name)
    for properties in (full, {}, {"headers": {}}):
        source.send("amq.direct", name, b"x", **properties)
        for message in (tap.take(), reader.get(name)):
            assert vars(message.properties) == vars(pika.BasicProperties(**properties))


@pytest.mark.parametrize("frame_max", [8192, 131_072])
def test_bodies_are_split_into_each_clients_frames(amqp, a, b, name, frame_max):
    source, reader = amqp(a), amqp(b, frame_max=frame_max)
    reader.queue_declare(name, durable=True)
    consumer = reader.listen(name, auto_ack=True)
    for size in (0, 1, frame_max - 8, frame_max - 7, 1_000_000):
        body = os.urandom(size)
        source.send("", name, body)
        assert consumer.take().body == body
