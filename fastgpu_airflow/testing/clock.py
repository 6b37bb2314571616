"""The emulated cloud's notion of time."""

import threading
import time


class Clock:
    """Real time plus an offset, so that a test can skip hours without sleeping."""

    def __init__(self) -> None:
        self._offset = 0.0
        self._lock = threading.Lock()

    def now(self) -> float:
        """Return the emulated time in seconds since the epoch."""
        return time.time() + self._offset

    def advance(self, seconds: float) -> None:
        """Jump ``seconds`` into the future."""
        with self._lock:
            self._offset += seconds
