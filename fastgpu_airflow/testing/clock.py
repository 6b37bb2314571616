"""The emulated cloud's notion of time."""

import time


class Clock:
    """Real time plus an offset, so that a test can skip hours without sleeping."""

    def __init__(self) -> None:
        self._jumps: list[tuple[float, float]] = []

    def now(self) -> float:
        """Return the emulated time in seconds since the epoch."""
        return time.time() + self.skipped_since(0)

    def advance(self, seconds: float) -> None:
        """Jump ``seconds`` into the future."""
        self._jumps.append((time.time(), seconds))

    def skipped_since(self, real_time: float) -> float:
        """Return the seconds skipped since ``real_time``, to age what a client dated by its own clock."""
        return sum(seconds for when, seconds in self._jumps if when >= real_time)
