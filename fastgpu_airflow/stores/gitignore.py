"""Which files of a code folder git would ignore, and the same patterns for choosing an input's files.

The patterns are translated here because libraries also apply one to everything below a folder that it
matches, and so disagree with git once a `!` line brings a folder back.
"""

import codecs
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fastgpu_airflow.specs.errors import ConfigError

_MEMBER = rb"\[:[a-z]+:\]|\\.|[^\]\\]"
_TOKEN = re.compile(rb"(?<![^/])\*\*+/|\*+|\\.|\[[!^]?+\]?+(?:%s)*+\]|." % _MEMBER, re.DOTALL)
_RANGE = re.compile(rb"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\0-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": rb"!-/:-@\[-`{-~",
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_NOTHING = rb"(?!)"


class _Rule(NamedTuple):
    pattern: re.Pattern[bytes]
    ignores: bool
    folders_only: bool


class GitIgnore:
    """Rules come from the folder, its subfolders and the folders above it in the same repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules: dict[Path, list[_Rule]] = {}
        self._top = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder)
        # A folder that was asked for by name is wanted even if its repository ignores all of it.
        if any(self._verdict(above, is_folder=True) for above in (folder, *folder.parents)):
            self._top = folder

    def ignores(self, path: str, is_folder: bool) -> bool:
        """Ask from the top down, as git does: nothing below an ignored folder is looked at."""
        return self._verdict(self._folder / path, is_folder)

    def _verdict(self, file: Path, is_folder: bool) -> bool:
        for folder in file.parents:
            if not folder.is_relative_to(self._top):
                break
            if folder not in self._rules:
                self._rules[folder] = _read(folder / ".gitignore")
            name = os.fsencode(file.relative_to(folder))
            for rule in reversed(self._rules[folder]):
                if (is_folder or not rule.folders_only) and rule.pattern.fullmatch(name):
                    return rule.ignores
        return False


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Whether a path, or a folder above it, matches any of these lines of a .gitignore."""
    rules = [_rule(os.fsencode(re.sub(r"^\./", "/", pattern))) for pattern in patterns]
    choices = [rule.pattern.pattern + (b"/.*" if rule.folders_only else b"(?:/.*)?") for rule in rules]
    pattern = re.compile(b"|".join(choices) or _NOTHING, re.DOTALL)
    return lambda path: pattern.fullmatch(os.fsencode(path)) is not None


def _read(file: Path) -> list[_Rule]:
    if not os.access(file, os.R_OK) or not file.is_file():
        return []
    data = file.read_bytes()
    if b"\0" in data:  # Git would pass over it in silence, and what it names would be sent.
        raise ConfigError(f"{file} seems to be UTF-16, which git cannot read; save it as UTF-8")
    lines = re.split(rb"\r?\n", data.removeprefix(codecs.BOM_UTF8) + b"\n")
    return [_rule(line) for line in lines if line and not line.startswith(b"#")]


def _rule(line: bytes) -> _Rule:
    line = re.sub(rb"(\\.)| +\Z", lambda match: match[1] or b"", line)
    glob = line.removeprefix(b"!").removesuffix(b"/")
    anywhere = b"" if b"/" in glob else b"(?:.*/)?"
    # A closing `/**` takes everything below.
    glob = re.sub(rb"/\*\*+\Z", b"/**/*", glob).removeprefix(b"/")
    pattern = anywhere + b"".join(map(_translate, _TOKEN.findall(glob)))
    return _Rule(re.compile(pattern, re.DOTALL), not line.startswith(b"!"), line.endswith(b"/"))


def _translate(token: bytes) -> bytes:
    if token in (b"[", b"\\"):  # Left open.
        return _NOTHING
    if token.startswith(b"["):
        return _bracket(token[1:-1])
    if token == b"?":
        return b"[^/]"
    if token.startswith(b"*"):
        return b"(?:.*/)?" if token.endswith(b"/") else b"[^/]*"
    return re.escape(token[-1:])


def _bracket(body: bytes) -> bytes:
    negated = body[:1] in (b"!", b"^")
    members = b""
    for name, low, high in _RANGE.findall(body[negated:]):
        if name and name not in _CLASSES:
            return _NOTHING
        members += _CLASSES[name] if name else rb"\x%02x-\x%02x" % (ord(low), ord(max(low, high)))
    return b"(?!/)[%s%s]" % (b"^" * negated, members)
