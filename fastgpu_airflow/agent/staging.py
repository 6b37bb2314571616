"""The agent's operations for getting a node ready: code, inputs and setup."""

from __future__ import annotations

import hashlib
import os
import threading
from typing import Callable

from . import shell
from .fetch import Folder
from .files import make_room
from .home import Home, recall, remember
from .parallel import Workers
from .setup_script import Setup
from .sources import Relay
from .wire import Json


class Staging:
    """An area is a folder of the home, such as `code` or `inputs/mnist`. A key says what it should hold."""

    def __init__(self, home: Home, relay: Relay, changed: Callable[[], None]) -> None:
        self._home, self._relay, self._changed = home, relay, changed
        self._workers = Workers()
        self._folders: dict[str, Folder] = {}
        # A controller that reconnects repeats its request while the first may still be running.
        self._fetching = threading.Lock()
        self._logging_in = threading.Lock()
        self._environment: dict[str, str] | None = None
        self._record = home.this_boot / "staged.json"
        self.staged: dict[str, str] = recall(self._record, {})
        self.setup = Setup(self.staged["setup"], {"code": 0}) if "setup" in self.staged else None

    def bytes_fetched(self, area: str) -> int:
        return self._folders[area].bytes_fetched if area in self._folders else 0

    def environment(self, login: bool) -> dict[str, str]:
        with self._logging_in:
            if self._environment is None:
                self._environment = shell.login_environment(self._home) if login else dict(os.environ)
                os.environ.update(
                    {k: v for k, v in self._environment.items() if k.lower().endswith("_proxy")}
                )
            return self._environment

    def fetch(self, area: str, items: list[Json], first: bool, key: str | None, retry: float) -> None:
        """Take one batch of an area's items. The last batch brings the key."""
        with self._fetching:
            if area not in self._folders:
                journal = self._home.this_boot / f"fetched-{hashlib.sha256(area.encode()).hexdigest()[:16]}"
                root = make_room(self._home.root, f"{area}/.fastgpu").parent
                self._folders[area] = Folder(root, journal, self._workers, retry)
            folder = self._folders[area]
            if first:
                folder.begin()
            folder.fetch(items, self._relay)
            if key is not None:
                folder.finish()
                self._mark(area, key)

    def start_setup(self, rank: int, key: str, script: str, env: dict[str, str]) -> None:
        if self.setup is not None and self.setup.key == key:
            return
        setup = self.setup = Setup(key)

        def done() -> None:
            self._environment = None  # It may have changed the profile.
            try:
                if setup.result and setup.result["code"] == 0:
                    self._mark("setup", key)
            finally:
                self._changed()

        setup.start(self._home, rank, script, env, done)

    def _mark(self, area: str, key: str) -> None:
        self.staged = {**self.staged, area: key}
        remember(self._record, self.staged)
