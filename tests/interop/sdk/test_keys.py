"""Compacted topics' keys, and topics whose partitions are not as they were or as usual."""

import pytest

from sdk.driver import Refused, data_of, message
from sdk.rest import call

pytestmark = pytest.mark.needs("durable")


def put(client, topic, key, data, **condition):
    arguments = {"data": data.hex()} if data is not None else {}
    return client.call("put_key", topic=topic, key=key.hex(), **arguments, **condition)["offset"]


def get(client, topic, key):
    records = client.call("get_key", topic=topic, key=key.hex())["records"]
    return [(bytes.fromhex(each["data"]), each["offset"]) for each in records]


def test_a_key_is_put_got_and_deleted_and_conditions_hold(connect, a, b, topic):
    writer, reader = connect(a), connect(b)
    writer.call("create_durable", topic=topic, partitions=3, compact=True)
    assert call(a, "GET", topic, "/details")["topic"]["retention"] == "forever"
    assert get(reader, topic, b"\xffk") == []
    first = put(writer, topic, b"\xffk", b"one", if_absent=True)
    assert get(reader, topic, b"\xffk") == [(b"one", first)]
    second = put(reader, topic, b"\xffk", b"", if_offset=first)
    for condition in {"if_offset": first}, {"if_absent": True}:
        with pytest.raises(Refused) as refusal:
            put(writer, topic, b"\xffk", b"x", **condition)
        assert refusal.value.code == "CONDITION_FAILED"
    assert get(writer, topic, b"\xffk") == [(b"", second)]
    put(writer, topic, b"\xffk", None)
    assert get(reader, topic, b"\xffk") == []


def test_a_watch_gives_present_values_and_then_changes_and_outlives_its_broker(
    connect, own_cluster, topic
):
    a, b, c = own_cluster
    writer, watcher = connect(b), connect(a, c)
    writer.call("create_durable", topic=topic, partitions=1, compact=True)
    for key, data in (b"a", b"1"), (b"b", b"2"), (b"a", b"3"), (b"c", b"4"), (b"b", None):
        put(writer, topic, key, data)
    watcher.call("watch", topic=topic, consumer="watch")
    assert data_of(watcher.take("watch", 2)) == [b"3", b"4"]

    a.kill()
    call(c, "PATCH", topic, body={"partitions": 8})
    put(writer, topic, b"a", None)
    put(writer, topic, b"e", b"5")
    changes = {(each["key"], each["null"]) for each in watcher.take("watch", 2)}
    assert changes == {(b"a".hex(), True), (b"e".hex(), False)}
    assert watcher.poll("watch") == []


@pytest.mark.parametrize("partitioner", ["crc32", "murmur2"])
def test_a_producer_picks_partitions_as_the_broker_does_also_once_there_are_more(
    connect, a, topic, partitioner
):
    client = connect(a)
    call(a, "POST", topic, body={"partitions": 2, "partitioner": partitioner})
    keys = ["ключ"[: length % 5] + "k" * length for length in range(1, 25)]
    consumer = client.join(topic)
    for partitions in 2, 7:
        call(a, "PATCH", topic, body={"partitions": partitions})
        client.produce(topic, [b"its answer tells of the growth"])
        sent = [message(b"", key.encode()) for key in keys]
        positions = client.call("produce", topic=topic, messages=sent)["positions"]
        posted = call(a, "POST", topic, body=[{"message": "", "key": key} for key in keys])
        assert [each[0] for each in positions] == [it["partition"] for it in posted["results"]]
        assert len(client.take(consumer, 1 + 2 * len(keys))) == 1 + 2 * len(keys)
