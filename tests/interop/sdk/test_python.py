"""What the Python library promises beyond the shared scenarios."""

import asyncio
import dataclasses
import itertools
import os
import signal
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from cluster import HOST, PATIENCE, ROOT, eventually
from sdk.test_durable import stored

sys.path.insert(0, str(ROOT / "sdk/python/src"))

import trefoil  # noqa: E402
import trefoil.blocking  # noqa: E402
from trefoil import _bus_pb2 as bus  # noqa: E402
from trefoil._dial import FEATURES  # noqa: E402
from trefoil._frames import FrameReader  # noqa: E402


@pytest.fixture
def client(stack):
    def connect(node, **options):
        return stack.enter_context(trefoil.blocking.connect(node.address, **options))

    return connect


def next_of(client, kind):
    while not isinstance(event := client.receive(PATIENCE), kind):
        pass
    return event


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"user": "ann"}, "go together"),
        ({"password": "secret"}, "go together"),
        ({"tls": "ca.pem"}, "as tls_ca"),
        ({"tls_ca": ""}, "cannot use"),
        ({"tls_ca": __file__}, "cannot use"),
        ({"tls": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), "tls_ca": "ca.pem"}, "not both"),
    ],
)
def test_unusable_security_options_are_named(client, a, options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        client(a, **options)


def test_a_program_gives_its_own_tls_context(client, secured, name):
    node = secured.nodes[0]
    owned = client(node, tls=node.tls(), **secured.admin._asdict()).create(name)
    assert owned.publisher == secured.admin.user


@pytest.mark.parametrize("address", ["", "localhost", "7000", ":7000", "h:x", "h:70000", "h:1/x"])
def test_a_malformed_address_is_named(address):
    with pytest.raises(ValueError, match="is not HOST:PORT"):
        trefoil.blocking.connect(address)


def test_a_port_of_another_protocol_is_no_broker(a):
    with pytest.raises(trefoil.DisconnectedError, match="does not answer as a broker"):
        trefoil.blocking.connect(a.hop_address)


def test_a_refused_send_is_an_event_and_fails_one_flush(client, a, topic):
    sender = client(a)
    sender.send(topic, "hi")
    with pytest.raises(trefoil.RefusedError, match=topic):
        sender.flush()
    sender.flush()
    assert isinstance(sender.receive(0), trefoil.SendRefused)
    with pytest.raises(TimeoutError):
        sender.receive(0.01)
    sender.close()
    assert list(sender) == []
    with pytest.raises(trefoil.ClosedError):
        sender.publish(topic, "hi")


def test_unread_messages_are_bounded_and_the_skipped_are_counted(client, a, topic):
    echo = client(a)
    echo.declare(topic)
    echo.subscribe(topic)
    for _ in range(100):
        echo.publish(topic, bytes(1 << 20))
    received = missed = 0
    while received + missed < 100:
        if isinstance(event := echo.receive(PATIENCE), trefoil.Message):
            received += 1
        else:
            missed += event.missed
    assert missed > 0
    assert received + missed == 100


def test_sends_of_every_size_arrive_whole_and_in_order(a, topic):
    async def scenario():
        async with await trefoil.connect(a.address) as client:
            await client.declare(topic)
            await client.subscribe(topic)
            sent = [os.urandom(size) for size in (*range(300), *range(16_300, 16_400), 3 << 20, 1)]
            for data in sent:
                await client.send(topic, data, key=data[:1] if len(data) % 7 == 0 else b"")
            with pytest.raises(trefoil.RefusedError, match="the limit is"):
                await client.send(topic, bytes(17 << 20))
            await client.flush()
            assert [(await client.receive(PATIENCE)).data for _ in sent] == sent

    asyncio.run(scenario())


def test_threads_send_and_receive_each_message_once_and_in_order(client, a, topic):
    sender, reader, count = client(a), client(a), 5000
    sender.declare(topic)
    reader.subscribe(topic)

    def send(thread):
        for number in range(count):
            call = sender.send if number % 500 else sender.publish
            call(topic, f"{thread} {number:100}")

    def receive(_):
        return [tuple(map(int, reader.receive(PATIENCE).data.split())) for _ in range(count)]

    with ThreadPoolExecutor(6) as pool:
        receiving = pool.map(receive, range(3))
        list(pool.map(send, range(3)))
        sender.close()
        shares = list(receiving)
    assert sorted(sum(shares, [])) == list(itertools.product(range(3), range(count)))
    for share, thread in itertools.product(shares, range(3)):
        numbers = [number for origin, number in share if origin == thread]
        assert numbers == sorted(numbers)


def test_a_message_is_a_frozen_value_of_its_own(client, a, topic):
    echo, data = client(a, name="ann"), bytearray(b"hi")
    echo.declare(topic)
    echo.subscribe(topic)
    echo.send(topic, data)
    data[:] = b"no"
    message = echo.receive(PATIENCE)
    fields = {"topic": topic, "data": b"hi", "key": b"", "headers": (), "publisher": "ann"}
    assert message == trefoil.Message(**fields, timestamp_ns=message.timestamp_ns)
    with pytest.raises(dataclasses.FrozenInstanceError):
        message.data = b""


@pytest.mark.parametrize("piece", [1, 3, 4, 5, 11, 1000])
def test_frames_are_put_together_from_any_pieces(piece):
    bodies = [b"a", b"", b"b" * 300, b"cd", b""]
    stream = b"".join(len(body).to_bytes(4, "big") + body for body in bodies)
    reader, starts = FrameReader(limit=1000), range(0, len(stream), piece)
    assert [body for at in starts for body in reader.read(stream[at : at + piece])] == bodies


def test_fields_may_come_in_any_order_and_unknown_ones_are_ignored():
    topic, data = "0a030a0174", "22026869"
    odd = [f"1209{data}{topic}", f"70011209{topic}{data}", f"120b{topic}{data}4001"]
    terms = bus.Shakehand(client_id=1, features=FEATURES)

    async def serve(reader, writer):
        for body in bus.Response(shakehand=terms).SerializeToString(), *map(bytes.fromhex, odd):
            writer.write(len(body).to_bytes(4, "big") + body)
        await reader.read(4096)
        writer.close()

    async def scenario():
        async with await asyncio.start_server(serve, HOST, 0) as server:
            address = f"{HOST}:{server.sockets[0].getsockname()[1]}"
            async with await trefoil.connect(address, reconnect_for=0) as client:
                events = [await client.receive(PATIENCE) for _ in odd]
        assert [(event.topic, event.data) for event in events] == [("t", b"hi")] * len(odd)

    asyncio.run(scenario())


def test_a_listing_of_several_frames_comes_whole(a, name):
    async def scenario():
        async with await trefoil.connect(a.address) as client:
            ids = [f"{name}/{number:0200}" for number in range(6000)]
            await asyncio.gather(*map(client.declare, ids))
            assert sorted(topic.id for topic in await client.topics(f"{name}/#")) == ids

    asyncio.run(scenario())


def test_a_frozen_broker_is_left_and_sends_are_in_doubt(own_cluster, client, topic):
    a = own_cluster[0]
    sender = client(a, timeout=1)
    sender.declare(topic)
    a.process.send_signal(signal.SIGSTOP)
    sender.send(topic, "hi")
    lost = next_of(sender, trefoil.ConnectionLost)
    a.kill()
    assert lost.sends_lost
    assert "silent" in str(lost.reason)
    assert next_of(sender, trefoil.ConnectionRestored).broker != a.address
    with pytest.raises(trefoil.DisconnectedError, match="may be lost"):
        sender.flush()
    sender.publish(topic, "hi")


def test_without_brokers_all_gives_up_and_says_so(own_cluster, client, topic):
    hasty, patient = client(own_cluster[0], reconnect_for=0.2), client(own_cluster[0])
    patient.create_durable(topic)
    producer = patient.producer(topic, delivery_timeout=0.2)
    for node in own_cluster:
        node.kill()
    with pytest.raises(trefoil.DisconnectedError, match="no broker accepts"):
        list(hasty)
    receipt = producer.send("hi")
    assert isinstance(receipt.exception(PATIENCE), trefoil.DeliveryTimeoutError)
    with pytest.raises(trefoil.DeliveryTimeoutError):
        patient.close()


def test_a_commit_tells_of_a_partition_that_has_moved(client, a, topic):
    shop = client(a)
    shop.create_durable(topic, partitions=2)
    producer = shop.producer(topic)
    assert {producer.publish("hi").partition for _ in range(2)} == {0, 1}
    first = shop.consumer(topic, "group")
    assert {first.receive(PATIENCE).partition for _ in range(2)} == {0, 1}
    assert shop.consumer(topic, "group").receive(PATIENCE).offset == 0
    assert not first.commit()


def test_deleting_a_topic_ends_its_producer_and_consumer(client, a, topic):
    shop = client(a)
    shop.create_durable(topic, partitions=1)
    producer = shop.producer(topic)
    producer.publish("old")
    consumer = shop.consumer(topic, "group", from_latest=True)
    producer.publish("new")
    assert consumer.receive(PATIENCE).data == b"new"
    shop.delete(topic)
    for call in lambda: consumer.receive(PATIENCE), lambda: producer.publish("hi"):
        with pytest.raises(trefoil.RefusedError) as refusal:
            call()
        assert refusal.value.code is trefoil.ErrorCode.TOPIC_DOES_NOT_EXIST


def test_what_retention_has_removed_is_reported(client, cluster, a, topic):
    shop = client(a)
    shop.create_durable(topic, partitions=1, retention=timedelta(seconds=1))
    shop.consumer(topic, "group").close()
    shop.producer(topic).publish("old")
    # Each replica removes it in its own time.
    eventually(lambda: not any(stored(node, topic) for node in cluster), "the record to expire")
    consumer = shop.consumer(topic, "group")
    with pytest.raises(trefoil.GapError) as gap:
        consumer.receive(PATIENCE)
    assert (gap.value.partition, gap.value.missed) == (0, 1)
    assert consumer.commit()
