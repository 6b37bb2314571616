"""Each byte leaves the store once per cluster, and nodes start on it as they answer."""

import asyncio
import os
import random
import signal
import threading
from pathlib import Path

import pytest

from fastgpu_airflow.agent.pieces import PIECE_BYTES
from fastgpu_airflow.lifecycle import ahead, batches
from fastgpu_airflow.lifecycle.fleet import Fleet
from tests.clouds.support import cancel
from tests.harness import eventually
from tests.transfers import open_harness, read

DATA = {"data": "oss://demo/data/"}


@pytest.fixture
def harness(request):
    return open_harness(request, "oss")


def seed(harness, small=40):
    draw = random.Random(1)
    files = {f"d{n % 3}/{n}": draw.randbytes(draw.choice([0, 1, 30_000])) for n in range(small)}
    files["large"] = draw.randbytes(2 * PIECE_BYTES + 7)
    for path, content in files.items():
        harness.emulator.bucket().put(f"data/{path}", content)
    return files


def served(harness, prefix="data/"):
    requests = harness.emulator.oss.requests
    return sum(r.bytes_moved for r in requests if r.operation == "GetObject" and r.key.startswith(prefix))


def size(files):
    return sum(map(len, files.values()))


def home(rank):
    return Path(os.environ["FASTGPU_HOME"], f"test-run-{rank}")


def copies(nodes):
    return [read(home(rank) / "inputs/data") for rank in range(nodes)]


async def lose(harness, run, rank):
    async with harness.controller.session(run) as session:
        await session.delete([node for node in await session.fleet.nodes() if node.rank == rank])


async def test_all_nodes_get_every_file_for_one_download(harness, monkeypatch):
    monkeypatch.setattr(batches, "_ITEMS", 7)
    files = seed(harness)

    await harness.step("stage", harness.describe(nodes=3, inputs=DATA))

    assert copies(3) == [files] * 3
    assert served(harness) == size(files)


async def test_a_piece_that_the_store_damaged_spreads_to_no_node(harness):
    files = seed(harness, small=3)
    fault = harness.emulator.oss.faults.corrupt(operation="GetObject", prefix="data/large")

    await harness.step("stage", harness.describe(nodes=3, inputs=DATA))

    assert (copies(3), fault.hits) == ([files] * 3, 1)


async def test_when_a_peer_dies_its_share_comes_from_the_store(harness, monkeypatch):
    monkeypatch.setattr(ahead, "LONGEST_SECONDS", 90)
    monkeypatch.setattr(ahead, "_HAND_OVER_SECONDS", 0)
    files, gate = seed(harness), threading.Event()
    held = harness.emulator.oss.faults.hold(
        lambda: gate.wait(90), operation="GetObject", prefix="data/large", times=3
    )
    await harness.step("provision", harness.describe(nodes=3, inputs=DATA), ["stage"])
    await eventually(lambda: held.hits == 3)

    os.kill(int((home(2) / "agent.lock").read_text()), signal.SIGKILL)
    gate.set()

    await eventually(lambda: copies(2) == [files] * 2)


async def test_a_replacement_gets_inputs_from_survivors_unless_their_job_changed_them(harness):
    files = seed(harness)
    harness.emulator.bucket().put("data/edited", b"as stored")
    script = """
        if [ $FASTGPU_ATTEMPT = 1 ]; then echo edit > $FASTGPU_INPUT_DIR/data/edited; echo ready; sleep 99; fi
    """
    run = harness.describe(script, nodes=3, inputs=DATA)
    await harness.step("launch", run)
    training = asyncio.create_task(harness.step("watch", run))
    await harness.until_logged("] ready", times=3)
    await cancel(training)
    before = served(harness)

    await lose(harness, run, 2)
    await harness.step("watch", run)
    await harness.step("launch", run)

    assert copies(3)[1:] == [{**files, "edited": b"edit\n"}, {**files, "edited": b"as stored"}]
    assert served(harness) - before == len(b"as stored")


async def test_a_checkpoint_is_restored_to_all_nodes_for_one_download(harness):
    script = """
        cd $FASTGPU_CHECKPOINT_DIR
        if [ $FASTGPU_ATTEMPT = 2 ]; then cat model | wc -c; exit; fi
        if [ $FASTGPU_NODE_RANK = 0 ]; then head -c 100000 /dev/urandom > model; fi
        sleep 99
    """
    run = harness.describe(script, nodes=3)
    training = asyncio.create_task(harness.step("train", run))
    await eventually(lambda: "_state/run.json" in harness.stored() and harness.journal().cuts)
    await cancel(training)

    await lose(harness, run, 0)
    await harness.step("train", run)

    requests = [r for r in harness.emulator.oss.requests if r.operation == "GetObject"]
    assert harness.text.count("] 100000") == 3
    assert [r.bytes_moved for r in requests].count(100_000) == 1


async def test_a_node_stages_and_sets_up_while_another_has_yet_to_answer(harness, monkeypatch):
    files, ask, answers = seed(harness), Fleet.ask, asyncio.Event()

    async def late(fleet, node, op, **args):
        if node.rank == 1:
            await answers.wait()
        return await ask(fleet, node, op, **args)

    monkeypatch.setattr(Fleet, "ask", late)
    harness.write({"src/a": "a"})
    run = harness.describe(inputs=DATA, code="src", setup="echo set up with $(cat a)")
    staging = asyncio.create_task(harness.step("stage", run))

    await harness.until_logged("[setup-node0] set up with a")
    await eventually(lambda: served(harness))
    answers.set()
    await staging

    assert (copies(2), served(harness)) == ([files] * 2, size(files))


async def test_urls_that_run_out_half_way_are_signed_again_within_the_step(harness):
    files = seed(harness)
    faults = harness.emulator.oss.faults
    faults.hold(
        lambda: _until(lambda: served(harness, "data/d") > 100_000),
        operation="GetObject",
        prefix="data/large",
    )
    expired = faults.fail("SecurityTokenExpired", 403, operation="GetObject", prefix="data/large")

    await harness.step("stage", harness.describe(nodes=1, inputs=DATA))

    assert (copies(1), expired.hits) == ([files], 1)


def _until(condition):
    asyncio.run(eventually(condition))
