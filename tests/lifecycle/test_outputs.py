"""What a job does to its files between two saves, and what is committed in the end."""

import mmap
import os
import shutil
from pathlib import Path

import pytest

from fastgpu_airflow.agent import sinks, upload
from fastgpu_airflow.agent.wire import AgentError
from fastgpu_airflow.lifecycle.commit import commit
from fastgpu_airflow.lifecycle.inventory import Inventory
from tests.transfers import SavingNode, open_harness, result, saving_nodes, write

LARGE = bytes(range(256)) * 1000


@pytest.fixture(params=["folder", "oss"])
def harness(request, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 110_000)
    return open_harness(request, request.param)


@pytest.fixture
async def session(harness):
    async with harness.controller.session(harness.describe()) as session:
        yield session


@pytest.fixture
def node(harness, session):
    return saving_nodes(session, harness.folder)[0]


async def committed(harness, session):
    assert (await commit(session))["outcome"] == "succeeded"
    return result(harness)


@pytest.mark.parametrize("rank", [0, 1])
async def test_the_last_state_of_every_file_is_what_is_committed(harness, session, rank):
    node = saving_nodes(session, harness.folder, 2)[rank]
    first = dict.fromkeys(["grows", "rewritten", "draft", "deleted", "file", "folder/x", "linked"], "first")
    node.save({**first, "shrinks": LARGE, "large-deleted": LARGE[1:], "back": "first"})
    (node.output / "draft").rename(node.output / "renamed")
    shutil.rmtree(node.output / "folder")
    for name in ("deleted", "large-deleted", "file", "linked", "back"):
        (node.output / name).unlink()
    last = {"grows": LARGE, "rewritten": b"again", "shrinks": b"", "file/x": b"x", "folder": LARGE[2:]}
    node.save({**last, "linked": Path("nowhere")})
    node.end({"back": "first"})

    assert await committed(harness, session) == {**last, "renamed": b"first", "back": b"first"}


async def test_writes_through_a_memory_map_are_saved_although_the_file_s_time_stays(harness, session, node):
    write(node.output, {"array": "0000"})
    with (node.output / "array").open("r+b") as file, mmap.mmap(file.fileno(), 0) as array:
        array[:2] = b"11"
        node.save()
        array[2:] = b"22"
    node.end()

    assert await committed(harness, session) == {"array": b"1122"}


async def test_a_deleted_file_stays_deleted_if_its_upload_was_unconfirmed(
    harness, session, node, monkeypatch
):
    put = sinks.put

    def lose_the_reply(*args):
        put(*args)
        raise AgentError("no reply", permanent=True)

    with monkeypatch.context() as patch, pytest.raises(AgentError):
        patch.setattr(sinks, "put", lose_the_reply)
        node.save({"scratch": "x"})
    (node.output / "scratch").unlink()
    node.end()

    assert await committed(harness, session) == {}


async def test_a_deleted_file_stays_deleted_after_a_reboot(harness, session, node):
    node.save({"scratch": "x", "model": "m"})
    (node.output / "scratch").unlink()
    node.save()

    SavingNode(node.home.root, 0, session.store).end()

    assert await committed(harness, session) == {"model": b"m"}


async def test_what_a_lost_node_sent_after_its_last_index_is_kept(harness, session, node):
    node.save({"old": "old", "rewritten": "old", "now-a-folder": LARGE, "was-a-folder/x": Path("y")})
    late = {"rewritten": b"newer", "new": b"new", "now-a-folder/x": b"x", "was-a-folder": b"file"}
    for key, data in late.items():
        session.store.write(key, data)

    restored = {item["path"] for item in Inventory.take(session.store).output_items(0)}

    assert restored == {"old", *late}
    assert await committed(harness, session) == {"old": b"old", **late}


async def test_a_late_catch_up_does_not_take_the_ending_back(session, node):
    node.end({"x": "x"})
    final = session.store.read("_state/indexes/0001/0.json")

    node.save({"y": "y"})

    assert session.store.read("_state/indexes/0001/0.json") == final


def test_a_file_is_sent_once_it_has_stopped_changing(harness, node):
    for text in ("1", "12", "123"):
        write(node.output, {"x": text})
        node.outputs.save_some(1, scan=60)
    assert "x" not in harness.stored()

    node.outputs.save_some(1, scan=60)

    assert harness.stored()["x"] == b"123"


@pytest.mark.parametrize("harness", ["folder"], indirect=True)
async def test_a_file_that_is_made_executable_after_it_was_saved_ends_up_so(harness, session, node):
    node.save({"tool": "x"})
    (node.output / "tool").chmod(0o755)
    node.end()

    await commit(session)

    assert os.access(harness.folder / "out/tool", os.X_OK)
