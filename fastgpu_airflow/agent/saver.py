"""The threads that save a node's results: as they appear, and all that is left once the job has ended."""

from __future__ import annotations

import threading
import time
from typing import Callable

from .attempt import Attempt
from .checkpoints import Checkpoints
from .home import Home
from .outputs import Outputs
from .sources import Relay
from .upload import Uploader
from .wire import Json

_LONGEST_PAUSE_SCANS = 10


class Saver:
    def __init__(self, home: Home, rank: int, relay: Relay, changed: Callable[[], None]) -> None:
        # One each, so that a checkpoint never queues behind a large output.
        self._uploaders = Uploader(relay), Uploader(relay)
        self.outputs = Outputs(home, rank, self._uploaders[0])
        self.checkpoints = Checkpoints(home, rank, self._uploaders[1], self.outputs.catch_up)
        self._changed = changed
        self._attempt: Attempt | None = None
        self._wake = threading.Event()
        self._saved: Attempt | None = None
        self._troubles: dict[int, Json] = {}

    @property
    def saved(self) -> bool:
        """Whether the store has everything, including the attempt's ending."""
        return self._attempt is not None and self._saved is self._attempt

    @property
    def trouble(self) -> Json | None:
        """Why saving fails, and for how many seconds it has done so without any progress."""
        progress = max(uploader.last_progress for uploader in self._uploaders)
        troubles: list[Json] = [
            {"error": trouble["error"], "seconds": max(0, trouble["until"] - max(trouble["since"], progress))}
            for trouble in list(self._troubles.values())
        ]
        return max(troubles, key=lambda trouble: trouble["seconds"], default=None)

    def forget_trouble(self) -> None:
        self._troubles = {}

    def grant(self, grant: Json) -> None:
        for uploader in self._uploaders:
            uploader.grant = grant
        self.wake()

    def wake(self) -> None:
        self._wake.set()
        self.checkpoints.wake.set()

    def follow(self, attempt: Attempt, timing: Json, alone: bool) -> None:
        self._attempt, self._troubles = attempt, {}
        self.checkpoints.open_ledger(attempt.number)
        watcher = threading.Thread(target=self.checkpoints.watch, args=(attempt, timing), daemon=True)
        heartbeat = None if alone else timing["quiet"]
        checkpoints = threading.Thread(
            target=self._save_checkpoints, args=(attempt, timing["scan"], heartbeat), daemon=True
        )
        outputs = threading.Thread(
            target=self._save_outputs, args=(attempt, timing["scan"], checkpoints), daemon=True
        )
        for thread in (watcher, checkpoints, outputs):
            thread.start()

    def _save_checkpoints(self, attempt: Attempt, scan: float, heartbeat: float | None) -> None:
        while attempt.ending is None:
            self.checkpoints.wake.clear()
            self._try(lambda: self.checkpoints.save_some(attempt.number, heartbeat))
            if attempt.ending is None:
                self.checkpoints.wake.wait(scan)
        ending = attempt.ending
        deliberately = ending["outcome"] == "succeeded" or ending.get("heeded_notice", False)
        self._insist(
            attempt, scan, lambda: self.checkpoints.save_all(attempt.number, ending["time"], deliberately)
        )

    def _save_outputs(self, attempt: Attempt, scan: float, checkpoints: threading.Thread) -> None:
        while attempt.ending is None:
            self._wake.clear()
            self._try(lambda: self.outputs.save_some(attempt.number, scan))
            if attempt.ending is None:
                self._wake.wait(max(scan, 10 * self.outputs.overhead))
        self._insist(attempt, scan, self.outputs.save_all)
        checkpoints.join()
        if self._insist(attempt, scan, lambda: self.outputs.write_index(attempt.number, attempt.ending)):
            self._saved = attempt
            self._changed()

    def _insist(self, attempt: Attempt, pause: float, action: Callable[[], None]) -> bool:
        """Try until it works, or a newer attempt takes the work over."""
        longest = _LONGEST_PAUSE_SCANS * pause
        while self._attempt is attempt:
            if self._try(action):
                return True
            time.sleep(pause)
            pause = min(2 * pause, longest)
        return False

    def _try(self, action: Callable[[], None]) -> bool:
        thread, now = threading.get_ident(), time.monotonic()
        try:
            action()
        except Exception as error:  # noqa: BLE001 - if this thread died, the controller would wait for ever
            since = self._troubles.get(thread, {"since": now})["since"]
            self._troubles[thread] = {"error": str(error), "since": since, "until": time.monotonic()}
            return False
        else:
            self._troubles.pop(thread, None)
            return True
        finally:
            self._changed()
