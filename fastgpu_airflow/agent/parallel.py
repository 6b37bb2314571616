"""Running many transfers on a few threads, without a future for each."""

from __future__ import annotations

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Callable, Iterable

THREADS = 16


class Workers:
    """Lasting threads, so that their HTTP connections last too. No more start than there are tasks."""

    def __init__(self, threads: int = THREADS) -> None:
        self._threads, self._pool = threads, ThreadPoolExecutor(threads)

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Run all tasks, drawing them lazily. The first failure ends the drawing and is raised."""
        remaining, lock, failed = iter(tasks), threading.Lock(), threading.Event()

        def work(task: Callable[[], None] | None) -> None:
            try:
                while task and not failed.is_set():
                    task()
                    with lock:
                        task = next(remaining, None)
            except BaseException:
                failed.set()
                raise

        firsts = list(itertools.islice(remaining, self._threads))
        for future in wait([self._pool.submit(work, task) for task in firsts]).done:
            future.result()

    def close(self) -> None:
        """Let the threads end, and their connections with them."""
        self._pool.shutdown(wait=False)
