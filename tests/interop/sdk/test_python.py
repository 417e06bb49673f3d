"""What the Python library promises beyond the shared scenarios."""

import asyncio
import signal
import ssl
import sys
from datetime import timedelta

import pytest

from cluster import PATIENCE, ROOT, eventually
from sdk.test_durable import stored

sys.path.insert(0, str(ROOT / "sdk/python/src"))

import trefoil  # noqa: E402
import trefoil.blocking  # noqa: E402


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
