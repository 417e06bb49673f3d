"""One run of `bench/libraries` in Python: flood.py WAY ADDRESS SIZE BATCH WARM_UP SECONDS."""

import asyncio
import json
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

import nats  # type: ignore[import-not-found]
import trefoil  # type: ignore[import-not-found]

TOPIC = "bench"
WAY, ADDRESS = sys.argv[1:3]
SIZE, BATCH = map(int, sys.argv[3:5])
WARM_UP, SECONDS = map(float, sys.argv[5:7])
PAYLOADS = [bytes([number % 256]) * SIZE for number in range(BATCH)]


class Tally:
    def __init__(self) -> None:
        self.received = 0

    def check(self, data: bytes) -> None:
        if len(data) != SIZE or data[0] != self.received % BATCH % 256:
            sys.exit(f"message {self.received} is lost or damaged")
        self.received += 1


async def measure(
    send: Callable[[str, bytes], Awaitable[None]],
    flush: Callable[[], Awaitable[None]],
    tally: Tally,
) -> None:
    for seconds in WARM_UP, SECONDS:
        began, cpu_before = time.monotonic(), time.process_time()
        first = sent = tally.received
        while time.monotonic() < began + seconds:
            for payload in PAYLOADS:
                await send(TOPIC, payload)
            await flush()
            # At most two batches are unread, so that neither server drops any.
            while tally.received < sent:
                await asyncio.sleep(0)
            sent += BATCH
        while tally.received < sent:
            await asyncio.sleep(0)
    cpu, elapsed = time.process_time() - cpu_before, time.monotonic() - began
    print(json.dumps({"messages": sent - first, "seconds": elapsed, "cpu_seconds": cpu}))


async def with_trefoil(tally: Tally) -> None:
    async def read(client: Any) -> None:
        async for event in client:
            tally.check(event.data)

    async with await trefoil.connect(ADDRESS) as writer, await trefoil.connect(ADDRESS) as reader:
        await writer.declare(TOPIC)
        await reader.subscribe(TOPIC)
        reading = asyncio.create_task(read(reader))
        await measure(writer.send, writer.flush, tally)
    await reading


async def with_nats(tally: Tally) -> None:
    async def on_message(message: Any) -> None:
        tally.check(message.data)

    async with await nats.connect(ADDRESS) as writer, await nats.connect(ADDRESS) as reader:
        await reader.subscribe(TOPIC, cb=on_message)
        await reader.flush()
        await measure(writer.publish, writer.flush, tally)


asyncio.run({"send": with_trefoil, "nats": with_nats}[WAY](Tally()))
