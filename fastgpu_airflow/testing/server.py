"""HTTP servers on an event loop of their own, for synchronous and asynchronous callers alike."""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

T = TypeVar("T")

# User data travels in the query string, where 32 KB of it can be escaped to three times its size.
_MAX_REQUEST_LINE = 256 * 1024
# Calls that a test holds open each keep a thread, and must not starve the others.
_WORKER_THREADS = 64


class Listener(NamedTuple):
    url: str
    close: Callable[[], None]


class BackgroundServers:
    def __init__(self, listen: Callable[[tuple[str, int]], socket.socket] = socket.create_server) -> None:
        self._listen = listen
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_WORKER_THREADS, "emulator-worker"))
        self._thread = threading.Thread(target=self._loop.run_forever, name="emulator-http", daemon=True)
        self._runners: dict[web.Application, web.AppRunner] = {}
        self._thread.start()

    def serve(self, app: web.Application, address: str = "127.0.0.1", port: int = 0) -> Listener:
        """Serve `app` on one more address."""
        listening = self._listen((address, port))
        site = self._wait_for(self._start_site(app, listening))
        return Listener(f"http://{address}:{listening.getsockname()[1]}", lambda: self._wait_for(site.stop()))

    def close(self) -> None:
        self._wait_for(self._stop_serving())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _wait_for(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start_site(self, app: web.Application, listening: socket.socket) -> web.SockSite:
        if app not in self._runners:
            runner = web.AppRunner(
                app, access_log=None, max_line_size=_MAX_REQUEST_LINE, shutdown_timeout=0.1
            )
            await runner.setup()
            self._runners[app] = runner
        site = web.SockSite(self._runners[app], listening, backlog=512)
        await site.start()
        return site

    async def _stop_serving(self) -> None:
        for runner in self._runners.values():
            await runner.cleanup()
        unfinished = asyncio.all_tasks() - {asyncio.current_task()}
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        await self._loop.shutdown_default_executor()
