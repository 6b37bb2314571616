import os
from pathlib import Path

import pytest

from fastgpu_airflow.agent.files import make_room, read_blocks, remove, walk, write_atomically
from tests.transfers import read, write


def walked(root):
    return {found.path: found.link or ("folder" if found.folder else found.size) for found in walk(root)}


def test_files_and_empty_folders_are_found_and_pipes_are_not(tmp_path):
    write(tmp_path, {"a/b": "abc"})
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")

    assert walked(tmp_path) == {"a/b": 3, "empty": "folder"}
    assert walked(tmp_path / "missing") == {}


def test_every_kind_of_link_is_followed_or_kept(tmp_path):
    """skypilot 755 and 882."""
    root = tmp_path / "root"
    os.mkfifo(tmp_path / "pipe")
    kept = {
        "latest": "a/b",
        "dangling": "../none",
        "ping": "pong",
        "pong": "ping",
        "up": "..",
        "pipe": "../pipe",
    }
    write(tmp_path, {"far/file": "12345", "far/self": Path(), "far/back": root / "a/b"})
    write(root, {name: Path(target) for name, target in kept.items()})
    write(
        root, {"a/b": "x", "a/absolute": root / "a/b", "file": Path("../far/file"), "far": tmp_path / "far"}
    )

    assert walked(root) == {
        **kept,
        "a/b": 1,
        "a/absolute": "b",
        "file": 5,
        "far/file": 5,
        "far/self": ".",
        "far/back": "../a/b",
    }


@pytest.mark.parametrize("obstacle", [{"a": "file"}, {"a": Path("../outside")}, {"a/b/c": "below"}])
def test_room_is_made_without_going_through_a_link(tmp_path, obstacle):
    write(tmp_path, {"outside/b": "precious"})
    write(tmp_path / "root", obstacle)

    make_room(tmp_path / "root", "a/b").write_text("new")

    assert read(tmp_path) == {"outside/b": b"precious", "root/a/b": b"new"}


def test_removing_takes_emptied_folders_along_and_never_goes_through_a_link(tmp_path):
    write(tmp_path, {"a/b/c": "", "real/x": "x", "link": Path("real")})

    for path in ("a/b/c", "link/x", "real", "real/x/y"):
        remove(tmp_path, path)

    assert walked(tmp_path) == {"real/x": 1, "link": "real"}


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    write(tmp_path, {"target": "old", "source": "short"})

    with pytest.raises(EOFError, match="shrank"):
        write_atomically(tmp_path / "target", read_blocks(tmp_path / "source", 0, 99))

    assert read(tmp_path) == {"target": b"old", "source": b"short"}
