"""The client for programs without asyncio.

Each method does what its namesake in `trefoil` does, and may be called from any thread. The
connections are served by one background thread, so they stay alive while the program is busy.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from . import _client, _consumer, _keys, _producer, _tls
from ._errors import ClosedError
from ._values import Data, Event, Headers, Position, Record

__all__ = ["Client", "Consumer", "Keys", "Producer", "connect"]

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Inner = TypeVar("_Inner")

# What `receive` brings along from the background thread, to spare later calls the crossing.
_AHEAD_BYTES = 256 * 1024

_starting = threading.Lock()
# By process, because the child of a fork has none of its parent's threads.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _run(coroutine: Coroutine[Any, Any, _T]) -> _T:
    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="trefoil", daemon=True).start()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # For Ctrl-C.


class _Wrapper(Generic[_Inner]):
    def __init__(self, inner: _Inner) -> None:
        self._inner = inner


def _blocking(
    method: Callable[Concatenate[_Inner, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate[_Wrapper[_Inner], _P], _T]:
    @functools.wraps(method)
    def call(self: _Wrapper[_Inner], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return _run(method(self._inner, *args, **kwargs))

    return call


class Producer(_Wrapper[_producer.Producer]):
    """Made by `Client.producer`."""

    publish = _blocking(_producer.Producer.publish)
    flush = _blocking(_producer.Producer.flush)
    close = _blocking(_producer.Producer.close)

    def send(
        self, data: Data | None, *, key: Data = b"", headers: Headers = (), delay: float = 0
    ) -> concurrent.futures.Future[Position]:
        """Waits only for room in the buffer. The receipt's callbacks must not call the library."""
        receipt: concurrent.futures.Future[Position] = concurrent.futures.Future()
        receipt.set_running_or_notify_cancel()

        def settle(inner: asyncio.Future[Position]) -> None:
            if error := inner.exception():
                receipt.set_exception(error)
            else:
                receipt.set_result(inner.result())

        async def send() -> None:
            sent = await self._inner.send(data, key=key, headers=headers, delay=delay)
            sent.add_done_callback(settle)

        _run(send())
        return receipt

    def __enter__(self) -> "Producer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Consumer(_Wrapper[_consumer.Consumer]):
    """Made by `Client.consumer`. Iterating gives its records until it is closed."""

    receive = _blocking(_consumer.Consumer.receive)
    commit = _blocking(_consumer.Consumer.commit)
    close = _blocking(_consumer.Consumer.close)

    def __iter__(self) -> Iterator[Record]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive()

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Keys(_Wrapper[_keys.Keys]):
    """Made by `Client.keys`."""

    get = _blocking(_keys.Keys.get)
    put = _blocking(_keys.Keys.put)
    delete = _blocking(_keys.Keys.delete)

    def watch(self) -> Consumer:
        """See `trefoil.Keys.watch`."""
        return Consumer(_run(self._inner.watch()))


class Client(_Wrapper[_client.Client]):
    """Made by `connect`. Iterating gives its events until it is closed."""

    topics = _blocking(_client.Client.topics)
    create = _blocking(_client.Client.create)
    declare = _blocking(_client.Client.declare)
    undeclare = _blocking(_client.Client.undeclare)
    delete = _blocking(_client.Client.delete)
    subscribe = _blocking(_client.Client.subscribe)
    unsubscribe = _blocking(_client.Client.unsubscribe)
    publish = _blocking(_client.Client.publish)
    retain = _blocking(_client.Client.retain)
    flush = _blocking(_client.Client.flush)
    create_durable = _blocking(_client.Client.create_durable)
    close = _blocking(_client.Client.close)

    def __init__(self, inner: _client.Client) -> None:
        super().__init__(inner)
        self._session = inner._session
        self._ahead: deque[Event] = deque()

    def send(self, topic: str, data: Data, *, key: Data = b"", headers: Headers = ()) -> None:
        """See `trefoil.Client.send`."""
        frame = self._inner._frame(topic, data, key, headers)
        while not self._session.mailbox.post(frame):
            _run(self._inner._await_room())

    def receive(self, timeout: float | None = None) -> Event:
        """See `trefoil.Client.receive`."""
        try:
            return self._ahead.popleft()
        except IndexError:
            pass
        return _run(self._receive_ahead(timeout))

    async def _receive_ahead(self, timeout: float | None) -> Event:
        session, ahead, events = self._session, self._ahead, self._session.inbox.events
        began, left = time.monotonic(), timeout
        while True:
            await session.changed.until(lambda: ahead or events or session.ended, left)
            # Other threads take from it too.
            with contextlib.suppress(IndexError):
                return ahead.popleft()
            if events:
                first = session.inbox.take()
                ahead.extend(session.inbox.take_up_to(_AHEAD_BYTES))
                return first
            session.check()
            if timeout is not None:
                left = max(0, began + timeout - time.monotonic())

    @property
    def broker(self) -> str:
        """The `HOST:PORT` of the present broker, or the last."""
        return self._inner.broker

    def producer(self, topic: str, *, delivery_timeout: float = 30) -> Producer:
        """See `trefoil.Client.producer`."""
        return Producer(_run(self._inner.producer(topic, delivery_timeout=delivery_timeout)))

    def consumer(self, topic: str, group: str, *, from_latest: bool = False) -> Consumer:
        """See `trefoil.Client.consumer`."""
        return Consumer(_run(self._inner.consumer(topic, group, from_latest=from_latest)))

    def keys(self, topic: str) -> Keys:
        """See `trefoil.Client.keys`."""
        return Keys(self._inner.keys(topic))

    def __iter__(self) -> Iterator[Event]:
        with contextlib.suppress(ClosedError):
            while True:
                yield self.receive()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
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
) -> Client:
    """See `trefoil.connect`."""
    connecting = _client.connect(
        address,
        *others,
        name=name,
        timeout=timeout,
        reconnect_for=reconnect_for,
        tls=tls,
        tls_ca=tls_ca,
        user=user,
        password=password,
        allow_plaintext_password=allow_plaintext_password,
    )
    return Client(_run(connecting))
