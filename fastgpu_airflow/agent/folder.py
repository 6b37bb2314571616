"""A folder being filled from items: which pieces it lacks, writing and checking them, reading them back."""

from __future__ import annotations

import os
import shutil
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Callable, Iterator

from .crc import crc64
from .files import make_folder, make_room, parents_of, require_safe, sha256_of
from .mounts import refuse_mounts
from .pieces import Fetched, Piece, crcs_agree, cut
from .receipts import Receipts, digest
from .sources import Stream
from .wire import AgentError, Json

_BLOCK_BYTES = 1 << 20
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Folder:
    """An `exact` one holds the items and nothing else. Any other keeps what setup or the job has added."""

    def __init__(self, root: Path, receipts: Path, exact: bool = False) -> None:
        self.root, self._exact = root, exact
        # Paths are joined as text: with small files, pathlib would take a third of the time.
        self._prefix = f"{root}/"
        self._receipts = Receipts(receipts)
        self._lock = threading.Lock()
        self._unlisted: set[int] = set()
        self._real_folders: set[str] = set()
        self._began_empty = True
        self._changing: Callable[[], None] | None = None

    def begin(self, changing: Callable[[], None]) -> None:
        """Start on a listing. `changing` is called before the first change that this makes."""
        self.root.mkdir(parents=True, exist_ok=True)
        self._unlisted, self._real_folders = set(self._receipts.files), {""}
        self._began_empty, self._changing = not any(self.root.iterdir()), changing

    def missing(self, item: Json, pieces: list[Piece]) -> list[Piece]:
        """Take an item of the listing, and say which of its pieces are still to be written."""
        path = item["path"]
        require_safe(path)
        key = digest(path)
        self._unlisted.discard(key)
        self._make_folders(path if "folder" in item else path.rpartition("/")[0])
        if "sources" not in item:
            self._place(item, key)
            return []
        if self._receipts.files.get(key):
            with suppress(OSError):
                status = os.lstat(self._prefix + path)
                has_its_mode = bool(status.st_mode & 0o100) == bool(item.get("executable"))
                if has_its_mode and self._is_intact(key, item["version"], status):
                    return []
        self._announce_change()
        if len(pieces) == 1:
            self._receipts.forget(key)
            return pieces
        done = self._receipts.pieces(key, item["version"])
        if done is None or not (self.root / path).is_file():
            self._receipts.note_file(key, None)
            os.close(self._create(item))
            done = self._receipts.note_beginning(key, item["version"])
        return [piece for piece in pieces if piece.number not in done]

    def vouch_for(self, item: Json) -> None:
        """Count a file as this item, although it did not come this way."""
        stamp = self._stamp(item["version"], (self.root / item["path"]).lstat())
        self._receipts.note_file(digest(item["path"]), stamp)

    def make_space(self, needed: Callable[[], int]) -> None:
        """On a tight disk, an earlier listing's files go now. Any that this one has too are fetched again."""
        if self._exact and self._unlisted and shutil.disk_usage(self.root).free < 1.1 * needed():
            self.prune()

    def prune(self) -> None:
        """At the end of the listing, remove what does not belong to it."""
        if not self._began_empty and (self._exact or self._unlisted):
            if self._exact:
                refuse_mounts(self.root)
            self._prune("")
        for key in self._unlisted:
            self._receipts.note_removal(key)
        self._unlisted = set()

    def write(self, piece: Piece, stream: Stream) -> bool:
        """False if that completed a file which has proved to be damaged."""
        item, key = piece.item, digest(piece.item["path"])
        whole = piece.total == 1
        target = self._prefix + item["path"]
        descriptor = self._create(item) if whole else os.open(target, os.O_WRONLY | os.O_NOFOLLOW)
        try:
            fetched = _copy(stream, descriptor, piece)
            if whole:
                intact = fetched.claimed_crc in (None, fetched.crc)
            else:
                with self._lock:
                    others = self._receipts.pieces(key, item["version"]) or {}
                    if len(others) + 1 < piece.total:
                        self._receipts.note_piece(key, piece.number, fetched)
                        return True
                intact = crcs_agree(cut(item), {**others, piece.number: fetched})
            intact = intact and (not item.get("sha256") or sha256_of(Path(target)) == item["sha256"])
            stamp = self._stamp(item["version"], os.fstat(descriptor)) if intact else None
        finally:
            os.close(descriptor)
        self._receipts.note_file(key, stamp)
        return intact

    @contextmanager
    def read(
        self, path: str, version: str, number: int, position: int, length: int | None
    ) -> Iterator[Stream | None]:
        """That very piece as it was written, or None if it is not here."""
        key = digest(path)
        fetched = (self._receipts.pieces(key, version) or {}).get(number)
        descriptor = None
        if fetched or self._receipts.files.get(key):
            with suppress(OSError):
                descriptor = os.open(self._prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        if descriptor is None:
            yield None
            return

        def blocks(end: int) -> Iterator[bytes]:
            for start in range(position, end, _BLOCK_BYTES):
                yield os.pread(descriptor, min(_BLOCK_BYTES, end - start), start)
            if not (fetched or self._is_intact(key, version, os.fstat(descriptor))):
                raise AgentError(f"{path!r} changed while it was being sent")

        try:
            status = os.fstat(descriptor)
            if fetched or self._is_intact(key, version, status):
                end = status.st_size if length is None else position + length
                yield Stream(blocks(end), fetched and fetched.claimed_crc, fetched and fetched.crc)
            else:
                yield None
        finally:
            os.close(descriptor)

    def flush(self) -> None:
        self._receipts.flush()

    def _is_intact(self, key: int, version: str, status: os.stat_result) -> bool:
        return self._receipts.files.get(key) == self._stamp(version, status)

    def _stamp(self, version: str, status: os.stat_result) -> int:
        # An inode tells two files that a job has swapped apart. Code must also outlast a copy of the disk.
        inode = self._exact and status.st_ino
        return digest(f"{version} {status.st_size} {status.st_mtime_ns} {status.st_mode} {inode}")

    def _announce_change(self) -> None:
        changing, self._changing = self._changing, None
        if changing:
            changing()

    def _make_folders(self, folder: str) -> None:
        if folder not in self._real_folders:
            make_folder(self.root, folder)
            self._real_folders.update(parents_of(folder + "/"))

    def _place(self, item: Json, key: int) -> None:
        path = item["path"]
        if "link" in item and not _is_link_to(self.root / path, item["link"]):
            if path in self._real_folders:
                raise AgentError(f"{path!r} is both a link and a folder", permanent=True)
            self._announce_change()
            target = make_room(self.root, path)
            target.unlink(missing_ok=True)
            target.symlink_to(item["link"])
        self._receipts.note_file(key, None)

    def _create(self, item: Json) -> int:
        target, mode = self._prefix + item["path"], 0o755 if item.get("executable") else 0o644
        with suppress(FileExistsError):
            return os.open(target, _CREATE, mode)
        make_room(self.root, item["path"]).unlink(missing_ok=True)
        return os.open(target, _CREATE, mode)

    def _prune(self, prefix: str) -> bool:
        """Returns whether anything was removed."""
        removed = False
        for entry in list(os.scandir(self._prefix + prefix)):
            path = prefix + entry.name
            key = digest(path)
            stale = key in self._unlisted or (self._exact and key not in self._receipts.files)
            with suppress(FileNotFoundError):  # A listed file is taking its place.
                if entry.is_dir(follow_symlinks=False):
                    if (self._prune(path + "/") or stale) and path not in self._real_folders:
                        with suppress(OSError):
                            Path(entry.path).rmdir()
                            removed = True
                elif stale:
                    self._announce_change()
                    Path(entry.path).unlink()
                    removed = True
        return removed


def _copy(stream: Stream, descriptor: int, piece: Piece) -> Fetched:
    crc = copied = 0
    for block in stream.blocks:
        crc = crc64(block, crc)
        while block:
            try:
                written = os.pwrite(descriptor, block, piece.position + copied)
            except OSError as error:
                raise AgentError(f"the disk refused it: {error.strerror}", permanent=True) from None
            block, copied = block[written:], copied + written
    if piece.length not in (None, copied):
        raise AgentError(f"got {copied} bytes of {piece.length}")
    if stream.own_crc not in (None, crc):
        raise AgentError("it was damaged on the way")
    return Fetched(crc, stream.claimed_crc)


def _is_link_to(path: Path, target: str) -> bool:
    return path.is_symlink() and os.readlink(path) == target
