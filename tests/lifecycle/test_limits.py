import asyncio

import pytest

from fastgpu_airflow.lifecycle import limits
from fastgpu_airflow.lifecycle.journal import Attempt, Journal, Rental
from fastgpu_airflow.specs.job import Job
from tests.harness import GPU_TYPE, eventually

WORK = "echo partial > $FASTGPU_OUTPUT_DIR/result; echo running; sleep 600"


def rental(start, end=None):
    return Rental(0, GPU_TYPE, "zone", False, 36, "CNY", start, end)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({}, None),
        ({"max_runtime": 1000}, (1700, "max_runtime")),
        ({"max_cost": 20}, (2100, "max_cost")),
        ({"max_runtime": 1000, "max_cost": 10}, (1100, "max_cost")),
    ],
)
def test_what_earlier_attempts_and_nodes_used_counts_towards_a_limit(limit, expected):
    journal = Journal({}, "0", 0, attempts=[Attempt(1, "0", ["lost"], started=100, ended=400)])
    journal.rentals = {"lost": rental(0, 400), "new": rental(500)}
    assert limits.nearest(Job(command="true", **limit), journal, now=1000) == expected


async def test_max_runtime_ends_the_job_with_its_results_saved_and_no_controller(local):
    local.set_timing(grace=60)
    command = "trap 'echo partial > $FASTGPU_OUTPUT_DIR/result' TERM; sleep 600"
    run = local.describe(command, nodes=1, max_runtime=2)
    await local.step("launch", run)
    await eventually(lambda: b"max_runtime" in local.stored().get("_state/indexes/0001/0.json", b""))

    manifest = await local.whole(run)

    assert [attempt["outcome"] for attempt in manifest["attempts"]] == ["max_runtime"]
    assert "error: the job reached its max_runtime of 2 s" in local.lines
    assert local.stored()["result"] == b"partial\n"


async def test_no_restart_follows_once_max_runtime_is_used_up(local):
    run = local.describe(WORK, nodes=1, max_runtime=3600)
    await local.step("launch", run)
    await local.step("stop", run, 1)
    await local.step("watch", run)
    async with local.controller.session(run) as session:
        await session.record(lambda journal: setattr(journal.attempts[0], "started", 0))

    manifest = await local.whole(run)

    assert (manifest["outcome"], len(manifest["attempts"])) == ("max_runtime", 1)


async def test_max_cost_counts_what_was_spent_before_the_job_and_needs_no_controller(alibaba):
    cloud = alibaba.emulator
    cloud.market.set_price(3600, instance_type=GPU_TYPE)  # One a second.
    job = {"nodes": 1, "setup": "echo partial > $FASTGPU_OUTPUT_DIR/result"}
    await alibaba.step("stage", alibaba.describe(**job))
    cloud.clock.advance(1000)
    now = cloud.clock.now()
    budget = round(alibaba.journal().cost(now)) + 2
    run = alibaba.describe("sleep 600", max_cost=budget, **job)
    alibaba.set_timing(now=lambda: now)  # So that a slow launch does not spend the rest.
    await alibaba.step("launch", run)
    alibaba.set_timing(now=cloud.clock.now)
    await eventually(lambda: b"max_cost" in alibaba.stored().get("_state/indexes/0001/0.json", b""))

    manifest = await alibaba.whole(run)

    assert (manifest["outcome"], manifest["message"]) == (
        "max_cost",
        f"the run reached its max_cost of {budget}",
    )
    assert (alibaba.stored()["result"], cloud.leaks()) == (b"partial\n", [])
    [instance] = cloud.history
    assert manifest["cost"] == {
        "estimate": pytest.approx(instance.deleted_at - instance.created_at, abs=60),
        "currency": "CNY",
    }


async def test_max_cost_also_ends_a_setup_that_hangs(alibaba):
    alibaba.emulator.market.set_price(36, instance_type=GPU_TYPE)
    training = asyncio.create_task(alibaba.whole(alibaba.describe(nodes=1, setup=WORK, max_cost=10)))
    await alibaba.until_logged("] running")

    alibaba.emulator.clock.advance(1000)
    await training

    assert "error: the run reached its max_cost of 10" in alibaba.lines
    assert alibaba.emulator.leaks() == []


async def test_a_node_that_is_lost_after_its_lease_was_renewed_is_billed_until_then(alibaba):
    cloud = alibaba.emulator
    training = asyncio.create_task(alibaba.whole(alibaba.describe(WORK, nodes=1, max_restarts=0)))
    await alibaba.until_logged("] running")
    [instance] = cloud.instances
    for _ in range(2):
        cloud.clock.advance(5400)
        await eventually(lambda: alibaba.journal().rentals[instance.id].expires > cloud.clock.now() + 5400)

    cloud.reclaim(instance.id, notice=0)

    manifest = await training
    [node] = manifest["nodes"]
    assert manifest["cost"]["estimate"] == pytest.approx(3 * node["hourly_price"], rel=0.03)
