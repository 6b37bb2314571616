"""Nodes that hold the only copy of a result are stopped, not deleted."""

import dataclasses
import os
import signal
from unittest.mock import Mock

import pytest

from fastgpu_airflow.clouds.local import home_folder
from fastgpu_airflow.lifecycle import fleet, release
from fastgpu_airflow.specs.errors import ConfigError, ResultsAtRiskError, TrainingFailedError
from tests.clouds.support import billing, name_only, nodes_of, seconds_left, unsaved_result, without_machines
from tests.harness import eventually

DAY = 86400
PARKED = ("Stopped", "StopCharging")


@pytest.mark.parametrize("told", [lambda run: run, name_only], ids=["everything", "only the name"])
async def test_an_outage_parks_the_nodes_and_a_later_release_recovers_everything(alibaba, emulator, told):
    run = await unsaved_result(alibaba, emulator.oss.faults.outage, nodes=2, cluster={"keep_unsaved": "5d"})

    with pytest.raises(ResultsAtRiskError, match=r"2 node.* only copy.* 5 day.*rescue oss://demo/run/"):
        await alibaba.step("release", told(run))

    assert billing(emulator) == [PARKED] * 2
    assert seconds_left(emulator) == pytest.approx([5 * DAY] * 2, abs=300)
    emulator.clock.advance(4 * DAY)
    emulator.oss.faults.clear()
    alibaba.set_timing(retry=10)

    manifest = await alibaba.step("release", told(run))

    assert manifest["outcome"] == "succeeded"
    assert [alibaba.stored()[f"model-{rank}"] for rank in (0, 1)] == [b"weights\n"] * 2
    assert emulator.leaks() == []


async def test_denied_uploads_park_the_nodes_for_the_full_time_again_after_each_try(alibaba, emulator):
    run = await unsaved_result(alibaba, lambda: emulator.oss.faults.deny("PostObject"))
    with pytest.raises(ResultsAtRiskError, match="cannot save its results"):
        await alibaba.step("release", run)
    emulator.clock.advance(2 * DAY)
    emulator.oss.faults.clear()
    emulator.market.set_stock(0)

    with pytest.raises(ResultsAtRiskError, match=r"OperationDenied\.NoStock"):
        await alibaba.step("release", run)

    assert billing(emulator) == [PARKED]
    assert seconds_left(emulator) == pytest.approx([3 * DAY], abs=300)
    emulator.clock.advance(3 * DAY + 300)
    assert emulator.leaks() == []


async def test_a_node_that_the_watch_gave_up_on_is_parked_when_no_restart_follows(alibaba, emulator):
    run = await unsaved_result(
        alibaba, lambda: emulator.oss.faults.deny("PostObject"), max_restarts=0, run={"eager": True}
    )
    [instance] = emulator.instances
    emulator.cut_link(instance.id)
    alibaba.set_timing(unreachable=0.3)
    await alibaba.step("watch", run)
    with pytest.raises(TrainingFailedError, match="max_restarts"):
        await alibaba.step("launch", run)

    with pytest.raises(ResultsAtRiskError, match="does not answer"):
        await alibaba.step("release", run)

    assert billing(emulator) == [PARKED]
    emulator.oss.faults.clear()
    alibaba.set_timing(unreachable=60, retry=10)
    await alibaba.step("release", run)
    assert (alibaba.stored()["model-0"], emulator.leaks()) == (b"weights\n", [])


async def test_a_silent_node_is_parked_by_a_release_that_knows_only_the_name(alibaba, emulator):
    run = alibaba.describe("sleep 600", nodes=1)
    await alibaba.step("launch", run)
    emulator.cut_link(emulator.instances[0].id)
    alibaba.set_timing(unreachable=0.3)

    with pytest.raises(ResultsAtRiskError, match="does not answer"):
        await alibaba.step("release", name_only(run))

    assert billing(emulator) == [PARKED]


async def test_a_node_that_shut_itself_down_is_parked_without_its_charges(alibaba, emulator):
    run = alibaba.describe("sleep 600", nodes=1)
    await alibaba.step("launch", run)
    emulator.instances[0].run("(sleep 0.2; shutdown now) > /dev/null 2>&1 &")
    await eventually(lambda: billing(emulator) == [("Stopped", "KeepCharging")])
    alibaba.set_timing(retry=0.3)

    with emulator.oss.faults.outage(), pytest.raises(ResultsAtRiskError):
        await alibaba.step("release", run)

    assert billing(emulator) == [PARKED]


async def test_parked_nodes_that_train_again_get_an_ordinary_lease(alibaba, emulator):
    run = alibaba.describe("echo begun; sleep 600", nodes=1)
    await alibaba.step("launch", run)
    alibaba.set_timing(retry=0.3)
    with emulator.oss.faults.outage(), pytest.raises(ResultsAtRiskError):
        await alibaba.step("release", run)
    alibaba.set_timing(retry=10)

    await alibaba.step("watch", run)
    assert await alibaba.step("launch", run) == 2

    assert seconds_left(emulator) == pytest.approx([7200], abs=300)


class TestOnceAJobHasStarted:
    """On instances that exist only in the API, marked as a launch would mark them."""

    @pytest.fixture
    async def ecs(self, tmp_path, api_emulator, monkeypatch):
        harness = without_machines(tmp_path, api_emulator, monkeypatch)
        await harness.step("provision", harness.describe())
        await eventually(lambda: all(instance.ready_at for instance in api_emulator.instances))
        async with harness.controller.session(harness.describe()) as session:
            await session.cloud.mark_holding_results((await session.fleet.nodes())[1:])
        harness.set_timing(retry=0.3)
        return harness

    async def test_a_bug_parks_the_node_with_results_and_deletes_the_other(self, ecs, monkeypatch):
        monkeypatch.setattr(release, "conclude", Mock(side_effect=KeyError("bug")))

        with pytest.raises(ResultsAtRiskError, match="bug"):
            await ecs.step("release", ecs.describe())

        assert billing(ecs.emulator) == [PARKED]

    async def test_an_output_that_another_run_has_taken_parks_the_node(self, ecs):
        journal = ecs.journal()
        journal.run["name"] = "other"
        ecs.emulator.bucket().put("run/_state/run.json", journal.encode())

        with pytest.raises(ResultsAtRiskError, match="in use by the run other"):
            await ecs.step("release", ecs.describe())

        assert billing(ecs.emulator) == [PARKED]

    @pytest.mark.parametrize("action", ["ModifyInstanceAutoReleaseTime", "DeleteInstances"])
    async def test_the_node_is_stopped_whatever_else_is_refused(self, ecs, action):
        ecs.emulator.oss.faults.outage()
        ecs.emulator.faults.deny(action)

        with pytest.raises(ResultsAtRiskError):
            await ecs.step("release", ecs.describe())

        assert billing(ecs.emulator)[-1] == PARKED

    async def test_a_node_that_cannot_be_stopped_is_kept_and_the_error_says_so(self, ecs):
        ecs.emulator.oss.faults.outage()
        ecs.emulator.faults.deny("StopInstances")

        with pytest.raises(ResultsAtRiskError, match=r"StopInstances failed.*may still be billed"):
            await ecs.step("release", ecs.describe())

        assert seconds_left(ecs.emulator) == pytest.approx([3 * DAY], abs=300)


async def test_release_stops_a_running_job_saves_it_and_may_be_repeated(local):
    run = local.describe("echo half > $FASTGPU_OUTPUT_DIR/model; echo begun; sleep 600")
    await local.step("launch", run)
    await eventually(lambda: local.stored().get("model"))

    manifest = await local.step("release", name_only(run))

    assert (manifest["outcome"], local.stored()["model"]) == ("cancelled", b"half\n")
    assert await local.step("release", run) == manifest
    assert await nodes_of(local, run) == []


async def test_a_frozen_agent_does_not_hang_the_release_or_lose_its_files(local, monkeypatch):
    run = local.describe("echo half > $FASTGPU_OUTPUT_DIR/model; touch begun; sleep 600", nodes=1)
    await local.step("launch", run)
    node = home_folder() / "test-run-0"
    await eventually((node / "code/begun").exists)
    os.kill(int((node / "agent.lock").read_text()), signal.SIGSTOP)

    with monkeypatch.context() as impatient, pytest.raises(ResultsAtRiskError, match="has not answered"):
        impatient.setattr(fleet, "_MIN_ANSWER_SECONDS", 0)
        impatient.setattr(local, "timing", dataclasses.replace(local.timing, unreachable=0.2))
        await local.step("release", name_only(run))

    await local.step("release", run)
    assert local.stored()["model"] == b"half\n"


async def test_releasing_a_run_that_was_refused_its_output_leaves_that_output_alone(local):
    await local.whole(local.describe(nodes=1))
    before = local.stored()

    assert await local.step("release", local.describe(run={"name": "latecomer"})) is None

    assert local.stored() == before


async def test_saved_results_need_no_node_to_wait_for_their_commit(alibaba, emulator):
    run = alibaba.describe("echo weights > $FASTGPU_OUTPUT_DIR/model", nodes=1)
    await alibaba.step("train", run)

    denied = emulator.oss.faults.deny("PutObject", prefix="run/_manifest")
    with denied, pytest.raises(ConfigError, match=r"could not be committed.*fastgpu rescue"):
        await alibaba.step("release", run)

    assert emulator.instances == []
    assert (await alibaba.step("release", run))["outcome"] == "succeeded"
    assert alibaba.stored()["model"] == b"weights\n"
