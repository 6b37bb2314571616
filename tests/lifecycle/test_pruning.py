"""The parts of output files that are gone leave the store while the job runs, and no others do."""

import asyncio

import pytest

from fastgpu_airflow.agent import layout, upload
from fastgpu_airflow.lifecycle.commit import commit
from fastgpu_airflow.lifecycle.inventory import Inventory, prune_parts
from tests.harness import eventually
from tests.transfers import result, saving_nodes, write


def parts(harness):
    return {key: data for key, data in harness.stored().items() if key.startswith(layout.PARTS)}


@pytest.fixture
async def saving(local, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 4)
    async with local.controller.session(local.describe()) as session:
        yield session, *saving_nodes(session, local.folder)


async def test_only_the_parts_of_deleted_and_replaced_files_go(local, saving):
    session, node = saving
    node.save({"deleted": "ddddd", "replaced": "rrrrr", "growing": "ggggg"})
    (node.output / "deleted").unlink()
    node.save({"replaced": "RRRRRR", "growing": "ggggggg"})
    session.store.write(layout.PARTS + ".DS_Store", b"stray")

    prune_parts(session.store)

    assert sorted(parts(local).values()) == [b"RR", b"RRRR", b"ggg", b"gggg", b"stray"]


async def test_bytes_that_come_back_survive_a_late_delete_and_a_prune_ahead_of_their_index(local, saving):
    session, node = saving
    node.save({"model": "12345"})
    spent = list(parts(local))
    (node.output / "model").unlink()
    node.save()
    write(node.output, {"model": "12345"})
    node.outputs.save_all()

    session.store.delete(spent)
    prune_parts(session.store)
    node.end()
    await commit(session)

    assert result(local) == {"model": b"12345"}


async def test_the_watch_prunes_while_the_job_runs(local):
    gate = f"until test -e {local.folder}/%s; do sleep 0.05; done"
    command = f"cd $FASTGPU_OUTPUT_DIR; truncate -s 17M big; {gate % 'saved'}; rm big; {gate % 'pruned'}"
    training = asyncio.create_task(local.whole(local.describe(command, nodes=1)))
    await eventually(lambda: len(parts(local)) == 2)

    local.write({"saved": ""})
    await eventually(lambda: not parts(local))
    local.write({"pruned": ""})

    assert (await training)["outcome"] == "succeeded"


def grow(node, *texts):
    for text in texts:
        with (node.output / "log").open("a") as file:
            file.write(text)
        node.outputs.save_some(1, scan=60)


async def test_a_growing_file_leaves_only_its_end_for_after_the_job(local, saving):
    session, node = saving
    grow(node, "01", "23456", "789")
    node.outputs.write_index(1, None)
    prune_parts(session.store)
    ahead = parts(local)
    assert sorted(ahead.values()) == [b"0123", b"4567"]
    assert Inventory.take(session.store).files == {}

    node.end()

    assert [data for key, data in parts(local).items() if key not in ahead] == [b"89"]
    await commit(session)
    assert result(local) == {"log": b"0123456789"}


@pytest.mark.parametrize("last", [b"X123456789", b"0123X56789abc", b"01234567", b"01234", b""])
async def test_a_file_may_change_in_any_way_after_its_start_has_gone_ahead(local, saving, last):
    session, node = saving
    grow(node, "01", "23456789")

    node.end({"log": last})
    await commit(session)

    assert result(local) == {"log": last}


async def test_what_went_ahead_of_a_deleted_file_is_pruned(local, saving):
    session, node = saving
    grow(node, "01", "23456789")
    assert parts(local)
    (node.output / "log").unlink()
    node.save()

    prune_parts(session.store)

    assert not parts(local)


async def test_nothing_goes_ahead_of_a_file_that_is_being_rewritten(local, saving):
    _, node = saving
    node.save({"log": "0123456789"})
    saved = parts(local)
    write(node.output, {"log": ""})

    grow(node, "ab", "cdefg", "hij")

    assert parts(local) == saved
