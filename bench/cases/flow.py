"""Sends in blocks, and counts what arrives, with as little Python as possible for each message."""

import os
import selectors
import socket
import subprocess
from collections.abc import Callable, Iterable
from typing import Protocol

from .run import MARK, PATIENCE_SECONDS, Failure, Run

BLOCK_BYTES = 250_000
READ_BYTES = 256 * 1024


class Source(Protocol):
    def fileno(self) -> int: ...
    def recv(self, size: int, /) -> bytes: ...


class Pipes:
    """A command's standard input and output, with the methods of a socket."""

    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self.input, self.output = process.stdin, process.stdout

    def fileno(self) -> int:
        return self.output.fileno()

    def recv(self, size: int) -> bytes:
        return os.read(self.fileno(), size)

    def sendall(self, data: bytes) -> None:
        self.input.write(data)
        self.input.flush()


class Tally:
    """Counts a mark in all that some sources give."""

    def __init__(self, sources: Iterable[Source], mark: bytes = MARK) -> None:
        self.count = 0
        self._mark = mark
        self._tails = dict.fromkeys(sources, b"")
        self._selector = selectors.DefaultSelector()
        for source in self._tails:
            self._selector.register(source, selectors.EVENT_READ, source)

    def poll(self, seconds: float) -> bool:
        """Whether anything came in that time, and no source has ended."""
        ready = self._selector.select(seconds)
        return bool(ready) and all(self._read(key.data) for key, _ in ready)

    def reach(self, count: int) -> None:
        while self.count < count:
            if not self.poll(PATIENCE_SECONDS):
                last = next(iter(self._tails.values()))
                raise Failure(f"only {self.count} of {count} arrived, ending in {last!r}")

    def expect(self, count: int) -> None:
        """Takes exactly so many, and starts again from 0."""
        self.reach(count)
        if self.count != count:
            raise Failure(f"{self.count} arrived, of {count} that were sent")
        self.count = 0

    def _read(self, source: Source) -> bool:
        chunk, overlap = source.recv(READ_BYTES), len(self._mark) - 1
        seam = self._tails[source][-overlap:] + chunk[:overlap]
        self.count += seam.count(self._mark) + chunk.count(self._mark)
        self._tails[source] = (self._tails[source] + chunk[-200:])[-200:]
        return bool(chunk)


def pump(
    send: Callable[[bytes], object], blocks: list[bytes], tally: Tally, each: int, ahead: int = 4
) -> None:
    """Each block brings `each` marks. So few are under way that no broker has to skip any."""
    for number, block in enumerate(blocks):
        tally.reach((number + 1 - ahead) * each)
        send(block)
    tally.expect(len(blocks) * each)


def per_block(run: Run) -> int:
    return min(run.count, BLOCK_BYTES // run.size, 2000)


def flood(run: Run, send: Callable[[bytes], object], message: bytes, tally: Tally) -> None:
    """Times `run.count` copies of an encoded message."""
    each = per_block(run)
    blocks = [message * each] * (run.count // each)
    with run.timed(len(blocks) * each):
        pump(send, blocks, tally, each)


def read_exactly(source: Source, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (chunk := source.recv(size - len(data))):
            raise Failure("the broker closed a connection")
        data += chunk
    return bytes(data)


def read_through(connection: socket.socket, end: bytes) -> bytes:
    data = b""
    while not data.endswith(end):
        data += read_exactly(connection, 1)
    return data
