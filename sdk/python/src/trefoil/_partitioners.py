"""The hashes by which a key picks its partition."""

import struct
import zlib

from . import _bus_pb2 as bus

_MASK = 0xFFFFFFFF
_FACTOR = 0x5BD1E995
_KAFKA_SEED = 0x9747B28C


def hash_of(partitioner: int, key: bytes) -> int:
    return _murmur2(key) & 0x7FFFFFFF if partitioner == bus.MURMUR2 else zlib.crc32(key)


def _murmur2(key: bytes) -> int:
    whole = len(key) - len(key) % 4
    state = _KAFKA_SEED ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        mixed: int = word * _FACTOR & _MASK
        state = (state * _FACTOR ^ (mixed ^ mixed >> 24) * _FACTOR) & _MASK
    if rest := key[whole:]:
        state = (state ^ int.from_bytes(rest, "little")) * _FACTOR & _MASK
    state = (state ^ state >> 13) * _FACTOR & _MASK
    return state ^ state >> 15
