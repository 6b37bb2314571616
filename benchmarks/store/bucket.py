"""Objects in memory, each a few views of buffers, so that seeding, copying and sending copy no bytes."""

import hashlib
import random
import re
import time
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, reduce
from typing import NamedTuple

from fastgpu_airflow.agent.crc import crc64

NAME = "demo"
# A prime, so that no two parts of a large file are alike.
_BLOCK_BYTES = 16_777_259
_TAG_BYTES = 16

Chunk = bytes | memoryview


class Object(NamedTuple):
    chunks: Sequence[Chunk]
    size: int
    crc: int
    etag: str
    #: Header lines that were stored with it.
    metadata: bytes = b""


def make(chunks: Sequence[Chunk], md5: str = "", metadata: bytes = b"") -> Object:
    """Every upload costs a CRC. Its ETag is the MD5 that the client states, or else that CRC."""
    crc = reduce(lambda crc, chunk: crc64(bytes(chunk), crc), chunks, 0)
    return Object(chunks, sum(map(len, chunks)), crc, md5 or f"{crc:032x}", metadata)


def cut(chunks: Iterable[Chunk], start: int, end: int) -> Iterator[Chunk]:
    for chunk in chunks:
        if end <= 0:
            return
        if start < len(chunk):
            yield chunk if start <= 0 and end >= len(chunk) else memoryview(chunk)[max(start, 0) : end]
        start, end = start - len(chunk), end - len(chunk)


def seeded_content(key: str, size: int, version: int = 0) -> list[Chunk]:
    """A tag of the key and version, and then a random block from an offset of their own, round and round."""
    tag = hashlib.md5(f"{version} {key}".encode()).digest()
    if size <= _TAG_BYTES:
        return [tag[:size]]
    start = int.from_bytes(tag) % _BLOCK_BYTES
    end = start + size - _TAG_BYTES
    return [tag, *cut([_block()] * (end // _BLOCK_BYTES + 1), start, end)]


@cache
def _block() -> bytes:
    return random.Random(0).randbytes(_BLOCK_BYTES)


class Bucket:
    def __init__(self, latency: float) -> None:
        self.latency = latency
        self.objects: dict[str, Object] = {}
        #: Unfinished multipart uploads by id: the key, its metadata, and the parts by number.
        self.uploads: dict[str, tuple[str, bytes, dict[int, Object]]] = {}
        self.requests = self.sent = self.received = 0
        self._keys: list[str] = []
        self._discarded: re.Pattern[str] | None = None

    def receive(self, key: str, stored: Object) -> Object:
        """Count an upload, and give what is kept of it."""
        self.received += stored.size
        return stored._replace(chunks=()) if self._discarded and self._discarded.search(key) else stored

    def put(self, key: str, stored: Object) -> None:
        if key not in self.objects:
            insort(self._keys, key)
        self.objects[key] = stored

    def delete(self, key: str) -> None:
        if self.objects.pop(key, None):
            del self._keys[bisect_left(self._keys, key)]

    def keys(self, prefix: str, start: str = "", limit: int | None = None) -> list[str]:
        low, high = bisect_left(self._keys, max(prefix, start)), bisect_left(self._keys, after(prefix))
        return self._keys[low : high if limit is None else min(high, low + limit)]

    def seed(self, sizes: dict[str, int], version: int) -> None:
        for key, size in sizes.items():
            chunks, md5 = seeded_content(key, size, version), hashlib.md5()
            for chunk in chunks:
                md5.update(chunk)
            self.objects[key] = make(chunks, md5.hexdigest())
        self._keys = sorted(self.objects)

    def write(self, key: str, data: bytes) -> None:
        self.put(key, make([data], hashlib.md5(data).hexdigest()))

    def read(self, key: str) -> bytes:
        return b"".join(self.objects[key].chunks)

    def sizes(self, prefix: str) -> dict[str, int]:
        return {key: self.objects[key].size for key in self.keys(prefix)}

    def checksums(self, prefix: str) -> dict[str, int]:
        return {key: self.objects[key].crc for key in self.keys(prefix)}

    def clear(self, prefix: str) -> None:
        for key in reversed(self.keys(prefix)):
            self.delete(key)

    def discard(self, pattern: str) -> None:
        self._discarded = re.compile(pattern)

    def set_latency(self, seconds: float) -> None:
        self.latency = seconds

    def usage(self) -> tuple[int, int, int, float]:
        return self.requests, self.sent, self.received, time.process_time()


def after(prefix: str) -> str:
    """What sorts after every key with this prefix."""
    return prefix + "\U0010ffff"
