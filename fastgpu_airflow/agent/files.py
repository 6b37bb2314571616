"""Walking and writing folders whose names and links come from users."""

from __future__ import annotations

import hashlib
import itertools
import os
import shutil
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Callable, Iterable, Iterator, NamedTuple

from .wire import AgentError

_BLOCK_BYTES = 256 << 10
_UNSAFE_NAMES = frozenset(("", ".", ".."))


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


def walk(root: Path, skip: Callable[[str, bool], bool] | None = None, links: bool = True) -> Iterator[Found]:
    """Everything below `root`, except what `skip(path, is_folder)` rejects, in the same order on any disk.

    A link to a file or folder outside is followed, because its target will not exist elsewhere. Any other
    remains a link. Sockets and pipes hold no data and are left out.
    """
    top = os.path.realpath(root)
    pending: list[tuple[str, str, tuple[str, ...]]] = [("", top, ())]
    while pending:
        prefix, folder, entered_from = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError):
            continue
        if prefix and not entries:
            yield Found(prefix[:-1], folder=True)
        for entry in entries:
            path, real, trail, link = prefix + entry.name, entry.path, entered_from, None
            with suppress(FileNotFoundError, NotADirectoryError):  # The job may delete files as we look.
                if entry.is_symlink():
                    if not links:
                        continue
                    real, trail = os.path.realpath(real), (*entered_from, folder)
                    link = _kept_link(entry.path, real, top, prefix, trail)
                is_folder = link is None and entry.is_dir()
                if skip and skip(path, is_folder):
                    continue
                if link:
                    yield Found(path, link=link)
                elif is_folder:
                    pending.append((path + "/", real, trail))
                elif entry.is_file():
                    yield describe(path, entry.stat())


def _kept_link(link: str, target: str, top: str, prefix: str, trail: tuple[str, ...]) -> str | None:
    """What the link should say in a copy of the folder, or None to follow it."""
    in_a_loop = os.path.islink(target)  # noqa: PTH114 - unlike Path's, these never raise
    if _holds(top, target) and not in_a_loop:
        return os.path.relpath(target, Path(top, prefix))
    has_data = os.path.isfile(target) or os.path.isdir(target)  # noqa: PTH112, PTH113
    leads_back = any(_holds(target, folder) for folder in trail)
    return None if has_data and not leads_back else os.readlink(link)


def _holds(folder: str, path: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def is_safe(path: str) -> bool:
    """Whether a name from a store or a node stays below the folder that it is joined to."""
    return "\0" not in path and _UNSAFE_NAMES.isdisjoint(path.split("/"))


def require_safe(path: str) -> None:
    if not is_safe(path):
        raise AgentError(f"{path!r} would lie outside its folder", permanent=True)


def parents_of(path: str) -> list[str]:
    """`a` and `a/b` for `a/b/c`."""
    return [path[:position] for position, character in enumerate(path) if character == "/"]


def make_room(root: Path, path: str) -> Path:
    """Prepare to write `path` below `root`, replacing whatever is in the way and never following a link."""
    require_safe(path)
    parent, _, name = path.rpartition("/")
    target = (make_folder(root, parent) if parent else root) / name
    if _is_real_folder(target):
        shutil.rmtree(target)
    return target


def make_folder(root: Path, path: str) -> Path:
    """A real folder below `root`, in place of any file or link that is in the way."""
    require_safe(path)
    folder = root
    for name in path.split("/"):
        folder /= name
        while not _is_real_folder(folder):
            with suppress(FileNotFoundError, IsADirectoryError):  # Another thread may be a step ahead.
                folder.unlink()
            with suppress(FileExistsError):
                folder.mkdir()
    return folder


def remove(root: Path, path: str) -> None:
    """Delete a file or link, and the folders that this leaves empty, never following a link."""
    folders = list(itertools.takewhile(_is_real_folder, (root / parent for parent in parents_of(path))))
    if len(folders) == path.count("/") and not _is_real_folder(root / path):
        (root / path).unlink(missing_ok=True)
    with suppress(OSError):
        for folder in reversed(folders):
            folder.rmdir()


def _is_real_folder(path: Path) -> bool:
    try:
        return stat.S_ISDIR(path.lstat().st_mode)
    except FileNotFoundError:
        return False


def write_atomically(
    target: Path, blocks: Iterable[bytes], scratch: Path | None = None, executable: bool = False
) -> None:
    draft = (scratch or target.parent) / f".{uuid.uuid4().hex}"
    try:
        draft.touch(0o777 if executable else 0o666)
        with draft.open("wb") as file:
            file.writelines(blocks)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def read_blocks(path: Path, offset: int, length: int) -> Iterator[bytes]:
    """Exactly `length` bytes, a quarter megabyte at a time."""
    with path.open("rb", buffering=0) as file:
        while length:
            block = os.pread(file.fileno(), min(length, _BLOCK_BYTES), offset)
            if not block:
                raise EOFError(f"{path} shrank while it was read")
            offset, length = offset + len(block), length - len(block)
            yield block
