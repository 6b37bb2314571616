"""The job's `setup`, run once per node."""

from __future__ import annotations

import fcntl
import re
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

from . import processes, shell
from .home import Home
from .logs import tail
from .recorder import Recorder
from .wire import Json

_DPKG_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/apt/lists/lock")
_DPKG_PATIENCE = 900


class Setup:
    """`result` is None while it runs, and then `{code, tail}`."""

    def __init__(self, key: str, result: Json | None = None) -> None:
        self.key, self.result = key, result

    def start(
        self, home: Home, rank: int, script: str, env: dict[str, str], done: Callable[[], None]
    ) -> None:
        log, mark = home.logs / f"setup-node{rank}.log", f"{home.root}:setup"
        path = shell.write_script(home.state / "setup.sh", script)
        apt_config = home.state / "apt.conf"
        apt_config.write_text(f'DPkg::Lock::Timeout "{_DPKG_PATIENCE}";\n')
        env = {"DEBIAN_FRONTEND": "noninteractive", "APT_CONFIG": str(apt_config), **env}

        def run() -> None:
            try:
                processes.end(mark, None, grace=1)
                if re.search(r"\b(apt|dpkg)", script):
                    _wait_for_dpkg(log)
                recorder = Recorder(home.state / f"setup-{self.key}.pipe", log, env)
                try:
                    code = shell.exit_code(shell.start(path, home, env, mark, recorder.writer))
                finally:
                    recorder.finish()
                self.result = {"code": code, "tail": tail(log)}
            except (OSError, ValueError) as error:
                self.result = {"code": shell.CANNOT_START, "tail": [str(error)]}
            done()

        threading.Thread(target=run, daemon=True).start()


def _wait_for_dpkg(log: Path) -> None:
    """A fresh machine often upgrades itself, and `apt-get update` does not wait for that."""
    deadline = time.monotonic() + _DPKG_PATIENCE
    if _dpkg_is_busy():
        with log.open("a") as file:
            file.write("fastgpu: waiting for another package installation to finish\n")
    while _dpkg_is_busy() and time.monotonic() < deadline:
        time.sleep(0.5)


def _dpkg_is_busy() -> bool:
    for path in _DPKG_LOCKS:
        with suppress(OSError), Path(path).open("rb") as lock:
            try:
                fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError:
                return True
    return False
