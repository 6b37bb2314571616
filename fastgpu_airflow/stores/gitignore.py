"""Which files of a code folder git would ignore."""

from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec


class GitIgnore:
    """Rules come from the folder, its subfolders and the folders above it in the same repository."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rules: dict[Path, GitIgnoreSpec | None] = {}
        self._top = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder)
        # A folder that was asked for by name is wanted even if its repository ignores all of it.
        if self._top != folder and self.ignores(".", is_folder=True):
            self._top = folder

    def ignores(self, path: str, is_folder: bool) -> bool:
        file = self._folder / path
        for folder in file.parents:
            if not folder.is_relative_to(self._top):
                break
            rules = self._rules_of(folder)
            name = str(file.relative_to(folder)) + ("/" if is_folder else "")
            if rules and (verdict := rules.check_file(name).include) is not None:
                return verdict
        return False

    def _rules_of(self, folder: Path) -> GitIgnoreSpec | None:
        if folder not in self._rules:
            self._rules[folder] = None
            with suppress(FileNotFoundError, IsADirectoryError):
                text = (folder / ".gitignore").read_text("utf-8-sig", errors="surrogateescape")
                self._rules[folder] = GitIgnoreSpec.from_lines(filter(_is_pattern, text.splitlines()))
        return self._rules[folder]


def _is_pattern(line: str) -> bool:
    """Git passes over a line that it cannot parse."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
