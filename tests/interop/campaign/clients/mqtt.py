"""MQTT clients. They drive paho in their own thread, so that all is recorded in its order."""

import contextlib
import math
import time
from collections.abc import Callable
from typing import Any, ClassVar

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from campaign import topics
from campaign.clients import roles
from campaign.history import Ack, Message, Promise
from mqtt_client import properties


class Mqtt(roles.Client):
    qos: ClassVar[int]
    is_version_5: ClassVar[bool]

    def make(self, client_id: str, is_persistent: bool) -> None:
        self.paho = paho.Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self.is_version_5 else not is_persistent,
            protocol=paho.MQTTv5 if self.is_version_5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        self.is_persistent = is_persistent
        self.paho.on_connect = self._on_connect
        self.paho.on_disconnect = self._on_disconnect
        self.paho.on_subscribe = self.paho.on_unsubscribe = self._on_answers
        self.paho.on_publish = self._on_answer

    def dial(self, stack: contextlib.ExitStack) -> None:
        self.greet()
        stack.callback(self.paho.disconnect)
        self.expect(0)

    def greet(self) -> None:
        # By packet id, and 0 for the CONNACK.
        self.answers: dict[int, ReasonCode | None] = {}
        self._ending = ""
        options: dict[str, Any] = {}
        if self.is_version_5:
            expiry = {"SessionExpiryInterval": 86_400 if self.is_persistent else 0}
            options["properties"] = properties(PacketTypes.CONNECT, expiry)
            options["clean_start"] = not self.is_persistent
        self.paho.connect(self.node.host, self.node.port, roles.TIMEOUT, **options)

    def connect(self, stack: contextlib.ExitStack) -> None:
        self.make(f"{self.name}-{self.visits}", is_persistent=False)
        self.dial(stack)

    def poll(self) -> None:
        if (code := self.paho.loop(roles.POLL)) or self._ending:
            raise ConnectionError(self._ending or code.name)

    def wait(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + roles.TIMEOUT
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError("no answer")
            self.poll()

    def expect(self, packet_id: int | None) -> None:
        """Waits for an answer, which must be a success."""
        self.wait(lambda: packet_id in self.answers)
        if (reason := self.answers.pop(packet_id or 0)) and reason.is_failure:
            raise ConnectionRefusedError(str(reason))

    def _on_connect(
        self,
        _client: object,
        _data: object,
        flags: paho.ConnectFlags,
        reason: ReasonCode,
        _: object,
    ) -> None:
        self.has_found_session, self.answers[0] = flags.session_present, reason

    def _on_disconnect(
        self, _client: object, _data: object, _flags: object, reason: ReasonCode, more: object
    ) -> None:
        self._ending = f"{reason} {more}"

    def _on_answer(
        self, _client: object, _data: object, packet_id: int, reason: ReasonCode, _: object
    ) -> None:
        self.answers[packet_id] = reason

    def _on_answers(
        self, _client: object, _data: object, packet_id: int, reasons: list[ReasonCode], _: object
    ) -> None:
        self.answers[packet_id] = reasons[0] if reasons else None


class Publishing(Mqtt, roles.Publisher):
    writes = [*topics.LIVE, *topics.LIVE, topics.NARROW]

    def publish(self, topic: str, burst: list[Message]) -> None:
        packet_ids = [self.paho.publish(topic, it.body, self.qos).mid for it in burst]
        for message, packet_id in zip(burst, packet_ids, strict=True):
            try:
                self.expect(packet_id)
            except ConnectionRefusedError as error:
                self.refused(message, error)
            else:
                self.acknowledged(message, Ack.STORED if self.qos else Ack.UNASKED)
        # At QoS 0 nothing else reads the connection.
        if not self.qos:
            self.poll()


class Publisher0(Publishing):
    kind, qos, is_version_5 = "mqtt-publisher-qos0", 0, False
    count = 2


class Publisher1(Publishing):
    kind, qos, is_version_5 = "mqtt-publisher-qos1", 1, True


class Publisher2(Publishing):
    """In version 3, because paho does not pass on the reason code of a PUBREC."""

    kind, qos, is_version_5 = "mqtt-publisher-qos2", 2, False


class Mortal(Mqtt, roles.Publisher):
    """Each message is the will of a connection, which a fault or a later burst breaks."""

    kind, qos, is_version_5 = "mqtt-will", 1, False
    count = 2
    writes = [topics.WILLS]

    def connect(self, stack: contextlib.ExitStack) -> None:
        self._living = stack.enter_context(contextlib.ExitStack())

    def publish(self, topic: str, burst: list[Message]) -> None:
        self._living.close()
        for message in burst:
            self.make(f"{self.name}-{message.body}", is_persistent=False)
            self.paho.will_set(topic, message.body, self.qos)
            began = time.monotonic()
            self.greet()
            if socket := self.paho.socket():
                self._living.callback(socket.close)
            self.expect(0)
            # A CONNACK says that the will is stored only if it is prompt, and from a broker that
            # is in touch with storage, which a prompt PUBACK shows.
            self.expect(self.paho.publish(f"{topic}-probe", qos=1).mid)
            if time.monotonic() - began < 1:
                self.acknowledged(message, Ack.STORED)


class Subscribing(Mqtt, roles.Subscriber):
    def make(self, client_id: str, is_persistent: bool) -> None:
        super().make(client_id, is_persistent)
        self.paho.on_message = self._on_message

    def subscribe(self) -> None:
        self.expect(self.paho.subscribe(self.selector, self.qos)[1])

    def _on_message(self, _client: object, _data: object, message: paho.MQTTMessage) -> None:
        # Only the folders that `--upgrade` begins with have retained messages.
        if not (message.retain and message.topic.startswith("kept/")):
            self.delivered(bytes(message.payload), is_redelivery=message.dup and message.qos == 1)


class Clean0(Subscribing, roles.LiveSubscriber):
    kind, qos, is_version_5 = "mqtt-clean-qos0", 0, False
    count = 2
    promise = Promise.BEST_EFFORT


class Clean1(Subscribing, roles.LiveSubscriber):
    kind, qos, is_version_5 = "mqtt-clean-qos1", 1, False


class Clean2(Subscribing, roles.LiveSubscriber):
    kind, qos, is_version_5 = "mqtt-clean-qos2", 2, True


class Session(Subscribing, roles.DurableSubscriber):
    """Keeps paho's client from broker to broker, since that holds its half of QoS 2."""

    is_bound = True
    _made_for = ""

    def connect(self, stack: contextlib.ExitStack) -> None:
        if self._made_for != self.identity:
            self.make(self.identity, is_persistent=True)
            self._made_for, self._must_exist = self.identity, False
        self.dial(stack)
        if self._must_exist and not self.has_found_session:
            self.let_down("session lost", f"{self.identity} is not present")
        self._must_exist = self._must_exist and self.has_found_session

    def subscribe(self) -> None:
        super().subscribe()
        self._must_exist = True

    def unsubscribe(self, selector: str) -> None:
        self.expect(self.paho.unsubscribe(selector)[1])

    def discard(self) -> None:
        """A clean start ends a session."""
        self.paho.disconnect()
        self._made_for = ""
        self.make(self.identity, is_persistent=False)
        with contextlib.ExitStack() as stack:
            self.dial(stack)


class Session1(Session):
    kind, qos, is_version_5 = "mqtt-session-qos1", 1, False


class Session2(Session):
    kind, qos, is_version_5 = "mqtt-session-qos2", 2, True


class Mourner(Session):
    """A will may be published again by the broker that takes it over, and at any time."""

    kind, qos, is_version_5 = "mqtt-will-session", 1, True
    count = 1
    selectors = [topics.WILLS]
    may_repeat, is_ordered = True, False


class Sharer(Subscribing, roles.GroupMember):
    """The first has a persistent session, for which messages wait. The others leave for good."""

    kind, qos, is_version_5 = "mqtt-shared", 1, True
    count = 3
    selectors = ["live/+"]
    is_ordered = False

    def connect(self, stack: contextlib.ExitStack) -> None:
        self.make(self.name, is_persistent=self.is_steady)
        self.dial(stack)

    def __init__(self, stage: roles.Stage, number: int) -> None:
        super().__init__(stage, number)
        self.subscription.broker, self.subscription.since = "", math.inf

    def subscribe(self) -> None:
        self.expect(self.paho.subscribe(f"$share/campaign/{self.selector}", self.qos)[1])
        if self.is_steady and not self.subscription.broker:
            self.subscription.broker, self.subscription.since = "any broker", self.history.now()
