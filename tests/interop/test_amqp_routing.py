"""Hosts, headers, bindings between exchanges, alternates, further keys, replies and delays."""

import time

import pytest
from pika.exceptions import UnroutableError

from amqp_client import refused
from cluster import eventually
from sdk.rest import call

pytestmark = pytest.mark.rabbitmq
REPLY_TO = "amq.rabbitmq.reply-to"


@pytest.mark.trefoil_only("RabbitMQ's hosts have to be made first")
def test_virtual_hosts_are_apart_and_other_protocols_reach_them_by_a_prefix(amqp, mqtt, a, b, name):
    channels = [amqp(a, virtual_host=host) for host in ("/", "shop", "/shop")]
    for channel in channels:
        channel.exchange_declare(name, "fanout")
        channel.queue_declare(name, durable=True)
        channel.queue_bind(name, name)
        channel.queue_bind(name, "amq.topic", "#")
    shop = amqp(b, virtual_host="shop")
    shop.send("", name, b"default")
    shop.send(name, "", b"named")
    shop.send("amq.topic", "a.b", b"topic")
    shop.send("amq.topic", "", b"no key")
    mqtt(b).publish("$vhost/shop/room/1", b"mqtt")
    got = [channels[1].get(name, auto_ack=True).method for _ in range(5)]
    assert [(it.exchange, it.routing_key) for it in got] == [
        ("", name),
        (name, ""),
        ("amq.topic", "a.b"),
        ("amq.topic", ""),
        ("amq.topic", "room.1"),
    ]
    for channel in channels:
        assert channel.queue_delete(name).method.message_count == 0


def test_amq_topic_and_a_named_exchange_are_apart(amqp, a, b, name):
    channel, sender = amqp(a), amqp(b)
    channel.exchange_declare(name, "fanout")
    named, everything = channel.bound(name), channel.bound("amq.topic", "#")
    sender.send("amq.topic", name, b"by topic")
    sender.send(name, name, b"by name")
    assert channel.get(everything, auto_ack=True).method.exchange == "amq.topic"
    assert (channel.drain(named), channel.drain(everything)) == ([b"by name"], [])


@pytest.mark.parametrize("odd", ["_", "$", "a/#/", "+/", "é\t", "/" * 240])
def test_odd_names_are_taken(amqp, a, b, name, odd):
    name, channel = odd + name, amqp(a)
    channel.exchange_declare(name, "direct")
    channel.queue_declare(name, durable=True)
    channel.queue_bind(name, name, "key")
    amqp(b).send(name, "key", b"1")
    amqp(b).send("", name, b"2")
    got = [channel.get(name, auto_ack=True).method for _ in range(2)]
    assert [(it.exchange, it.routing_key) for it in got] == [(name, "key"), ("", name)]


def test_a_headers_exchange_matches_all_or_any(amqp, a, b, name):
    channel, wanted = amqp(a), {"kind": "pdf", "size": 7, "x-ignored": "yes"}
    channel.exchange_declare(name, "headers")
    both = channel.bound(name, "", wanted)
    either = channel.bound(name, "", wanted | {"x-match": "any"})
    sender = amqp(b)
    sender.send(name, "k", b"both", headers={"kind": "pdf", "size": 7, "more": 1})
    sender.send(name, "k", b"one", headers={"kind": "pdf", "size": 8})
    sender.send(name, "k", b"none", headers={"x-ignored": "yes"})
    assert (channel.drain(both), channel.drain(either)) == ([b"both"], [b"both", b"one"])
    channel.queue_unbind(both, name, "", wanted)
    channel.queue_unbind(either, name, "", wanted)
    sender.send(name, "k", b"again", headers=wanted)
    assert (channel.drain(both), channel.drain(either)) == ([], [b"again"])


def test_bound_exchanges_pass_a_message_on_once_even_in_a_circle(amqp, a, b, name):
    channel, sender, inner = amqp(a), amqp(b), f"{name}-inner"
    channel.exchange_declare(name, "topic")
    channel.exchange_declare(inner, "direct", internal=True)
    channel.exchange_bind(inner, name, "a.*")
    channel.exchange_bind(name, inner, "a.b")
    queue = channel.bound(inner, "a.b")
    channel.queue_bind(queue, name, "*.b")
    channel.queue_bind(queue, inner, "a.c")
    sender.send(name, "a.b", b"twice bound")
    sender.send(name, "a.c", b"inner")
    assert channel.get(queue, auto_ack=True).body == b"twice bound"
    assert channel.get(queue, auto_ack=True).method.exchange == name
    channel.exchange_unbind(inner, name, "a.*")
    with pytest.raises(UnroutableError):
        sender.send(name, "a.c", b"unbound", mandatory=True)
    assert channel.drain(queue) == []


def test_a_deleted_exchange_takes_its_bindings_to_others_with_it(amqp, a, name):
    channel, source = amqp(a), f"{name}-source"
    channel.exchange_declare(name, "fanout")
    channel.exchange_declare(source, "fanout", auto_delete=True)
    channel.exchange_bind(name, source)
    channel.exchange_delete(name)
    eventually(lambda: not channel.has("exchange", source), "the source to go")


def test_an_alternate_exchange_takes_what_no_binding_does(amqp, a, b, name):
    channel, sender, other = amqp(a), amqp(b), f"{name}-other"
    channel.exchange_declare(name, "direct", arguments={"alternate-exchange": other})
    with pytest.raises(UnroutableError):
        sender.send(name, "stray", b"early", mandatory=True)
    channel.exchange_declare(other, "fanout")
    wanted, rest = channel.bound(name, "key"), channel.bound(other)
    sender.send(name, "key", b"wanted", mandatory=True)
    sender.send(name, "stray", b"rest", mandatory=True)
    assert (channel.drain(wanted), channel.drain(rest)) == ([b"wanted"], [b"rest"])


@pytest.mark.parametrize("exchange", ["", "amq.direct", "amq.topic"])
def test_cc_and_bcc_are_further_keys_and_bcc_is_hidden(amqp, a, b, name, exchange):
    channel, keys = amqp(a), [name + letter for letter in "abc"]
    for key in keys:
        channel.queue_declare(key, durable=True)
        if exchange:
            channel.queue_bind(key, exchange, key)
    copied = [keys[1], keys[0], "nobody"]
    amqp(b).send(exchange, keys[0], b"x", headers={"CC": copied, "BCC": keys[1:]})
    for key in keys:
        method, properties, _ = channel.get(key, auto_ack=True)
        assert (method.exchange, method.routing_key) == (exchange, keys[0])
        assert properties.headers == {"CC": copied}
        assert channel.drain(key) == []


def test_direct_replies_reach_the_channel_that_asked(amqp, a, b, name):
    caller, server = amqp(a), amqp(b)
    server.queue_declare(name, exclusive=True)
    replies = caller.listen(REPLY_TO, auto_ack=True)
    caller.send("", name, b"ask", reply_to=REPLY_TO)
    address = server.get(name).properties.reply_to
    assert address.startswith(f"{REPLY_TO}.")
    assert server.state(address) == (0, 1)
    server.send("", address, b"answer")
    reply = replies.take()
    assert (reply.body, reply.method.routing_key) == (b"answer", address)


@pytest.mark.trefoil_only("RabbitMQ needs a plugin")
def test_delayed_messages_come_by_their_time_and_outlast_a_broker(amqp, own_cluster, name):
    a, b, c = own_cluster
    channel, kind = amqp(a), {"x-delayed-type": "direct"}
    channel.exchange_declare(name, "x-delayed-message", durable=True, arguments=kind)
    channel.queue_declare(name, durable=True)
    channel.queue_bind(name, name, "key")
    started = time.monotonic()
    for delay in (3_600_000, 3000, 2000):
        channel.send(name, "key", b"%d" % delay, headers={"x-delay": delay}, mandatory=True)
    channel.send(name, "key", b"0")
    a.kill()
    consumer = amqp(b).listen(name, auto_ack=True)
    assert consumer.take().body == b"0"
    for delay in (2000, 3000):
        method, properties, body = consumer.take()
        assert time.monotonic() - started >= delay / 1000
        assert (body, method.exchange, method.routing_key) == (b"%d" % delay, name, "key")
        assert properties.headers == {"x-delay": -delay}
    with refused(406):
        amqp(c).exchange_declare(name, "direct", durable=True)


@pytest.mark.trefoil_only("RabbitMQ needs a plugin")
def test_a_delayed_message_that_is_stored_again_still_waits_its_time(amqp, a, name):
    channel = amqp(a)
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    queue, started = channel.bound(name), time.monotonic()
    # As after an hour of a longer delay.
    stay = {"message": "x", "delay": "100ms", "headers": {"x-delay": "1500"}}
    call(a, "POST", f"$delayed/{name}", body=stay)
    assert channel.get(queue).properties.headers == {"x-delay": -1500}
    assert time.monotonic() - started >= 1.5
