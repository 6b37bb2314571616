"""Holding a checkpoint's files as they were, since the job may replace them before they are sent."""

from __future__ import annotations

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Container

from .files import Found, describe
from .home import Home
from .rests import Rest, State

_MAX_RECORD_BYTES = 256 << 20


class Holds:
    """A hard link is free, but only a copy survives an overwrite. With neither, the upload races the job."""

    def __init__(self, home: Home) -> None:
        self._source = home.checkpoints
        self.root = home.state / "held"
        self._previous: State = {}
        self._rewrites_in_place = False
        #: How much was new in the last checkpoint, and so how much room the next one will need.
        self.newest_bytes = 0

    def take(self, folder: Path, rest: Rest, stored: Container[Found]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        new = [file for file in rest.state.values() if file not in stored and file.link is None]
        self.newest_bytes = sum(file.size for file in new)
        for file in new:
            self._rewrites_in_place |= self._is_rewritten(file)
        copying = self._rewrites_in_place and shutil.disk_usage(folder).free > 3 * self.newest_bytes
        for file in new:
            with suppress(OSError):
                source, hold = (self._source / file.path).resolve(), hold_of(folder, file)
                (shutil.copy2 if copying else os.link)(source, hold)
        self._previous = rest.state
        records, rest.records = rest.records, {}
        for path, file in records.items():
            with suppress(OSError):
                if file.size <= _MAX_RECORD_BYTES:
                    rest.records[path] = (
                        file if file in stored or file.link else self._copy_record(folder, file)
                    )

    def yield_space(self) -> None:
        """Never fill the disk with checkpoints that the job has already deleted."""
        if self.newest_bytes and shutil.disk_usage(self._source).free < 1.2 * self.newest_bytes:
            for hold in self.root.glob("*/*"):
                if hold.stat().st_nlink == 1:
                    hold.unlink()

    def _is_rewritten(self, file: Found) -> bool:
        earlier = self._previous.get(file.path, file)
        return earlier != file and earlier.inode == file.inode

    def _copy_record(self, folder: Path, file: Found) -> Found:
        """It may grow meanwhile, so the copy is what counts."""
        hold = hold_of(folder, file)
        shutil.copy2(self._source / file.path, hold)
        return describe(file.path, hold.stat())


def hold_of(folder: Path, file: Found) -> Path:
    return folder / hashlib.sha256(os.fsencode(file.path)).hexdigest()[:32]
