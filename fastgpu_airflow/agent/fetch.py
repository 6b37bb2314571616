"""Filling a folder from a list of items: in parallel ranges, checked, and resumed after any interruption.

An item is `{path, version, sources, executable?, sha256?}`, `{path, link}` or `{path, folder}`. A file is
its sources joined, each `{size, url | file, ...}`.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from . import web
from .crc import combine, crc64
from .files import describe, make_room, read_blocks
from .parallel import Workers
from .sources import Relay, open_range
from .wire import AgentError, Json

PIECE_BYTES = 16 << 20
_TRIES = 3


class _Piece(NamedTuple):
    source: int
    offset: int
    length: int | None
    position: int


class _Fetched(NamedTuple):
    crc: int
    claimed_crc: int | None


class Folder:
    """A folder being filled, and a journal of the files and pieces that it already has."""

    def __init__(self, root: Path, journal: Path, workers: Workers, retry: float) -> None:
        self.root, self._workers, self._retry = root, workers, retry
        self.bytes_fetched = 0
        self._lock = threading.Lock()
        self._whole: dict[str, str] = {}
        self._partial: dict[tuple[str, str], dict[int, _Fetched]] = {}
        self._unlisted: set[str] = set()
        root.mkdir(parents=True, exist_ok=True)
        self._journal = journal.open("a+", buffering=1)
        self._journal.seek(0)
        for line in self._journal:
            with suppress(ValueError):  # A crash can cut the last line short.
                self._apply(*json.loads(line))

    def begin(self) -> None:
        self._unlisted = set(self._whole)

    def finish(self) -> None:
        """Remove what an earlier listing brought and this one no longer has."""
        for path in self._unlisted:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                (self.root / path).unlink()

    def close(self) -> None:
        self._journal.close()

    def fetch(self, items: list[Json], relay: Relay) -> None:
        self._unlisted.difference_update(item["path"] for item in items)
        for _ in range(_TRIES):
            self._workers.run(self._tasks(items, relay))
            items = [item for item in items if "sources" in item and item["path"] not in self._whole]
            if not items:
                return
        raise AgentError(f"{items[0]['path']!r} arrived with a wrong checksum {_TRIES} times", permanent=True)

    def _tasks(self, items: list[Json], relay: Relay) -> Iterator[Callable[[], None]]:
        for item in items:
            if "sources" not in item:
                yield partial(self._place, item)
            elif not self._has(item):
                pieces = list(_pieces(item))
                done = self._partial.setdefault((item["path"], item["version"]), {})
                if len(done) == len(pieces) or (done and not (self.root / item["path"]).is_file()):
                    done.clear()
                if not done and len(pieces) > 1:
                    os.close(self._create(item))
                for number in sorted(set(range(len(pieces))) - done.keys()):
                    yield partial(self._fetch_piece, item, pieces, number, relay)

    def _has(self, item: Json) -> bool:
        recorded = self._whole.get(item["path"])
        with suppress(OSError):
            if recorded and recorded == self._state(item):
                return True
        self._whole.pop(item["path"], None)
        return False

    def _state(self, item: Json) -> str:
        return f"{item['version']} {describe('', (self.root / item['path']).lstat()).stamp}"

    def _place(self, item: Json) -> None:
        target = make_room(self.root, item["path"])
        target.unlink(missing_ok=True)
        if "link" in item:
            target.symlink_to(item["link"])
        else:
            target.mkdir()

    def _create(self, item: Json) -> int:
        target = make_room(self.root, item["path"])
        target.unlink(missing_ok=True)
        return os.open(
            target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if item.get("executable") else 0o644
        )

    def _fetch_piece(self, item: Json, pieces: list[_Piece], number: int, relay: Relay) -> None:
        target = self.root / item["path"]
        descriptor = self._create(item) if len(pieces) == 1 else os.open(target, os.O_WRONLY | os.O_NOFOLLOW)
        try:
            copy = partial(self._copy, item, pieces[number], descriptor, relay)
            fetched = web.retrying(copy, self._retry)
        except AgentError as error:
            raise AgentError(f"{item['path']!r}: {error}", error.permanent) from None
        finally:
            os.close(descriptor)
        with self._lock:
            done = self._partial[item["path"], item["version"]]
            if len(done) + 1 < len(pieces):
                self._record(item["path"], item["version"], number, *fetched)
                return
        all_fetched = {**done, number: fetched}
        intact = _crcs_agree(pieces, all_fetched) and _digest_agrees(item, target)
        with self._lock:
            self._record(item["path"], item["version"], None, self._state(item) if intact else None, None)

    def _copy(self, item: Json, piece: _Piece, descriptor: int, relay: Relay) -> _Fetched:
        crc = copied = 0
        with open_range(item["sources"][piece.source], piece.offset, piece.length, relay) as stream:
            for block in stream.blocks:
                crc = crc64(block, crc)
                self.bytes_fetched += len(block)
                while block:
                    try:
                        written = os.pwrite(descriptor, block, piece.position + copied)
                    except OSError as error:
                        raise AgentError(f"the disk refused it: {error.strerror}", permanent=True) from None
                    block, copied = block[written:], copied + written
        if piece.length not in (None, copied):
            raise AgentError(f"got {copied} bytes of {piece.length}")
        return _Fetched(crc, stream.crc)

    def _record(self, *line: object) -> None:
        self._journal.write(json.dumps(line) + "\n")
        self._apply(*line)  # type: ignore[arg-type]

    def _apply(
        self, path: str, version: str, number: int | None, result: int | str, claim: int | None
    ) -> None:
        if number is not None:
            self._partial.setdefault((path, version), {})[number] = _Fetched(int(result), claim)
            return
        self._partial.pop((path, version), None)
        if result:
            self._whole[path] = str(result)


def _pieces(item: Json) -> Iterator[_Piece]:
    position = 0
    for number, source in enumerate(item["sources"]):
        size = source["size"]
        if not size or source.get("unranged"):
            yield _Piece(number, 0, size, position)
        else:
            for offset in range(0, size, PIECE_BYTES):
                yield _Piece(number, offset, min(PIECE_BYTES, size - offset), position + offset)
        position += size or 0


def _crcs_agree(pieces: list[_Piece], fetched: dict[int, _Fetched]) -> bool:
    totals: dict[int, int] = {}
    for number, piece in enumerate(pieces):
        totals[piece.source] = combine(totals.get(piece.source, 0), fetched[number].crc, piece.length or 0)
    return all(
        fetched[number].claimed_crc in (None, fetched[number].crc, totals[piece.source])
        for number, piece in enumerate(pieces)
    )


def _digest_agrees(item: Json, target: Path) -> bool:
    if not item.get("sha256"):
        return True
    digest = hashlib.sha256()
    for block in read_blocks(target, 0, target.stat().st_size):
        digest.update(block)
    return bool(digest.hexdigest() == item["sha256"])
