"""One start of the job on this node: its processes, its limits and how it ended.

An ending is `{outcome, time}` and, if something failed here, `{rank, code, tail, echo}`.
"""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable

from . import processes, shell
from .home import Home
from .logs import tail
from .wire import Json

# Gives each rank its own log, and records its exit status. A rank that its launcher kills records nothing.
_RANK_WRAPPER = """exec >> {logs}/"rank$RANK.log" 2>&1
bash {script}
code=$?
echo $code > {exits}/"$RANK"
exit $code
"""
# What a rank says when it fails only because another one has gone.
_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|DistNetworkError"
)
# Only torch.distributed's hook for uncaught exceptions writes this prefix.
_UNCAUGHT = re.compile(r"\[rank\d+\]: Traceback \(most recent call last\)")
_RANK_PREFIX = re.compile(r"\[rank\d+\]:")
_FULL_DISK_BYTES = 1 << 20
_FULL_DISK_SECONDS = 10


class Attempt:
    def __init__(self, home: Home, rank: int, number: int, ending: Json | None = None) -> None:
        self.number, self.ending = number, ending
        self.mark = f"{home.root}:attempt-{number}:"
        self._home, self._rank = home, rank
        self._logs = home.logs / f"attempt-{number}"
        self._exits = home.state / f"exits-{number}"
        self._node_log = self._logs / f"node{rank}.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._verdict: Json | None = None
        self._wants_stacks = False
        self._wake = threading.Event()
        self._skew = 0.0

    def now(self) -> float:
        """Time on the clock of the controller that launched, so that nodes' times can be compared."""
        return time.time() + self._skew

    def pids(self) -> set[int]:
        return processes.find(self.mark, self._process.pid if self._process else None)

    def is_sound(self) -> bool:
        """Whether no process has been cut short yet, which could leave a half-written file closed."""
        running = self._process is not None and self._process.poll() is None
        return running and self._verdict is None and not self._failed_ranks()

    def start(self, plan: Json, env: dict[str, str], timing: Json, ended: Callable[[Json], None]) -> None:
        self._skew = plan["now"] - time.time()
        self._logs.mkdir(exist_ok=True)
        self._exits.mkdir(exist_ok=True)
        if plan["rank_script"]:
            script = shell.write_script(self._home.state / "rank.sh", plan["rank_script"])
            paths = {"logs": self._logs, "script": script, "exits": self._exits}
            wrapper = self._home.state / "rank-wrapper.sh"
            wrapper.write_text(_RANK_WRAPPER.format(**{k: shlex.quote(str(v)) for k, v in paths.items()}))
            env = {**env, "FASTGPU_RANK_SCRIPT": str(wrapper)}
        script = shell.write_script(self._home.state / "node.sh", plan["node_script"])
        process = self._process = shell.start(script, self._home, env, self.mark, self._node_log)

        def notice_exit() -> None:
            process.wait()
            self._wake.set()

        threading.Thread(target=notice_exit, daemon=True).start()
        threading.Thread(target=lambda: ended(self._supervise(process, plan, timing)), daemon=True).start()

    def stop(self, outcome: str, stacks: bool = False) -> None:
        if self._verdict is None and self._process is not None and self._process.poll() is None:
            self._wants_stacks = stacks
            self._verdict = self._rank_failure() or {"outcome": outcome, "time": self.now()}
            self._wake.set()

    def _supervise(self, process: subprocess.Popen[bytes], plan: Json, timing: Json) -> Json:
        disk_had_room = time.monotonic()
        while self._verdict is None and process.poll() is None:
            if plan["limit"] and self.now() >= plan["limit"]["time"]:
                self.stop(plan["limit"]["outcome"])
            if not self._disk_is_full():
                disk_had_room = time.monotonic()
            elif time.monotonic() - disk_had_room > _FULL_DISK_SECONDS:
                self.stop("disk_full")
            self._verdict = self._verdict or self._rank_failure() or self._lingering(timing["linger"])
            if self._verdict is None:
                self._wake.wait(min(timing["scan"], 0.2))
        ending = self._verdict or self._rank_failure() or self._exit(process.wait())
        self._verdict = ending
        if ending["outcome"] == "failed" and self._disk_is_full():
            ending["outcome"] = "disk_full"
        if self._wants_stacks:
            processes.dump_python_stacks(self.pids())
            time.sleep(0.5)
            logs = sorted(self._logs.glob("rank*.log")) or [self._node_log]
            ending["tail"] = [f"[{log.stem}] {line}" for log in logs for line in tail(log)]
        leftovers = processes.end(self.mark, process.pid, timing["grace"])
        if leftovers and ending["outcome"] == "succeeded":
            with suppress(OSError), self._node_log.open("a") as log:
                log.write(f"fastgpu: ended {leftovers} process(es) that the command left running\n")
        return ending

    def _exit(self, code: int) -> Json:
        if code == 0:
            return {"outcome": "succeeded", "time": self.now()}
        return self._failure(None, 128 - code if code < 0 else code, self.now(), self._node_log)

    def _failed_ranks(self) -> list[tuple[float, int, int]]:
        failed = []
        for file in self._exits.glob("*"):
            code = file.read_text().strip()
            if code not in ("", "0"):
                failed.append((file.stat().st_mtime + self._skew, int(file.name), int(code)))
        return failed

    def _rank_failure(self) -> Json | None:
        failures = [
            self._failure(rank, code, when, self._logs / f"rank{rank}.log")
            for when, rank, code in self._failed_ranks()
        ]
        return min(failures, key=lambda failure: (failure["echo"], failure["time"]), default=None)

    def _lingering(self, seconds: float) -> Json | None:
        """A rank that died of an exception but does not exit, say because a thread waits for its peers."""
        for log in self._logs.glob("*.log"):
            written = log.stat().st_mtime
            lines = tail(log, 200) if seconds < time.time() - written < seconds + 5 else []
            if lines and _RANK_PREFIX.match(lines[-1]) and any(map(_UNCAUGHT.match, lines)):
                rank = int(log.stem[4:]) if log.stem.startswith("rank") else None
                return self._failure(rank, None, written + self._skew, log)
        return None

    def _failure(self, rank: int | None, code: int | None, when: float, log: Path) -> Json:
        lines = tail(log)
        echo = any(map(_ECHO.search, lines))
        return {"outcome": "failed", "time": when, "rank": rank, "code": code, "tail": lines, "echo": echo}

    def _disk_is_full(self) -> bool:
        return shutil.disk_usage(self._home.root).free < _FULL_DISK_BYTES
