"""Saving each state in which the checkpoint folder rests, with a ledger of when it did.

A node cannot know whether the others have finished their share. A controller works that out from the ledgers.
"""

from __future__ import annotations

import shutil
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Callable, NamedTuple

from . import layout, processes
from .attempt import Attempt
from .files import Found, describe, make_room, walk
from .holds import Holds, hold_of
from .home import Home, recall, remember
from .mounts import refuse_mounts
from .rests import LOG, Rest, RestFinder, State
from .upload import Outgoing, Uploader
from .wire import AgentError, Json

_FOREVER = 1e12
_BACKLOG = 4
_LARGE_BYTES = 256 << 20
_LEDGER_LENGTH = 2000
_MAX_HEARTBEAT_PAUSE = 120


class _Snapshot(NamedTuple):
    serial: int
    rest: Rest
    #: Holds the new files as they were, since the job may replace them before they are sent.
    held: Path

    def row(self) -> Json:
        times = {"since": self.rest.since, "until": self.rest.until, "needed": self.rest.needed}
        return {"serial": self.serial, "empty": not self.rest.state, **times}


class Checkpoints:
    def __init__(self, home: Home, rank: int, uploader: Uploader, save_output: Callable[[int], None]) -> None:
        self._home, self._rank, self._uploader = home, rank, uploader
        self._save_output = save_output
        self._entries: dict[Found, Json] = {}
        #: Restored files that another node wrote, and saves.
        self._foreign: dict[Found, Json] = {}
        self._backlog: deque[_Snapshot] = deque()
        self._ledger: deque[_Snapshot] = deque(maxlen=_LEDGER_LENGTH)
        self._holds = Holds(home)
        self._attempt = self._serial = 0
        self._heartbeat_pause = 0.0
        self._last: _Snapshot | None = None
        self._earlier: list[Json] = []
        self._published: list[Json] = []
        self._lock = threading.Lock()
        self.wake = threading.Event()

    @property
    def newest(self) -> float | None:
        """When the newest published state began."""
        return self._published[-1]["since"] if self._published else None

    def keep_only(self, wanted: dict[str, Json]) -> set[str]:
        """Before a restore: empty the folder of all but these entries, and say which of them it has."""
        refuse_mounts(self._home.checkpoints)
        known, kept = {**self._foreign, **self._entries}, set()
        for file in list(walk(self._home.checkpoints)):
            digest = known.get(file, {}).get("sha256")
            if digest and digest == wanted.get(file.path, {}).get("sha256"):
                kept.add(file.path)
            elif LOG.search(file.path) and file.size and file not in self._foreign:
                # It goes back to how the checkpoint has it, but its end may tell what went wrong.
                aside = f"checkpoint-folder/attempt-{self._attempt}-node{self._rank}/{file.path}"
                (self._home.checkpoints / file.path).replace(make_room(self._home.logs, aside))
        _remove_all_but(self._home.checkpoints, "", kept)
        return kept

    def adopt(self, entries: dict[str, Json], own: set[str]) -> None:
        files = [file for file in walk(self._home.checkpoints) if file.path in entries]
        self._entries = {file: entries[file.path] for file in files if file.path in own}
        self._foreign = {file: entries[file.path] for file in files if file.path not in own}

    def open_ledger(self, attempt: int) -> None:
        """Carry on with the rows that were published before the agent was restarted, if any."""
        self._attempt, self._last = attempt, None
        self._ledger.clear()
        self._backlog.clear()
        shutil.rmtree(self._holds.root, ignore_errors=True)
        self._earlier = self._published = recall(self._home.state / f"ledger-{attempt}.json", [])

    def watch(self, attempt: Attempt, timing: Json) -> None:
        """Observe the folder for as long as the attempt runs."""
        device = self._home.root.stat().st_dev
        finder = RestFinder(
            self._home.checkpoints,
            timing["quiet"],
            lambda: processes.inodes_open_for_writing(attempt.pids(), device),
            attempt.now(),
        )
        while attempt.ending is None:
            began = time.monotonic()
            with self._lock, suppress(OSError):
                state = self._look()
                # Checked after looking: what was seen while the job was sound is not the debris of a crash.
                rest = finder.observe(state, attempt.now()) if attempt.is_sound() else None
                if rest:
                    self._hold(rest)
                self._holds.yield_space()
            settled = finder.current is not None and finder.current.needed == timing["quiet"]
            time.sleep(max(timing["scan"] / (2 if settled else 10), 10 * (time.monotonic() - began)))

    def save_some(self, attempt: int, heartbeat: float | None) -> None:
        """With several nodes, each must keep vouching that its folder has not changed."""
        while self._backlog:
            with self._lock:
                snapshot = self._backlog.popleft()
            try:
                self._send(attempt, snapshot)
            except (AgentError, OSError):
                self._backlog.appendleft(snapshot)
                raise
            self._publish(attempt)
        if self._ledger and self._is_due(self._ledger[-1], heartbeat):
            self._publish(attempt)

    def save_all(self, attempt: int, ended: float, deliberately: bool) -> None:
        """The last state is saved in any case, but counts as a rest only if the job chose to end there."""
        with self._lock:
            rest = Rest(self._look(), ended)
        self.save_some(attempt, None)
        rest.until, rest.needed = (_FOREVER, 0.0) if deliberately else (ended, _FOREVER)
        # A retry keeps its number, and so the parts that it has sent.
        if self._last is None or self._last.rest.state != rest.state:
            self._last = self._number(rest)
        if self._last not in self._ledger and not self._send(attempt, self._last):
            raise AgentError("a checkpoint file is still being changed")
        self._publish(attempt)

    def _look(self) -> State:
        files = walk(self._home.checkpoints)
        return {file.path: file for file in files if not file.folder and file not in self._foreign}

    def _number(self, rest: Rest) -> _Snapshot:
        # Milliseconds, so that the numbers still rise after the agent has been restarted.
        self._serial = max(self._serial + 1, time.time_ns() // 1_000_000)
        return _Snapshot(self._serial, rest, self._holds.root / str(self._serial))

    def _hold(self, rest: Rest) -> None:
        snapshot = self._number(rest)
        self._holds.take(snapshot.held, rest, self._entries)
        self._backlog.append(snapshot)
        # Small ones queue, so that all nodes send the same. Large ones would only delay the newest.
        while len(self._backlog) > (_BACKLOG if self._holds.newest_bytes < _LARGE_BYTES else 1):
            shutil.rmtree(self._backlog.popleft().held, ignore_errors=True)
        self.wake.set()

    def _send(self, attempt: int, snapshot: _Snapshot) -> bool:
        folder = layout.snapshot_folder(attempt, self._rank, snapshot.serial)
        state, outgoing = {**snapshot.rest.state, **snapshot.rest.records}, []
        for file in state.values():
            hold = hold_of(snapshot.held, file)
            if file not in self._entries:
                source = hold if hold.exists() else self._home.checkpoints / file.path
                outgoing.append(Outgoing(file, source, None, folder))
        self._uploader.send(outgoing, self._sent)
        complete = all(file in self._entries for file in state.values())
        if complete:
            records = snapshot.rest.records
            files = {
                path: {**self._entries[file], "record": path in records or bool(LOG.search(path))}
                for path, file in state.items()
            }
            if files:
                self._uploader.put_json(layout.snapshot_key(attempt, self._rank, snapshot.serial), files)
            self._entries = {file: self._entries[file] for file in state.values()}
            self._ledger.append(snapshot)
        shutil.rmtree(snapshot.held, ignore_errors=True)
        return complete

    def _sent(self, file: Outgoing, entry: Json) -> None:
        with suppress(OSError):
            now = file.found if file.found.link else describe("", file.source.stat())
            if (now.size, now.modified_ns) == (file.found.size, file.found.modified_ns):
                self._entries[file.found] = {**entry, "written": file.found.modified_ns}

    def _is_due(self, newest: _Snapshot, heartbeat: float | None) -> bool:
        if not self._published or self._published[-1]["serial"] != newest.serial:
            return True
        unvouched: float = newest.rest.until - self._published[-1]["until"]
        return heartbeat is not None and unvouched >= max(heartbeat, self._heartbeat_pause)

    def _publish(self, attempt: int) -> None:
        ledger = self._earlier + [snapshot.row() for snapshot in self._ledger]
        # A job that resumes from one of these moments will not write its earlier output again.
        began = time.monotonic()
        self._save_output(attempt)
        self._heartbeat_pause = min(30 * (time.monotonic() - began), _MAX_HEARTBEAT_PAUSE)
        self._uploader.put_json(layout.ledger_key(attempt, self._rank), ledger)
        self._published = ledger
        with suppress(OSError):
            remember(self._home.state / f"ledger-{attempt}.json", ledger)


def _remove_all_but(folder: Path, prefix: str, kept: set[str]) -> None:
    """Empty folders go too: a script takes `step-20/` for a checkpoint whatever it holds."""
    for child in list(folder.iterdir()):
        if child.is_dir() and not child.is_symlink():
            _remove_all_but(child, f"{prefix}{child.name}/", kept)
            with suppress(OSError):
                child.rmdir()
        elif prefix + child.name not in kept:
            child.unlink()
