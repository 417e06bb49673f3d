"""The frames of bus.proto that the cases need, made ahead of time so that Python is no bound."""

import itertools
from collections.abc import Iterable
from typing import Protocol

from .flow import Source, read_exactly
from .run import Failure, Run

PUB_TOPICS, SUB_TOPICS, UNSUB_TOPICS = 1, 2, 5
ACK, ERROR, SHAKEHAND, TOPICS, STORED = 1, 3, 4, 5, 10


class Stream(Source, Protocol):
    def sendall(self, data: bytes, /) -> None: ...


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def frame(body: bytes) -> bytes:
    return len(body).to_bytes(4, "big") + body


REQUEST_IDS = itertools.count(2)
HANDSHAKE = frame(field(2, field(1, 1) + field(2, "1") + field(3, "bench")) + field(15, 1))
# Options of a command.
WAIT, FROM_OLDEST, RETAINED = field(3, 1), field(9, 1), field(10, 1)
# Options of a publish.
UNDECLARED, REQUIRE_SUBSCRIBER = field(5, 1), field(6, 1)


def answered() -> bytes:
    return field(15, next(REQUEST_IDS))


def in_memory(max_bytes: int, retention_ms: int = 0) -> bytes:
    return field(8, field(1, retention_ms) + field(2, max_bytes))


def in_group(name: str) -> bytes:
    return field(6, name)


def headers(values: dict[str, str]) -> bytes:
    pairs = (field(1, field(1, name) + field(2, value)) for name, value in values.items())
    return field(4, b"".join(pairs))


def command(kind: int, topic: str, options: bytes = b"") -> bytes:
    named = field(2 if kind == PUB_TOPICS else 1, topic)
    return frame(field(1, field(1, kind) + field(2, field(1, named)) + options) + answered())


def create_durable(topic: str) -> bytes:
    return frame(field(7, field(1, topic) + field(2, field(1, 1))) + answered())


def publish(topic: str, data: bytes, options: bytes = b"", request: bytes = b"") -> bytes:
    return frame(field(3, field(1, field(1, topic)) + field(2, data) + options) + request)


def read_frame(stream: Source) -> bytes:
    body = read_exactly(stream, int.from_bytes(read_exactly(stream, 4), "big"))
    if body[0] >> 3 == ERROR:
        raise Failure(f"the broker refused: {body!r}")
    return body


def ask(stream: Stream, requests: Iterable[bytes]) -> None:
    """Pipelines requests, and waits for their answers."""
    pending = list(requests)
    for start in range(0, len(pending), 1000):
        part = pending[start : start + 1000]
        stream.sendall(b"".join(part))
        for _ in part:
            while read_frame(stream)[0] >> 3 not in (ACK, SHAKEHAND, TOPICS, STORED):
                pass


def connect(run: Run, broker: int = 0, *requests: bytes) -> Stream:
    connection = run.dial(run.servers.ports[broker])
    ask(connection, [HANDSHAKE, *requests])
    return connection


def publisher(run: Run, broker: int = 0) -> Stream:
    return connect(run, broker, command(PUB_TOPICS, run.topic))


def subscriber(run: Run, broker: int = 1, options: bytes = WAIT) -> Stream:
    return connect(run, broker, command(SUB_TOPICS, run.topic, options))
