"""Translates between the library's values and protobuf's."""

import math
from collections.abc import Mapping

from . import _bus_pb2 as bus
from ._errors import ErrorCode, RefusedError
from ._values import NULL, Data, Headers, Message, Notice, NoticeKind, Record, Topic

MAX_KEY_AND_HEADERS = 60 * 1024
# What an object is taken to cost in a buffer, besides its bytes.
OVERHEAD = 256
_SOURCE = ":topic"
_MAX_DELAY = 315_360_000


def to_bytes(data: Data) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"expected bytes or str, not {type(data).__name__}")


def fill(
    target: bus.PubData | bus.NewRecord, data: Data | None, key: Data, headers: Headers, limit: int
) -> None:
    """Puts a message in `target`, unless the broker would refuse it for its size."""
    if data is None:
        target.headers.all.add(name=NULL)
    target.data = data = b"" if data is None else to_bytes(data)
    target.key = key = to_bytes(key)
    for name, value in headers.items() if isinstance(headers, Mapping) else headers:
        target.headers.all.add(name=name, value=to_bytes(value))
    check_size("the message", len(data), limit)
    extras = len(key) + (target.headers.ByteSize() if headers else 0)
    check_size("the key with the headers", extras, MAX_KEY_AND_HEADERS)


def put_delay(target: bus.NewRecord, seconds: float) -> None:
    if not 0 <= seconds <= _MAX_DELAY:
        raise ValueError(f"a delay is from 0 seconds to ten years, not {seconds!r}")
    target.headers.all.add(name=":delay", value=b"%d" % math.ceil(seconds * 1000))


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise RefusedError(
            ErrorCode.LIMIT_EXCEEDED, f"{what} has {size} bytes, and the limit is {limit}"
        )


def command(kind: bus.CommandType, topic: str) -> bus.Command:
    if not topic:
        raise ValueError("a topic's id must not be empty")
    return bus.Command(cmd=kind, topics=bus.Topics(topics=[bus.Topic(id=topic)]))


def topic(wire: bus.Topic) -> Topic:
    return Topic(
        id=wire.id,
        name=wire.name or wire.id,
        publisher=wire.publisher,
        subscribers=wire.subscribers,
        partitions=wire.durable.partitions,
    )


def record(topic: str, wire: bus.Record) -> Record:
    headers = headers_of(wire) if wire.HasField("headers") else ()
    sources = (value.decode(errors="replace") for name, value in headers if name == _SOURCE)
    return Record(
        topic=next(sources, topic),
        data=wire.data,
        key=wire.key,
        headers=headers,
        publisher=wire.publisher,
        timestamp_ns=wire.timestamp,
        partition=wire.partition,
        offset=wire.offset,
    )


def notice(wire: bus.Notice) -> Notice:
    return Notice(
        kind=NoticeKind(wire.kind),
        topic=wire.topic.id,
        missed=wire.missed,
        subscribers=wire.topic.subscribers,
        ends_subscription=wire.ends_subscription,
        may_return=wire.may_return or wire.kind == bus.Notice.BROKER_LOST,
    )


def size(message: Message) -> int:
    """As the broker counts it against a consumer's credit."""
    headers = sum(len(name.encode()) + len(value) for name, value in message.headers)
    return len(message.data) + len(message.key) + headers


def headers_of(wire: bus.SubData | bus.Record) -> tuple[tuple[str, bytes], ...]:
    return tuple((header.name, header.value) for header in wire.headers.all)
