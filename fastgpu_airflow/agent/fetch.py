"""Filling a folder from a list of items: in parallel ranges, checked, and resumed after any interruption.

An item is `{path, version, sources, executable?, sha256?}`, `{path, link}` or `{path, folder}`. A file is
its sources joined, each `{size, url | file, ...}`.
"""

from __future__ import annotations

import json
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from . import web
from .crc import combine, crc64
from .files import describe, make_room, remove, sha256_of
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


class _Partial(NamedTuple):
    version: str
    pieces: dict[int, _Fetched]


class Folder:
    """A folder being filled, and a journal of the files and pieces that it already has."""

    def __init__(self, root: Path, journal: Path, workers: Workers, retry: float) -> None:
        self.root, self._workers, self._retry = root, workers, retry
        self.bytes_fetched = 0
        self._lock = threading.RLock()
        #: For each path brought here: its version and stamp once it is a whole file, and None otherwise.
        self._states: dict[str, str | None] = {}
        self._partial: dict[str, _Partial] = {}
        self._unlisted: set[str] = set()
        root.mkdir(parents=True, exist_ok=True)
        self._journal = journal.open("a+", buffering=1)
        self._journal.write("\n")  # A crash can cut the last line short.
        self._journal.seek(0)
        for line in self._journal:
            with suppress(ValueError):
                self._apply(json.loads(line))

    def begin(self) -> None:
        self._unlisted = set(self._states)

    def finish(self) -> None:
        """Remove what an earlier listing brought and this one no longer has."""
        for path in self._unlisted:
            remove(self.root, path)

    def fetch(self, items: list[Json], relay: Relay) -> None:
        self._unlisted.difference_update(item["path"] for item in items)
        for _ in range(_TRIES):
            self._workers.run(self._tasks(items, relay))
            items = [item for item in items if "sources" in item and not self._states.get(item["path"])]
            if not items:
                return
        raise AgentError(f"{items[0]['path']!r} arrived with a wrong checksum {_TRIES} times", permanent=True)

    def _tasks(self, items: list[Json], relay: Relay) -> Iterator[Callable[[], None]]:
        for item in items:
            if "sources" not in item:
                yield partial(self._place, item)
            elif not self._has(item):
                pieces = list(_pieces(item))
                for number in self._missing(item, len(pieces)):
                    yield partial(self._fetch_piece, item, pieces, number, relay)

    def _has(self, item: Json) -> bool:
        recorded = self._states.get(item["path"])
        with suppress(OSError):
            return recorded is not None and recorded == self._state(item)
        return False

    def _missing(self, item: Json, count: int) -> list[int]:
        """The pieces still to fetch. Unless some of this very version are here, the file begins afresh."""
        if count == 1:
            return [0]
        path = item["path"]
        begun = self._partial.get(path)
        if begun and begun.version == item["version"] and (self.root / path).is_file():
            return [number for number in range(count) if number not in begun.pieces]
        self._record({"path": path})
        os.close(self._create(item))
        self._record({"path": path, "begun": item["version"]})
        return list(range(count))

    def _state(self, item: Json) -> str:
        return f"{item['version']} {describe('', (self.root / item['path']).lstat()).stamp}"

    def _place(self, item: Json) -> None:
        target = make_room(self.root, item["path"])
        target.unlink(missing_ok=True)
        if "link" in item:
            target.symlink_to(item["link"])
        else:
            target.mkdir()
        self._record({"path": item["path"]})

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
        except (AgentError, OSError, EOFError) as error:
            raise AgentError(f"{item['path']!r}: {error}", web.is_hopeless(error)) from None
        finally:
            os.close(descriptor)
        with self._lock:
            others = self._partial[item["path"]].pieces if len(pieces) > 1 else {}
            if len(others) + 1 < len(pieces):
                self._record({"path": item["path"], "piece": number, "crcs": fetched})
                return
        intact = _crcs_agree(pieces, {**others, number: fetched}) and _digest_agrees(item, target)
        self._record({"path": item["path"], "state": self._state(item) if intact else None})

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

    def _record(self, event: Json) -> None:
        with self._lock:
            self._journal.write(json.dumps(event) + "\n")
            self._apply(event)

    def _apply(self, event: Json) -> None:
        path = event["path"]
        self._states[path] = event.get("state")
        if "begun" in event:
            self._partial[path] = _Partial(event["begun"], {})
        elif "piece" in event:
            self._partial[path].pieces[event["piece"]] = _Fetched(*event["crcs"])
        else:
            self._partial.pop(path, None)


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
    return not item.get("sha256") or bool(sha256_of(target) == item["sha256"])
