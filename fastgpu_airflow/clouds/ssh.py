"""Running programs over an SSH connection."""

import shlex
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import asyncssh

from fastgpu_airflow.clouds.base import Process
from fastgpu_airflow.specs.errors import UnreachableError

# asyncssh logs each command and channel at INFO, which would fill the task log.
asyncssh.set_log_level("WARNING")


@contextmanager
def reaching(what: object) -> Iterator[None]:
    try:
        yield
    except asyncssh.HostKeyNotVerifiable:
        raise UnreachableError(
            f"{what} showed an SSH host key that is unknown or has changed", "host key"
        ) from None
    except asyncssh.PermissionDenied:
        raise UnreachableError(f"{what} refused the SSH login", "login") from None
    except (asyncssh.Error, OSError) as error:
        raise UnreachableError(f"{what} does not answer SSH: {str(error) or type(error).__name__}") from None


def keep_alive(connection: asyncssh.SSHClientConnection) -> asyncssh.SSHClientConnection:
    """A machine that vanishes sends no goodbye."""
    connection.set_keepalive(interval=5, count_max=4)
    return connection


async def start(
    connection: asyncssh.SSHClientConnection,
    argv: list[str],
    stdin: bytes,
    on_close: Callable[[], None] | None = None,
) -> Process:
    process = await connection.create_process(shlex.join(argv), encoding=None)
    process.stdin.write(stdin)

    async def close() -> None:
        (on_close or process.close)()

    return Process(process.stdin, _Reader(process.stdout), _Reader(process.stderr), close)


class _Reader:
    """Raises what other streams raise."""

    def __init__(self, stream: asyncssh.SSHReader[bytes]) -> None:
        self._stream = stream

    async def readexactly(self, n: int, /) -> bytes:
        return await self._translated(self._stream.readexactly(n))

    async def read(self, n: int = -1, /) -> bytes:
        return await self._translated(self._stream.read(n))

    async def _translated(self, reading: Awaitable[bytes]) -> bytes:
        try:
            return await reading
        except asyncssh.Error as error:
            raise ConnectionError(error.reason) from None
