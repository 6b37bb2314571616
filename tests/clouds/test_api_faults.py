"""Creating and deleting instances while the service misbehaves."""

import asyncio
import base64
import traceback
from urllib.parse import quote

import pytest

from fastgpu_airflow.specs.errors import ConfigError, NoCapacityError, QuotaError, TransientError
from tests.clouds.support import kill_inside_create, name_only
from tests.harness import eventually


def tokens(cloud):
    return [call.params["ClientToken"] for call in cloud.calls_to("RunInstances")]


@pytest.mark.parametrize("told", [lambda run: run, name_only], ids=["everything", "only the name"])
async def test_release_finds_nodes_whose_creator_was_killed_before_the_reply(ecs, cloud, told):
    """skypilot 4410, airflow 60903"""
    ecs.set_timing(settle=3)
    cloud.delays.unlisted = 1
    run = ecs.describe()
    await kill_inside_create(ecs, run)
    assert [bool(instance.auto_release_at) for instance in cloud.instances] == [True, True]

    await ecs.step("release", told(run))

    assert [instance.end_reason for instance in cloud.history] == ["deleted", "deleted"]


async def test_a_step_that_takes_over_waits_for_unlisted_nodes_instead_of_creating_more(ecs, cloud):
    ecs.set_timing(settle=30)
    cloud.delays.unlisted = 62
    run = ecs.describe()
    await kill_inside_create(ecs, run)
    cloud.clock.advance(61)  # A later expiry makes it another request, with another token.

    await ecs.step("provision", run)

    assert len(cloud.history) == 2


async def test_release_keeps_trying_until_the_nodes_are_gone(ecs, cloud):
    """dstack 1551"""
    run = ecs.describe()
    await ecs.step("provision", run)
    ecs.set_timing(retry=0.2)
    cloud.faults.fail("DeleteInstances", "InternalError", times=None)
    releasing = asyncio.create_task(ecs.step("release", run))
    await eventually(lambda: len(cloud.calls_to("DeleteInstances")) > 20)
    assert not releasing.done()

    cloud.faults.clear()
    await releasing

    assert cloud.leaks() == []


async def test_release_is_red_while_deletes_never_work(ecs, cloud):
    """dstack 1551"""
    run = ecs.describe(nodes=1)
    await ecs.step("provision", run)
    ecs.set_timing(retry=0.1, delete=0.3)
    cloud.faults.fail("DeleteInstances", "InternalError", times=None)

    with pytest.raises(TransientError, match=f"not taken effect on {cloud.instances[0].id}.*InternalError"):
        await ecs.step("release", run)


async def test_release_outlasts_the_refusal_of_early_deletion_and_the_lingering_after(ecs, cloud):
    cloud.delays.undeletable = cloud.delays.lingering = 600
    run = ecs.describe()
    await ecs.step("provision", run)
    releasing = asyncio.create_task(ecs.step("release", run))
    await eventually(lambda: len(cloud.calls_to("DeleteInstances")) > 3)
    cloud.clock.advance(700)
    await eventually(lambda: not cloud.instances)
    listings = len(cloud.calls_to("DescribeInstances"))
    await eventually(lambda: len(cloud.calls_to("DescribeInstances")) > listings + 3)
    assert not releasing.done()

    cloud.clock.advance(700)
    await releasing


async def test_one_locked_instance_keeps_no_other_running(ecs, cloud):
    run = ecs.describe(nodes=3)
    await ecs.step("provision", run)
    locked = cloud.instances[0]
    locked.locks.append("security")

    with pytest.raises(ConfigError, match="InstanceLockedForSecurity"):
        await ecs.step("release", run)

    assert cloud.instances == [locked]


@pytest.mark.parametrize("told", [lambda run: run, name_only], ids=["everything", "only the name"])
async def test_an_identity_that_may_not_list_never_gives_a_green_release(ecs, cloud, told):
    run = ecs.describe()
    await ecs.step("provision", run)
    cloud.faults.deny("DescribeInstances")

    with pytest.raises(ConfigError, match=r"DescribeInstances failed with Forbidden\.RAM"):
        await ecs.step("release", told(run))


async def test_a_zone_that_delivers_one_node_of_two_is_left_for_another(ecs, cloud):
    """skypilot 656"""
    cloud.market.set_stock(2, zone=cloud.zones[0])
    cloud.delays.unlisted = cloud.delays.pending = cloud.delays.lingering = 0
    cloud.faults.spoil_next(vanishes=True)
    run = ecs.describe()
    await ecs.step("provision", run)
    await eventually(lambda: cloud.history[0].end_reason == "vanished")

    await ecs.step("provision", run)

    assert [instance.zone for instance in cloud.instances] == [cloud.zones[1]] * 2


async def test_half_a_cluster_is_not_kept_when_the_rest_cannot_be_had(ecs, cloud):
    run = ecs.describe()
    await ecs.step("provision", run)
    cloud.market.set_stock(0)
    cloud.reclaim(cloud.instances[0].id, notice=0)

    with pytest.raises(NoCapacityError):
        await ecs.step("provision", run)

    assert cloud.leaks() == []


async def test_a_create_call_that_times_out_after_taking_effect_is_not_doubled(ecs, cloud):
    """skypilot 656"""
    run = ecs.describe()
    ecs.set_timing(retry=0.3)
    cloud.faults.drop_reply("RunInstances", times=None)
    with pytest.raises(TransientError, match="RunInstances"):
        await ecs.step("provision", run)
    cloud.faults.clear()
    cloud.clock.advance(300)

    await ecs.step("provision", run)

    assert [instance.zone for instance in cloud.history] == [cloud.zones[0]] * 2


async def test_a_lost_reply_is_asked_for_again_with_the_same_token_and_parameters(ecs, cloud):
    ecs.set_timing(retry=60)
    cloud.delays.token_processing = 100
    cloud.faults.drop_reply("RunInstances")
    provisioning = asyncio.create_task(ecs.step("provision", ecs.describe()))
    await eventually(lambda: len(tokens(cloud)) > 2)  # The replays get IdempotentProcessing.
    cloud.clock.advance(120)

    await provisioning

    assert (len(set(tokens(cloud))), len(cloud.history)) == (1, 2)


async def test_throttling_is_waited_out_with_the_same_token(ecs, cloud):
    ecs.set_timing(retry=60)
    cloud.faults.throttle("RunInstances", seconds=60)
    provisioning = asyncio.create_task(ecs.step("provision", ecs.describe()))
    await eventually(lambda: len(tokens(cloud)) > 2)
    cloud.clock.advance(60)

    await provisioning

    assert (len(set(tokens(cloud))), len(cloud.history)) == (1, 2)


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("QuotaExceed.ElasticQuota", QuotaError, "Quota Center"),
        ("InvalidAccountStatus.NotEnoughBalance", ConfigError, "Top up"),
        ("Forbidden.RAM", ConfigError, "RAM policy"),
        ("Forbidden.RiskControl", ConfigError, "verification"),
    ],
)
async def test_what_needs_a_person_fails_at_once_with_advice(ecs, cloud, code, kind, advice):
    cloud.faults.fail("RunInstances", code, times=None)

    with pytest.raises(kind, match=f"{code}.*{advice}"):
        await ecs.step("provision", ecs.describe(cluster={"zones": cloud.zones[0]}))

    assert len(tokens(cloud)) == 1


async def test_a_shortage_does_not_hide_a_quota(ecs, cloud):
    cloud.market.set_stock(0)
    cloud.faults.fail("RunInstances", "QuotaExceed.ElasticQuota")

    with pytest.raises(NoCapacityError, match="Quota Center"):
        await ecs.step("provision", ecs.describe())


async def test_the_permissions_that_release_needs_are_checked_before_renting(ecs, cloud):
    cloud.faults.deny("DeleteInstances", "StopInstances")

    with pytest.raises(ConfigError, match=r"must also allow ecs:DeleteInstances, ecs:StopInstances$"):
        await ecs.step("prepare", ecs.describe())


async def test_an_error_about_a_lost_connection_holds_no_user_data_or_key(ecs, cloud):
    ecs.set_timing(retry=0)
    cloud.faults.drop_reply("RunInstances", times=None)

    with pytest.raises(TransientError, match="RunInstances got no valid answer") as caught:
        await ecs.step("provision", ecs.describe())

    shown = "".join(traceback.format_exception(caught.value)) + ecs.text
    user_data = base64.b64encode(cloud.history[0].user_data).decode()
    for secret in (user_data[:40], quote(user_data[:40]), cloud.connection_extra()["access_key_secret"]):
        assert secret not in shown


async def test_an_endpoint_that_does_not_resolve_is_reported_without_retries(ecs, monkeypatch):
    monkeypatch.setenv("FASTGPU_ECS_ENDPOINT", "http://misspelt.invalid")  # The tests' resolver refuses it.
    ecs.set_timing(retry=3600)

    with pytest.raises(TransientError, match=r"misspelt\.invalid was not found; check the region"):
        await ecs.step("prepare", ecs.describe())
