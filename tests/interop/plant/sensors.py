"""MQTT sensors, which number their readings and repeat one until it is acknowledged.

paho's `select` cannot watch this many sockets, so the four packets are written here.
"""

import asyncio
import contextlib
import itertools
import random
import struct

from cluster import HOST, PATIENCE, eventually
from plant.shift import RETRY

INTERVAL = 4
PATTERN = "plant/sensors/#"
ACCEPTED = b"\x20\x02\x00\x00"
NOT_AUTHORIZED = b"\x20\x02\x00\x05"


def text(value):
    return struct.pack(">H", len(value)) + value.encode()


def packet(kind, body):
    assert len(body) < 128
    return bytes([kind, len(body)]) + body


class Sensors:
    def __init__(self, shift, count):
        self.shift = shift
        self.login = shift.secured.add_user("sensor", publish=[PATTERN])
        self.tls = shift.secured.nodes[0].tls()
        # By topic: how many readings are acknowledged.
        self.counts = {f"plant/sensors/{number}": 0 for number in range(count)}

    def start(self):
        self.thread = self.shift.start(asyncio.run, self._run())

    def acknowledged(self):
        return {(topic, n) for topic, count in self.counts.items() for n in range(count)}

    def await_all(self):
        """A thousand logins can outlast one wait on a busy machine, so only a standstill fails."""
        while silent := self._silent():
            eventually(lambda silent=silent: self._silent() < silent, "more sensors to report")

    def _silent(self):
        return list(self.counts.values()).count(0)

    async def _run(self):
        await asyncio.gather(*itertools.starmap(self._sensor, enumerate(self.counts)))

    async def _sensor(self, number, topic):
        await asyncio.sleep(random.uniform(0, INTERVAL))
        for node in itertools.cycle(self.shift.nodes_from(number)):
            with contextlib.suppress(OSError, EOFError, asyncio.TimeoutError):
                return await self._report(node, topic)
            if self.shift.closed.is_set():
                return
            await asyncio.sleep(random.uniform(0, INTERVAL) + RETRY)

    async def _report(self, node, topic):
        reader, writer = await asyncio.open_connection(HOST, node.port, ssl=self.tls)

        async def ask(kind, body):
            writer.write(packet(kind, body))
            return await asyncio.wait_for(reader.readexactly(4), PATIENCE)

        try:
            hello = text("MQTT") + b"\x04\xc2\x00\x3c" + b"".join(map(text, [topic, *self.login]))
            answer = await ask(0x10, hello)
            assert answer != NOT_AUTHORIZED
            if answer != ACCEPTED:
                raise ConnectionRefusedError(answer)
            while True:
                # The last reading follows the last failure, so that every reader must get it.
                is_last = self.shift.closing.is_set()
                reading = text(topic) + b"\x00\x01" + str(self.counts[topic]).encode()
                assert await ask(0x32, reading) == b"\x40\x02\x00\x01"
                self.counts[topic] += 1
                if is_last:
                    return
                await asyncio.sleep(INTERVAL)
        finally:
            writer.transport.abort()
