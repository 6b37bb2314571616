"""Keeping the store's copy of the output, logs and TensorBoard events up to date, with an index of it."""

from __future__ import annotations

import time
from typing import Iterator, NamedTuple

from . import layout
from .files import Found, walk
from .home import Home
from .upload import Outgoing, Uploader
from .wire import AgentError, Json

# A file that keeps changing is sent again at about this rate, and at least every ten minutes.
_RESEND_BYTES_PER_SECOND = 100_000
_MAX_RESEND_SECONDS = 600


class _Saved(NamedTuple):
    stamp: str
    entry: Json


class _Waiting(NamedTuple):
    stamp: str
    unsaved_since: float


class Outputs:
    def __init__(self, home: Home, rank: int, uploader: Uploader) -> None:
        self._home, self._rank, self._uploader = home, rank, uploader
        self._saved: dict[str, _Saved] = {}
        self._waiting: dict[str, _Waiting] = {}
        #: Files that the job removed after they were saved, with the version that the commit may delete.
        self._removed: dict[str, str | None] = {}
        self._index_is_stale = False
        #: The cost of the last round apart from transfers, by which the caller paces itself.
        self.overhead = 0.0

    def adopt(self, entries: dict[str, Json]) -> None:
        """Count these freshly restored output files as saved."""
        for found in walk(self._home.output):
            if found.path in entries:
                self._saved[layout.output_key(self._rank, found.path)] = _Saved(
                    found.stamp, entries[found.path]
                )

    def save_some(self, attempt: int, scan: float) -> None:
        """While the job runs: send new files that have stopped changing, and changing ones now and then."""
        now = time.monotonic()
        changed = self._changed()
        self.overhead = time.monotonic() - now
        due, before, self._waiting = [], self._waiting, {}
        for key, file in changed.items():
            last = before.get(key, _Waiting("", now))
            self._waiting[key] = _Waiting(file.found.stamp, last.unsaved_since)
            pause = min(max(4 * scan, file.found.size / _RESEND_BYTES_PER_SECOND), _MAX_RESEND_SECONDS)
            settled = last.stamp == file.found.stamp and key not in self._saved
            if settled or now - last.unsaved_since >= pause:
                due.append(file)
        self._uploader.send(due, self._sent)
        if self._index_is_stale:
            now = time.monotonic()
            self.write_index(attempt, None)
            self.overhead += time.monotonic() - now

    def save_all(self) -> None:
        changed = self._changed()
        self._uploader.send(list(changed.values()), self._sent)
        for key, file in changed.items():
            if key not in self._saved or self._saved[key].stamp != file.found.stamp:
                raise AgentError(f"{file.source} is still being changed")

    def write_index(self, attempt: int, ending: Json | None) -> None:
        """An index with an ending says that the node holds nothing unsaved."""
        files = {key: saved.entry for key, saved in self._saved.items()}
        index = {"files": files, "removed": self._removed, "ending": ending}
        self._uploader.put_json(layout.index_key(attempt, self._rank), index)
        self._index_is_stale = False

    def _changed(self) -> dict[str, Outgoing]:
        changed, missing = {}, set(self._saved)
        for key, area, found in self._present():
            missing.discard(key)
            if key not in self._saved or self._saved[key].stamp != found.stamp:
                parts = f"{layout.PARTS}{self._rank}/"
                changed[key] = Outgoing(found, self._home.root / area / found.path, key, parts)
        for key in missing:
            self._removed[key] = self._saved.pop(key).entry.get("version", self._removed.get(key))
            self._index_is_stale = True
        return changed

    def _present(self) -> Iterator[tuple[str, str, Found]]:
        for found in walk(self._home.output):
            if not found.folder:
                yield layout.output_key(self._rank, found.path), self._home.output.name, found
        events = f"{layout.TENSORBOARD}node{self._rank}/"
        for folder, prefix in ((self._home.logs, layout.LOGS), (self._home.tensorboard, events)):
            yield from (
                (prefix + found.path, folder.name, found) for found in walk(folder) if not found.folder
            )

    def _sent(self, file: Outgoing, entry: Json) -> None:
        key = str(file.key)
        earlier = self._saved.get(key)
        if "version" in entry:
            self._removed.pop(key, None)
        elif earlier and "version" in earlier.entry:
            self._removed[key] = earlier.entry["version"]
        self._saved[key] = _Saved(file.found.stamp, entry)
        self._waiting.pop(key, None)
        self._index_is_stale = True
