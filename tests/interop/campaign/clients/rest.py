"""HTTP clients: posts, reads, groups and event streams."""

import contextlib
import http.client
import json
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from campaign import topics
from campaign.clients import roles
from campaign.history import Ack, Message, Position
from cluster import Node


class StatusError(OSError):
    def __init__(self, status: int, text: bytes) -> None:
        super().__init__(f"{status}: {text.decode(errors='replace')}")
        self.status = status


FAILURES = (OSError, http.client.HTTPException)


def path(topic: str, rest: str = "", root: str = "topics", **query: str | int) -> str:
    return f"/{root}/{quote(topic, safe='')}{rest}" + (f"?{urlencode(query)}" if query else "")


def dial(node: Node) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection(node.host, node.port, roles.TIMEOUT))


def call(
    node: Node, method: str, target: str, body: object = None, headers: dict[str, str] | None = None
) -> Any:
    with dial(node) as connection:
        connection.request(method, target, json.dumps(body) if body else None, headers or {})
        answer = connection.getresponse()
        text = answer.read()
    if answer.status >= 300:
        raise StatusError(answer.status, text)
    return json.loads(text)


def position(item: dict[str, Any]) -> Position | None:
    return Position(item["partition"], item["offset"]) if "offset" in item else None


def create_topics(node: Node) -> None:
    for topic, partitions in topics.PARTITIONS.items():
        call(node, "POST", path(topic), {"partitions": partitions})
    call(node, "POST", path(topics.KEYED), {"partitions": 1, "compact": True})


def read_log(node: Node, topic: str) -> dict[Position, str]:
    log: dict[Position, str] = {}
    offset = "earliest"
    while (page := call(node, "GET", path(topic, offset=offset, limit=10_000)))["messages"]:
        log |= {Position(it["partition"], it["offset"]): it["message"] for it in page["messages"]}
        offset = page["next"]
    return log


class Rest(roles.Client):
    failures = FAILURES

    def connect(self, stack: contextlib.ExitStack) -> None:
        self.stack = stack


class Poster(Rest, roles.Publisher):
    """Repeats a failed post to a durable topic once, at any broker, under the same key."""

    kind = "http-publisher"
    writes = [topics.EXCHANGE, topics.EXCHANGE, *topics.DURABLE]

    def publish(self, topic: str, burst: list[Message]) -> None:
        batch = [{"message": message.body, "key": self.name} for message in burst]
        request = ("POST", path(topic), batch, {"Idempotency-Key": burst[0].body})
        try:
            answer = call(self.node, *request)
        except FAILURES as error:
            self.refused(burst[0], error)
            if topic in topics.LIVE:
                if isinstance(error, StatusError):
                    return
                raise
            for message in burst:
                message.may_be_resent = True
            answer = call(self.chance.choice(self.stage.nodes()), *request)
        for message, result in zip(burst, answer["results"], strict=True):
            self.acknowledged(message, Ack.STORED, position(result))


class Reading(Rest, roles.Subscriber):
    def read(self, **query: str) -> Any:
        page = call(self.node, "GET", path(self.selector, wait="1s", **query))
        for item in page["messages"]:
            self.delivered(item["message"], position(item))
        # A long poll answers with the first message, and a request for each would cost too much.
        self.stage.ended.wait(roles.POLL)
        return page


class Reader(Reading, roles.DurableSubscriber):
    """Reads on from its last `next`, at whichever broker."""

    kind = "http-reader"
    selectors = topics.DURABLE[::-1]
    subscriptions_per_identity = 1

    def subscribe(self) -> None:
        self.next = self.read(offset="latest")["next"]

    def poll(self) -> None:
        self.next = self.read(offset=self.next)["next"]


class Archivist(Rest, roles.DurableSubscriber):
    """Makes a topic that captures its selector, and reads that."""

    kind = "http-capture"
    is_bound = True
    subscriptions_per_identity = 1

    def subscribe(self) -> None:
        call(self.node, "POST", path(self.identity), {"partitions": 1, "capture": [self.selector]})
        self.next = "earliest"

    def poll(self) -> None:
        page = call(self.node, "GET", path(self.identity, wait="1s", offset=self.next))
        for item in page["messages"]:
            self.delivered(item["message"])
        self.next = page["next"]
        self.stage.ended.wait(roles.POLL)

    def discard(self) -> None:
        try:
            call(self.node, "DELETE", path(self.identity))
        except StatusError as error:
            if error.status != 404:
                raise


class Joining(Reading, roles.GroupMember):
    settings: ClassVar[dict[str, object] | None] = None
    consumer = ""

    def subscribe(self) -> None:
        # Its earlier self would hold its share for 30 s.
        if self.consumer:
            self._leave()
        target = path(self.selector, root="subscriptions", group=self.kind)
        self.consumer = call(self.node, "POST", target, self.settings)["consumer"]

    def work(self) -> None:
        super().work()
        self._leave()

    def _leave(self) -> None:
        target = path(self.selector, root="subscriptions", consumer=self.consumer)
        try:
            call(self.node, "DELETE", target)
        except StatusError as error:
            if error.status not in (404, 409):
                raise
        self.consumer = ""


class Member(Joining):
    kind = "http-group"

    def poll(self) -> None:
        if (page := self.read(consumer=self.consumer))["messages"]:
            target = path(self.selector, "/commit", consumer=self.consumer, offset=page["next"])
            call(self.node, "PUT", target)


class Worker(Joining):
    kind = "http-work-queue"
    settings = {"queue": {"ackTimeout": "10s"}}
    is_ordered = False

    def poll(self) -> None:
        if messages := self.read(consumer=self.consumer)["messages"]:
            target = path(self.selector, "/ack", consumer=self.consumer)
            call(self.node, "PUT", target, {"done": messages})


class Streaming(Rest, roles.Subscriber):
    last_id = ""

    def open(self, headers: dict[str, str]) -> None:
        connection = self.stack.enter_context(dial(self.node))
        connection.request("GET", path(self.selector, "/events"), headers=headers)
        self.stream = self.stack.enter_context(connection.getresponse())
        if self.stream.status != 200:
            raise StatusError(self.stream.status, self.stream.read())

    def poll(self) -> None:
        """Reads one event. A quiet stream has a comment within the timeout."""
        fields = {}
        while (line := self.stream.readline().decode()) != "\n":
            if not line.endswith("\n"):
                raise ConnectionError("the stream has ended")
            name, _, value = line[:-1].partition(": ")
            fields[name] = value
        self.last_id = fields.get("id", self.last_id)
        if "data" not in fields:
            return
        data = json.loads(fields["data"])
        if fields.get("event") != "notice":
            self.delivered(data["message"], position(data))
        elif data["kind"] == "closing":
            raise ConnectionError(data["text"])
        elif data["kind"] in ("missed", "brokerLost"):
            self.noticed(data["topic"], data.get("missed"))


class Watcher(Streaming, roles.LiveSubscriber):
    kind = "http-live-events"
    selectors = ["+/+", "live/+", *topics.LIVE]

    def subscribe(self) -> None:
        self.open({})


class Follower(Streaming, roles.DurableSubscriber):
    """Resumes from its last event's id, as a browser does."""

    kind = "http-stored-events"
    selectors = topics.DURABLE[::-1]
    subscriptions_per_identity = 1

    def connect(self, stack: contextlib.ExitStack) -> None:
        super().connect(stack)
        self.open({"Last-Event-ID": self.last_id} if self.last_id else {})

    def subscribe(self) -> None:
        while not self.last_id:
            self.poll()

    def discard(self) -> None:
        self.last_id = ""
