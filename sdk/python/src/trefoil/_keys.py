"""A compacted topic as a store of keys and values."""

from collections.abc import Awaitable, Callable

from . import _bus_pb2 as bus
from . import _wire
from ._consumer import Consumer
from ._session import Session
from ._values import Data, Headers, Position, Record


class Keys:
    """Made by `Client.keys`. A write whose condition fails is refused with `CONDITION_FAILED`."""

    def __init__(
        self, session: Session, topic: str, join: Callable[[str, bus.Join], Awaitable[Consumer]]
    ) -> None:
        self._session = session
        self._topic = topic
        self._join = join

    async def get(self, key: Data) -> Record | None:
        """The key's record, if it has a value. It sees every write that was acknowledged before."""
        get = bus.GetKey(key=_wire.to_bytes(key))
        records = (await self._ask(bus.StoredRequest(topic=self._topic, get_key=get))).page.records
        return _wire.record(self._topic, records[0]) if records else None

    async def put(
        self,
        key: Data,
        value: Data | None,
        *,
        headers: Headers = (),
        if_offset: int | None = None,
        if_absent: bool = False,
    ) -> Position:
        """Sets the key's value, and returns once that is synced on a majority.

        With `if_offset` its present value must be the one there, and with `if_absent` it has none.
        """
        put = bus.PutKey(if_offset=if_offset, if_absent=if_absent)
        _wire.fill(put.record, value, key, headers, self._session.connection.max_data_bytes)
        stored = (await self._ask(bus.StoredRequest(topic=self._topic, put_key=put))).produced
        return Position(stored.partition, stored.offset)

    async def delete(self, key: Data, *, if_offset: int | None = None) -> Position:
        """Deletes the key, which without `if_offset` need not have a value."""
        return await self.put(key, None, if_offset=if_offset)

    async def watch(self) -> Consumer:
        """Gives each key's present value, and then the changes. `is_null` marks a deletion."""
        return await self._join(self._topic, bus.Join(watch=True, all_partitions=True))

    async def _ask(self, request: bus.StoredRequest) -> bus.StoredResponse:
        connection = await self._session.ready()
        return (await connection.ask(bus.Request(stored=request))).stored
