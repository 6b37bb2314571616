"""When this node will disappear or lose its right to upload, and warning the job of that."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from . import machine
from .wire import Json


class Deadlines:
    def __init__(self, notice_file: Path) -> None:
        self._notice_file = notice_file
        self._warned_of: str | None = None
        self.lease_ends = float("inf")
        self.grant_ends = float("inf")
        self.reclaim_at: float | None = None

    def check(self, spot_notice: Json | None, timing: Json) -> str | None:
        """Warn the job ahead of time. Returns the outcome with which to stop it, once that is due."""
        if spot_notice and self.reclaim_at is None:
            self.reclaim_at = machine.reclaim_time(spot_notice)
        now = time.time()
        # Temporary keys are renewed only 15 minutes before their end, so a grant gets half the margin.
        ends = ((self.lease_ends, timing["lease_margin"]), (self.grant_ends, timing["lease_margin"] / 2))
        stop_for_lease = min(end - margin for end, margin in ends)
        stop_for_spot = (self.reclaim_at or float("inf")) - timing["last_upload"]
        if self.reclaim_at:
            self.warn("reclaimed")
        elif any(now > end - 1.5 * margin for end, margin in ends):
            self.warn("lease_ended")
        elif self._warned_of == "lease_ended":
            self.withdraw_warning()
        when, outcome = min((stop_for_lease, "lease_ended"), (stop_for_spot, "reclaimed"))
        return outcome if now > when else None

    def warn(self, outcome: str) -> None:
        self._warned_of = outcome
        with suppress(OSError):
            self._notice_file.touch()

    def withdraw_warning(self) -> None:
        self._warned_of = None
        self._notice_file.unlink(missing_ok=True)

    def explain(self, ending: Json) -> Json:
        """A job that exits with an error after a warning is taken to have left because of it."""
        if ending["outcome"] != "failed" or self._warned_of is None:
            return ending
        by_choice = not ending["echo"] and (ending["code"] or 128) < 128
        return {**ending, "outcome": self._warned_of, "heeded_notice": by_choice}
