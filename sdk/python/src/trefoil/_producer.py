"""Writes to a stored topic in batches, each of which is stored once however often it is sent."""

import asyncio
import contextlib
import os
import time
from collections import deque
from dataclasses import dataclass, field

from . import _bus_pb2 as bus
from . import _wire
from ._errors import ClosedError, DeliveryTimeoutError, Error, ErrorCode, RefusedError, is_transient
from ._link import Link
from ._partitioners import hash_of
from ._values import Data, Headers, Position
from ._waiting import pauses

BATCH_BYTES = 256 << 10
BUFFER_BYTES = 16 << 20


@dataclass(slots=True)
class _Pending:
    record: bus.NewRecord
    size: int
    deadline: float
    receipt: asyncio.Future[Position]


@dataclass
class _Lane:
    """One partition's messages. One batch is under way at a time, while the next one fills."""

    partition: int
    queue: deque[_Pending] = field(default_factory=deque)
    task: asyncio.Task[None] | None = None
    identity: bytes = field(default_factory=lambda: os.urandom(16))
    sequence: int = 0
    taken: int = 0
    settled: int = 0

    def start_over(self) -> None:
        self.identity, self.sequence = os.urandom(16), 0


class Producer:
    """Made by `Client.producer`."""

    def __init__(
        self, link: Link, topic: str, details: bus.TopicDetails, delivery_timeout: float
    ) -> None:
        self._link = link
        self._topic = topic
        self._delivery_timeout = delivery_timeout
        self._partitioner = details.topic.durable.partitioner
        self._partitions = len(details.partitions)
        self._lanes: list[_Lane] = []
        self._turn = 0
        self._buffered = 0
        self._failure: Error | None = None
        self._closing = False

    async def __aenter__(self) -> "Producer":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def publish(
        self, data: Data | None, *, key: Data = b"", headers: Headers = (), delay: float = 0
    ) -> Position:
        """Returns once the message is synced on a majority of its replicas.

        Work queues hold it back for `delay` seconds from then.
        """
        receipt = await self.send(data, key=key, headers=headers, delay=delay)
        try:
            return await receipt
        except Error as error:
            if self._failure is error:
                self._failure = None
            raise

    async def send(
        self, data: Data | None, *, key: Data = b"", headers: Headers = (), delay: float = 0
    ) -> asyncio.Future[Position]:
        """Waits only for room in the buffer. Await the receipt, or leave failures to `flush`."""
        record = bus.NewRecord()
        if delay:
            _wire.put_delay(record, delay)
        _wire.fill(record, data, key, headers, self._link.connection.max_data_bytes)
        await self._link.changed.until(self._has_room)
        self._link.check()
        if self._closing:
            raise ClosedError("the producer was closed")
        self._lanes.extend(map(_Lane, range(len(self._lanes), self._partitions)))
        if not record.key:
            self._turn += 1
        number = hash_of(self._partitioner, record.key) if record.key else self._turn
        lane = self._lanes[number % len(self._lanes)]
        pending = _Pending(
            record,
            record.ByteSize() + _wire.OVERHEAD,
            time.monotonic() + self._delivery_timeout,
            asyncio.get_running_loop().create_future(),
        )
        self._buffered += pending.size
        lane.queue.append(pending)
        lane.taken += 1
        lane.task = lane.task or asyncio.create_task(self._drain(lane))
        return pending.receipt

    async def flush(self) -> None:
        """Waits for all that was sent, and raises the first failure since the last flush."""
        goals = [(lane, lane.taken) for lane in self._lanes]
        await self._link.changed.until(lambda: all(lane.settled >= goal for lane, goal in goals))
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    async def close(self) -> None:
        """Flushes, and ends the connection."""
        self._closing = True
        try:
            await self.flush()
        finally:
            await self._link.close()

    def _has_room(self) -> bool:
        # When the topic grows, a key moves to its new partition only behind its earlier messages.
        return self._buffered < (BUFFER_BYTES if len(self._lanes) == self._partitions else 1)

    async def _drain(self, lane: _Lane) -> None:
        while lane.queue:
            batch = self._next_batch(lane)
            try:
                offset = await self._deliver(lane, batch)
            except Error as error:
                # Whether the batch has used up its sequence number is not known.
                lane.start_over()
                self._failure = self._failure or error
                for pending in batch:
                    if not pending.receipt.done():
                        pending.receipt.set_exception(error)
                        pending.receipt.exception()  # `flush` reports it, so asyncio need not.
            else:
                lane.sequence += 1
                for index, pending in enumerate(batch):
                    if not pending.receipt.done():
                        pending.receipt.set_result(Position(lane.partition, offset + index))
            lane.settled += len(batch)
            self._buffered -= sum(pending.size for pending in batch)
            self._link.changed.fire()
        lane.task = None

    def _next_batch(self, lane: _Lane) -> list[_Pending]:
        batch = [lane.queue.popleft()]
        room = min(BATCH_BYTES, self._link.connection.max_data_bytes) - batch[0].size
        while lane.queue and (room := room - lane.queue[0].size) >= 0:
            batch.append(lane.queue.popleft())
        return batch

    async def _deliver(self, lane: _Lane, batch: list[_Pending]) -> int:
        records = [pending.record for pending in batch]
        cause: object = "no broker has answered"
        pause = pauses()
        with contextlib.suppress(asyncio.TimeoutError):
            while (left := batch[-1].deadline - time.monotonic()) > 0:
                try:
                    return await asyncio.wait_for(self._produce(lane, records), left)
                except Error as error:
                    self._link.check()
                    if isinstance(error, RefusedError) and error.code is ErrorCode.OUT_OF_SEQUENCE:
                        # No earlier batch is open, so the partition has forgotten this producer.
                        lane.start_over()
                    elif not is_transient(error):
                        raise
                    cause = error
                await asyncio.sleep(next(pause))
        raise DeliveryTimeoutError(
            f"{len(batch)} messages for {self._topic!r} were not confirmed "
            f"within {self._delivery_timeout:g} s: {cause}"
        )

    async def _produce(self, lane: _Lane, records: list[bus.NewRecord]) -> int:
        produce = bus.Produce(
            partition=lane.partition,
            records=records,
            producer=lane.identity,
            sequence=lane.sequence,
        )
        request = bus.Request(stored=bus.StoredRequest(topic=self._topic, produce=produce))
        connection = await self._link.ready()
        produced = (await connection.ask(request)).stored.produced
        self._partitions = max(self._partitions, produced.partitions)
        return produced.offset
