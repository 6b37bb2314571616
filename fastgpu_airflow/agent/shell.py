"""Running a user's script the way they would: with their login environment, stopping at the first error."""

from __future__ import annotations

import os
import pwd
import subprocess
from contextlib import suppress
from pathlib import Path

from . import processes
from .home import Home
from .wire import AgentError

# Like `set -eo pipefail`, except that `producer | head` is no failure. One line keeps line numbers true.
_STRICT = (
    "set -o pipefail; "
    """trap '_code=$? _all=("${PIPESTATUS[@]}") _cut=; """
    """[[ $_code = 141 && ${_all[-1]} = 0 ]] || exit $_code; _cut=1' ERR; """
    """trap '[[ $? = 141 && -n ${_cut-} ]] && exit 0' EXIT; """
)
# `conda activate` is a shell function, which a script inherits only if it is exported.
_EXPORT_CONDA = "for name in $(compgen -A function | grep -E 'conda|mamba'); do export -f $name; done; "
_LOGIN_SECONDS = 60


def write_script(path: Path, text: str) -> Path:
    path.write_bytes(f"{_STRICT}{text}\n".encode())
    return path


def start(script: Path, home: Home, env: dict[str, str], mark: str, log: Path) -> subprocess.Popen[bytes]:
    with log.open("ab") as output:
        return subprocess.Popen(
            ["bash", str(script)],
            cwd=home.code,
            env={**env, processes.MARKER: mark, "PWD": str(home.code)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def login_environment(home: Home) -> dict[str, str]:
    shell = pwd.getpwuid(os.getuid()).pw_shell or "/bin/sh"
    dump = home.state / "environment"
    command = (_EXPORT_CONDA if shell.endswith("bash") else "") + 'env -0 > "$FASTGPU_DUMP"'
    env = {**os.environ, "FASTGPU_DUMP": str(dump), processes.MARKER: f"{home.root}:login"}
    # Conda sets itself up in interactive shells only, but some of those start another shell and never return.
    for flags in (["-l", "-i"], ["-l"]):
        with suppress(subprocess.TimeoutExpired, FileNotFoundError):
            subprocess.run(
                [shell, *flags, "-c", command],
                cwd=Path.home(),
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_LOGIN_SECONDS,
            )
            pairs = (os.fsdecode(pair).partition("=") for pair in dump.read_bytes().split(b"\0") if pair)
            variables = {name: value for name, _, value in pairs if name != "FASTGPU_DUMP"}
            dump.unlink()
            return variables
    raise AgentError(f"the login shell {shell} runs no commands; check its profile", permanent=True)
