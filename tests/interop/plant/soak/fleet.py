"""The process of the devices, and of the controllers that send them commands.

Each has a persistent session, and repeats a message until it is acknowledged.
"""

import asyncio
import asyncio.sslproto
import collections
import gc
import math
import random
import time
from collections.abc import Iterator

from plant.soak import mqtt
from plant.soak.journal import NOTICES, Journal, Name, Settings, password
from plant.soak.panels import PAHO_DEVICES

# Messages a second, in all.
READINGS, COMMANDS = 200, 50
CONTROLLERS = 10
# Seconds between two notices, each of which goes to every device.
NOTICE_INTERVAL = 120
# Most devices move to any broker after a while, or the one that is spared would end up with all.
STAY, ABSENCE, BACKOFF = (30, 600), (1, 20), (1, 8)
# TLS handshakes with each broker. More would wait for this process's one thread, and time out.
HANDSHAKES = 20


class Fleet:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.nodes = settings, settings.nodes()
        self.tls = self.nodes[0].tls()
        self.journal = Journal(settings, "fleet")
        self.chance = random.Random(settings.seed)
        self.handshakes = {it.host: asyncio.Semaphore(HANDSHAKES) for it in self.nodes}
        self.sleepers = settings.sleepers()
        self.is_open = self.is_closing = False

    async def run(self, *, is_restored: bool) -> None:
        devices = self.settings.devices()
        clients = [
            Client(self, name, number, has_session=is_restored)
            for number, name in enumerate(devices)
            if is_restored or number >= PAHO_DEVICES
        ]
        if not is_restored:
            for number in range(CONTROLLERS):
                sources = [f"command:{it}" for it in devices[number::CONTROLLERS]]
                clients.append(Controller(self, number, sources, CONTROLLERS / COMMANDS))
            clients.append(Controller(self, CONTROLLERS, [NOTICES], NOTICE_INTERVAL))
        await asyncio.gather(self._watch(), *(it.run() for it in clients))

    async def _watch(self) -> None:
        while True:
            self.is_open, self.is_closing = self.settings.is_open(), self.settings.is_closing()
            await asyncio.sleep(0.2)


class Client:
    """A device."""

    user = "device"
    # Seconds in which its first message is due, at the latest.
    first_within = math.inf

    def __init__(self, fleet: Fleet, name: str, number: int, has_session: bool = False) -> None:
        self.fleet, self.name, self.number, self.has_session = fleet, name, number, has_session
        self.filters = [f"commands/{name}", "commands/all"]
        self.sources = [f"reading:{name}"]
        self.interval = fleet.settings.sessions / READINGS
        # Some never reconnect unless they must, so that a stalled session shows.
        self.roams = number % 5 > 0 and len(fleet.nodes) > 1
        self._sleeps = name in fleet.sleepers and not has_session
        self._names = self._count()
        self._pending: Name | None = None
        self._is_repeat = False
        self._due: float | None = None

    def topic(self, name: Name) -> str:
        return f"plant/{self.name}/heat"

    async def run(self) -> None:
        fleet, chance = self.fleet, self.fleet.chance
        while True:
            node = fleet.nodes[self.number % len(fleet.nodes)]
            node = chance.choice(fleet.nodes) if self.roams else node
            connection = mqtt.Connection(self.number % 2 == 1, self._deliver)
            try:
                async with fleet.handshakes[node.host]:
                    await connection.dial(node, fleet.tls)
                found = await connection.log_in(self.name, self.user, password())
                fleet.journal.connected(self.name, node.host, self.has_session, found)
                if self.filters and not (self.has_session and found):
                    await connection.subscribe(*self.filters)
                    fleet.journal.note("subscribed", self.name)
                self.has_session = True
                await self._work(connection)
                connection.leave()
                pause = ABSENCE
            except mqtt.FAILURES as error:
                fleet.journal.note("dropped", self.name, node.host, repr(error))
                pause = BACKOFF
            connection.abort()
            await asyncio.sleep(chance.uniform(*pause))
            while self.has_session and self._sleeps and not fleet.is_closing:
                await asyncio.sleep(1)

    async def _work(self, connection: mqtt.Connection) -> None:
        fleet = self.fleet
        end = time.monotonic() + (fleet.chance.uniform(*STAY) if self.roams else math.inf)
        while ((now := time.monotonic()) < end and not self._sleeps) or fleet.is_closing:
            if self._pending:
                await self._publish(connection, self._pending)
            elif fleet.is_closing or not fleet.is_open:
                await connection.idle(5)
            elif self._due is None:
                self._due = now + fleet.chance.uniform(0, min(self.interval, self.first_within))
            elif now < self._due:
                await connection.idle(min(self._due, end) - now)
            else:
                self._due = now + self.interval
                self._pending, self._is_repeat = next(self._names), False

    async def _publish(self, connection: mqtt.Connection, name: Name) -> None:
        is_repeat, self._is_repeat = self._is_repeat, True
        self.fleet.journal.sent(name)
        if await connection.publish(self.topic(name), name.body(), is_repeat):
            self.fleet.journal.acknowledged(name)
            self._pending = None
        else:
            # After a refusal it is a new message to the protocol.
            self._is_repeat = False
            await connection.idle(self.fleet.chance.uniform(*BACKOFF))

    def _count(self) -> Iterator[Name]:
        counts: collections.Counter[str] = collections.Counter()
        while True:
            # Squaring favours the first sources, so that some devices get many commands.
            source = self.sources[int(self.fleet.chance.random() ** 2 * len(self.sources))]
            yield Name(source, counts[source])
            counts[source] += 1

    def _deliver(self, body: bytes, is_marked: bool) -> None:
        self.fleet.journal.got(self.name, Name.of(body), is_marked)


class Controller(Client):
    user = "control"
    first_within = 10

    def __init__(self, fleet: Fleet, number: int, sources: list[str], interval: float) -> None:
        super().__init__(fleet, f"c{number}", number)
        self.filters, self.sources, self.interval = [], sources, interval

    def topic(self, name: Name) -> str:
        return f"commands/{name.source.partition(':')[2]}"


if __name__ == "__main__":
    # By default asyncio takes 256 KiB for each TLS connection, and collects garbage very often.
    asyncio.sslproto.SSLProtocol.max_size = 1 << 14
    gc.set_threshold(50_000)
    given = Settings.given()
    asyncio.run(Fleet(given).run(is_restored=len(given.hosts) == 1))
