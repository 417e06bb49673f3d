"""Reads a stored topic as a member of a group, or for a watch."""

from collections import deque
from collections.abc import Sequence

from . import _bus_pb2 as bus
from . import _wire
from ._dial import Options
from ._errors import (
    ClosedError,
    DisconnectedError,
    Error,
    ErrorCode,
    GapError,
    RefusedError,
    is_transient,
    refusal,
)
from ._link import Link
from ._values import Record

PREFETCH_RECORDS = 4096
PREFETCH_BYTES = 4 << 20


class Member(Link):
    """Joins on each new connection. Credit bounds what it buffers."""

    def __init__(
        self, addresses: Sequence[str], options: Options, topic: str, join: bus.Join
    ) -> None:
        super().__init__(addresses, options)
        self._topic = topic
        self._join = join
        self._id = ""
        self.buffer: deque[Record | bus.Gap] = deque()
        # The partitions held, each with the offset after what has arrived.
        self._arrived: dict[int, int] = {}
        self._uncommitted: dict[int, int] = {}
        self._forfeited = False
        self._owed_records = self._owed_bytes = 0

    async def prepare(self) -> None:
        self._id = ""
        request = bus.StoredRequest(topic=self._topic, join=self._join)
        for partition, offset in self._arrived.items():
            getattr(request.join, "from").add(partition=partition, offset=offset)
        joined = (await self.connection.ask(bus.Request(stored=request))).stored.joined
        if joined.settings.HasField("queue"):
            text = f"the group {self._join.group!r} is a work queue, which this library cannot read"
            raise RefusedError(ErrorCode.GROUP_CONFLICT, text)
        self._id = joined.consumer
        kept = [item for item in self.buffer if isinstance(item, Record)]
        self._owed_records = PREFETCH_RECORDS - len(kept)
        self._owed_bytes = PREFETCH_BYTES - sum(map(_wire.size, kept))
        self._give_credit()

    def on_lost(self, reason: Error) -> None:
        # A watch keeps what it has, and resumes behind it.
        if self._join.group:
            self._hold({})

    def on_push(self, response: bus.Response) -> None:
        if not response.stored.HasField("page"):
            return
        page = response.stored.page
        if page.HasField("ended"):
            reason = refusal(page.ended)
            if reason.code is ErrorCode.FENCED or is_transient(reason):
                self.connection.abort(reason.description)
            else:
                self.end(reason)
            return
        # A group's new home may push again what has arrived.
        arrived = self._arrived
        self.buffer.extend(gap for gap in page.gaps if gap.earliest > arrived.get(gap.partition, 0))
        for record in (_wire.record(self._topic, each) for each in page.records):
            if record.offset < arrived.get(record.partition, 0):
                self._owe(record)
            else:
                self.buffer.append(record)
        self._hold({p.partition: max(p.offset, arrived.get(p.partition, 0)) for p in page.next})
        self._give_credit()
        self.changed.fire()

    def take(self) -> Record:
        item = self.buffer.popleft()
        if isinstance(item, bus.Gap):
            self._uncommitted[item.partition] = item.earliest
            raise GapError(item.partition, item.earliest - item.asked)
        self._uncommitted[item.partition] = item.offset + 1
        self._owe(item)
        self._give_credit()
        return item

    async def commit(self) -> bool:
        await self.ready()
        whole, self._forfeited = not self._forfeited, False
        if not (offsets := dict(self._uncommitted)):
            return whole
        positions = [bus.Position(partition=p, offset=offset) for p, offset in offsets.items()]
        commit = bus.Commit(consumer=self._id, next=positions)
        request = bus.Request(stored=bus.StoredRequest(topic=self._topic, commit=commit))
        try:
            answer = await self.connection.ask(request)
        except DisconnectedError:
            return False
        except RefusedError as error:
            if error.code is not ErrorCode.FENCED:
                raise
            return False
        for partition, offset in offsets.items():
            if self._uncommitted.get(partition) == offset:
                del self._uncommitted[partition]
        return whole and not answer.stored.committed.refused

    async def leave(self) -> None:
        """Unlike merely closing, this has freed the partitions when it returns."""
        try:
            if self.is_up() and not self.ended:
                leave = bus.StoredRequest(topic=self._topic, leave=bus.Leave(consumer=self._id))
                await self.connection.ask(bus.Request(stored=leave))
        except Error:
            pass  # The end of the connection removes the member too.
        finally:
            await self.close()

    def _hold(self, keep: dict[int, int]) -> None:
        """Forgets the other partitions, whose next holder begins at the commit."""
        lost, self._arrived = self._arrived.keys() - keep.keys(), keep
        if not lost:
            return
        for partition in self._uncommitted.keys() - keep:
            del self._uncommitted[partition]
            self._forfeited = True
        for item in self.buffer:
            if item.partition not in keep and isinstance(item, Record):
                self._owe(item)
        self.buffer = deque(item for item in self.buffer if item.partition in keep)

    def _owe(self, record: Record) -> None:
        self._owed_records += 1
        self._owed_bytes += _wire.size(record)

    def _give_credit(self) -> None:
        due = 2 * self._owed_records >= PREFETCH_RECORDS or 2 * self._owed_bytes >= PREFETCH_BYTES
        if due and self._id and not self.connection.broken:
            credit = bus.Credit(
                consumer=self._id, records=self._owed_records, bytes=max(self._owed_bytes, 0)
            )
            request = bus.StoredRequest(topic=self._topic, credit=credit)
            self.connection.write(bus.Request(stored=request))
            self._owed_records = self._owed_bytes = 0


class Consumer:
    """Made by `Client.consumer` or `Keys.watch`. Iterating gives its records until it is closed."""

    def __init__(self, member: Member) -> None:
        self._member = member

    async def __aenter__(self) -> "Consumer":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> "Consumer":
        return self

    async def __anext__(self) -> Record:
        try:
            return await self.receive()
        except ClosedError:
            raise StopAsyncIteration from None

    async def receive(self, timeout: float | None = None) -> Record:
        """The next record, or `TimeoutError`. After a `GapError`, reading goes on."""
        member = self._member
        await member.changed.until(lambda: member.buffer or member.ended, timeout)
        member.check()
        return member.take()

    async def commit(self) -> bool:
        """Stores that the group is done with all that this consumer has received.

        False means that some of it may be read again: a partition moved or the connection broke.
        """
        return await self._member.commit()

    async def close(self) -> None:
        """Leaves the group, without committing."""
        await self._member.leave()
