"""Which machines a run gets."""

import asyncio

import pytest

from fastgpu_airflow.lifecycle import steps
from fastgpu_airflow.specs.errors import ConfigError, NoCapacityError
from tests.clouds.support import seconds_left
from tests.harness import GPU_TYPE

T4 = "ecs.gn6i-c4g1.xlarge"


def rented(cloud):
    return [(instance.instance_type, instance.zone, instance.spot) for instance in cloud.instances]


def by_gpus(gpus, **more):
    return {"instance_type": None, "gpus": gpus, **more}


async def test_one_call_creates_all_nodes_with_drivers_a_disk_and_an_expiry(ecs, cloud):
    await ecs.step("provision", ecs.describe())

    [call] = cloud.calls_to("RunInstances")
    assert call.params["AutoReleaseTime"]
    assert (call.params["SystemDisk.Category"], call.params["SystemDisk.Size"]) == ("cloud_essd", "200")
    assert rented(cloud) == [(GPU_TYPE, cloud.zones[0], False)] * 2
    assert [instance.host_name for instance in cloud.instances] == ["test-run-0", "test-run-1"]
    assert all(instance.image.has_gpu_driver for instance in cloud.instances)
    assert seconds_left(cloud) == pytest.approx([7200, 7200], abs=180)


async def test_provisioning_again_finds_a_cluster_longer_than_a_default_page(ecs, cloud):
    run = ecs.describe(nodes=12)
    await ecs.step("provision", run)
    await ecs.step("provision", run)

    assert len(cloud.history) == 12
    await ecs.step("release", run)
    assert cloud.leaks() == []


async def test_the_cheapest_type_of_a_list_is_taken(ecs, cloud):
    await ecs.step("provision", ecs.describe(nodes=1, cluster={"instance_type": [GPU_TYPE, T4]}))

    assert rented(cloud) == [(T4, cloud.zones[0], False)]


async def test_a_cheaper_type_that_is_sold_out_is_not_even_tried(ecs, cloud):
    cloud.market.set_stock(0, instance_type=T4)

    await ecs.step("provision", ecs.describe(nodes=1, cluster={"instance_type": [GPU_TYPE, T4]}))

    assert [call.params["InstanceType"] for call in cloud.calls_to("RunInstances")] == [GPU_TYPE]


async def test_advertised_stock_is_only_a_hint(ecs, cloud):
    cloud.market.set_stock(0, advertised=True)
    cloud.market.set_stock(1, zone=cloud.zones[0], advertised=False)

    await ecs.step("provision", ecs.describe(nodes=1))

    assert rented(cloud) == [(GPU_TYPE, cloud.zones[0], False)]
    assert len({call.params["ClientToken"] for call in cloud.calls_to("RunInstances")}) == 3


@pytest.mark.parametrize(
    ("gpus", "expected"), [("A10:4", "ecs.gn7i-4x.16xlarge"), ("a100", "ecs.gn7-c12g1.3xlarge")]
)
async def test_gpus_picks_the_cheapest_type_with_that_model_and_count(ecs, cloud, gpus, expected):
    await ecs.step("provision", ecs.describe(nodes=1, cluster=by_gpus(gpus)))

    assert [instance.instance_type for instance in cloud.instances] == [expected]


async def test_a_type_that_cannot_take_the_disk_category_is_passed_over(ecs, cloud):
    cluster = {"instance_type": [GPU_TYPE, T4], "system_disk_category": "cloud_efficiency"}

    plan = await ecs.step("prepare", ecs.describe(cluster=cluster))

    assert {offer.instance_type for offer in plan.offers} == {T4}


async def test_spot_goes_to_the_cheapest_of_the_given_zones(ecs, cloud):
    cloud.market.set_price(0.5, zone=cloud.zones[2], spot=True)
    cloud.market.set_price(0.1, zone=cloud.zones[0], spot=True)

    await ecs.step("provision", ecs.describe(nodes=1, cluster={"spot": True, "zones": cloud.zones[1:]}))

    assert rented(cloud) == [(GPU_TYPE, cloud.zones[2], True)]


async def test_the_full_price_is_paid_only_with_the_fallback(ecs, cloud):
    cloud.market.set_stock(0, spot=True)

    with pytest.raises(NoCapacityError, match="No stock"):
        await ecs.step("provision", ecs.describe(nodes=1, cluster={"spot": True}))
    assert cloud.history == []

    await ecs.step("provision", ecs.describe(nodes=1, cluster={"spot": True, "on_demand_fallback": True}))
    assert rented(cloud) == [(GPU_TYPE, cloud.zones[0], False)]


async def test_a_run_waits_for_stock_to_return(ecs, cloud):
    cloud.market.set_stock(1)

    async with ecs.controller.session(ecs.describe(cluster={"zones": cloud.zones[0]})) as session:
        waiting = asyncio.create_task(steps.when_in_stock(session, lambda: steps.provision(session)))
        await ecs.until_logged("trying again")
        assert cloud.history == []
        cloud.market.set_stock(None)
        await waiting

    assert len(cloud.history) == 2


async def test_a_spot_node_that_is_about_to_be_reclaimed_is_replaced(ecs, cloud):
    run = ecs.describe(cluster={"spot": True})
    await ecs.step("provision", run)
    doomed, survivor = cloud.instances
    cloud.reclaim(doomed.id)

    await ecs.step("provision", run)

    assert cloud.instances == [survivor, cloud.history[2]]
    assert cloud.history[2].host_name == "test-run-0"


async def test_a_custom_image_is_used(ecs, cloud):
    cloud.add_image("m-mine")

    await ecs.step("provision", ecs.describe(nodes=1, cluster={"image": "m-mine"}))

    assert [instance.image.id for instance in cloud.instances] == ["m-mine"]


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ({"instance_type": "gn7i"}, "cluster.instance_type: ECS has no type 'gn7i'"),
        (by_gpus("H100"), "cluster.gpus: ECS has no H100; it has A10, A100"),
        (by_gpus("A10:3"), "a node has 1, 2, 4, 8 A10 GPUs, not 3"),
        ({"zones": "cn-beijing-a"}, "cluster.zones: .* but no 'cn-beijing-a'"),
        ({"image": "m-absent"}, "cluster.image: .* no image 'm-absent'"),
        ({"system_disk_gib": 40}, "cluster.system_disk_gib: the image needs at least 100"),
        ({"system_disk_category": "cloud_ssd"}, "system_disk_category cloud_ssd is not sold"),
    ],
)
async def test_what_cannot_be_rented_is_refused_before_anything_is_created(ecs, cloud, cluster, message):
    with pytest.raises(ConfigError, match=message):
        await ecs.step("prepare", ecs.describe(cluster=cluster))

    assert (cloud.history, cloud.vpcs, ecs.stored()) == ([], [], {})
