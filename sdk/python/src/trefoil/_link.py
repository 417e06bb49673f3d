"""Keeps a client, producer or consumer connected to some broker."""

import asyncio
import os
import time
from collections.abc import Sequence

from . import _bus_pb2 as bus
from ._connection import Connection
from ._dial import Options, dial
from ._errors import ClosedError, Error, is_transient
from ._waiting import Signal, pauses


class Link:
    """A subclass says what happens on each connection. `changed` fires with every change."""

    def __init__(self, addresses: Sequence[str], options: Options) -> None:
        self.addresses = addresses
        self.options = options
        self.changed = Signal()
        self.ended: Error | None = None
        self.connection: Connection
        self._prepared = False
        self._instance = os.urandom(16)
        self._keeper: asyncio.Task[None] | None = None

    async def prepare(self) -> None:
        """Sets up a new connection, before anybody else uses it."""

    def on_push(self, response: bus.Response) -> None:
        pass

    def on_deliveries(self, bodies: list[bytes]) -> None:
        pass

    def on_lost(self, reason: Error) -> None:
        pass

    def on_restored(self) -> None:
        pass

    def has_room(self) -> bool:
        return True

    async def open(self) -> None:
        await self._connect(self.addresses)
        self._keeper = asyncio.create_task(self._keep())

    def is_up(self) -> bool:
        return self._prepared and not self.connection.broken

    def check(self) -> None:
        if self.ended:
            raise self.ended.with_traceback(None)

    async def ready(self) -> Connection:
        """Waits while the link is reconnecting."""
        await self.changed.until(lambda: self.ended or self.is_up())
        self.check()
        return self.connection

    def end(self, reason: Error) -> None:
        self._stop(reason)
        self.connection.abort(str(reason))

    async def close(self) -> None:
        self._stop(ClosedError("it was closed"))
        await self.connection.close()
        if self._keeper:
            await asyncio.wait([self._keeper])

    def _stop(self, reason: Error) -> None:
        self.ended = self.ended or reason
        if self._keeper:
            self._keeper.cancel()
        self.changed.fire()

    def known_addresses(self) -> list[str]:
        return [*self.addresses, *self.connection.brokers]

    async def _connect(self, addresses: Sequence[str]) -> None:
        self.connection = await dial(addresses, self.options, self._instance)
        try:
            self.check()
            self.connection.start(self)
            await self.prepare()
        except BaseException:
            self.connection.abort("it could not be set up")
            raise
        self._prepared = True
        self.changed.fire()

    async def _keep(self) -> None:
        while not self.ended:
            await self.connection.changed.until(lambda: self.connection.broken)
            self._prepared = False
            reason = self.connection.broken
            assert reason
            self.on_lost(reason)
            await self._reconnect(reason)

    async def _reconnect(self, reason: Error) -> None:
        deadline = time.monotonic() + self.options.reconnect_for
        pause = pauses()
        while is_transient(reason) and time.monotonic() < deadline:
            await asyncio.sleep(next(pause))
            # The broker that has just failed comes last: if it hangs, each try takes long.
            addresses = sorted(self.known_addresses(), key=self.connection.address.__eq__)
            try:
                await self._connect(addresses)
            except Error as error:
                reason = error
            else:
                self.on_restored()
                return
        self.end(reason)
