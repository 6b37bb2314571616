"""The threads with which a node fetches from the store, within its share of what the cluster may ask."""

from __future__ import annotations

import queue
import threading
from typing import Callable

from .parallel import SMALL_BYTES, SMALL_THREADS, THREADS, Core
from .pieces import PIECE_BYTES, Piece

# What all seeds together ask of the store at once. Its bandwidth is the account's, so more would gain
# nothing, and pieces would end together at the last moment, with their way to the other nodes still ahead.
_REQUESTS = 256
_BYTES_IN_FLIGHT = 96 << 20


class Fetchers:
    def __init__(self, seeds: int, fetch: Callable[[Piece], None]) -> None:
        """`fetch` must not raise."""
        self._fetch = fetch
        self._most = min(max(_REQUESTS // seeds, THREADS), SMALL_THREADS)
        self._budget = _Budget(max(_BYTES_IN_FLIGHT // seeds, 2 * PIECE_BYTES))
        self._queue: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._core = Core()

    def add(self, piece: Piece) -> None:
        """From one thread at a time."""
        self._queue.put(piece)
        started = len(self._threads)
        # Threads that the budget would only keep waiting would each make a connection, too.
        if started < self._most and started * (piece.length or 0) < self._budget.limit:
            self._threads.append(threading.Thread(target=self._work, daemon=True))
            self._threads[-1].start()

    def finish(self) -> None:
        for _ in range(self._most):
            self._queue.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        was_small = None
        for piece in iter(self._queue.get, None):
            is_small = piece.length is not None and piece.length <= SMALL_BYTES
            if is_small != was_small:
                self._core.bind(is_small)
                was_small = is_small
            self._budget.take(piece.length or 0)
            self._fetch(piece)
            self._budget.give(piece.length or 0)


class _Budget:
    """Bytes in flight. Something larger than the whole may go alone."""

    def __init__(self, limit: int) -> None:
        self.limit, self._taken = limit, 0
        self._freed = threading.Condition()
        self._turn = threading.Lock()

    def take(self, amount: int) -> None:
        with self._turn, self._freed:
            self._freed.wait_for(lambda: not self._taken or self._taken + amount <= self.limit)
            self._taken += amount

    def give(self, amount: int) -> None:
        with self._freed:
            self._taken -= amount
            self._freed.notify()
