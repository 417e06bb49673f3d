"""What the arguments of queues and consumers do, and transactions."""

import time

import pytest
from pika.exceptions import NackError

from amqp_client import refused
from cluster import eventually

pytestmark = pytest.mark.rabbitmq
QUORUM = {"x-queue-type": "quorum"}


def numbers(*span):
    return [b"%d" % number for number in range(*span)]


def with_dead_letters(channel, name, arguments):
    """Declares the queue, and gives the name of the one that gets its dead letters."""
    dead = f"{name}-dead"
    channel.queue_declare(dead, durable=True)
    route = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}
    channel.queue_declare(name, durable=True, arguments=route | arguments)
    return dead


@pytest.mark.parametrize("limit", [{"x-max-length": 3}, {"x-max-length-bytes": 3}], ids=str)
def test_a_full_queue_drops_its_head_as_a_dead_letter(amqp, a, b, name, limit):
    channel = amqp(a)
    dead = with_dead_letters(channel, name, limit)
    amqp(b).send("", name, *numbers(5))
    channel.await_state(dead, 2, 0)
    assert channel.drain(name) == numbers(2, 5)
    assert channel.get(dead).properties.headers["x-first-death-reason"] == "maxlen"


@pytest.mark.parametrize("limit", [{"x-max-length": 3}, {"x-max-length-bytes": 3}], ids=str)
@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_full_queue_refuses_and_others_still_get_the_message(amqp, a, b, name, overflow, limit):
    channel, sender = amqp(a), amqp(b)
    dead = with_dead_letters(channel, name, limit | {"x-overflow": overflow})
    channel.queue_bind(name, "amq.direct", name)
    other = channel.bound("amq.direct", name)
    sender.send("amq.direct", name, *numbers(3))
    for exchange, body in (("amq.direct", b"3"), ("", b"4")):
        with pytest.raises(NackError):
            sender.send(exchange, name, body)
    channel.await_state(other, 4, 0)
    channel.await_state(dead, 2 * overflow.endswith("dlx"), 0)
    assert channel.drain(name) == numbers(3)
    channel.await_state(name, 0, 0)
    sender.send("", name, b"5")
    assert channel.drain(name) == [b"5"]


@pytest.mark.parametrize("durable", [True, False])
def test_higher_priorities_come_first_also_after_a_requeue(amqp, a, b, name, durable):
    channel = amqp(a)
    channel.queue_declare(
        name, durable=durable, exclusive=not durable, arguments={"x-max-priority": 5}
    )
    sender = amqp(b)
    for body, priority in ((b"a", None), (b"b", 3), (b"c", 5), (b"d", 200), (b"e", 3), (b"f", 0)):
        sender.send("", name, body, priority=priority)
    channel.basic_nack(channel.get(name).method.delivery_tag)
    assert b"".join(channel.drain(name)) == b"cdbeaf"


@pytest.mark.trefoil_only("it kills a broker")
def test_priorities_outlast_each_broker(amqp, own_cluster, name):
    a, b, _ = own_cluster
    channel = amqp(a)
    channel.queue_declare(name, durable=True, arguments={"x-max-priority": 9})
    for number in range(100):
        channel.send("", name, b"%d" % number, priority=number % 10)
    taken = [channel.get(name, auto_ack=True).body for _ in range(25)]
    channel.await_state(name, 75, 0)
    a.kill()
    taken += amqp(b).listen(name, auto_ack=True).bodies(75)
    assert taken == sorted(numbers(100), key=lambda body: -(int(body) % 10))


def test_an_unused_queue_expires(amqp, a, b, name):
    channel = amqp(a)
    channel.queue_declare(name, durable=True, arguments={"x-expires": 500})
    consumer = channel.listen(name)
    time.sleep(1)
    assert amqp(b).has("queue", name)
    channel.basic_cancel(consumer.tag)
    # Each look counts as a use.
    eventually(lambda: time.sleep(1) or not channel.has("queue", name), "the queue to expire")


def test_a_single_active_consumer_is_followed_by_the_next(amqp, a, b, c, name):
    first, second, sender = amqp(a), amqp(b), amqp(c)
    first.queue_declare(name, durable=True, arguments={"x-single-active-consumer": True})
    active, waiting = first.listen(name), second.listen(name)
    sender.send("", name, *numbers(6))
    assert active.bodies(6) == numbers(6)
    assert waiting.waiting() == 0
    first.close()
    assert waiting.bodies(6) == numbers(6)


def test_a_consumer_of_lower_priority_gets_only_what_the_other_cannot_take(amqp, a, b, c, name):
    low, high, sender = amqp(a), amqp(b), amqp(c)
    low.queue_declare(name, durable=True)
    high.basic_qos(prefetch_count=4)
    spare, first = low.listen(name), high.listen(name, arguments={"x-priority": 5})
    sender.send("", name, *numbers(6))
    assert (first.bodies(4), spare.bodies(2)) == (numbers(4), numbers(4, 6))


def test_a_quorum_queue_counts_deliveries(amqp, a, name):
    channel = amqp(a)
    channel.queue_declare(name, durable=True, arguments=QUORUM)
    channel.send("", name, b"x", headers={"own": 1})
    for count in range(3):
        method, properties, _ = channel.get(name)
        assert (properties.headers.get("x-delivery-count", 0), properties.headers["own"]) == (
            count,
            1,
        )
        channel.basic_reject(method.delivery_tag)


@pytest.mark.trefoil_only("RabbitMQ tries again only after three minutes")
def test_at_least_once_keeps_a_dead_letter_until_a_queue_takes_it(amqp, a, name):
    channel = amqp(a)
    strategy = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    channel.queue_declare(
        name, durable=True, arguments=QUORUM | strategy | {"x-dead-letter-exchange": name}
    )
    channel.send("", name, b"x")
    channel.basic_reject(channel.get(name).method.delivery_tag, requeue=False)
    time.sleep(0.3)
    channel.exchange_declare(name, "fanout")
    time.sleep(1.3)
    assert channel.get(channel.bound(name)).body == b"x"


def test_unknown_arguments_do_nothing(amqp, a, name):
    channel, unknown = amqp(a), {"x-unheard-of": 1}
    channel.exchange_declare(name, "direct", arguments=unknown)
    channel.queue_declare(name, durable=True, arguments=unknown)
    channel.queue_bind(name, name, "key", unknown)
    channel.queue_bind(name, name, "key")
    channel.queue_unbind(name, name, "key")
    channel.send(name, "key", b"x")
    assert channel.listen(name, arguments=unknown).take().body == b"x"


def test_a_transaction_publishes_and_settles_only_with_its_commit(amqp, a, b, name):
    channel, watcher = amqp(a, confirms=False), amqp(b)
    watcher.queue_declare(name, durable=True)
    watcher.send("", name, b"first")
    channel.tx_select()
    tag = channel.get(name).method.delivery_tag
    for ending, left in (
        (channel.tx_rollback, []),
        (channel.tx_commit, [b"", bytes(300_000), b"last"]),
    ):
        channel.send("", name, b"", bytes(300_000), b"last")
        channel.basic_ack(tag)
        assert channel.state(name) == (0, 0)
        ending()
        assert watcher.drain(name) == left
    channel.send("", name, b"never")
    channel.close()
    assert watcher.drain(name) == []


def test_an_acknowledgement_that_is_not_committed_loses_nothing(amqp, a, name):
    channel, watcher = amqp(a, confirms=False), amqp(a)
    watcher.queue_declare(name, durable=True)
    watcher.send("", name, b"x")
    channel.tx_select()
    channel.basic_ack(channel.get(name).method.delivery_tag)
    channel.close()
    assert watcher.get(name).method.redelivered


def test_a_commit_that_a_queue_refuses_fails(amqp, a, name):
    channel, full = amqp(a, confirms=False), {"x-max-length": 1, "x-overflow": "reject-publish"}
    channel.queue_declare(name, durable=True, arguments=full)
    channel.tx_select()
    channel.send("", name, b"1", b"2")
    with refused(406):
        channel.tx_commit()


@pytest.mark.trefoil_only("it kills a broker")
def test_a_transient_queue_is_declared_again_right_after_its_broker_died(amqp, own_cluster, name):
    a, b, c = own_cluster
    kinds = [{}, {"exclusive": True}, {"auto_delete": True}] * 4
    old, new = amqp(a), [amqp(b), amqp(c)]
    for number, kind in enumerate(kinds):
        old.queue_declare(f"{name}{number}", **kind)
    a.kill()
    for number, kind in enumerate(kinds):
        channel = new[number % 2]
        channel.queue_declare(f"{name}{number}", **kind)
        channel.send("", f"{name}{number}", b"x")
        assert channel.drain(f"{name}{number}") == [b"x"]


def test_a_transaction_may_be_larger_than_one_write(amqp, a, name):
    channel = amqp(a, confirms=False)
    channel.queue_declare(name, durable=True)
    channel.tx_select()
    channel.send("", name, *[bytes(1 << 20)] * 70)
    channel.tx_commit()
    assert channel.queue_delete(name).method.message_count == 70


def test_a_queue_refuses_nothing_while_a_consumer_keeps_up(amqp, a, b, name):
    reader, short = amqp(a), {"x-max-length": 5, "x-overflow": "reject-publish"}
    reader.queue_declare(name, exclusive=True, arguments=short)
    consumer = reader.listen(name, auto_ack=True)
    amqp(b, confirms=False).send("", name, *numbers(300))
    assert consumer.bodies(300) == numbers(300)


def test_a_headers_exchange_routes_a_dead_letter_by_its_death(amqp, a, name):
    channel = amqp(a)
    channel.exchange_declare(name, "headers")
    expired = channel.bound(name, "", {"x-match": "all-with-x", "x-first-death-reason": "expired"})
    channel.queue_declare(name, durable=True, arguments={"x-dead-letter-exchange": name})
    channel.send("", name, b"x", expiration="1")
    assert channel.get(expired).properties.headers["x-first-death-queue"] == name
