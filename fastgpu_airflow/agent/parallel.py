"""Running many transfers on a few threads, without a future for each."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Callable, Iterable

THREADS = 16


class Workers:
    """Lasting threads, so that their HTTP connections last too."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(THREADS)

    def run(self, tasks: Iterable[Callable[[], None]]) -> None:
        """Run all tasks, drawing them lazily. The first failure ends the drawing and is raised."""
        remaining, lock, failed = iter(tasks), threading.Lock(), threading.Event()

        def work() -> None:
            try:
                while not failed.is_set():
                    with lock:
                        task = next(remaining, None)
                    if task is None:
                        return
                    task()
            except BaseException:
                failed.set()
                raise

        for future in wait([self._pool.submit(work) for _ in range(THREADS)]).done:
            future.result()
