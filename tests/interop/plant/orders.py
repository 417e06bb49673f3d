"""A durable topic, written by a Python producer and read by a Python group."""

import asyncio
import contextlib
import sys
from datetime import timedelta

from cluster import ROOT

sys.path.append(str(ROOT / "sdk/python/src"))
import trefoil  # noqa: E402

TOPIC = "plant/orders"
BATCH, INTERVAL, ORDER_BYTES = 10, 0.1, 1000
RETENTION = 120


class Orders:
    def __init__(self, shift, readers):
        self.shift, self.readers = shift, readers
        self.login = shift.secured.add_user("office", publish=[TOPIC], subscribe=[TOPIC])
        # By an order's number: where it was acknowledged, and where it was read.
        self.acknowledged, self.read = {}, {}
        self.repeats = 0

    def start(self):
        self.thread = self.shift.start(asyncio.run, self._produce())

    async def _connect(self, first):
        addresses = [node.address for node in self.shift.nodes_from(first)]
        return await trefoil.connect(
            *addresses, tls_ca=self.shift.secured.ca, **self.login._asdict()
        )

    async def _produce(self):
        async with await self._connect(0) as client:
            await client.create_durable(TOPIC, retention=timedelta(seconds=RETENTION))
            for number in range(self.readers):
                self.shift.start(asyncio.run, self._consume(number + 1))
            producer = await client.producer(TOPIC, delivery_timeout=RETENTION)
            while not self.shift.closing.is_set():
                numbers = range(len(self.acknowledged), len(self.acknowledged) + BATCH)
                sent = [await producer.send(f"{n:{ORDER_BYTES}}", key=str(n % 7)) for n in numbers]
                for number, position in zip(numbers, await asyncio.gather(*sent), strict=True):
                    self.acknowledged[number] = (position.partition, position.offset)
                await asyncio.sleep(INTERVAL)

    async def _consume(self, first):
        async with await self._connect(first) as client:
            consumer = await client.consumer(TOPIC, group="billing")
            while not self.shift.closed.is_set():
                with contextlib.suppress(TimeoutError, asyncio.TimeoutError):
                    record = await consumer.receive(timeout=INTERVAL)
                    number, position = int(record.data), (record.partition, record.offset)
                    self.repeats += number in self.read
                    assert self.read.setdefault(number, position) == position, "stored twice"
                    if number % BATCH == 0:
                        await consumer.commit()
