"""CRC-64/XZ, which the service calls ``crc64ecma``."""

import ctypes
import ctypes.util
from collections.abc import Callable
from functools import cache, lru_cache

# Polynomials are in reflected form: the highest bit is the constant term.
_POLYNOMIAL = 0xC96C5795D7870F42
_ONE = 1 << 63
_ALL_BITS = (1 << 64) - 1


def crc64(data: bytes, previous: int = 0) -> int:
    """Extend a checksum over ``data``, without holding the GIL."""
    return _lzma_crc64()(data, len(data), previous)


def combine(first: int, second: int, second_size: int) -> int:
    """Return the checksum of two byte strings joined, given the checksum of each."""
    return _multiply(first, _shift(second_size)) ^ second


def crc64_of_zeros(size: int) -> int:
    """Return the checksum of ``size`` zero bytes in logarithmic time."""
    return _multiply(_ALL_BITS, _shift(size)) ^ _ALL_BITS


@cache
def _lzma_crc64() -> Callable[[bytes, int, int], int]:
    function = ctypes.CDLL(ctypes.util.find_library("lzma") or "liblzma.so.5").lzma_crc64
    function.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
    function.restype = ctypes.c_uint64
    return function


@lru_cache(maxsize=256)
def _shift(size: int) -> int:
    """Return x ** (8 * size), the factor by which ``size`` more bytes move a checksum."""
    result, power = _ONE, _ONE >> 8
    while size:
        if size & 1:
            result = _multiply(result, power)
        power = _multiply(power, power)
        size >>= 1
    return result


def _multiply(left: int, right: int) -> int:
    product = 0
    for degree in range(64):
        if left & (_ONE >> degree):
            product ^= right
        right = (right >> 1) ^ (_POLYNOMIAL if right & 1 else 0)
    return product
