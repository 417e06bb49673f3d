"""What MQTT 3.1.1 and 5 have in common, with paho."""

import os
import time

import pytest

from cluster import eventually
from mqtt_client import both_versions, dialects, every_dialect, wait

pytestmark = pytest.mark.mosquitto


@every_dialect
@pytest.mark.parametrize("qos", [0, 1, 2])
def test_messages_come_once_and_in_order(mqtt, a, b, name, qos):
    reader, writer = mqtt(b).subscribe(name, qos), mqtt(a)
    payloads = [str(number).encode() for number in range(100)]
    for payload in [*payloads, b"end"]:
        writer.paho.publish(name, payload, qos)
    seen = [(m.topic, m.payload, m.qos, m.retain) for m in reader.until(b"end")]
    assert seen == [(name, payload, qos, False) for payload in payloads]


@both_versions
def test_a_delivery_has_the_lower_of_the_two_levels(mqtt, a, b, name):
    readers, writer = [mqtt(b).subscribe(name, qos) for qos in range(3)], mqtt(a)
    for sent in range(3):
        writer.publish(name, "x", sent)
        assert [reader.take().qos for reader in readers] == [min(sent, qos) for qos in range(3)]


@every_dialect
def test_empty_binary_and_large_payloads_are_kept(mqtt, a, b, name):
    reader, writer = mqtt(b).subscribe(name), mqtt(a)
    for payload in (b"", bytes(range(256)), os.urandom(100_000)):
        writer.publish(name, payload)
        assert reader.take().payload == payload


@dialects("3-tcp", "5-tcp")
def test_any_topic_name_is_kept(mqtt, a, b, name):
    writer = mqtt(a)
    shapes = ("/{}", "{}/", "{}//x", "{}/a b", "{}/ü/温度", "{}/a.b/*", "{}/_x", "{}/" + "x" * 200)
    for topic in (shape.format(name) for shape in shapes):
        reader = mqtt(b).subscribe(topic)
        writer.publish(topic, "x")
        assert reader.take().topic == topic


@pytest.mark.trefoil_only("Mosquitto has no such topic")
@dialects("3-tcp", "5-tcp")
def test_a_topic_of_the_brokers_own_cannot_be_written(mqtt, a):
    writer = mqtt(a)
    writer.paho.on_publish = lambda _client, _data, _id, why, _more: writer.answers.put(why)
    writer.paho.publish("_metrics", "x", 1)
    refusal = wait(writer.answers, "PUBACK") if writer.v5 else writer.ended()
    assert refusal.is_failure


@both_versions
def test_wildcards_match_levels(mqtt, a, b, name):
    topics = ["", "/", "/a", "/a/t", "/b/t", "//t", "/a/b/t"]
    filters = {
        "/#": topics,
        "/+": ["/", "/a"],
        "/+/t": ["/a/t", "/b/t", "//t"],
        "/a/#": ["/a", "/a/t", "/a/b/t"],
        "/+/+/#": ["/a/t", "/b/t", "//t", "/a/b/t"],
    }
    readers = {key: mqtt(b).subscribe(name + key).subscribe(f"{name}-end") for key in filters}
    writer = mqtt(a)
    for topic in topics:
        writer.publish(name + topic, "x")
    writer.publish(f"{name}-end", "end")
    for key, reader in readers.items():
        assert [m.topic.removeprefix(name) for m in reader.until(b"end")] == filters[key], key


def test_a_leading_wildcard_leaves_out_dollar_topics(mqtt, a, b, name):
    wild, exact = mqtt(b).subscribe(f"+/{name}"), mqtt(b).subscribe(f"$app/{name}")
    writer = mqtt(a)
    writer.publish(f"$app/{name}", "hidden")
    assert exact.take().payload == b"hidden"
    writer.publish(f"app/{name}", "end")
    assert wild.until(b"end") == []


@both_versions
def test_subscribing_again_replaces_and_unsubscribing_ends(mqtt, a, b, name):
    reader = mqtt(b).subscribe(name, 0).subscribe(name, 1).subscribe(f"{name}/end")
    writer = mqtt(a)
    writer.publish(name, "once")
    assert reader.take().qos == 1
    reader.unsubscribe(name)
    writer.publish(name, "late")
    writer.publish(f"{name}/end", "end")
    assert reader.until(b"end") == []


@every_dialect
def test_the_last_retained_message_greets_new_subscribers(mqtt, a, b, c, name):
    early, writer = mqtt(b).subscribe(f"{name}/#"), mqtt(a)
    sent = [("x", b"old"), ("x", b"new"), ("y", b"kept"), ("z", b"gone"), ("z", b"")]
    for level, payload in sent:
        writer.publish(f"{name}/{level}", payload, retain=True)
        message = early.take()
        assert (message.payload, message.retain) == (payload, False)
    late = mqtt(c).subscribe(f"{name}/+")
    writer.publish(f"{name}/x", "end")
    seen = sorted((m.topic, m.payload, m.retain, m.qos) for m in late.until(b"end"))
    assert seen == [(f"{name}/x", b"new", True, 1), (f"{name}/y", b"kept", True, 1)]
    assert mqtt(b).subscribe(f"{name}/x", 0).take().payload == b"new"


@every_dialect
def test_a_will_follows_a_crash_but_not_a_goodbye(mqtt, a, b, name):
    reader = mqtt(b).subscribe(name, 2)
    mqtt(a, will=(name, "polite", 1)).close()
    mqtt(a, will=(name, "crashed", 1)).crash()
    will = reader.take()
    assert (will.payload, will.qos) == (b"crashed", 1)


def test_a_will_can_be_retained(mqtt, a, b, c, name):
    reader = mqtt(b).subscribe(name)
    mqtt(a, will=(name, "offline", 1, True)).crash()
    assert reader.take().payload == b"offline"
    # Nothing tells when a will has been stored.
    late = mqtt(c)
    eventually(lambda: not late.subscribe(name).messages.empty(), "the retained will")
    assert late.take().payload == b"offline"


@dialects("3-tcp")
def test_keep_alive_ends_the_silent_and_spares_those_who_ping(mqtt, a, b, name):
    reader = mqtt(b).subscribe(name)
    pinging = mqtt(a, keepalive=4, will=(name, "pinging", 1))
    began = time.monotonic()
    mqtt(a, keepalive=4, will=(name, "silent", 1)).paho.loop_stop()
    assert reader.take().payload == b"silent"
    assert time.monotonic() - began >= 4
    pinging.publish(name, "end")
    assert reader.until(b"end") == []


@both_versions
def test_a_shared_subscription_gives_each_message_to_one_member(mqtt, a, b, c, name):
    members = [mqtt(node).subscribe(f"$share/g/{name}/+") for node in (b, c)]
    other_group, plain = mqtt(c).subscribe(f"$share/h/{name}/+"), mqtt(b).subscribe(f"{name}/+")
    writer = mqtt(a)
    payloads = [b"%02d" % number for number in range(60)]
    for payload in payloads:
        writer.publish(f"{name}/job", payload)
    assert other_group.payloads(60) == plain.payloads(60) == payloads
    eventually(lambda: sum(m.messages.qsize() for m in members) >= 60, "the group's messages")
    first, second = (member.payloads(member.messages.qsize()) for member in members)
    assert first and second
    assert sorted(first + second) == payloads


@every_dialect
def test_a_takeover_closes_the_first_and_publishes_its_will_once(mqtt, a, b, c, name):
    reader = mqtt(c).subscribe(name)
    first = mqtt(a, client_id=name, will=(name, "will", 1))
    second = mqtt(b, client_id=name)
    assert first.ended().is_failure
    assert reader.take().payload == b"will"
    second.publish(name, "end")
    assert reader.until(b"end") == []


@both_versions
def test_any_login_passes_and_clients_need_no_id(mqtt, a, b, name):
    reader = mqtt(b, client_id="", login=("ada", "secret")).subscribe(name)
    mqtt(a, client_id="").publish(name, "x")
    assert reader.take().payload == b"x"


@both_versions
def test_each_shared_subscription_of_a_client_gets_its_own_copy(mqtt, a, b, name):
    reader, assured = mqtt(b), mqtt(b)
    for prefix in ("$share/g/", "$share/h/", ""):
        reader.subscribe(f"{prefix}{name}/+", 0)
    for prefix in ("$share/i/", "$share/j/", ""):
        assured.subscribe(f"{prefix}{name}/+")
    writer = mqtt(a)
    writer.publish(f"{name}/job", b"first")
    writer.publish(f"{name}/job", b"second")
    assert reader.payloads(6) == [b"first"] * 3 + [b"second"] * 3
    # Above QoS 0 each group has a queue of its own, and the queues keep no order between them.
    assert sorted(assured.payloads(6)) == [b"first"] * 3 + [b"second"] * 3
