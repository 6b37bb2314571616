"""The parts of output files that are gone leave the store while the job runs, and no others do."""

import asyncio

import pytest

from fastgpu_airflow.agent import layout, upload
from fastgpu_airflow.lifecycle.commit import commit
from fastgpu_airflow.lifecycle.inventory import prune_parts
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
