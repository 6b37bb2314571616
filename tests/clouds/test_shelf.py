"""Kept clusters on ECS: what is billed, what fits, races and kills."""

import asyncio
import itertools
import threading

import pytest

from fastgpu_airflow.cli.main import main
from fastgpu_airflow.clouds.alibaba.shelf import CLAIM_SECONDS
from fastgpu_airflow.clouds.keys import ClusterKeys
from fastgpu_airflow.lifecycle.reap import reap
from fastgpu_airflow.specs.errors import ConfigError, UnreachableError
from tests.clouds.support import (
    billing,
    instant,
    kept_run,
    nodes_of,
    pretend_to_train,
    seconds_left,
    survives,
)

HOUR, DAY = 3600, 86400
STOPPED, RUNNING = ("Stopped", "StopCharging"), ("Running", "Not-applicable")


@pytest.fixture(autouse=True)
def _instant(ecs, monkeypatch):
    instant(ecs, monkeypatch)


async def use(ecs, name, **fields):
    """A whole run. Returns the ids of its nodes."""
    run = kept_run(ecs, name, **fields)
    await pretend_to_train(ecs, run)
    ids = await ids_of(ecs, run)
    await ecs.step("release", run)
    return ids


async def ids_of(ecs, run):
    return {node.id for node in await nodes_of(ecs, run)}


def alive(cloud):
    return {instance.id for instance in cloud.instances}


def lasts(cloud, seconds):
    return seconds_left(cloud) == [pytest.approx(seconds, abs=120)] * len(cloud.instances)


async def has_ended(run):
    return True


async def test_kept_nodes_are_stopped_until_the_next_run_and_expire_without_one(ecs, cloud):
    ids = await use(ecs, "first")
    assert billing(cloud) == [STOPPED] * 2 and lasts(cloud, 3 * DAY)
    assert "400 GiB, are still billed" in ecs.text
    assert await reap(ecs.controller, "tests", has_ended) == []

    second = kept_run(ecs, "second", cluster={"keep": "5h"})
    await ecs.step("provision", second)
    assert await ids_of(ecs, second) == ids
    assert billing(cloud) == [RUNNING] * 2 and lasts(cloud, 2 * HOUR)

    await ecs.step("release", second)
    cloud.clock.advance(5 * HOUR + 120)
    assert [instance.end_reason for instance in cloud.history] == ["expired"] * 2


async def test_nodes_that_keep_running_say_what_they_cost_and_no_run_pays_for_the_wait(ecs, cloud):
    ids = await use(ecs, "first", cluster={"keep_running": True})
    assert billing(cloud) == [RUNNING] * 2 and lasts(cloud, HOUR)
    cloud.clock.advance(HOUR / 2)

    second = kept_run(ecs, "second")
    await ecs.step("provision", second)
    cloud.clock.advance(HOUR / 4)

    journal = ecs.journal()
    hourly = sum(rental.hourly_price for rental in journal.rentals.values())
    assert journal.rentals.keys() == ids
    assert journal.cost(cloud.clock.now()) == pytest.approx(hourly / 4, rel=0.1)
    assert f"That costs {hourly:.2f} CNY an hour" in ecs.text


@pytest.mark.parametrize(
    "change", [{"instance_type": "ecs.gn6i-c4g1.xlarge"}, {"spot": True}, {"system_disk_gib": 300}]
)
async def test_nodes_that_no_longer_fit_are_deleted(ecs, cloud, change):
    old = await use(ecs, "first", nodes=1)
    new = await use(ecs, "second", nodes=1, cluster=change)

    assert alive(cloud) == new != old


async def test_a_node_that_admits_other_addresses_does_not_fit(ecs, cloud, monkeypatch):
    old = await use(ecs, "first", nodes=1)
    monkeypatch.setenv("FASTGPU_ALLOWED_CIDRS", "127.0.0.0/9")

    assert await use(ecs, "second", nodes=1) == alive(cloud) != old


async def test_a_larger_run_rents_only_the_missing_ranks(ecs, cloud):
    old = await use(ecs, "first", nodes=1)

    assert await use(ecs, "second", nodes=3) > old
    assert sorted(instance.host_name for instance in cloud.history) == ["team-0", "team-1", "team-2"]


async def test_without_stock_to_start_them_the_run_rents_elsewhere(ecs, cloud):
    old = await use(ecs, "first")
    cloud.market.set_stock(0, zone=cloud.instances[0].zone)

    assert (await use(ecs, "second")).isdisjoint(old)
    assert alive(cloud).isdisjoint(old)


@pytest.mark.parametrize("obstacle", ["clear", "StopInstances", "UntagResources"])
async def test_nodes_that_cannot_be_kept_are_deleted(ecs, cloud, obstacle):
    if obstacle == "clear":
        ClusterKeys.clear.side_effect = UnreachableError("silent")
    else:
        cloud.faults.deny(obstacle)

    await use(ecs, "first")

    assert cloud.instances == []
    assert "Could not" in ecs.text


async def test_the_permission_to_untag_is_checked_first(ecs, cloud):
    cloud.faults.deny("UntagResources")
    await ecs.step("prepare", ecs.describe())
    with pytest.raises(ConfigError, match="ecs:UntagResources"):
        await ecs.step("prepare", kept_run(ecs, "first"))


async def test_parked_nodes_and_another_deployments_are_not_adopted(ecs, cloud):
    theirs = kept_run(ecs, "theirs", nodes=1)
    theirs = theirs.model_copy(update={"origin": theirs.origin.model_copy(update={"deployment": "other"})})
    await ecs.step("provision", theirs)
    await ecs.step("release", theirs)
    parked = kept_run(ecs, "parked", nodes=1)
    await pretend_to_train(ecs, parked)
    async with ecs.controller.session(parked) as session:
        await session.fleet.park(await session.fleet.nodes())

    await use(ecs, "third", nodes=1)
    assert len(cloud.instances) == 3

    assert await asyncio.to_thread(main, ["drop", "team"]) == 0
    assert alive(cloud) == await ids_of(ecs, parked) != set()


async def test_runs_that_claim_at_the_same_moment_never_share_a_node(ecs, cloud):
    await use(ecs, "first")
    runs = [kept_run(ecs, name) for name in ("one", "two")]
    both_have_listed = threading.Barrier(2, timeout=30)
    cloud.faults.before("TagResources", lambda _: both_have_listed.wait(), times=2)
    handed_over = []
    cloud.faults.after("TagResources", lambda call: handed_over.extend(handovers(call)), times=None)

    await asyncio.gather(*(ecs.step("provision", run) for run in runs))

    one, two = [await ids_of(ecs, run) for run in runs]
    assert len(one) == len(two) == 2 and one.isdisjoint(two)
    assert len(handed_over) == len(set(handed_over))


def handovers(call):
    return call.params.strings("ResourceId", 50) if "fastgpu-cluster" in call.params.values() else []


async def test_the_claim_of_a_dead_run_holds_for_a_while_and_then_lapses(ecs, cloud):
    old = await use(ecs, "first", nodes=1)
    assert not await survives(ecs.step("provision", kept_run(ecs, "dead", nodes=1)), changes=1)

    early = kept_run(ecs, "early", nodes=1)
    await ecs.step("provision", early)
    assert await ids_of(ecs, early) != old

    cloud.clock.advance(CLAIM_SECONDS + 1)
    assert await use(ecs, "late", nodes=1) == old


async def test_a_kill_after_any_change_loses_and_leaks_no_node(ecs, cloud):
    ids = await use(ecs, "first")
    for changes in itertools.count(1):
        run, survived = kept_run(ecs, f"run-{changes}"), []
        for step, state, seconds in (("provision", RUNNING, 2 * HOUR), ("release", STOPPED, 3 * DAY)):
            survived.append(await survives(ecs.step(step, run), changes))
            running = (
                left for left, now in zip(seconds_left(cloud), billing(cloud), strict=True) if now == RUNNING
            )
            assert max(running, default=0) < 2 * HOUR + 120
            await (ecs.step(step, run) if step == "release" else pretend_to_train(ecs, run))
            assert alive(cloud) == ids
            assert billing(cloud) == [state] * 2 and lasts(cloud, seconds)
        if all(survived):
            break
    assert changes > 6
