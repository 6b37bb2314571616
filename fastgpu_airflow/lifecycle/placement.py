"""Where each saved file belongs in the committed result. Pure functions."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.files import parents_of
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.lifecycle.wholeness import Snapshot


class Saved(NamedTuple):
    #: Where a node put it, if it lies there whole.
    key: str
    entry: Json

    def lies_at(self, key: str) -> bool:
        return self.key == key and "parts" not in self.entry


class Tree:
    """Files by final path. A path can be a file or a folder, but not both."""

    def __init__(self) -> None:
        self.files: dict[str, Saved] = {}
        self._folders: set[str] = set()

    def put(self, path: str, saved: Saved) -> None:
        self.files[path] = saved
        self._folders.update(parents_of(path))

    def offer(self, path: str, fallback: str, saved: Saved) -> None:
        """The first to come keeps a path. The same bytes are kept once, and other bytes go to `fallback`."""
        if path in self.files and _same(self.files[path].entry, saved.entry):
            return
        taken = (
            path in self.files or path in self._folders or not self.files.keys().isdisjoint(parents_of(path))
        )
        self.put(fallback if taken else path, saved)


def place_outputs(tree: Tree, files: dict[str, Json]) -> None:
    owners = {key: layout.output_of(key) or (0, key) for key in files}
    for key in sorted(files, key=owners.__getitem__):
        path = owners[key][1]
        if path == key or layout.is_reserved(path):
            tree.put(key, Saved(key, files[key]))
        else:
            tree.offer(path, key, Saved(key, files[key]))


def place_checkpoints(tree: Tree, newest_first: Iterable[tuple[str, list[Snapshot]]]) -> None:
    """Each checkpoint goes to its folder, less the files that one placed before it has too."""
    placed: set[tuple[str, str]] = set()
    for folder, snapshots in newest_first:
        new = [(rank, path, entry) for rank, files in enumerate(snapshots) for path, entry in files.items()]
        for rank, path, entry in new:
            is_an_older_log = entry.get("record") and folder.startswith(layout.OLDER_CHECKPOINTS)
            if (path, _identity(entry)) not in placed and not is_an_older_log:
                tree.offer(folder + path, f"{folder}{layout.NODES}{rank}/{path}", Saved("", entry))
        placed.update((path, _identity(entry)) for _, path, entry in new)


def keys_for(paths: Iterable[str], accepts: Callable[[str], bool]) -> dict[str, str]:
    """Each path's key. A name that the store refuses is replaced; the manifest keeps the real one."""
    return {
        path: path if accepts(path) else layout.RENAMED + hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
        for path in paths
    }


def _identity(entry: Json) -> str:
    return str(entry.get("sha256") or "link " + entry["link"])


def _same(one: Json, other: Json) -> bool:
    return _identity(one) == _identity(other)
