import os
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastgpu_airflow.agent import pieces
from fastgpu_airflow.agent.folder import Folder
from fastgpu_airflow.agent.wire import AgentError
from fastgpu_airflow.stores.base import Vantage
from fastgpu_airflow.stores.file import PathSource
from tests.transfers import fill, read, write


class Node:
    """Fetches through a relay that notes each offset. Every call is a new agent on the same disk."""

    def __init__(self, folder):
        self.root, self.journal = folder / "node/in", folder / "node/receipts"

    def fetch(self, *items, failing_at=None, exact=False):
        offsets, others = [], threading.Semaphore(0)

        def relay(op, args, blob):
            if args["offset"] == failing_at:
                assert others.acquire(timeout=60) and others.acquire(timeout=60)
                raise AgentError("the link dropped")
            offsets.append(args["offset"])
            others.release()
            return {}, bytes.fromhex(args["source"]["data"])[args["offset"] :][: args["length"]]

        fill(self.root, list(items), relay, exact)
        return sorted(offsets)

    def interrupt(self, item):
        with pytest.raises(AgentError, match="'x': the link dropped"):
            self.fetch(item, failing_at=8)


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 4)
    return Node(tmp_path)


def file(data, path="x"):
    return {
        "path": path,
        "version": data.hex(),
        "sources": [{"size": len(data), "relay": True, "data": data.hex()}],
    }


def test_only_unfinished_pieces_are_fetched_after_an_interruption(node):
    node.interrupt(file(b"0123456789"))
    node.journal.write_text(node.journal.read_text() + "piece 12")

    assert node.fetch(file(b"0123456789")) == [8]
    assert node.fetch(file(b"0123456789")) == []
    assert read(node.root) == {"x": b"0123456789"}


@pytest.mark.parametrize("between", [b"abcdefghij", b"abc"])
def test_pieces_of_two_versions_are_never_joined(node, between):
    node.interrupt(file(b"0123456789"))
    node.fetch(file(between))
    assert read(node.root) == {"x": between}

    assert node.fetch(file(b"0123456789")) == [0, 4, 8]
    assert read(node.root) == {"x": b"0123456789"}


def test_a_file_that_was_changed_on_the_node_is_fetched_again(node):
    node.fetch(file(b"one"), file(b"two", "y"))
    write(node.root, {"x": "changed"})

    assert node.fetch(file(b"one"), file(b"two", "y")) == [0]
    assert read(node.root) == {"x": b"one", "y": b"two"}


def test_what_the_source_no_longer_has_is_removed_and_nothing_else(node):
    node.fetch(file(b"1", "old/a"), file(b"2", "moved/b"), {"path": "link", "link": "old/a"})
    write(node.root, {"made-by-setup": "3"})

    node.fetch(file(b"2", "new/b"), {"path": "moved", "link": "new"})

    assert read(node.root) == {"new/b": b"2", "moved": Path("new"), "made-by-setup": b"3"}
    assert not (node.root / "old").exists()


def test_an_input_keeps_nothing_that_a_job_has_added_or_swapped(node, tmp_path):
    items = file(b"1", "a"), file(b"2", "b"), file(b"3", "sub/c")
    node.fetch(*items, exact=True)
    write(tmp_path, {"elsewhere/c": "untouched"})
    write(node.root, {"cache/deep/x": "x", "link": tmp_path / "elsewhere"})
    os.utime(node.root / "a", ns=(0, (node.root / "b").stat().st_mtime_ns))
    (node.root / "a").replace(node.root / "b")
    (node.root / "sub").rename(node.root / "moved")
    (node.root / "sub").symlink_to(tmp_path / "elsewhere")

    node.fetch(*items, exact=True)

    assert read(node.root) == {"a": b"1", "b": b"2", "sub/c": b"3"}
    assert sorted(path.name for path in node.root.iterdir()) == ["a", "b", "sub"]
    assert read(tmp_path / "elsewhere") == {"c": b"untouched"}


def test_a_file_that_has_only_become_executable_is_brought_up_to_date(node):
    node.fetch(file(b"1"))

    node.fetch({**file(b"1"), "executable": True})

    assert os.access(node.root / "x", os.X_OK)


@pytest.mark.parametrize(("free", "left"), [(10, []), (1000, ["old"])])
def test_on_a_tight_disk_an_earlier_listing_makes_room_at_once(node, monkeypatch, free, left):
    node.fetch(file(b"1", "old"), exact=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    folder = Folder(node.root, node.journal, exact=True)
    folder.begin(lambda: None)

    folder.make_space(lambda: 100)

    assert list(read(node.root)) == left


@pytest.mark.parametrize("path", ["../x", "a/../../x", "..", "a//x", "a\0"])
@pytest.mark.parametrize("item", [file(b"x"), file(b"0123456789"), {"link": "x"}, {"folder": True}])
def test_no_path_leads_outside_the_folder(node, path, item):
    with pytest.raises(AgentError, match="outside its folder"):
        node.fetch({**item, "path": path})

    assert sorted(path.name for path in node.root.parent.rglob("*")) == ["in", "receipts"]


def test_empty_files_empty_folders_and_the_right_to_execute_arrive(node):
    node.fetch(file(b""), {**file(b"#!/bin/sh", "run"), "executable": True}, {"path": "d", "folder": True})

    assert read(node.root) == {"x": b"", "run": b"#!/bin/sh"}
    assert [os.access(node.root / name, os.X_OK) for name in ("x", "run", "d")] == [False, True, True]


@pytest.mark.parametrize(("content", "message"), [("longer than before", "changed"), ("", "shrank")])
def test_a_local_file_that_changes_while_it_is_copied_is_an_error(node, tmp_path, content, message):
    write(tmp_path, {"data/x": "before"})
    items = list(PathSource(tmp_path / "data", Vantage.THIS_MACHINE, None).items())
    write(tmp_path, {"data/x": content})

    with pytest.raises(AgentError, match=f"'x': .*{message} while"):
        node.fetch(*items)
