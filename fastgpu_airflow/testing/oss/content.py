"""Object bytes on disk.

Content is an immutable list of file extents. Copying and joining therefore move no data, and a download
keeps reading what it started with when its key is overwritten.
"""

import hashlib
import uuid
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from .crc import combine, crc64, crc64_of_zeros

BLOCK_SIZE = 1 << 20


class Blob:
    """A file that is removed once no object, part or running download refers to it."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / uuid.uuid4().hex
        weakref.finalize(self, self.path.unlink, missing_ok=True)


@dataclass(frozen=True)
class Extent:
    """A run of bytes in one blob."""

    blob: Blob
    offset: int
    size: int

    def read(self) -> bytes:
        with self.blob.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


@dataclass(frozen=True)
class Content:
    """The bytes of an object or a part, with their checksum."""

    extents: tuple[Extent, ...] = ()
    size: int = 0
    crc: int = 0

    @classmethod
    def zeros(cls, folder: Path, size: int) -> "Content":
        blob = Blob(folder)
        with blob.path.open("wb") as file:
            file.truncate(size)
        return cls((Extent(blob, 0, size),), size, crc64_of_zeros(size))

    @classmethod
    def join(cls, pieces: Iterable["Content"]) -> "Content":
        extents: list[Extent] = []
        size = crc = 0
        for piece in pieces:
            extents += piece.extents
            size += piece.size
            crc = combine(crc, piece.crc, piece.size)
        return cls(tuple(extents), size, crc)

    def blocks(self, span: range, limit: int = BLOCK_SIZE) -> Iterator[Extent]:
        """Cover ``span`` with extents of at most ``limit`` bytes."""
        base = 0
        for extent in self.extents:
            stop = min(span.stop - base, extent.size)
            for start in range(max(span.start - base, 0), stop, limit):
                yield Extent(extent.blob, extent.offset + start, min(limit, stop - start))
            base += extent.size

    def slice(self, span: range) -> "Content":
        """Return a part of this content. Blocks while it reads that part to checksum it."""
        if len(span) == self.size:
            return self
        crc = 0
        for block in self.blocks(span):
            crc = crc64(block.read(), crc)
        return Content(tuple(self.blocks(span, self.size)), len(span), crc)

    def read(self) -> bytes:
        return b"".join(extent.read() for extent in self.extents)


class ContentWriter:
    """Streams bytes into a new blob, hashing them on the way."""

    def __init__(self, folder: Path, *, with_md5: bool = True) -> None:
        self._blob = Blob(folder)
        self._crc = 0
        self._size = 0
        self._md5 = hashlib.md5(usedforsecurity=False) if with_md5 else None

    def write(self, data: bytes) -> None:
        # Opening for each block leaves no descriptor to clean up after an abandoned upload.
        with self._blob.path.open("ab") as file:
            file.write(data)
        self._crc = crc64(data, self._crc)
        self._size += len(data)
        if self._md5:
            self._md5.update(data)

    @property
    def content(self) -> Content:
        return (
            Content((Extent(self._blob, 0, self._size),), self._size, self._crc) if self._size else Content()
        )

    @property
    def etag(self) -> str:
        return f'"{self._md5.hexdigest().upper()}"' if self._md5 else opaque_etag()


def opaque_etag(suffix: str = "") -> str:
    """Return an ETag that looks like an MD5 and is none, as for anything but a simple PUT."""
    return f'"{uuid.uuid4().hex.upper()}{suffix}"'
