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
#: A transfer of up to this size costs a round trip and little else, so this many go at once.
SMALL_BYTES, SMALL_THREADS = 128 << 10, 192
_libc = ctypes.PyDLL(None)


class Core:
    """Where threads gather for small transfers. Handing the GIL from core to core would double their cost."""

    def __init__(self) -> None:
        self._all = os.sched_getaffinity(os.getpid())
        self._one = {_libc.sched_getcpu()}  # The kernel has just found this one free.

    def bind(self, to_it: bool = True) -> None:
        """Keep the calling thread there, or let it go again."""
        with suppress(OSError, ValueError):
            os.sched_setaffinity(0, self._one if to_it else self._all)


class Workers:
    """Lasting threads, so that their HTTP connections last too. No more start than there are tasks."""

    def __init__(self, threads: int = THREADS, one_core: bool = False) -> None:
        self._threads, self._one_core, self._pool = threads, one_core, ThreadPoolExecutor(threads)

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Run all tasks, drawing them lazily. The first failure ends the drawing and is raised."""
        remaining, lock, failed = iter(tasks), threading.Lock(), threading.Event()
        core = Core() if self._one_core else None

        def work(task: Callable[[], None] | None) -> None:
            if core:
                core.bind()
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
