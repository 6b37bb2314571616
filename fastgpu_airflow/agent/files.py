"""Walking and writing folders whose names and links come from users."""

from __future__ import annotations

import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple

from .wire import AgentError


class Found(NamedTuple):
    """A file, a link or an empty folder, by its path below the folder that was walked."""

    path: str
    size: int = 0
    modified_ns: int = 0
    inode: int = 0
    executable: bool = False
    link: str | None = None
    folder: bool = False

    @property
    def stamp(self) -> str:
        return self.link or f"{self.size}-{self.modified_ns}-{self.inode}"


def describe(path: str, status: os.stat_result) -> Found:
    return Found(path, status.st_size, status.st_mtime_ns, status.st_ino, bool(status.st_mode & 0o100))


def walk(root: Path, skip: Callable[[str, bool], bool] | None = None) -> Iterator[Found]:
    """Everything below `root`, except what `skip(path, is_folder)` rejects.

    A link that leads outside is followed, because its target will not exist elsewhere. One that stays
    inside, dangles or loops remains a link. Sockets and pipes hold no data and are left out.
    """
    top = os.path.realpath(root)
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", top, ())]
    while pending:
        prefix, folder, entered_from = pending.pop()
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            continue
        if prefix and not entries:
            yield Found(prefix[:-1], folder=True)
        for entry in entries:
            path, real, trail = prefix + entry.name, entry.path, entered_from
            if skip and skip(path, os.path.isdir(real)):  # noqa: PTH112 - half the cost of a Path
                continue
            with suppress(FileNotFoundError):  # The job may delete files as we look.
                if entry.is_symlink():
                    real, trail = os.path.realpath(real), (*entered_from, folder)
                    link = _kept_link(entry.path, real, top, prefix, trail)
                    if link:
                        yield Found(path, link=link)
                        continue
                status = entry.stat()
                if stat.S_ISDIR(status.st_mode):
                    pending.append((path + "/", real, trail))
                elif stat.S_ISREG(status.st_mode):
                    yield describe(path, status)


def _kept_link(link: str, target: str, top: str, prefix: str, trail: tuple[str, ...]) -> str | None:
    if _holds(top, target):
        return os.path.relpath(target, Path(top, prefix))
    if not os.path.exists(target) or any(_holds(target, folder) for folder in trail):  # noqa: PTH110
        return os.readlink(link)
    return None


def _holds(folder: str, path: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def is_safe(path: str) -> bool:
    """Whether a name from a store or a node stays below the folder that it is joined to."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def make_room(root: Path, path: str) -> Path:
    """Prepare to write `path` below `root`, replacing whatever is in the way and never following a link."""
    if not is_safe(path):
        raise AgentError(f"{path!r} would lie outside its folder", permanent=True)
    folder = root
    *parents, name = path.split("/")
    for parent in parents:
        folder /= parent
        while not _is_real_folder(folder):
            with suppress(FileNotFoundError, IsADirectoryError):  # Another thread may be a step ahead.
                folder.unlink()
            with suppress(FileExistsError):
                folder.mkdir()
    if _is_real_folder(folder / name):
        shutil.rmtree(folder / name)
    return folder / name


def _is_real_folder(path: Path) -> bool:
    try:
        return stat.S_ISDIR(path.lstat().st_mode)
    except FileNotFoundError:
        return False


def write_atomically(target: Path, blocks: Iterable[bytes], scratch: Path | None = None) -> None:
    draft = (scratch or target.parent) / f".{uuid.uuid4().hex}"
    try:
        with draft.open("wb") as file:
            file.writelines(blocks)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_blocks(path: Path, offset: int, length: int) -> Iterator[bytes]:
    """Exactly `length` bytes, a quarter megabyte at a time."""
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        while length:
            block = file.read(min(length, 256 << 10))
            if not block:
                raise EOFError(f"{path} shrank while it was read")
            length -= len(block)
            yield block
