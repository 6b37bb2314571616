"""Unpacking an input's tar and zip files. No member is written outside the folder, or through a link."""

from __future__ import annotations

import filecmp
import lzma
import os
import shutil
import stat
import tarfile
import uuid
import zipfile
import zlib
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Iterator, NamedTuple

from . import clearing
from .files import is_safe, walk
from .parallel import Workers
from .pieces import is_archive
from .wire import AgentError

_BLOCK_BYTES = 1 << 20
_NAMES_ARE_UTF8 = 0x800
_ENCRYPTED = 0x1
_FAULTS = (OSError, EOFError, ValueError, NotImplementedError, zlib.error, lzma.LZMAError)


class _Member(NamedTuple):
    """A folder, unless it has one of `content`, `link` and `same_as`."""

    name: str
    content: IO[bytes] | None = None
    executable: bool = False
    link: str | None = None
    same_as: str | None = None


class Unpacking:
    """Makes `target` anew: a copy of `source` in which each archive has given way to its members."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source, self._target = source, target
        self._origins: dict[str, str] = {}
        self._links: dict[str, tuple[str, str]] = {}
        #: Files whose path another archive has taken: where each was put instead, the path, and its archive.
        self._doubles: list[tuple[Path, str, str]] = []

    def run(self) -> None:
        clearing.remove(self._target)
        self._target.mkdir(parents=True)
        found, archives = list(walk(self._source)), []
        for file in found:
            (self._target / file.path).parent.mkdir(parents=True, exist_ok=True)
            if file.folder:
                (self._target / file.path).mkdir()
            elif file.link is None and is_archive(file.path):
                archives.append(file.path)
            elif file.link is None:
                self._origins[file.path] = file.path
                os.link(self._source / file.path, self._target / file.path)
        with closing(Workers(os.cpu_count() or 1)) as workers:
            workers.run(partial(self._extract, archive) for archive in archives)
        self._compare_doubles()
        self._make_links({file.path: file.link for file in found if file.link})

    def _extract(self, archive: str) -> None:
        read = _zip_members if archive.lower().endswith(".zip") else _tar_members
        try:
            for member in read(self._source / archive):
                self._write(member, archive)
        except (*_FAULTS, tarfile.TarError, zipfile.BadZipFile) as error:
            reason = str(error).splitlines()[0].rstrip(":") if str(error) else type(error).__name__
            raise AgentError(f"{archive!r} cannot be unpacked: {reason}", permanent=True) from None

    def _write(self, member: _Member, archive: str) -> None:
        path = _path_of(member.name, archive)
        target = self._target / path
        if member.link is not None:
            self._links[path] = member.link, archive
            return
        if member.content is None and member.same_as is None:
            target.mkdir(parents=True, exist_ok=True)
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        if self._origins.setdefault(path, archive) != archive:
            target = self._target / f".{uuid.uuid4().hex}"
            self._doubles.append((target, path, archive))
        if member.same_as is not None:
            original = self._target / _path_of(member.same_as, archive)
            if original != target:
                target.unlink(missing_ok=True)
                os.link(original, target)
        elif member.content:
            target.unlink(missing_ok=True)  # As with tar, a later member of the same name wins.
            with target.open("xb") as file:
                shutil.copyfileobj(member.content, file, _BLOCK_BYTES)
            if member.executable:
                target.chmod(0o755)

    def _compare_doubles(self) -> None:
        for double, path, archive in self._doubles:
            if not filecmp.cmp(double, self._target / path, shallow=False):
                first, second = sorted((self._origins[path], archive))
                raise AgentError(f"{first!r} and {second!r} both hold {path!r}, and differ", permanent=True)
            double.unlink()

    def _make_links(self, own: dict[str, str]) -> None:
        """Last, and into folders that are all there first, so that nothing is ever written through one."""
        links = {**{path: link for path, (link, _) in self._links.items()}, **own}
        try:
            for path in links:
                (self._target / path).parent.mkdir(parents=True, exist_ok=True)
            for path, link in links.items():
                (self._target / path).symlink_to(link)
        except (OSError, ValueError) as error:
            raise AgentError(f"the link {path!r} cannot be unpacked: {error}", permanent=True) from None
        top = os.path.realpath(self._target)
        for path, (link, archive) in self._links.items():
            if os.path.commonpath([top, os.path.realpath(self._target / path)]) != top:
                shutil.rmtree(self._target)
                raise AgentError(f"{archive!r} holds {path!r}, a link that leads outside to {link!r}", True)


def _path_of(name: str, archive: str) -> str:
    """Members go into the folder in which their archive lies."""
    inner = "/".join(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or (inner and not is_safe(inner)):
        raise ValueError(f"it holds {name!r}, which would lie outside its folder")
    return "/".join(filter(None, (archive.rpartition("/")[0], inner)))


def _tar_members(file: Path) -> Iterator[_Member]:
    with tarfile.open(file) as archive:
        while info := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if info.isreg():
                yield _Member(info.name, archive.extractfile(info), bool(info.mode & 0o100))
            elif info.issym():
                yield _Member(info.name, link=info.linkname)
            elif info.islnk():
                yield _Member(info.name, same_as=info.linkname)
            elif info.isdir():
                yield _Member(info.name)
            else:
                raise ValueError(f"it holds {info.name!r}, a device or a pipe")
        _require_proper_end(archive)


def _require_proper_end(archive: tarfile.TarFile) -> None:
    """tarfile takes a damaged header for the end, and stops short of a compressed stream's checksum."""
    stream, zeros = archive.fileobj, 0
    assert stream
    stream.seek(archive.offset)
    while block := stream.read(_BLOCK_BYTES):
        if block.strip(b"\0"):
            raise ValueError("it is damaged, or several archives were joined")
        zeros += len(block)
    if zeros < tarfile.BLOCKSIZE:
        raise ValueError("it is cut short")


def _zip_members(file: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            # As unzip reads them: a name's own bytes, and the separator that Windows tools write.
            is_text = info.flag_bits & _NAMES_ARE_UTF8
            name = info.filename if is_text else os.fsdecode(info.filename.encode("cp437"))
            name = name.replace("\\", "/") if info.create_system == 0 else name
            mode = info.external_attr >> 16
            if info.flag_bits & _ENCRYPTED:
                raise ValueError("it has a password")
            if name.startswith("__MACOSX/"):
                continue
            if name.endswith("/"):
                yield _Member(name)
                continue
            with archive.open(info) as content:
                if stat.S_ISLNK(mode):
                    yield _Member(name, link=os.fsdecode(content.read(4096)))
                else:
                    yield _Member(name, content, bool(mode & 0o100))
