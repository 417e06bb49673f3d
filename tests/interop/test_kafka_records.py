"""Producing and fetching through librdkafka, and crossing to the other protocols."""

import socket

import pytest
from confluent_kafka import TopicPartition

from cluster import PATIENCE, eventually
from kafka_client import Producer, create, refused
from sdk.rest import call


def numbers(*span):
    return [b"%d" % number for number in range(*span)]


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
@pytest.mark.parametrize("acks", [0, 1, "all"])
def test_a_topic_is_made_on_use_and_keeps_the_order(kafka, a, b, name, codec, acks):
    values = [value * 50 for value in numbers(2000)]
    Producer(a, acks=acks, compression_type=codec).send(name, *values)
    reader = kafka(b, name, check_crcs=True)
    # With acks=0 they may be on their way, and an offset past the end is out of range.
    whole = TopicPartition(name, 0)
    eventually(lambda: reader.get_watermark_offsets(whole)[1] == 2000, "all to be stored")
    reader.assign([TopicPartition(name, 0, 7)])
    assert reader.values(1993) == values[7:]
    assert call(b, "GET", name, "/details")["topic"]["partitioner"] == "murmur2"


def test_nulls_repeated_headers_and_times_cross_to_rest_and_back(kafka, a, b, c, name):
    headers = [("h", b"1"), ("h", None), (":null", b""), ("", b"\xff")]
    producer = Producer(a)
    producer.send(name, None, key=b"", headers=headers, timestamp=1234)
    producer.send(name, b"", timestamp=5)
    first, second = call(b, "GET", name)["messages"]
    assert (first["key"], first["message"], first["created"]) == ("", None, 1234 * 10**6)
    assert first["headers"] == [["h", "1"], ["h", None], [":user::null", ""], ["", [255]]]
    assert (second["key"], second["message"]) == (None, "")
    posted = {field: first[field] for field in ("key", "message", "headers", "created")}
    call(b, "POST", name, body=posted)
    got = [
        (it.key(), it.value(), it.headers(), it.timestamp()[1])
        for it in kafka(c, name, name).take(3)
    ]
    assert got == [(b"", None, headers, 1234), (None, b"", None, 5), (b"", None, headers, 1234)]


def test_messages_cross_to_and_from_mqtt_and_amqp(kafka, mqtt, amqp, a, b, c, name):
    call(a, "POST", name, body={"partitions": 1, "capture": [f"{name}/#"]})
    device, channel = mqtt(b).subscribe(name), amqp(c)
    queue = channel.tap("amq.topic", name)
    Producer(a).send(name, b"from kafka", headers={"unit": "K"})
    assert device.take().properties.UserProperty == [("unit", "K")]
    assert queue.take().body == b"from kafka"
    device.publish(f"{name}/oven", b"220", UserProperty=("unit", "C"))
    channel.send("amq.topic", name, b"from amqp", content_type="text/plain")
    _, sensed, queued = kafka(b, name, name).take(3)
    source = f"{name}/oven".encode()
    assert (sensed.key(), sensed.value()) == (source, b"220")
    assert dict(sensed.headers()) == {":topic": source, "unit": b"C"}
    assert (queued.value(), queued.headers()) == (b"from amqp", [("content-type", b"text/plain")])


def test_other_protocols_place_a_key_where_javas_partitioner_does(kafka, a, b, name):
    create(a, name, 7)
    producer = Producer(a, partitioner="murmur2_random")
    for key in numbers(20):
        producer.send(name, b"kafka", key=key)
        call(b, "POST", name, body={"message": "rest", "key": key.decode()})
    assert len({(it.key(), it.partition()) for it in kafka(b, name, name).take(40)}) == 20


def test_offsets_are_found_by_their_writers_times(kafka, a, b, name):
    producer, reader = Producer(a), kafka(b, name)
    for time in (1000, 3000, 2000, 4000):
        producer.send(name, b"x", timestamp=time)
    found = [
        reader.offsets_for_times([TopicPartition(name, 0, it)], PATIENCE)[0].offset
        for it in (1, 2000, 3001, 4001)
    ]
    assert found == [0, 1, 3, -1]
    assert reader.get_watermark_offsets(TopicPartition(name, 0), PATIENCE) == (0, 4)


def test_a_message_over_the_fetch_limits_is_not_stuck_and_one_over_the_brokers_is_refused(
    kafka, a, b, name
):
    create(a, name, 3)
    producer = Producer(a, message_max_bytes=20 << 20)
    for partition in range(3):
        producer.send(name, bytes(2 << 20), b"small", partition=partition)
    limits = {"max_partition_fetch_bytes": 1000, "fetch_max_bytes": 1000, "message_max_bytes": 1000}
    assert sorted(map(len, kafka(b, name, name, **limits).values(6))) == [5] * 3 + [2 << 20] * 3
    with refused("MSG_SIZE_TOO_LARGE"):
        producer.send(name, bytes((16 << 20) + 1))


def test_a_compacted_topic_is_read_across_its_holes(kafka, a, b, name):
    create(a, name, cleanup_policy="compact")
    producer = Producer(a)
    for number in range(3000):
        producer.start(name, b"%8000d" % number, key=b"%d" % (number % 3))
    producer.finish()

    def kept():
        return [it["offset"] for it in call(b, "GET", name, "?limit=3000")["messages"]]

    eventually(lambda: kept()[0] > 0, "compaction")
    reader = kafka(b, name, name)
    eventually(lambda: reader.gather() and reader.messages[-1].offset() == 2999, "the last one")
    offsets = [it.offset() for it in reader.messages]
    assert offsets == sorted({int(it.value()) for it in reader.messages})
    assert offsets[0] > 0
    assert offsets[-3:] == [2997, 2998, 2999]
    with refused("INVALID_RECORD"):
        producer.send(name, b"no key")


def test_an_offset_out_of_range_is_said_to_be(kafka, a, name):
    Producer(a).send(name, b"x")
    reader = kafka(a, name, auto_offset_reset="error")
    reader.assign([TopicPartition(name, 0, 5)])
    with refused("_AUTO_OFFSET_RESET"):
        reader.take(1)


@pytest.mark.parametrize("victim", range(3))
def test_an_idempotent_producer_writes_once_and_in_order_while_a_broker_dies(
    own_cluster, kafka, name, victim
):
    create(own_cluster[0], name, 3)
    producer = Producer(own_cluster[victim], enable_idempotence=True, batch_num_messages=20)
    for number in range(9000):
        producer.start(name, b"%d" % number, partition=number % 3)
        if number == 6000:
            eventually(lambda: producer.inner.poll(0.001) or producer.reports, "a first answer")
            own_cluster[victim].kill()
    producer.finish()
    reader = kafka(own_cluster[victim - 1], name, name)
    messages = reader.take(9000)
    for partition in range(3):
        assert [it.value() for it in messages if it.partition() == partition] == numbers(
            partition, 9000, 3
        )
        assert reader.get_watermark_offsets(TopicPartition(name, partition), PATIENCE) == (0, 3000)


def test_transactions_are_refused_at_once(a, name):
    with refused("TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(a, transactional_id=name).inner.init_transactions(PATIENCE)


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"\0\0\0\x02\0\x03",
        b"\0\0\0\x0a\0\x1a\0\0\0\0\0\0\xff\xff",
        b"\0\xff\0\0\0\x03",
        b"\0\0\0\x0e\0\x03\0\x01\0\0\0\0\xff\xff\x7f\xff\xff\xff",
    ],
    ids=["cut short", "an API that is not advertised", "too long", "a huge count"],
)
def test_a_bad_request_costs_only_its_connection(a, name, request_bytes):
    producer = Producer(a)
    producer.send(name, b"before")
    with socket.create_connection((a.host, a.port), PATIENCE) as link:
        link.sendall(request_bytes)
        assert link.recv(1) == b""
    assert producer.send(name, b"after") == [1]
