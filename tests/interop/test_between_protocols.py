"""MQTT, AMQP, HTTP and the consoles hear each other."""

import http.client
import json
import subprocess
import urllib.parse
from contextlib import closing

import pytest

from cluster import HOST, PATIENCE, programs, running
from mqtt_client import both_versions

HEADERS = {"unit": "celsius", "content-type": "text/plain", "reply-to": "r", "correlation-id": "7"}
AS_MQTT = {
    "UserProperty": [("unit", "celsius")],
    "ContentType": "text/plain",
    "ResponseTopic": "r",
    "CorrelationData": b"7",
}
AS_AMQP = {
    "headers": {"unit": "celsius"},
    "content_type": "text/plain",
    "reply_to": "r",
    "correlation_id": "7",
}


def rest(node, method, topic, body=None, query=""):
    path = f"/topics/{urllib.parse.quote(topic, safe='')}{query}"
    with closing(http.client.HTTPConnection(HOST, node.port, timeout=PATIENCE)) as connection:
        connection.request(method, path, body and json.dumps(body))
        response = connection.getresponse()
        answer = json.load(response)
    assert response.status < 300, answer
    return answer


def read(node, topic):
    (message,) = rest(node, "GET", topic, query=f"?wait={PATIENCE:.0f}s")["messages"]
    return message


def plain_headers(message):
    """Leaves out the adapters' own."""
    return {name: value for name, value in message["headers"].items() if name[0] != ":"}


def assert_mqtt_has_all(message, topic):
    assert (message.topic, message.payload) == (topic, b"21.5")
    assert {name: getattr(message.properties, name, None) for name in AS_MQTT} == AS_MQTT


def assert_amqp_has_all(message, key):
    assert (message.method.exchange, message.method.routing_key) == ("amq.topic", key)
    assert message.body == b"21.5"
    assert {name: getattr(message.properties, name) for name in AS_AMQP} == AS_AMQP


@pytest.fixture
def console(stack):
    """Subscribes in the subscriber console, and returns a function that reads its next line."""

    def start(node, pattern):
        command = [programs() / "subscriber", "bob", node.address, "--json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(running(*command, **pipes))
        print(f"sub {pattern}", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["type"] == "success"
        return lambda: json.loads(process.stdout.readline())

    return start


@both_versions
@pytest.mark.parametrize("durable", [False, True])
def test_a_sensor_is_read_by_all(mqtt, amqp, console, a, b, c, name, durable):
    topic = f"{name}/hall/heat"
    if durable:
        rest(c, "POST", topic)
    next_line, tap = console(b, f"{name}/#"), amqp(c).tap("amq.topic", f"{name}.*.heat")
    mqtt(a).publish(topic, "21.5")
    assert next_line().items() >= {"type": "message", "id": topic, "data": "21.5"}.items()
    method, _, body = tap.take()
    assert (method.routing_key, body) == (f"{name}.hall.heat", b"21.5")
    if durable:
        assert read(b, topic)["message"] == "21.5"


@both_versions
def test_the_publisher_console_reaches_mqtt_and_amqp(mqtt, amqp, a, b, c, name):
    device, tap = mqtt(b).subscribe(f"{name}/+"), amqp(c).tap("amq.topic", f"{name}.#")
    command = [programs() / "publisher", "alice", a.address, "--pipe", f"{name}/valve"]
    subprocess.run(command, input=b"open\nshut\n", check=True, timeout=PATIENCE)
    assert device.payloads(2) == tap.bodies(2) == [b"open", b"shut"]


def test_mqtt_properties_reach_amqp_and_http(mqtt, amqp, a, b, c, name):
    rest(b, "POST", f"{name}/heat")
    tap = amqp(c).tap("amq.topic", f"{name}.heat")
    mqtt(a).publish(f"{name}/heat", "21.5", **AS_MQTT)
    assert_amqp_has_all(tap.take(), f"{name}.heat")
    assert plain_headers(read(b, f"{name}/heat")) == HEADERS


@pytest.mark.parametrize("durable", [False, True])
def test_amqp_reaches_all_with_its_properties(mqtt, amqp, console, a, b, c, name, durable):
    topic = f"{name}/heat"
    if durable:
        rest(b, "POST", topic)
    device, next_line = mqtt(b).subscribe(f"{name}/+"), console(c, f"{name}/#")
    amqp(a).send("amq.topic", f"{name}.heat", b"21.5", **AS_AMQP)
    assert_mqtt_has_all(device.take(), topic)
    assert next_line().items() >= {"id": topic, "data": "21.5"}.items()
    if durable:
        assert plain_headers(read(c, topic)) == HEADERS


def test_http_reaches_mqtt_and_amqp_with_its_headers(mqtt, amqp, a, b, c, name):
    topic = f"{name}/heat"
    rest(a, "POST", topic)
    device, tap = mqtt(b).subscribe(topic), amqp(c).tap("amq.topic", f"{name}.*")
    rest(a, "POST", topic, {"message": "21.5", "headers": HEADERS})
    assert_mqtt_has_all(device.take(), topic)
    assert_amqp_has_all(tap.take(), f"{name}.heat")


def test_amqp_scalars_become_text(mqtt, amqp, a, b, name):
    device = mqtt(b).subscribe(name)
    amqp(a).send("amq.topic", name, b"x", headers={"count": 3, "valid": True})
    assert sorted(device.take().properties.UserProperty) == [("count", "3"), ("valid", "true")]


def test_amqp_is_queued_for_an_absent_mqtt_client(mqtt, amqp, a, b, c, name):
    mqtt(a, client_id=name, persistent=True).subscribe(f"{name}/+").close()
    amqp(c).send("amq.topic", f"{name}.heat", b"21.5", **AS_AMQP)
    assert_mqtt_has_all(mqtt(b, client_id=name, persistent=True).take(), f"{name}/heat")


def test_an_exchange_is_a_topic_and_its_routing_key_the_key(amqp, console, a, b, name):
    source = amqp(a)
    source.exchange_declare(name, "direct")
    next_line = console(b, name)
    source.send(name, "error", b"disk full")
    assert next_line().items() >= {"id": name, "key": "error", "data": "disk full"}.items()


def test_a_queue_is_a_stored_topic(amqp, a, b, c, name):
    channel = amqp(a)
    channel.queue_declare(name, durable=True)
    channel.send("", name, b"from amqp")
    assert read(b, f"$queue/{name}")["message"] == "from amqp"
    rest(c, "POST", f"$queue/{name}", {"message": "from http"})
    assert channel.listen(name).bodies(2) == [b"from amqp", b"from http"]
