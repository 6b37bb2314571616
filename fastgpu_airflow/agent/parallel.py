"""Running many transfers on a few threads, without a future for each."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Callable, Iterable

THREADS = 16


class Workers:
    """Lasting threads, so that their HTTP connections last too. No more start than there are tasks."""

    def __init__(self, threads: int = THREADS, one_core: bool = False) -> None:
        """`one_core` halves the cost of brief tasks, most of which is handing the GIL from core to core."""
        self._threads, self._one_core, self._pool = threads, one_core, ThreadPoolExecutor(threads)

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Run all tasks, drawing them lazily. The first failure ends the drawing and is raised."""
        remaining, lock, failed = iter(tasks), threading.Lock(), threading.Event()
        # The kernel has just found this one free.
        core = ctypes.CDLL(None).sched_getcpu() if self._one_core else -1

        def work(task: Callable[[], None] | None) -> None:
            if core >= 0:
                with suppress(OSError):
                    os.sched_setaffinity(0, {core})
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
