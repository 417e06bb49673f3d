"""paho-mqtt, with calls that wait for the broker's answers."""

import queue
import socket

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from cluster import PATIENCE, unique


def dialects(*names):
    """Repeats a scenario in each version and transport."""
    return pytest.mark.parametrize("mqtt", names, indirect=True)


every_dialect = dialects("3-tcp", "3-websockets", "5-tcp", "5-websockets")
both_versions = dialects("3-tcp", "5-websockets")


def properties(packet, values):
    if not values:
        return None
    result = Properties(packet)
    for key, value in values.items():
        setattr(result, key, value)
    return result


def wait(events, what):
    try:
        return events.get(timeout=PATIENCE)
    except queue.Empty:
        raise AssertionError(f"no {what} came") from None


class Client:
    """Capitalised keywords are the properties of version 5, by paho's names."""

    def __init__(
        self,
        node,
        version,
        transport,
        *,
        client_id=None,
        persistent=False,
        keepalive=60,
        will=None,
        will_properties=None,
        manual_ack=False,
        login=None,
        source="",
        **values,
    ):
        self.v5 = version == "5"
        self.paho = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            unique() if client_id is None else client_id,
            clean_session=None if self.v5 else not persistent,
            protocol=paho.MQTTv5 if self.v5 else paho.MQTTv311,
            transport=transport,
            reconnect_on_failure=False,
            manual_ack=manual_ack,
        )
        self.messages, self.answers, self.endings = (queue.Queue() for _ in range(3))
        self.paho.on_message = lambda _client, _data, message: self.messages.put(message)
        self.paho.on_disconnect = lambda _client, _data, _flags, why, _more: self.endings.put(why)
        self.paho.on_connect = self.paho.on_subscribe = self.paho.on_unsubscribe = (
            lambda _client, _data, *answer: self.answers.put(answer)
        )
        if will:
            self.paho.will_set(
                *will, properties=properties(PacketTypes.WILLMESSAGE, will_properties)
            )
        if login:
            self.paho.username_pw_set(*login)
        if node.ca:
            self.paho.tls_set_context(node.tls())
        options = {}
        if self.v5:
            values = ({"SessionExpiryInterval": 600} if persistent else {}) | values
            options["clean_start"] = not persistent
            options["properties"] = properties(PacketTypes.CONNECT, values)
        port = node.port if transport == "tcp" else node.websocket_port
        self.paho.connect(node.host, port, keepalive, source, **options)
        self.paho.loop_start()
        flags, self.reason, self.granted = wait(self.answers, "CONNACK")
        self.session_present = flags.session_present

    def subscribe(self, topic, qos=1, identifier=None, **options):
        how = {"options": SubscribeOptions(qos, **options)} if self.v5 else {"qos": qos}
        if identifier:
            values = {"SubscriptionIdentifier": identifier}
            how["properties"] = properties(PacketTypes.SUBSCRIBE, values)
        self.paho.subscribe(topic, **how)
        assert wait(self.answers, "SUBACK")[1] == [qos]
        return self

    def unsubscribe(self, topic):
        self.paho.unsubscribe(topic)
        return wait(self.answers, "UNSUBACK")[1]

    def publish(self, topic, payload, qos=1, retain=False, **values):
        sent = self.paho.publish(
            topic, payload, qos, retain, properties(PacketTypes.PUBLISH, values)
        )
        sent.wait_for_publish(PATIENCE)
        assert sent.is_published()

    def take(self):
        return wait(self.messages, "message")

    def payloads(self, count):
        return [self.take().payload for _ in range(count)]

    def until(self, last):
        """The messages that come before the payload `last`."""
        messages = []
        while (message := self.take()).payload != last:
            messages.append(message)
        return messages

    def ended(self):
        return wait(self.endings, "disconnection")

    def crash(self):
        """Ends the connection with no DISCONNECT."""
        with socket.fromfd(self.paho.socket().fileno(), socket.AF_INET, socket.SOCK_STREAM) as link:
            link.shutdown(socket.SHUT_RDWR)
        self.ended()

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()
