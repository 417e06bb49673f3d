"""Persistent MQTT clients, which return to another broker than the one they left."""

import time

import pytest

from mqtt_client import both_versions, dialects, every_dialect

pytestmark = pytest.mark.mosquitto


@every_dialect
def test_a_returning_client_finds_its_subscriptions_and_messages(mqtt, a, b, c, name):
    device = mqtt(a, client_id=name, persistent=True).subscribe(f"{name}/+", 2)
    assert not device.session_present
    device.close()
    writer = mqtt(c)
    sent = [(f"{name}/{n}", b"%d" % n, qos) for n, qos in enumerate([1, 1, 1, 2, 2, 2])]
    for message in sent:
        writer.publish(*message)
    device = mqtt(b, client_id=name, persistent=True)
    assert device.session_present
    assert [(m.topic, m.payload, m.qos) for m in (device.take() for _ in sent)] == sent
    writer.publish(f"{name}/live", "end", 2)
    assert device.until(b"end") == []


@both_versions
def test_only_what_was_not_acknowledged_comes_again(mqtt, a, b, c, name):
    device = mqtt(a, client_id=name, persistent=True, manual_ack=True).subscribe(name)
    writer = mqtt(c)
    writer.publish(name, "done")
    writer.publish(name, "pending")
    done, pending = device.take(), device.take()
    device.paho.ack(done.mid, 1)
    device.close()
    again = mqtt(b, client_id=name, persistent=True).take()
    assert (again.payload, again.dup, again.mid) == (b"pending", True, pending.mid)


@both_versions
def test_a_takeover_moves_the_session(mqtt, a, b, c, name):
    first = mqtt(a, client_id=name, persistent=True).subscribe(name).subscribe(f"{name}/left")
    first.unsubscribe(f"{name}/left")
    second = mqtt(b, client_id=name, persistent=True)
    assert second.session_present
    assert first.ended().is_failure
    writer = mqtt(c)
    writer.publish(f"{name}/left", "unwanted")
    writer.publish(name, "end")
    assert second.until(b"end") == []


@both_versions
def test_a_clean_start_discards_the_session(mqtt, a, b, c, name):
    mqtt(a, client_id=name, persistent=True).subscribe(name).close()
    writer = mqtt(c)
    writer.publish(name, "queued")
    clean = mqtt(b, client_id=name)
    assert not clean.session_present
    clean.close()
    device = mqtt(a, client_id=name, persistent=True).subscribe(name)
    assert not device.session_present
    writer.publish(name, "end")
    assert device.until(b"end") == []


def test_sessions_and_stored_messages_expire(mqtt, a, b, c, name):
    brief = f"{name}brief"
    mqtt(a, client_id=brief, persistent=True, SessionExpiryInterval=1).subscribe(name).close()
    mqtt(a, client_id=name, persistent=True).subscribe(f"{name}/+").close()
    writer = mqtt(c)
    writer.publish(f"{name}/stale", "stale", retain=True, MessageExpiryInterval=1)
    writer.publish(f"{name}/fresh", "fresh", retain=True, MessageExpiryInterval=600)
    time.sleep(3)  # The passing of time is what is tested.
    assert not mqtt(b, client_id=brief, persistent=True).session_present
    readers = [mqtt(b, client_id=name, persistent=True), mqtt(b).subscribe(f"{name}/+")]
    writer.publish(f"{name}/end", "end")
    for reader in readers:
        (message,) = reader.until(b"end")
        assert message.payload == b"fresh"
        assert 500 < message.properties.MessageExpiryInterval <= 598


def test_a_delayed_will_is_published_unless_the_client_returns(mqtt, a, b, c, name):
    def crash(client_id, payload, delay):
        will = {"will": (name, payload, 1), "will_properties": {"WillDelayInterval": delay}}
        mqtt(a, client_id=client_id, persistent=True, **will).crash()

    reader = mqtt(c).subscribe(name)
    crash(name, "returned", 3)
    mqtt(b, client_id=name, persistent=True)
    began = time.monotonic()
    crash(f"{name}gone", "gone", 4)
    assert reader.take().payload == b"gone"
    assert time.monotonic() - began >= 3  # Mosquitto counts whole seconds.


@pytest.mark.trefoil_only("it kills a broker")
@dialects("3-tcp", "5-websockets")
def test_sessions_and_retained_messages_outlive_their_broker(mqtt, own_cluster, name):
    a, b, c = own_cluster
    device = mqtt(a, client_id=name, persistent=True, manual_ack=True).subscribe(f"{name}/+")
    device.publish(f"{name}-state", "on", retain=True)
    writer = mqtt(c)
    writer.publish(f"{name}/x", "before")
    assert device.take().payload == b"before"
    a.kill()
    device.ended()
    writer.publish(f"{name}/x", "while away")
    device = mqtt(b, client_id=name, persistent=True)
    assert device.session_present
    writer.publish(f"{name}/x", "end")
    assert [m.payload for m in device.until(b"end")] == [b"before", b"while away"]
    assert mqtt(c).subscribe(f"{name}-state").take().payload == b"on"
