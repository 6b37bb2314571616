"""CRC-64/XZ, the checksum that OSS reports. The system's liblzma computes it without holding the GIL."""

from __future__ import annotations

import ctypes
from functools import lru_cache

_POLYNOMIAL = 0xC96C5795D7870F42
# The algorithm is bit-reflected: the top bit is x to the power of zero.
_ONE = 1 << 63
# Below this, handing the GIL to another thread and back takes longer than the sum.
_BRIEF_BYTES = 64 << 10

_brief, _long = (load("liblzma.so.5").lzma_crc64 for load in (ctypes.PyDLL, ctypes.CDLL))
_brief.argtypes = _long.argtypes = (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64)
_brief.restype = _long.restype = ctypes.c_uint64


def crc64(data: bytes, start: int = 0) -> int:
    return int((_brief if len(data) < _BRIEF_BYTES else _long)(data, len(data), start))


def combine(first: int, second: int, second_length: int) -> int:
    """The checksum of two pieces joined, from the checksum of each."""
    return _multiply(first, _power_of_x(8 * second_length)) ^ second if first else second


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(64):
        if a & (_ONE >> bit):
            product ^= b
        b = (b >> 1) ^ _POLYNOMIAL if b & 1 else b >> 1
    return product


@lru_cache(maxsize=256)
def _power_of_x(exponent: int) -> int:
    if exponent < 64:
        return _ONE >> exponent
    half = _power_of_x(exponent // 2)
    return _multiply(_multiply(half, half), _power_of_x(exponent % 2))
