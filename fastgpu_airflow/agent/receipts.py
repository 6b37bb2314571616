"""What has arrived in a folder, kept on disk so that no interruption makes it travel twice.

Paths and stamps are held as digests, which take a tenth of a gigabyte for a million files.
"""

from __future__ import annotations

import hashlib
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator

from .files import write_atomically
from .pieces import Fetched


def digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "big")


class Receipts:
    def __init__(self, file: Path) -> None:
        #: For each path that was brought here: its stamp once it is a whole file, and None otherwise.
        self.files: dict[int, int | None] = {}
        self._begun: dict[int, tuple[int, dict[int, Fetched]]] = {}
        self._lock = threading.Lock()
        if file.exists():
            self._load(file)
        self._journal = file.open("ab")

    def pieces(self, key: int, version: str) -> dict[int, Fetched] | None:
        """Those of an unfinished file, by number. None unless this very version has been begun."""
        begun = self._begun.get(key)
        return begun[1] if begun and begun[0] == digest(version) else None

    def note_file(self, key: int, stamp: int | None) -> None:
        self._note("file", key, stamp)

    def forget(self, key: int) -> None:
        """For a file of one piece that is about to be written. Its stamp will tell it from what was there."""
        if key in self._begun:
            self.note_file(key, None)
        self.files[key] = None

    def note_beginning(self, key: int, version: str) -> dict[int, Fetched]:
        self._note("begun", key, digest(version))
        return self._begun[key][1]

    def note_piece(self, key: int, number: int, fetched: Fetched) -> None:
        self._note("piece", key, number, *fetched)

    def note_removal(self, key: int) -> None:
        self._note("gone", key)

    def flush(self) -> None:
        with self._lock:
            self._journal.flush()

    def _note(self, event: str, key: int, *values: int | None) -> None:
        with self._lock:
            self._journal.write(_line(event, key, *values))
            # Losing a small file's line costs a second download. Pieces cannot be checked by a stamp.
            if event == "begun" or key in self._begun:
                self._journal.flush()
            self._apply(event, key, *values)

    def _apply(self, event: str, key: int, *values: Any) -> None:
        if event == "piece":
            self._begun[key][1][values[0]] = Fetched(values[1], values[2] if values[2:] else None)
        elif event == "begun":
            self.files[key], self._begun[key] = None, (values[0], {})
        else:
            self.files[key] = values[0] if values else None
            self._begun.pop(key, None)
            if event == "gone":
                del self.files[key]

    def _load(self, file: Path) -> None:
        """The journal is written anew, or it would grow with every run on a kept node."""
        with file.open() as lines:
            for line in lines:
                with suppress(ValueError, LookupError, TypeError):  # A crash can cut the last line short.
                    event, *numbers = line[: line.index("\n")].split()
                    self._apply(event, *map(int, numbers))
        write_atomically(file, self._lines())

    def _lines(self) -> Iterator[bytes]:
        for key, stamp in self.files.items():
            yield _line("file", key, stamp)
        for key, (version, pieces) in self._begun.items():
            yield _line("begun", key, version)
            yield from (_line("piece", key, number, *fetched) for number, fetched in pieces.items())


def _line(event: str, *values: int | None) -> bytes:
    return f"{event} {' '.join([str(value) for value in values if value is not None])}\n".encode()
