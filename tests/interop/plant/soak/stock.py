"""What the network stores before its upgrade, and the check that all of it is still there."""

import contextlib
from collections.abc import Iterator
from typing import Any

from amqp_client import PERSISTENT, Channel
from campaign.history import Finding
from mqtt_client import Client
from plant.soak.journal import password
from plant.soak.site import Site, rights

USER = "veteran"
RIGHTS = rights(["#"], ["#"])
ORDERS, ORDERS_READ = 3000, 700
TASKS, TASKS_DONE = 200, 50
SESSIONS, QUEUED, RETAINED = 20, 10, 100
# Published after the upgrade, to show that bindings and subscriptions hold, and to end each list.
LAST = b"last"


def numbered(word: str, count: int) -> list[bytes]:
    return [f"{word} {number}".encode() for number in range(count)]


@contextlib.contextmanager
def mqtt(site: Site, number: int, **options: Any) -> Iterator[Any]:
    nodes = site.brokers.nodes()
    node, version = nodes[number % len(nodes)], "35"[number % 2]
    if version == "5" and "persistent" in options:
        options["SessionExpiryInterval"] = 86_400
    client = Client(node, version, "tcp", login=(USER, password()), **options)
    try:
        yield client
    finally:
        client.close()


def amqp(site: Site) -> contextlib.closing[Any]:
    return contextlib.closing(Channel(site.brokers.nodes()[-1], login=(USER, password())))


def until_last(client: Any) -> list[Any]:
    messages: list[Any] = []
    with contextlib.suppress(AssertionError):
        while not messages or messages[-1].payload != LAST:
            messages.append(client.take())
    return messages


class Stock:
    """Checking it uses it up."""

    def __init__(self, site: Site, name: str) -> None:
        self._name = name
        self._orders, self._tasks = f"{name}-orders", f"{name}-tasks"
        site.ops("topics", "create", self._orders, "--retention", "none")
        for key in ("ada", "bob", "cy", "dan", "eve"):
            lines = b"\n".join(numbered(key, ORDERS // 5)).decode()
            site.ops("topics", "write", self._orders, "--key", key, text=lines)
        self._log = self._read(site, "topics", "read", self._orders)
        read = self._read(site, "groups", "read", self._orders, "billing", f"-n{ORDERS_READ}")
        self._unread = sorted(set(self._log) - set(read))
        assert (len(self._log), len(self._unread)) == (ORDERS, ORDERS - ORDERS_READ)

        with amqp(site) as channel:
            channel.exchange_declare(self._tasks, "direct", durable=True)
            channel.queue_declare(self._tasks, durable=True)
            channel.queue_bind(self._tasks, self._tasks, "key")
            channel.send(self._tasks, "key", *numbered("task", TASKS), **PERSISTENT)
            for _ in range(TASKS_DONE):
                channel.basic_ack(channel.get(self._tasks).method.delivery_tag)
            channel.await_state(self._tasks, TASKS - TASKS_DONE, 0)

        for number in range(SESSIONS):
            with self._session(site, number) as client:
                client.subscribe(f"{name}/to/{number}/#", 1 + number // 2 % 2)
        with mqtt(site, 0) as client:
            for number in range(SESSIONS):
                for body in numbered(f"for {number}:", QUEUED):
                    client.publish(f"{name}/to/{number}/x", body, 1)
            for number, body in enumerate(numbered("kept", RETAINED)):
                client.publish(f"{name}/kept/{number}", body, 1, retain=True)

    def check(self, site: Site, when: str) -> Iterator[Finding]:
        count = 0
        for what, found, wanted in self._compare(site):
            count += len(wanted)
            if found != wanted:
                odd = (
                    [it for it in wanted if it not in found],
                    [x for x in found if x not in wanted],
                )
                detail = f"{len(found)} for {len(wanted)}; lacks {odd[0][:3]}, has {odd[1][:3]}"
                yield Finding(f"changed {when}", what, detail)
        print(f"Compared {count} messages from before the upgrade, {when}.")

    def _compare(self, site: Site) -> Iterator[tuple[str, list[Any], list[Any]]]:
        name = self._name
        yield "the topic", self._read(site, "topics", "read", self._orders), self._log
        yield "the group", self._read(site, "groups", "read", self._orders, "billing"), self._unread
        with amqp(site) as channel:
            channel.send(self._tasks, "key", LAST)
            wanted = [*numbered("task", TASKS)[TASKS_DONE:], LAST]
            yield "the queue", channel.drain(self._tasks), wanted
        with mqtt(site, 1) as client:
            for number in range(SESSIONS):
                client.publish(f"{name}/to/{number}/x", LAST, 1)
            client.subscribe(f"{name}/kept/#", 1)
            client.publish(f"{name}/kept/end", LAST, 1)
            found = sorted((it.topic, it.payload) for it in until_last(client) if it.retain)
            kept = enumerate(numbered("kept", RETAINED))
            yield "retained messages", found, sorted((f"{name}/kept/{n}", it) for n, it in kept)
        for number in range(SESSIONS):
            with self._session(site, number) as client:
                bodies = [it.payload for it in until_last(client)]
                yield f"session {number}", bodies, [*numbered(f"for {number}:", QUEUED), LAST]

    def _session(self, site: Site, number: int) -> contextlib.AbstractContextManager[Any]:
        return mqtt(site, number, client_id=f"{self._name}-{number}", persistent=True)

    def _read(self, site: Site, *words: str) -> list[tuple[Any, ...]]:
        fields = ("partition", "offset", "timestamp", "key", "message")
        return sorted(tuple(it[field] for field in fields) for it in site.records(*words))
