"""Noticing when the checkpoint folder is at rest, which is when it may hold a whole checkpoint."""

from __future__ import annotations

import re
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Callable, Dict

from .files import Found

State = Dict[str, Found]

# Running records that frameworks keep beside their checkpoints. They never rest; nothing resumes from them.
LOG = re.compile(r"\.(log|lock|out)$|(^|/)events\.out\.tfevents\.[^/]*$|(^|/)wandb/")
# A file that stays open for longer is such a record too, whatever its name.
_LONGEST_WRITE = 900
# So is a text file that changes in quick succession, unless text files are all that the job saves.
_TEXT = (".csv", ".tsv", ".json", ".jsonl", ".txt", ".yaml")
_QUICK_CHANGES = 3


class Rest:
    """A stretch of time during which the folder did not change and nothing in it was being written."""

    def __init__(self, state: State, since: float) -> None:
        self.state, self.since, self.until = state, since, since
        #: How long it had to last in order to count; None until it has.
        self.needed: float | None = None
        #: Saved along with it, as they were when it came to count.
        self.records: State = {}


class RestFinder:
    def __init__(self, folder: Path, quiet: float, being_written: Callable[[], set[int]], now: float) -> None:
        self._folder, self._quiet, self._being_written = folder, quiet, being_written
        self.current: Rest | None = None
        self._open_since: dict[int, float] = {}
        self._previous: State = {}
        #: For each text file: as it was last seen, since when, and how often it had changed quickly.
        self._texts: dict[str, tuple[Found, float, int]] = {}
        self._calm_at, self._longest_pause, self._replacements = now, 0.0, 0

    def observe(self, found: State, now: float) -> Rest | None:
        """Take one look. Returns the current rest at the moment when it has lasted long enough to count."""
        records = self._records(found, now)
        state = {path: file for path, file in found.items() if path not in records}
        if self.current is None or self.current.state != state:
            self._begin(state, found, now)
        rest = self.current
        if rest is None:
            return None
        rest.until = now
        if rest.until - rest.since >= self._quiet:
            self._calm_at, self._longest_pause, self._replacements = now, 0.0, 0
        needed = self._needed(now)
        if rest.needed is None and rest.until - rest.since >= needed:
            rest.needed, rest.records = needed, records
            return rest
        return None

    def _records(self, found: State, now: float) -> State:
        lasting = {inode for inode, since in self._open_since.items() if now - since > _LONGEST_WRITE}
        records = {path: file for path, file in found.items() if LOG.search(path) or file.inode in lasting}
        texts = {path: file for path, file in found.items() if path.endswith(_TEXT)}
        self._texts = {path: self._track(file, now) for path, file in texts.items()}
        if found.keys() - texts.keys() - records.keys():
            records.update({p: f for p, f in texts.items() if self._texts[p][2] >= _QUICK_CHANGES})
        if not records.keys().isdisjoint(self._previous):
            # The restlessness was only that file's.
            self._previous = {path: file for path, file in self._previous.items() if path not in records}
            self.current, self._calm_at, self._longest_pause, self._replacements = None, now, 0.0, 0
        return records

    def _track(self, file: Found, now: float) -> tuple[Found, float, int]:
        seen, since, changes = self._texts.get(file.path, (file, now, 0))
        if seen == file:
            return seen, since, changes
        in_a_row = now - since < self._quiet or changes >= _QUICK_CHANGES
        return file, now, changes + 1 if in_a_row else 0

    def _begin(self, state: State, found: State, now: float) -> None:
        if self.current and self.current.needed != self._quiet:
            self._longest_pause = max(self._longest_pause, self.current.until - self.current.since)
        self.current = None
        written = self._being_written() & {file.inode for file in found.values()} if found else set()
        self._open_since = {inode: self._open_since.get(inode, now) for inode in written}
        new = [file for path, file in state.items() if self._previous.get(path) != file]
        if any(file.inode in written for file in state.values()) or any(map(self._is_cut_short, new)):
            return
        self._replacements += any(state.get(path) != file for path, file in self._previous.items())
        self.current, self._previous = Rest(state, now), state

    def _needed(self, now: float) -> float:
        """A job that saves too often ever to rest still pauses longer between saves than within one."""
        restless = self._replacements >= 3 or now - self._calm_at > 30 * self._quiet
        return (
            min(self._quiet, 0.6 * self._longest_pause) if restless and self._longest_pause else self._quiet
        )

    def _is_cut_short(self, file: Found) -> bool:
        """torch.save and numpy.savez write zip files, whose directory comes last."""
        with suppress(OSError), (self._folder / file.path).open("rb") as content:
            return content.read(4) == b"PK\3\4" and not zipfile.is_zipfile(content)
        return False
