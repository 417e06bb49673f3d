"""Finding a broker, and finding another."""

import subprocess

import pytest

from cluster import HOST, eventually, free_ports, programs, running, trefoil
from sdk.conftest import OPTIONS
from sdk.driver import Refused, data_of


@pytest.fixture
def nobody():
    return f"{HOST}:{free_ports(1)[0]}"


def test_connecting_to_nobody_fails_and_names_the_address(connect, nobody):
    with pytest.raises(Refused, match=nobody.split(":")[1]):
        connect(nobody)


def test_a_dead_address_is_passed_over(connect, nobody, a, topic):
    client = connect(nobody, a)
    client.call("declare", topic=topic)
    client.call("subscribe", topic=topic)
    client.publish(topic, b"hi")
    assert client.received(1) == [b"hi"]


@pytest.mark.needs("directory")
def test_a_directory_names_a_broker(connect, nobody, topic):
    def referred():
        try:
            return connect(nobody)
        except Refused:
            return None

    directory = running(programs() / "directory", nobody.split(":")[1], stdin=subprocess.DEVNULL)
    with directory, trefoil(*OPTIONS, "-d", nobody) as nodes:
        publisher = eventually(referred, "the directory to know a broker")
        subscriber = connect(nodes[2])
        publisher.call("declare", topic=topic)
        subscriber.call("subscribe", topic=topic)
        publisher.publish(topic, b"hi")
        assert subscriber.received(1) == [b"hi"]
        publisher.close()
        subscriber.close()


def test_a_cut_connection_is_reported_and_restored(connect, proxy, b, name):
    client, other = connect(proxy.address), connect(b)
    dropped, inward, outward = (f"{name}/{rest}" for rest in ("dropped", "in", "out"))
    for topic in dropped, inward:
        other.call("declare", topic=topic)
        client.call("subscribe", topic=topic)
    client.call("unsubscribe", topic=dropped)
    client.call("declare", topic=outward)
    other.call("subscribe", topic=outward)

    proxy.cut()
    client.expect("restored")
    assert [e["event"] for e in client.events if e["event"] in ("lost", "restored")] == [
        "lost",
        "restored",
    ]
    other.publish(dropped, b"dropped")
    other.publish(inward, b"in")
    client.publish(outward, b"out")
    assert client.received(1) == [b"in"]
    assert other.received(1) == [b"out"]


def test_a_client_moves_to_its_next_address(connect, library, own_cluster, name, topic):
    a, b, c = own_cluster
    subscriber, publisher = connect(a, b), connect(c)
    subscriber.call("subscribe", topic=f"{name}/#")
    a.kill()
    [restored] = subscriber.expect("restored")
    assert restored["broker"] in (library.address(b), library.address(c))
    publisher.call("declare", topic=topic)
    publisher.publish(topic, b"hi")
    assert subscriber.received(1) == [b"hi"]


@pytest.mark.needs("discovery", "owned", "notices")
def test_an_owner_moves_to_a_broker_it_was_told_of_and_subscribers_follow(
    connect, own_cluster, name, topic
):
    a, _, c = own_cluster
    owner, neighbour, distant = connect(a), connect(a), connect(c)
    owner.call("create", topic=topic)
    owner.call("declare", topic=f"{name}/open")
    neighbour.call("subscribe", topic=topic)
    distant.call("subscribe", topic=topic)
    distant.call("subscribe", topic=f"{name}/open")

    a.kill()
    distant.expect("notice", kind="BROKER_LOST", topic=topic)
    distant.expect("notice", kind="MISSED", topic=f"{name}/open", missed=0)
    owner.expect("restored")

    def both_hear():
        owner.publish(topic, b"back")
        return all(b"back" in data_of(each.seen("message")) for each in (neighbour, distant))

    eventually(both_hear, "the subscriptions to return")
