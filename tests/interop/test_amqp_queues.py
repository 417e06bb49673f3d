"""The lives of queues, exchanges and bindings, with pika."""

import pytest
from pika.exceptions import UnroutableError

from amqp_client import PERSISTENT, refused
from cluster import eventually

pytestmark = pytest.mark.rabbitmq


@pytest.mark.parametrize("exchange", ["amq.direct", "amq.fanout", "amq.topic"])
def test_the_standard_exchanges_exist(amqp, a, b, name, exchange):
    source = amqp(a)
    assert source.has("exchange", exchange)
    tap = amqp(b).tap(exchange, f"{name}.x")
    source.send(exchange, f"{name}.x", b"x")
    method = tap.take().method
    assert (method.exchange, method.routing_key) == (exchange, f"{name}.x")
    assert (method.consumer_tag, method.delivery_tag) == (tap.tag, 1)


def test_an_exclusive_queue_is_private_and_ends_with_its_connection(amqp, a, b):
    owner, other = amqp(a), amqp(b)
    queue = owner.queue_declare("", exclusive=True).method.queue
    assert queue.startswith("amq.gen-")
    other.send("", queue, b"anybody may write")
    assert owner.get(queue).body == b"anybody may write"
    with refused(405):
        amqp(b).listen(queue)
    with refused(405):
        amqp(b).queue_delete(queue)
    owner.close()
    eventually(lambda: not other.has("queue", queue), "the queue to end")


def test_an_auto_delete_queue_ends_with_its_last_consumer(amqp, a, b, c, name):
    admin, first, last = amqp(a), amqp(b), amqp(c)
    admin.queue_declare(name, auto_delete=True)
    leaving, staying = first.listen(name), last.listen(name)
    assert admin.state(name) == (0, 2)
    first.basic_cancel(leaving.tag)
    admin.send("", name, b"one", b"two")
    assert staying.bodies(2) == [b"one", b"two"]
    last.close()
    eventually(lambda: not admin.has("queue", name), "the queue to end")


def test_an_auto_delete_exchange_ends_with_its_last_binding(amqp, a, b, name):
    admin, reader = amqp(a), amqp(b)
    admin.exchange_declare(name, "fanout", auto_delete=True)
    reader.tap(name, "")
    reader.close()
    eventually(lambda: not admin.has("exchange", name), "the exchange to end")


@pytest.mark.parametrize("durable", [False, True])
def test_bind_unbind_purge_and_delete_hold_at_once_everywhere(amqp, a, b, c, name, durable):
    source, admin, other = amqp(a), amqp(b), amqp(c)
    source.exchange_declare(name, "direct", durable=durable)
    admin.queue_declare(name, durable=durable)
    admin.queue_bind(name, name, "key")
    other.queue_bind(name, name, "key")
    source.send(name, "key", b"1", b"2", b"3", mandatory=True)
    other.queue_unbind(name, name, "key")
    with pytest.raises(UnroutableError):
        source.send(name, "key", b"4", mandatory=True)
    assert admin.queue_purge(name).method.message_count == 3
    assert other.basic_get(name) == (None, None, None)

    admin.queue_bind(name, name, "key")
    source.send(name, "key", b"5", b"6")
    assert other.queue_delete(name).method.message_count == 2
    assert not source.has("queue", name)
    assert admin.queue_declare(name, durable=durable).method.message_count == 0
    with pytest.raises(UnroutableError):
        source.send(name, "key", b"7", mandatory=True)

    admin.queue_bind(name, name, "key")
    other.exchange_delete(name)
    assert not source.has("exchange", name)
    source.exchange_declare(name, "fanout")
    with pytest.raises(UnroutableError):
        source.send(name, "key", b"8", mandatory=True)


def test_deleting_what_is_not_there_succeeds(amqp, a, name):
    channel = amqp(a)
    assert channel.queue_delete(name).method.message_count == 0
    channel.exchange_delete(name)
    channel.queue_declare(name)
    channel.queue_unbind(name, "amq.direct", "never bound")
    assert channel.is_open


def test_deleting_a_queue_cancels_its_consumers(amqp, a, b, name):
    admin, reader, cancelled = amqp(a), amqp(b), []
    admin.queue_declare(name)
    reader.add_on_cancel_callback(cancelled.append)
    consumer = reader.listen(name)
    admin.queue_delete(name)
    eventually(lambda: consumer.waiting() or cancelled, "basic.cancel")
    assert [frame.method.consumer_tag for frame in cancelled] == [consumer.tag]


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_a_mandatory_message_that_no_queue_takes_is_returned(amqp, a, name, exchange):
    source = amqp(a)
    source.send(exchange, name, b"dropped")
    with pytest.raises(UnroutableError) as caught:
        source.send(exchange, name, b"returned", mandatory=True, message_id="m")
    (returned,) = caught.value.messages
    method = returned.method
    assert (method.reply_code, method.exchange, method.routing_key) == (312, exchange, name)
    assert (returned.body, returned.properties.message_id) == (b"returned", "m")


@pytest.mark.trefoil_only("it kills a broker")
def test_what_is_durable_and_confirmed_outlives_its_broker(amqp, own_cluster, name):
    a, b, c = own_cluster
    source = amqp(a)
    source.exchange_declare(name, "direct", durable=True)
    source.queue_declare(name, durable=True)
    source.queue_bind(name, name, "key")
    private = source.queue_declare("", exclusive=True).method.queue
    bodies = [b"%d" % number for number in range(10)]
    source.send(name, "key", *bodies, **PERSISTENT)
    assert source.get(name).body == b"0"
    a.kill()
    amqp(b).send(name, "key", b"after", mandatory=True, **PERSISTENT)
    reader = amqp(c)
    assert sorted(reader.listen(name, auto_ack=True).bodies(11)) == [*bodies, b"after"]
    eventually(lambda: not reader.has("queue", private), "the exclusive queue to end")
