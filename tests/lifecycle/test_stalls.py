import asyncio
import sys

import pytest

from fastgpu_airflow.lifecycle.fleet import Fleet
from tests.harness import eventually

HANG = """
import os, time
def wait_for_a_peer():
    open(os.environ["READY"] + os.environ["FASTGPU_NODE_RANK"], "w").close()
    time.sleep(600)
if os.environ["FASTGPU_ATTEMPT"] == "1":
    wait_for_a_peer()
"""


@pytest.mark.parametrize(("max_restarts", "outcomes"), [(0, ["stalled"]), (1, ["stalled", "succeeded"])])
async def test_a_stalled_job_shows_every_node_s_stack_and_is_restarted_or_failed(
    local, max_restarts, outcomes
):
    local.set_timing(grace=60)
    local.write({"src/hang.py": HANG})
    job = {"code": "src", "env": {"READY": f"{local.folder}/ready"}, "max_restarts": max_restarts}
    run = local.describe(f"{sys.executable} hang.py", stall_timeout=0.5, **job)
    await local.step("launch", run)
    await eventually(lambda: len(list(local.folder.glob("ready*"))) == 2)
    await local.step("watch", run)

    manifest = await local.whole(local.describe(f"{sys.executable} hang.py", **job))

    assert [attempt["outcome"] for attempt in manifest["attempts"]] == outcomes
    heading, *lines = manifest["attempts"][0]["message"].split("\n  ")
    assert heading == "the job neither logged nor wrote a file for 0.5 s"
    assert [line.split()[0] for line in lines if "in wait_for_a_peer" in line] == ["[node0]", "[node1]"]


async def test_progress_on_one_node_counts_for_all(local, monkeypatch):
    answers, ask = {0: [], 1: []}, Fleet.ask

    async def noting(fleet, node, op, **args):
        answer = await ask(fleet, node, op, **args)
        if op == "idle":
            answers[node.rank].append(answer["seconds"])
        return answer

    monkeypatch.setattr(Fleet, "ask", noting)
    step = "test $FASTGPU_NODE_RANK = 0 || touch $FASTGPU_OUTPUT_DIR/step"
    command = f"until test -e {local.folder}/gate; do {step}; sleep 0.05; done"
    training = asyncio.create_task(local.whole(local.describe(command, stall_timeout=3, max_restarts=0)))
    await eventually(lambda: max(answers[0], default=0) > 3 or training.done())
    local.write({"gate": ""})

    assert (await training)["outcome"] == "succeeded"


async def test_a_silent_job_is_never_taken_for_stalled_by_default(local):
    """airflow 29282"""
    backdate = 'touch -d "1 year ago" $FASTGPU_OUTPUT_DIR/../logs/*/*'
    run = local.describe(f"{backdate}; sleep 1.5", nodes=1, max_restarts=0)

    assert (await local.whole(run))["outcome"] == "succeeded"
