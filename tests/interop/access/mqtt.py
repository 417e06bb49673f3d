"""MQTT through paho: version 5 over TLS and over WebSocket, and version 3.1.1."""

import contextlib
import functools
import queue

from access.visitor import BAD_LOGIN, FORBIDDEN, Refused, Visitor
from mqtt_client import Client, wait

NOT_AUTHORIZED = 0x87


class Mqtt5(Visitor):
    version, transport = "5", "tcp"
    refused_subscription = NOT_AUTHORIZED
    started = None

    def connect(self, **options):
        options |= {"login": self.login, "source": self.source}
        client = Client(self.node, self.version, self.transport, **options)
        self.stack.enter_context(contextlib.closing(client))
        if client.reason.is_failure:
            assert client.reason == NOT_AUTHORIZED
            raise Refused(BAD_LOGIN, client.reason)
        self.started = client
        return client

    @functools.cached_property
    def client(self):
        return self.connect()

    def catch_up(self):
        while self.started and not self.started.messages.empty():
            self.received += self.started.take().payload

    def log_in(self):
        self.connect()

    def publish(self, topic, text, retain=False):
        # Version 3 has no refusal of a publish but to close the connection.
        outcomes = queue.Queue()
        paho = self.client.paho
        paho.on_publish = lambda _client, _data, _id, reason, _more: outcomes.put(reason)
        paho.on_disconnect = lambda *_: outcomes.put(None)
        paho.publish(topic, text, 1, retain)
        reason = wait(outcomes, "PUBACK")
        if reason is None or reason.is_failure:
            assert reason == NOT_AUTHORIZED if self.client.v5 else reason is None
            raise Refused(FORBIDDEN, reason)

    def retain(self, topic, text):
        self.publish(topic, text, retain=True)

    def subscribe(self, selector):
        self.client.paho.subscribe(selector, 1)
        [reason] = wait(self.client.answers, "SUBACK")[1]
        if reason.is_failure:
            assert reason == self.refused_subscription
            raise Refused(FORBIDDEN, reason)

    def subscribe_shared(self, selector):
        self.subscribe(f"$share/{self.mark}/{selector}")

    def die_with_will(self, topic, text):
        try:
            self.connect(will=(topic, text, 1)).crash()
        except Refused:
            self.connect()  # Both causes have one code. Only a bad login fails with no will too.
            raise Refused(FORBIDDEN, "its will") from None


class Mqtt3(Mqtt5):
    version = "3"
    refused_subscription = 0x80


class MqttWebSocket(Mqtt5):
    transport = "websockets"
