"""The asyncio client."""

import contextlib
import math
import ssl
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from types import EllipsisType

from . import _bus_pb2 as bus
from . import _tls, _wire
from ._consumer import Consumer, Member
from ._dial import Options, split
from ._errors import ClosedError, ErrorCode, RefusedError
from ._frames import checked_frame, publication_head
from ._keys import Keys
from ._link import Link
from ._producer import Producer
from ._session import Selection, Session
from ._values import Data, Event, Headers, Topic


async def connect(
    address: str,
    *others: str,
    name: str = "python",
    timeout: float = 10,
    reconnect_for: float = 60,
    tls: bool | ssl.SSLContext = False,
    tls_ca: _tls.Path | None = None,
    user: str | None = None,
    password: str | None = None,
    allow_plaintext_password: bool = False,
) -> "Client":
    """Connects to the first `HOST:PORT` that answers, be it a broker or a directory.

    `name` is what subscribers see as the publisher. After `timeout` seconds of silence either side
    takes the other for dead; 0 means never. The client then looks for a broker for `reconnect_for`
    seconds, which may be 0 or `math.inf`.

    `tls=True` trusts the system's authorities, and `tls_ca` only those in a PEM file; either checks
    the broker's name. A broker with users needs `user` and `password`, and shows the user in the
    place of `name`. A refused login is a `RefusedError` with the code `NOT_ALLOWED`. With a
    password and no TLS, only loopback is dialled, unless `allow_plaintext_password` is true.
    """
    addresses = [address, *others]
    for each in addresses:
        split(each)
    if not 0 <= timeout < math.inf or not reconnect_for >= 0:
        raise ValueError("timeout must be finite, and neither it nor reconnect_for negative")
    if bool(user) != bool(password):
        raise ValueError("user and password go together")
    trust = _tls.context(tls, tls_ca)
    options = Options(
        name, timeout, reconnect_for, trust, user or "", password or "", allow_plaintext_password
    )
    session = Session(addresses, options)
    await session.open()
    return Client(session)


class Client:
    """Made by `connect`. Iterating gives its events until it is closed.

    Calls wait while it reconnects. One that the loss interrupts raises `DisconnectedError`.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._inbox = session.inbox
        self._children: dict[Link, Callable[[], Awaitable[None]]] = {}

    async def __aenter__(self) -> "Client":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> "Client":
        return self

    async def __anext__(self) -> Event:
        if self._inbox.events:
            return self._inbox.take()
        try:
            return await self.receive()
        except ClosedError:
            raise StopAsyncIteration from None

    @property
    def broker(self) -> str:
        """The `HOST:PORT` of the present broker, or the last."""
        return self._session.connection.address

    async def topics(self, pattern: str | None = None) -> list[Topic]:
        """The network's topics, or those that an id or pattern selects."""
        if pattern is None:
            command = bus.Command(cmd=bus.GET_ALL_TOPICS)
        else:
            command = _wire.command(bus.GET_TOPICS, pattern)
        return [_wire.topic(each) for each in (await self._session.command(command)).topics]

    async def create(self, topic: str, *, watch: bool = False) -> Topic:
        """Makes a topic that only this client writes, and that ends with it.

        With `watch`, a `SUBSCRIBERS` notice comes whenever their count changes.
        """
        return await self._become_publisher(bus.CREATE_TOPICS, topic, watch)

    async def declare(self, topic: str, *, watch: bool = False) -> Topic:
        """Becomes a publisher of an open topic, which is made if it is missing."""
        return await self._become_publisher(bus.PUB_TOPICS, topic, watch)

    async def undeclare(self, topic: str) -> None:
        """Stops being a publisher of an open topic."""
        await self._cease_publishing(bus.UNPUB_TOPICS, topic)

    async def delete(self, topic: str) -> None:
        """Deletes a topic that this client owns, or a stored one."""
        await self._cease_publishing(bus.DELETE_TOPICS, topic)

    async def subscribe(
        self,
        topic: str,
        *,
        key: Data | None = None,
        group: str = "",
        wait: bool = False,
        lossy: bool = False,
        retained: bool = False,
    ) -> None:
        """Subscribes to an id, or a pattern with `+` or `#`. What is published next arrives.

        `key` selects messages, and a `group` shares them. With `wait` the topic may come and go.
        `lossy` skips messages rather than make a publisher wait. With `retained` the retained
        messages that match come first, each with the header `:retained`.
        """
        selection = Selection(topic, None if key is None else _wire.to_bytes(key), group)
        command = _wire.command(bus.SUB_TOPICS, topic)
        command.MergeFrom(
            bus.Command(
                key_filter=selection.key, group=group, wait=wait, lossy=lossy, retained=retained
            )
        )
        await self._session.command(
            command, lambda answer: self._session.subscribed(selection, command, answer.topics)
        )

    async def unsubscribe(self, topic: str) -> None:
        """Ends every subscription to this id or pattern. An `UNSUBSCRIBED` notice marks the end."""
        command = _wire.command(bus.UNSUB_TOPICS, topic)
        await self._session.ready()
        known = self._session.unsubscribed(topic)

        def forget_those_under_way(_: bus.Response) -> None:
            self._session.unsubscribed(topic)

        try:
            await self._session.command(command, forget_those_under_way)
        except RefusedError as error:
            # The broker knows nothing of a subscription that waits for its topic to return.
            if not (known and error.code is ErrorCode.NOT_SUBSCRIBED):
                raise

    async def publish(
        self, topic: str, data: Data, *, key: Data = b"", headers: Headers = ()
    ) -> None:
        """Publishes on a created or declared topic, and waits until the broker has accepted it."""
        request = self._publication(topic, data, key, headers)
        await (await self._session.ready()).ask(request)

    async def send(self, topic: str, data: Data, *, key: Data = b"", headers: Headers = ()) -> None:
        """Like `publish`, but waits only for room. `flush` tells whether all went well."""
        frame = self._frame(topic, data, key, headers)
        if not self._session.can_send():
            await self._await_room()
        self._session.connection.write_frame(frame)
        self._session.sent += 1

    async def retain(self, topic: str, data: Data = b"") -> None:
        """Publishes on an open id, which keeps it for later subscribers. No data clears it."""
        await self.publish(topic, data, headers={":retain": b""})

    async def flush(self) -> None:
        """Waits until all of `send` is accepted, and raises if any since the last flush is not."""
        await self._session.flush()

    async def receive(self, timeout: float | None = None) -> Event:
        """The next event, or `TimeoutError`. After the last, it raises what ended the client."""
        session, events = self._session, self._inbox.events
        if not events:
            await session.changed.until(lambda: events or session.ended, timeout)
        if not events:
            session.check()
        return self._inbox.take()

    async def create_durable(
        self,
        topic: str,
        *,
        partitions: int = 3,
        retention: timedelta | EllipsisType | None = ...,
        retention_bytes: int | None = None,
        compact: bool = False,
        capture: str | Sequence[str] = (),
    ) -> Topic:
        """Makes a topic that is kept on disk, unless it exists just so. `None` is no limit.

        Unless a `retention` is given it keeps messages for 30 days, or if it is `compact` each
        key's last for ever. It also keeps those of the ids or patterns that it is to `capture`.
        """
        if retention is ...:
            retention = None if compact else timedelta(days=30)
        if partitions < 1 or (retention is not None and retention < timedelta(milliseconds=1)):
            raise ValueError("partitions and retention must be positive")
        settings = bus.DurableSettings(
            partitions=partitions,
            retention_ms=retention // timedelta(milliseconds=1) if retention else 0,
            retention_bytes=retention_bytes,
            compact=compact,
            capture=[capture] if isinstance(capture, str) else capture,
        )
        details = await self._details(bus.StoredRequest(topic=topic, create=settings))
        return _wire.topic(details.topic)

    async def producer(self, topic: str, *, delivery_timeout: float = 30) -> Producer:
        """A writer of a stored topic, which retries a message for `delivery_timeout` seconds."""
        details = await self._details(bus.StoredRequest(topic=topic, describe=bus.Describe()))
        link = Link(self._addresses(), self._session.options)
        producer = Producer(link, topic, details, delivery_timeout)
        await self._adopt(link, producer.close)
        return producer

    async def consumer(self, topic: str, group: str, *, from_latest: bool = False) -> Consumer:
        """Joins a group. A new one begins at the oldest record, or `from_latest` at the next."""
        if not group:
            raise ValueError("a group's name must not be empty")
        join = bus.Join(group=group)
        if from_latest:
            join.settings.start.latest = True
        return await self._join(topic, join)

    def keys(self, topic: str) -> Keys:
        """A compacted topic as a store of keys and values."""
        return Keys(self._session, topic, self._join)

    async def close(self) -> None:
        """Flushes and closes this client, its producers and its consumers."""
        async with contextlib.AsyncExitStack() as steps:
            for step in self._session.close, self.flush, *self._children.values():
                steps.push_async_callback(step)
            self._children.clear()

    async def _join(self, topic: str, join: bus.Join) -> Consumer:
        await self._session.ready()
        member = Member(self._addresses(), self._session.options, topic, join)
        await self._adopt(member, member.leave)
        return Consumer(member)

    async def _become_publisher(self, kind: bus.CommandType, topic: str, watch: bool) -> Topic:
        command = _wire.command(kind, topic)
        command.watch_subscribers = watch
        answer = await self._session.command(
            command, lambda _: self._session.publications.update({topic: command})
        )
        return _wire.topic(answer.topics[0])

    async def _cease_publishing(self, kind: bus.CommandType, topic: str) -> None:
        def forget(_: bus.Response) -> None:
            self._session.publications.pop(topic, None)

        await self._session.command(_wire.command(kind, topic), forget)

    async def _await_room(self) -> None:
        await (await self._session.ready()).room()
        await self._session.ready()

    def _frame(self, topic: str, data: Data, key: Data, headers: Headers) -> bytes:
        limit = self._session.connection.max_data_bytes
        if key or headers:
            return checked_frame(self._publication(topic, data, key, headers), limit)
        plain = data if type(data) is bytes else _wire.to_bytes(data)
        return publication_head(topic, len(plain), limit) + plain

    def _publication(self, topic: str, data: Data, key: Data, headers: Headers) -> bus.Request:
        request = bus.Request()
        request.data.topic.id = topic
        _wire.fill(request.data, data, key, headers, self._session.connection.max_data_bytes)
        return request

    async def _details(self, request: bus.StoredRequest) -> bus.TopicDetails:
        connection = await self._session.ready()
        return (await connection.ask(bus.Request(stored=request))).stored.details

    def _addresses(self) -> list[str]:
        return [self.broker, *self._session.known_addresses()]

    async def _adopt(self, link: Link, close: Callable[[], Awaitable[None]]) -> None:
        await link.open()
        if self._session.ended:
            await close()
            self._session.check()
        # One that has failed stays, so that `close` reports what it could not deliver.
        for closed in [each for each in self._children if isinstance(each.ended, ClosedError)]:
            del self._children[closed]
        self._children[link] = close
