"""The process of the real clients: paho's devices and panel, and the Kafka group."""

import itertools
import logging
import threading
import time
from concurrent import futures
from typing import Any

import confluent_kafka
import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion

from cluster import Node
from plant.soak.journal import Journal, Name, Settings, password

PAHO_DEVICES, MEMBERS = 12, 2
PAHO_INTERVAL = 1
CAPTURE, GROUP, PANEL = "archive", "historian", "panel"


class Paho:
    """It returns to the same broker, and resends by itself."""

    def __init__(self, journal: Journal, node: Node, name: str, user: str, filters: list[str]):
        self._journal, self._node, self._name, self._filters = journal, node, name, filters
        self._has_session = False
        self._pending: Name | None = None
        self._acknowledged = threading.Event()
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
        client.tls_set(str(node.ca))
        client.username_pw_set(user, password())
        client.reconnect_delay_set(1, 8)
        client.on_connect, client.on_subscribe = self._connected, self._subscribed
        client.on_message = lambda _, __, it: journal.got(name, Name.of(it.payload), it.dup)
        client.on_publish = lambda *_: self._acknowledged.set()
        client.connect_async(node.host, node.port)
        client.loop_start()

    def report(self, settings: Settings) -> None:
        while not settings.is_open():
            time.sleep(PAHO_INTERVAL)
        for number in itertools.count():
            if settings.is_closing():
                return
            self._acknowledged.clear()
            self._pending = name = Name(f"reading:{self._name}", number)
            self._journal.sent(name)
            self._client.publish(f"plant/{self._name}/heat", name.body(), qos=1)
            self._acknowledged.wait()
            self._pending = None
            self._journal.acknowledged(name)
            time.sleep(PAHO_INTERVAL)

    def _connected(self, client: paho.Client, _data: Any, flags: Any, code: Any, _: Any) -> None:
        if code.is_failure:
            return
        found = flags.session_present
        self._journal.connected(self._name, self._node.host, self._has_session, found)
        if pending := self._pending:
            self._journal.sent(pending)
        if not (self._has_session and found):
            client.subscribe([(it, 1) for it in self._filters])

    def _subscribed(self, _client: paho.Client, _data: Any, _id: int, codes: Any, _: Any) -> None:
        if not any(code.is_failure for code in codes):
            self._has_session = True
            self._journal.note("subscribed", self._name)


def consume(settings: Settings, journal: Journal) -> None:
    """With the settings of docs/from-kafka.md, and no others."""
    consumer = confluent_kafka.Consumer(
        {
            "bootstrap.servers": ",".join(node.address for node in settings.nodes()),
            "group.id": GROUP,
            "auto.offset.reset": "earliest",
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "PLAIN",
            "sasl.username": GROUP,
            "sasl.password": password(),
            "ssl.ca.location": settings.ca,
        }
    )
    consumer.subscribe([CAPTURE])
    while True:
        messages: list[Any] = consumer.consume(1000, 0.2)
        for it in messages:
            if it.error():
                logging.warning("the group is told: %s", it.error())
            else:
                journal.got(GROUP, Name.of(it.value()), position=f"{it.partition()}:{it.offset()}")


def main(settings: Settings) -> None:
    journal, nodes = Journal(settings, "panels"), settings.nodes()
    # The first broker is spared, and the panel should see faults.
    Paho(journal, nodes[-1], PANEL, PANEL, ["plant/#"])
    pool = futures.ThreadPoolExecutor(PAHO_DEVICES + MEMBERS)
    work = [pool.submit(consume, settings, journal) for _ in range(MEMBERS)]
    for name, node in zip(settings.devices()[:PAHO_DEVICES], itertools.cycle(nodes)):
        device = Paho(journal, node, name, "device", [f"commands/{name}", "commands/all"])
        work.append(pool.submit(device.report, settings))
    for done in futures.as_completed(work):
        done.result()


if __name__ == "__main__":
    main(Settings.given())
