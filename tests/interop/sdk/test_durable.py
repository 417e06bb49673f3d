"""Producing to durable topics, and consuming them in groups."""

import zlib

import pytest

from cluster import eventually
from sdk.driver import Refused, data_of, message, numbered
from sdk.rest import call, join_work_queue

pytestmark = pytest.mark.needs("durable")


def stored(node, topic):
    page = call(node, "GET", topic, "?limit=10000")
    return [each["message"].encode() for each in page["messages"]]


def test_a_key_picks_the_partition_and_a_record_comes_back_whole(connect, a, b, topic):
    producer, reader = connect(a), connect(b)
    producer.call("create_durable", topic=topic, partitions=3)
    keys = [b"\xffkey%d" % (number % 7) for number in range(30)]
    sent = [message(b"\x00%d" % i, key, [("h", key), ("h", b"")]) for i, key in enumerate(keys)]
    positions = producer.call("produce", topic=topic, messages=sent)["positions"]

    partitions = [zlib.crc32(key) % 3 for key in keys]
    assert positions == [[p, partitions[:i].count(p)] for i, p in enumerate(partitions)]
    records = reader.take(reader.join(topic), len(sent))
    got = {(r["partition"], r["offset"]): {f: r[f] for f in sent[0]} for r in records}
    assert got == dict(zip(map(tuple, positions), sent, strict=True))


def test_more_is_read_than_one_credit_allows(connect, a, b, topic):
    producer, reader = connect(a), connect(b)
    producer.call("create_durable", topic=topic, partitions=1)
    data = numbered(0, 6000) + [bytes([n]) * 900_000 for n in range(6)]
    assert producer.produce(topic, data) == [[0, offset] for offset in range(len(data))]
    assert data_of(reader.take(reader.join(topic), len(data))) == data


def test_a_group_resumes_at_its_commit(connect, a, b, c, topic):
    producer, first, second = connect(a), connect(b), connect(c)
    producer.call("create_durable", topic=topic, partitions=1)
    producer.produce(topic, numbered(0, 10))
    consumer = first.join(topic)
    assert data_of(first.take(consumer, 4)) == numbered(0, 4)
    first.call("commit", consumer=consumer)
    assert data_of(first.take(consumer, 2)) == numbered(4, 6)
    first.call("leave", consumer=consumer)
    assert data_of(second.take(second.join(topic), 6)) == numbered(4, 10)
    assert data_of(second.take(second.join(topic, "another"), 10)) == numbered(0, 10)


def test_records_pushed_again_as_by_a_new_home_are_dropped(connect, proxy, b, topic):
    producer, reader = connect(b), connect(proxy.address)
    producer.call("create_durable", topic=topic, partitions=1)
    consumer = reader.join(topic)
    producer.produce(topic, [b"the first"])
    assert data_of(reader.take(consumer, 1)) == [b"the first"]
    assert proxy.repeat(b"the first")
    producer.produce(topic, [b"the second"])
    assert data_of(reader.take(consumer, 1)) == [b"the second"]


def test_members_share_the_partitions(connect, a, b, c, topic):
    producer, *clients = connect(a), connect(b), connect(c)
    producer.call("create_durable", topic=topic, partitions=4)
    members = [(client, client.join(topic), []) for client in clients]
    messages = [message(data, key=data) for data in numbered(0, 100)]
    producer.call("produce", topic=topic, messages=messages)

    def all_read():
        for client, consumer, records in members:
            records.extend(client.poll(consumer))
        return sum(len(records) for *_, records in members) >= 100

    eventually(all_read, "every record")
    first, second = (records for *_, records in members)
    assert sorted(data_of(first + second), key=int) == numbered(0, 100)
    assert [len({r["partition"] for r in records}) for records in (first, second)] == [2, 2]


def test_a_missing_topic_is_refused(connect, a, topic):
    client = connect(a)
    with pytest.raises(Refused, match="^TOPIC_DOES_NOT_EXIST"):
        client.produce(topic, [b"hi"])
    with pytest.raises(Refused, match="^TOPIC_DOES_NOT_EXIST"):
        client.join(topic)


def test_a_write_whose_answer_is_lost_is_stored_once(connect, proxy, b, topic):
    producer = connect(proxy.address)
    producer.call("create_durable", topic=topic, partitions=1)
    producer.produce(topic, numbered(0, 1))

    proxy.mute()
    producer.send("produce", topic=topic, messages=[message(data) for data in numbered(1, 200)])
    eventually(lambda: proxy.swallowed and len(stored(b, topic)) > 1, "an answer to be lost")
    proxy.cut()
    assert producer.driver.answer()["positions"] == [[0, offset] for offset in range(1, 200)]
    assert stored(b, topic) == numbered(0, 200)


def test_a_producer_and_a_consumer_outlive_their_broker(connect, own_cluster, topic):
    a, b, c = own_cluster
    producer, reader = connect(a, b), connect(a, c)
    producer.call("create_durable", topic=topic, partitions=3)
    producer.produce(topic, numbered(0, 30))
    consumer = reader.join(topic)
    reader.take(consumer, 30)
    reader.call("commit", consumer=consumer)

    a.kill()
    producer.produce(topic, numbered(30, 60))
    assert sorted(data_of(reader.take(consumer, 30)), key=int) == numbered(30, 60)
    reader.call("commit", consumer=consumer)
    assert sorted(stored(c, topic), key=int) == numbered(0, 60)


def test_a_captured_record_names_its_source(connect, a, b, topic):
    writer, reader = connect(a), connect(b)
    reader.call("create_durable", topic=topic, partitions=1, capture=f"from/{topic}/#")
    source = f"from/{topic}/heat"
    call(a, "POST", source, body={"message": "231"})
    writer.call("produce", topic=topic, messages=[message(b"its own")])
    captured, own = reader.take(reader.join(topic), 2)
    assert (captured["topic"], captured["key"]) == (source, source.encode().hex())
    assert own.get("topic", topic) == topic


def test_a_work_queue_holds_a_delayed_message_back(connect, a, b, topic):
    producer = connect(a)
    producer.call("create_durable", topic=topic, partitions=1)
    sent = [message(b"late") | {"delay_ms": 1500}, message(b"now")]
    producer.call("produce", topic=topic, messages=sent)
    member = join_work_queue(b, topic)
    pages = [call(b, "GET", topic, f"?wait=25s&limit=1&consumer={member}") for _ in sent]
    assert [page["messages"][0]["message"] for page in pages] == ["now", "late"]
    assert pages[1]["messages"][0]["headers"] == {":delay": "1500"}
