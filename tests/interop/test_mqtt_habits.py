"""What Mosquitto's users rely on beyond the specification's core."""

import pytest

from mqtt_client import both_versions


@pytest.mark.mosquitto
@both_versions
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("start", ["_", "_mqtt/queue/", "語" * 90, "n" * 8000], ids=len)
def test_long_and_odd_names_are_taken(mqtt, a, b, name, start, persistent):
    topic = f"{start}{name}/leaf"
    sharer = mqtt(b).subscribe(f"$share/{'g' * 300}/{start}{name}/+", 0)
    mqtt(a).publish(topic, b"kept", retain=True)
    reader = mqtt(b, persistent=persistent).subscribe(f"{start}{name}/#")
    mqtt(a).publish(topic, b"new")
    got = [reader.take(), reader.take(), sharer.take(), sharer.take()]
    assert [(it.topic, it.payload) for it in got] == [(topic, it) for it in (b"kept", b"new") * 2]


@pytest.mark.mosquitto
def test_the_brokers_figures_are_retained_text_and_go_on(mqtt, a):
    reader = mqtt(a).subscribe("$SYS/broker/uptime")
    first, second = reader.take(), reader.take()
    assert first.payload.endswith(b" seconds")
    assert int(first.payload.split()[0]) < int(second.payload.split()[0])
    mqtt(a).publish("$SYS/broker/version", b"forged", retain=True)
    version = mqtt(a).subscribe("$SYS/broker/version").take()
    assert version.retain
    assert b" version " in version.payload


def test_no_local_holds_for_retained_messages(mqtt, a, b, name):
    own = mqtt(a)
    own.publish(f"{name}/a", b"own", retain=True)
    mqtt(b).publish(f"{name}/b", b"other", retain=True)
    assert own.subscribe(f"{name}/#", noLocal=True).take().payload == b"other"
    assert own.subscribe(f"{name}/a").take().payload == b"own"


def test_a_client_gets_as_many_aliases_as_it_takes(mqtt, a, b, name):
    reader, sender = mqtt(a, TopicAliasMaximum=1).subscribe(f"{name}/#"), mqtt(b)
    for leaf in "abab":
        sender.publish(f"{name}/{leaf}", b"x")
    got = [reader.take() for _ in range(4)]
    assert [(it.topic, getattr(it.properties, "TopicAlias", None)) for it in got] == [
        (f"{name}/a", 1),
        (f"{name}/b", None),
        ("", 1),
        (f"{name}/b", None),
    ]


@pytest.mark.mosquitto
@pytest.mark.parametrize("persistent", [False, True])
def test_a_large_message_passes_by_default(mqtt, a, b, name, persistent):
    reader, body = mqtt(b, persistent=persistent).subscribe(name), bytes(range(256)) * 6000
    mqtt(a).publish(name, body, retain=True)
    assert reader.take().payload == mqtt(b).subscribe(name).take().payload == body
