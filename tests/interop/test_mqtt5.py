"""What MQTT 5 adds: properties, subscription options, aliases and flow control."""

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from mqtt_client import Client, dialects, properties

pytestmark = pytest.mark.mosquitto

PROPERTIES = {
    "PayloadFormatIndicator": 1,
    "ContentType": "text/plain",
    "ResponseTopic": "answers/here",
    "CorrelationData": b"\x00\xff",
    "UserProperty": [("z", "1"), ("a", "ü"), ("z", "2"), ("empty", "")],
}


def properties_of(message):
    names = (name.replace(" ", "") for name in message.properties.names)
    return {n: getattr(message.properties, n) for n in names if hasattr(message.properties, n)}


@dialects("5-tcp", "5-websockets")
def test_properties_are_kept_live_retained_and_queued(mqtt, a, b, c, name):
    mqtt(b, client_id=name, persistent=True).subscribe(name).close()
    live = mqtt(b).subscribe(name)
    mqtt(a).publish(name, "x", retain=True, **PROPERTIES)
    for reader in (live, mqtt(c).subscribe(name), mqtt(c, client_id=name, persistent=True)):
        assert properties_of(reader.take()) == PROPERTIES


def test_the_two_versions_hear_each_other(mqtt, a, b, name, stack):
    old = Client(b, "3", "tcp")
    stack.callback(old.close)
    old.subscribe(f"{name}/down")
    new = mqtt(a).subscribe(f"{name}/up")
    new.publish(f"{name}/down", "x", **PROPERTIES)
    assert old.take().payload == b"x"
    old.publish(f"{name}/up", "y")
    message = new.take()
    assert (message.payload, properties_of(message)) == (b"y", {})


def test_a_goodbye_can_ask_for_the_will_with_its_properties(mqtt, a, b, name):
    reader = mqtt(b).subscribe(name)
    leaving = mqtt(a, will=(name, "will", 1), will_properties=PROPERTIES)
    leaving.paho.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))
    assert properties_of(reader.take()) == PROPERTIES


def test_no_local_hides_only_the_clients_own_messages(mqtt, a, b, name):
    talker, other = mqtt(a).subscribe(name, noLocal=True), mqtt(b).subscribe(name)
    talker.publish(name, "own")
    assert other.take().payload == b"own"
    other.publish(name, "end")
    assert talker.until(b"end") == []


def test_retain_as_published_keeps_the_flag(mqtt, a, b, name):
    reader, writer = mqtt(b).subscribe(name, retainAsPublished=True), mqtt(a)
    for retain in (True, False):
        writer.publish(name, "x", retain=retain)
        assert reader.take().retain == retain


@pytest.mark.parametrize(("handling", "copies"), [(0, 2), (1, 1), (2, 0)])
def test_retain_handling_decides_what_subscribing_twice_brings(mqtt, a, b, name, handling, copies):
    writer, reader = mqtt(a), mqtt(b)
    writer.publish(name, "kept", retain=True)
    for _ in range(2):
        reader.subscribe(name, retainHandling=handling)
    writer.publish(name, "end")
    assert len(reader.until(b"end")) == copies


def test_a_delivery_names_its_subscription(mqtt, a, b, name):
    reader = mqtt(b).subscribe(f"{name}/x", identifier=7)
    reader.subscribe(f"{name}/y/#", identifier=268_435_455)
    writer = mqtt(a)
    for level, identifier in (("x", 7), ("y", 268_435_455)):
        writer.publish(f"{name}/{level}", "x")
        assert reader.take().properties.SubscriptionIdentifier == [identifier]


def test_an_alias_stands_for_its_latest_topic(mqtt, a, b, name):
    reader, writer = mqtt(b).subscribe(f"{name}/+"), mqtt(a)
    assert writer.granted.TopicAliasMaximum >= 1
    for topic in (f"{name}/x", f"{name}/y"):
        for written in (topic, ""):
            writer.publish(written, "x", TopicAlias=1)
            message = reader.take()
            assert (message.topic, properties_of(message)) == (topic, {})


def test_an_unknown_alias_ends_the_connection(mqtt, a):
    writer = mqtt(a)
    writer.paho.publish("", "x", properties=properties(PacketTypes.PUBLISH, {"TopicAlias": 1}))
    writer.ended()


@pytest.mark.trefoil_only("Mosquitto 2.0.11 exceeds the maximum after the first acknowledgement")
def test_receive_maximum_holds_back_deliveries(mqtt, a, b, name):
    reader = mqtt(b, manual_ack=True, ReceiveMaximum=2).subscribe(name)
    witness, writer = mqtt(b).subscribe(name), mqtt(a)
    for number in range(5):
        writer.publish(name, number)
    witness.payloads(5)
    held = [reader.take(), reader.take()]
    for expected in (b"2", b"3", b"4"):
        reader.unsubscribe("nothing")  # A round trip, behind whatever was sent.
        assert reader.messages.empty()
        reader.paho.ack(held.pop(0).mid, 1)
        held.append(reader.take())
        assert held[-1].payload == expected


def test_a_message_over_the_clients_limit_is_left_out(mqtt, a, b, name):
    reader, writer = mqtt(b, MaximumPacketSize=200).subscribe(name), mqtt(a)
    writer.publish(name, "x" * 300)
    writer.publish(name, "end")
    assert reader.until(b"end") == []


def test_answers_carry_their_reasons(mqtt, a, name):
    client = mqtt(a, client_id="").subscribe(name)
    assert client.granted.AssignedClientIdentifier
    assert client.unsubscribe(name) == ["Success"]
    assert client.unsubscribe(name) == ["No subscription found"]
    assert mqtt(a, AuthenticationMethod="none-such").reason == "Bad authentication method"


@pytest.mark.trefoil_only("Mosquitto 2.0 has no limit by default")
def test_a_message_over_the_brokers_limit_is_refused(mqtt, a, name):
    writer = mqtt(a)
    writer.paho.publish(name, bytes(writer.granted.MaximumPacketSize), 1)
    assert writer.ended().is_failure
