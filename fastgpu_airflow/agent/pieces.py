"""Items, the pieces in which they travel, and dealing either out among nodes. Pure functions.

An item is `{path, version, sources, executable?, sha256?, rank?}`, `{path, link}` or `{path, folder}`. A file
is its sources joined, each `{size, url | file, ...}`. With a `rank`, it is for that node alone.
"""

from __future__ import annotations

import base64
import heapq
import json
import zlib
from typing import Mapping, NamedTuple, Sequence

from .crc import combine
from .wire import Json

PIECE_BYTES = 4 << 20
ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zip")


class Piece(NamedTuple):
    item: Json
    #: Which piece of the file this is, of how many.
    number: int
    total: int
    source: int
    #: Where it begins in its source, and in the file.
    offset: int
    position: int
    #: None when a server does not tell the size.
    length: int | None

    @property
    def name(self) -> tuple[str, int]:
        return self.item["path"], self.number


class Fetched(NamedTuple):
    crc: int
    #: What the store says the checksum is: of the piece or, more often, of its whole source.
    claimed_crc: int | None


def cut(item: Json) -> list[Piece]:
    spans: list[tuple[int, int, int, int | None]] = []
    position = 0
    for number, source in enumerate(item.get("sources", ())):
        size = source["size"]
        if not size or size <= PIECE_BYTES or source.get("unranged"):
            spans.append((number, 0, position, size))
        else:
            offsets = range(0, size, PIECE_BYTES)
            spans += ((number, at, position + at, min(PIECE_BYTES, size - at)) for at in offsets)
        position += size or 0
    return [Piece(item, number, len(spans), *span) for number, span in enumerate(spans)]


def size_of(item: Json) -> int:
    return sum(source["size"] or 0 for source in item.get("sources", ()))


def is_archive(path: str) -> bool:
    """macOS leaves a `._x.zip` beside `x.zip` on other systems' disks."""
    return path.lower().endswith(ARCHIVE_ENDINGS) and not path.rpartition("/")[2].startswith("._")


def crcs_agree(pieces: Sequence[Piece], fetched: Mapping[int, Fetched]) -> bool:
    totals: dict[int, int] = {}
    for piece in pieces:
        totals[piece.source] = combine(
            totals.get(piece.source, 0), fetched[piece.number].crc, piece.length or 0
        )
    return all(
        fetched[piece.number].claimed_crc in (None, fetched[piece.number].crc, totals[piece.source])
        for piece in pieces
    )


class Dealer:
    """Gives each thing to the rank that has the fewest bytes so far, or of those the fewest things."""

    def __init__(self, ranks: Sequence[int]) -> None:
        self._hands = sorted((0, 0, rank) for rank in ranks)

    def deal(self, size: int) -> int:
        held, count, rank = self._hands[0]
        heapq.heapreplace(self._hands, (held + size, count + 1, rank))
        return rank


def pack(items: list[Json]) -> str:
    """A controller packs a batch once, however many nodes get it."""
    return base64.b64encode(zlib.compress(json.dumps(items, separators=(",", ":")).encode(), 1)).decode()


def unpack(batch: str) -> list[Json]:
    return list(json.loads(zlib.decompress(base64.b64decode(batch))))
