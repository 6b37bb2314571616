"""Baked images on ECS: when they are made, used and pruned."""

import asyncio
import itertools

import pytest

from fastgpu_airflow.cli.main import main
from fastgpu_airflow.clouds.base import Image
from fastgpu_airflow.lifecycle import baking
from fastgpu_airflow.lifecycle.reap import reap
from fastgpu_airflow.specs.errors import ConfigError
from tests.clouds.support import billing, instant, kept_run, pretend_to_train, seconds_left, survives
from tests.testing.account import Account

HOUR, DAY = 3600, 86400


@pytest.fixture(autouse=True)
def _instant(ecs, monkeypatch):
    instant(ecs, monkeypatch)


def baking_run(ecs, name, setup="make", nodes=1, **cluster):
    return kept_run(ecs, name, setup=setup, nodes=nodes, cluster={"name": None, "bake": True, **cluster})


async def use(ecs, name, **fields):
    """A whole run. Returns whether it booted from a baked image."""
    run = baking_run(ecs, name, **fields)
    await pretend_to_train(ecs, run)
    await ecs.step("release", run)
    return ecs.emulator.history[-1].image.owner == "self"


async def has_ended(run):
    return True


async def test_no_gpu_is_billed_for_baking_and_the_node_goes_once_the_image_is_made(ecs, cloud):
    cloud.delays.imaging = HOUR
    await use(ecs, "first", nodes=2)
    assert billing(cloud) == [("Stopped", "StopCharging")]
    assert seconds_left(cloud) == [pytest.approx(3 * HOUR, abs=120)]
    assert "storage is billed" in ecs.text

    cloud.clock.advance(HOUR / 2)
    assert not await use(ecs, "too-early")
    assert (len(cloud.instances), len(cloud.images)) == (1, 1)

    cloud.clock.advance(HOUR)
    assert await use(ecs, "later")
    assert (len(cloud.instances), len(cloud.images)) == (0, 1)


@pytest.mark.parametrize(
    "change", [{"setup": "make all"}, {"instance_type": "ecs.gn6i-c4g1.xlarge"}, {"system_disk_gib": 150}]
)
async def test_another_setup_type_or_disk_gets_another_image(ecs, cloud, change):
    await use(ecs, "first")

    assert not await use(ecs, "second", **change)
    assert len(cloud.images) == 2


async def test_nothing_is_baked_without_a_setup_that_succeeded(ecs, cloud):
    await use(ecs, "first", setup=None)
    never_started = baking_run(ecs, "second")
    await ecs.step("provision", never_started)
    await ecs.step("release", never_started)

    assert cloud.leaks() == []


@pytest.mark.parametrize("action", ["CreateImage", "StopInstances", "DescribeImages"])
async def test_a_bake_that_fails_fails_no_release_and_leaves_no_gpu_billed(ecs, cloud, action):
    run = baking_run(ecs, "first")
    await pretend_to_train(ecs, run)
    cloud.faults.deny(action)

    await ecs.step("release", run)

    assert "Could not" in ecs.text
    assert cloud.leaks() == []


@pytest.mark.parametrize("action", ["CreateImage", "DeleteImage", "DeleteSnapshot"])
async def test_permissions_are_checked_first(ecs, cloud, action):
    cloud.faults.deny(action)
    with pytest.raises(ConfigError, match=f"allow ecs:{action}$"):
        await ecs.step("prepare", baking_run(ecs, "first"))


async def test_a_kept_cluster_never_adopts_the_node_that_lost_its_keys_for_baking(ecs, cloud):
    for changes in itertools.count(1):
        run = kept_run(ecs, f"run-{changes}", setup=f"make {changes}", nodes=1, cluster={"bake": True})
        await pretend_to_train(ecs, run)
        [source] = [instance for instance in cloud.instances if instance.state == "Running"]
        assert source is cloud.history[-1] and len(cloud.history) == changes
        survived = await survives(ecs.step("release", run), changes)
        await ecs.step("release", run)
        assert all(state == ("Stopped", "StopCharging") for state in billing(cloud))
        if survived:
            break
    assert changes > 5


async def test_the_reaper_prunes_our_unused_images_with_their_snapshots_even_if_killed(ecs, cloud):
    await use(ecs, "old", setup="old")
    await use(ecs, "used", setup="used")
    old, used = cloud.images
    tags = [{"Key": key, "Value": value} for key, value in old.tags.items()]
    Account(cloud).ecs("CreateImage", InstanceId=cloud.instances[0].id, ImageName="copy", Tag=tags)
    cloud.clock.advance(10 * DAY)
    assert await use(ecs, "again", setup="used")
    cloud.clock.advance(5 * DAY)

    await reap(ecs.controller, "another", has_ended)
    assert len(cloud.images) == 3
    assert not await survives(reap(ecs.controller, "tests", has_ended), changes=2)
    assert (len(cloud.images), len(cloud.snapshots)) == (2, 3)
    await reap(ecs.controller, "tests", has_ended)

    assert [image.name for image in cloud.images] == [used.name, "copy"]
    assert [snapshot.id for snapshot in cloud.snapshots] == [image.snapshot_id for image in cloud.images]


async def test_the_reaper_comes_back_for_the_snapshot_of_the_last_image(ecs, cloud):
    await use(ecs, "only")
    cloud.clock.advance(15 * DAY)
    assert not await survives(reap(ecs.controller, "tests", has_ended), changes=2)
    assert (len(cloud.images), len(cloud.snapshots)) == (0, 1)

    await reap(ecs.controller, "tests", has_ended)

    assert cloud.leaks() == []


async def test_drop_leaves_nothing_billed(ecs, cloud):
    await use(ecs, "first")
    assert len(cloud.leaks()) == 2

    assert await asyncio.to_thread(main, ["drop", "--images"]) == 0

    assert (cloud.leaks(), cloud.images) == ([], [])


def test_images_are_outdated_by_count_disuse_and_failure():
    def outdated(*hours_unused, others=()):
        images = [Image(str(hours), "", -hours * HOUR, True, False) for hours in hours_unused]
        return [image.id for image in baking.outdated([*images, *others], now=0)]

    assert outdated(7, 2, 3, 4, 5, 6) == ["7"]
    assert outdated(0.1, 0.2, 0.3, 0.4, 0.5, 0.6) == []
    assert outdated(14 * 24 - 1, 14 * 24 + 1) == ["337"]
    assert outdated(others=[Image("failed", "", 0, False, False), Image("slow", "", 0, False, True)]) == [
        "failed"
    ]
