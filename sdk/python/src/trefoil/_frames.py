"""Turns requests into frames, and a stream of bytes into the bodies of frames."""

import functools
import struct

from google.protobuf.message import DecodeError

from . import _bus_pb2 as bus
from ._wire import check_size

# How much longer than the largest message a request may be.
FRAME_OVERHEAD = 64 * 1024

_PREFIX = struct.Struct(">I")
_REQUEST_DATA = b"\x1a"
_PUB_DATA_DATA = b"\x12"


def frame(request: bus.Request) -> bytes:
    body = request.SerializeToString()
    return _PREFIX.pack(len(body)) + body


def checked_frame(request: bus.Request, max_data_bytes: int) -> bytes:
    """A broker closes the connection at a frame that is too long."""
    data = frame(request)
    check_size("the request", len(data) - 4, max_data_bytes + FRAME_OVERHEAD)
    return data


@functools.lru_cache(maxsize=4096)
def publication_head(topic: str, size: int, max_data_bytes: int) -> bytes:
    """The frame of a message with no id, key or headers, up to its `size` bytes of data."""
    check_size("the message", size, max_data_bytes)
    fields = bus.PubData(topic=bus.Topic(id=topic)).SerializeToString()
    fields += _PUB_DATA_DATA + _varint(size)
    head = _REQUEST_DATA + _varint(len(fields) + size) + fields
    check_size("the request", len(head) + size, max_data_bytes + FRAME_OVERHEAD)
    return _PREFIX.pack(len(head) + size) + head


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


class FrameReader:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        # The start of a frame. It is joined only when it is whole, so a long one is copied once.
        self._pieces: list[bytes] = []
        self._missing = 0

    def read(self, chunk: bytes) -> list[bytes]:
        """The bodies of the frames that `chunk` completes."""
        self._pieces.append(chunk)
        self._missing -= len(chunk)
        if self._missing > 0:
            return []
        data = b"".join(self._pieces)
        bodies = []
        start, available, length_at = 0, len(data), _PREFIX.unpack_from
        while (body := start + 4) <= available:
            end = body + length_at(data, start)[0]
            if end > available:
                if end - start > self._limit:
                    raise DecodeError(f"a frame has {end - start} bytes")
                self._missing = end - available
                break
            bodies.append(data[body:end])
            start = end
        self._pieces = [data[start:]] if start < available else []
        return bodies
