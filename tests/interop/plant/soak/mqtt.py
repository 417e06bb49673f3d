"""An MQTT 3.1.1 and 5 client for QoS 1, small enough that one process can run ten thousand."""

import asyncio
import ssl
import struct
from collections.abc import Callable

from cluster import PATIENCE, Node

CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, SUBACK = 1, 2, 3, 4, 8, 9
PINGREQ, DISCONNECT = 12, 14
DUP, QOS_1 = 8, 2
KEEP_ALIVE = 60
NEVER_EXPIRES = b"\x05\x11\xff\xff\xff\xff"
# One request is under way at a time.
PACKET_ID = b"\x00\x01"
FAILURES = (OSError, asyncio.TimeoutError)


def text(value: str) -> bytes:
    return struct.pack(">H", len(value)) + value.encode()


def read_length(data: bytes, start: int) -> tuple[int, int]:
    """A variable byte integer, and where it ends. Raises IndexError if it is cut short."""
    value, end = 0, start
    while True:
        value |= (data[end] & 127) << 7 * (end - start)
        end += 1
        if data[end - 1] < 128:
            return value, end


class Connection(asyncio.Protocol):
    def __init__(self, is_v5: bool, deliver: Callable[[bytes, bool], None]) -> None:
        self._is_v5, self._deliver = is_v5, deliver
        self._no_properties = b"\x00" * is_v5
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._input = b""
        self._answer: asyncio.Future[bytes] = self._loop.create_future()
        self._cause = ""
        self._has_heard = True

    async def dial(self, node: Node, tls: ssl.SSLContext) -> None:
        dial = self._loop.create_connection(lambda: self, node.host, node.port, ssl=tls)
        await asyncio.wait_for(dial, PATIENCE)

    async def log_in(self, client: str, user: str, password: str) -> bool:
        """Returns whether the broker has the client's session."""
        hello = text("MQTT") + struct.pack(">BBH", 4 + self._is_v5, 0xC0, KEEP_ALIVE)
        hello += NEVER_EXPIRES * self._is_v5 + text(client) + text(user) + text(password)
        answer = await asyncio.wait_for(self._ask(CONNECT << 4, hello), PATIENCE)
        if answer[1]:
            raise ConnectionRefusedError(f"CONNACK {answer[1]:#x}")
        self._loop.call_later(KEEP_ALIVE * 0.75, self._ping)
        return bool(answer[0])

    async def subscribe(self, *filters: str) -> None:
        wishes = b"".join(text(it) + b"\x01" for it in filters)
        answer = await self._ask(SUBSCRIBE << 4 | 2, PACKET_ID + self._no_properties + wishes)
        if not answer.endswith(b"\x01" * len(filters)):
            raise ConnectionError(f"SUBACK {answer!r}")

    async def publish(self, topic: str, body: bytes, is_repeat: bool) -> bool:
        """Returns whether it was accepted. It waits for as long as pings are answered."""
        packet = text(topic) + PACKET_ID + self._no_properties + body
        answer = await self._ask(PUBLISH << 4 | QOS_1 | DUP * is_repeat, packet)
        return len(answer) == 2 or answer[2] < 0x80

    async def idle(self, seconds: float) -> None:
        """Like a sleep, but it fails as soon as the connection does."""
        timer = self._loop.call_later(seconds, self._answered, b"")
        try:
            await self._wait()
        finally:
            timer.cancel()

    def leave(self) -> None:
        self._send(DISCONNECT << 4, b"")

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        self._cause = self._cause or (type(error).__name__ if error else "closed")
        self._answered(b"")

    def data_received(self, data: bytes) -> None:
        self._has_heard = True
        self._input += data
        while True:
            try:
                length, start = read_length(self._input, 1)
            except IndexError:
                return
            if len(self._input) < (end := start + length):
                return
            first, body, self._input = self._input[0], self._input[start:end], self._input[end:]
            self._handle(first, body)

    def _handle(self, first: int, body: bytes) -> None:
        if (kind := first >> 4) == PUBLISH:
            start = 4 + int.from_bytes(body[:2], "big")
            skipped, end = read_length(body, start) if self._is_v5 else (0, start)
            self._deliver(body[end + skipped :], bool(first & DUP))
            self._send(PUBACK << 4, body[start - 2 : start])
        elif kind == DISCONNECT:
            self._cause = f"DISCONNECT {body!r}"
        elif kind in (CONNACK, PUBACK, SUBACK):
            self._answered(body)

    def _ping(self) -> None:
        if not self._has_heard:
            self._cause = "no PINGRESP"
            self.abort()
        elif self._transport:
            self._has_heard = False
            self._send(PINGREQ << 4, b"")
            self._loop.call_later(KEEP_ALIVE * 0.75, self._ping)

    def _send(self, first: int, body: bytes) -> None:
        high, low = divmod(len(body), 128)
        if self._transport:
            self._transport.write(bytes([first, low | 128, high] if high else [first, low]) + body)

    def _answered(self, body: bytes) -> None:
        if not self._answer.done():
            self._answer.set_result(body)

    async def _ask(self, first: int, body: bytes) -> bytes:
        self._send(first, body)
        return await self._wait()

    async def _wait(self) -> bytes:
        self._answer = self._loop.create_future()
        answer = await self._answer if self._transport else b""
        if not answer and not self._transport:
            raise ConnectionError(self._cause)
        return answer
