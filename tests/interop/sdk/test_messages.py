"""Publishing and subscribing."""

import time

import pytest

from cluster import eventually
from sdk.driver import Refused, data_of, message, numbered

LARGEST = 16 << 20


def test_messages_cross_the_network_once_and_in_order(connect, a, b, c, topic):
    publisher, *subscribers = connect(a), connect(b), connect(c)
    publisher.call("declare", topic=topic)
    for subscriber in subscribers:
        subscriber.call("subscribe", topic=topic)
    publisher.publish(topic, *numbered(0, 2000))
    for subscriber in subscribers:
        assert subscriber.received(2000) == numbered(0, 2000)


def test_any_bytes_arrive_on_a_topic_in_any_script(connect, a, b, name):
    topic = f"{name}/größe 温度 🌡"
    publisher, subscriber = connect(a), connect(b)
    publisher.call("declare", topic=topic)
    subscriber.call("subscribe", topic=topic)
    data = [bytes(range(256)), b"", b"\xff" * LARGEST, b"(3:end)"]
    publisher.publish(topic, *data)
    assert subscriber.received(len(data)) == data


def test_the_largest_message_does_not_cost_its_sender_the_next(connect, a, topic):
    client = connect(a)
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    data = [bytes(LARGEST), b"next"]
    client.publish(topic, *data)
    assert client.received(2) == data


@pytest.mark.needs("metadata")
def test_a_message_has_its_topic_key_headers_publisher_and_time(connect, a, b, topic):
    publisher, subscriber = connect(a), connect(b)
    publisher.call("declare", topic=topic)
    subscriber.call("subscribe", topic=topic)
    sent = message(b"hi", b"\x00\xff", [("z", b"1"), ("ä", b"\xfe"), ("z", b"")])
    before_ms = time.time() * 1000
    publisher.call("publish", topic=topic, messages=[sent])
    [got] = subscriber.expect("message", topic=topic, publisher=publisher.name, **sent)
    assert before_ms - 1 <= got["timestamp_ms"] <= time.time() * 1000 + 1


def test_patterns_cover_later_topics(connect, a, b, c, name):
    publisher, one_level, all_levels = connect(a), connect(b), connect(c)
    one_level.call("subscribe", topic=f"{name}/+/heat")
    all_levels.call("subscribe", topic=f"{name}/#")
    for rest in "a/b/heat", "a/light", "a/heat":
        publisher.call("declare", topic=f"{name}/{rest}")
        publisher.publish(f"{name}/{rest}", rest.encode())
    assert sorted(all_levels.received(3)) == [b"a/b/heat", b"a/heat", b"a/light"]
    assert one_level.received(1) == [b"a/heat"]


def test_nothing_follows_unsubscribing(connect, a, b, name):
    publisher, subscriber = connect(a), connect(b)
    dropped, kept = f"{name}/dropped", f"{name}/kept"
    for topic in dropped, kept:
        publisher.call("declare", topic=topic)
        subscriber.call("subscribe", topic=topic)
    subscriber.call("unsubscribe", topic=dropped)
    publisher.publish(dropped, b"dropped")
    publisher.publish(kept, b"kept")
    assert subscriber.received(1) == [b"kept"]


@pytest.mark.needs("key-filter")
def test_a_filter_selects_by_key(connect, a, b, topic):
    publisher, subscriber = connect(a), connect(b)
    publisher.call("declare", topic=topic)
    subscriber.call("subscribe", topic=topic, key=b"red".hex())
    messages = [message(b"1", b"blue"), message(b"2"), message(b"3", b"red")]
    publisher.call("publish", topic=topic, messages=messages)
    assert subscriber.received(1) == [b"3"]


@pytest.mark.needs("groups")
def test_a_group_shares_the_messages(connect, a, b, c, topic, name):
    publisher, *members = connect(a), connect(b), connect(c)
    publisher.call("declare", topic=topic)
    for member in members:
        member.call("subscribe", topic=topic, group=name)
    sent = []

    def shares():
        return [data_of(member.seen("message")) for member in members]

    def both_have_some():
        sent.extend(batch := numbered(len(sent), len(sent) + 20))
        publisher.publish(topic, *batch)
        return all(shares())

    eventually(both_have_some, "a share for each member")
    eventually(lambda: sum(map(len, shares())) >= len(sent), "every message")
    assert sorted(sum(shares(), []), key=int) == sent


@pytest.mark.needs("codes")
def test_too_large_a_message_is_refused_and_the_client_goes_on(connect, a, topic):
    client = connect(a)
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    for size in LARGEST + 1, 2 * LARGEST:
        with pytest.raises(Refused, match="^LIMIT_EXCEEDED"):
            client.publish(topic, bytes(size))
    client.publish(topic, b"small")
    assert client.received(1) == [b"small"]
    assert not client.seen("lost")


def test_closing_loses_nothing(connect, a, b, topic):
    publisher, subscriber = connect(a), connect(b)
    publisher.call("declare", topic=topic)
    subscriber.call("subscribe", topic=topic)
    publisher.publish(topic, *numbered(0, 500))
    publisher.close()
    assert subscriber.received(500) == numbered(0, 500)
    assert not publisher.seen("lost")
