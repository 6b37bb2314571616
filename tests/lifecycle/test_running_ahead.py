"""In a group, a step begins the work of the next ones, so that nodes do not wait for Airflow."""

import os
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest

from fastgpu_airflow.lifecycle import ahead as running_ahead
from fastgpu_airflow.specs.errors import TrainingFailedError
from tests.harness import eventually
from tests.transfers import open_harness, result

BOTH = ["stage", "launch"]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(running_ahead, "_HAND_OVER_SECONDS", 90)
    monkeypatch.setattr(running_ahead, "LONGEST_SECONDS", 90)


@pytest.mark.parametrize(("ahead", "attempts"), [(BOTH, 1), (["stage"], 0)])
async def test_provisioning_starts_a_job_that_is_ready_at_once_only_if_it_may(
    local, patient, ahead, attempts
):
    run = local.describe("cp built $FASTGPU_OUTPUT_DIR", setup="echo -n x >> built")

    await local.step("provision", run, ahead)

    assert len(local.journal().attempts) == attempts
    await local.whole(run)
    assert (result(local), len(local.manifest()["attempts"])) == ({"built": b"x"}, 1)


async def test_nodes_carry_on_with_data_and_setup_between_the_steps(request, monkeypatch):
    monkeypatch.setattr(running_ahead, "_HAND_OVER_SECONDS", 0)
    monkeypatch.setattr(running_ahead, "LONGEST_SECONDS", 90)
    harness, gate = open_harness(request, "oss"), threading.Event()
    harness.emulator.bucket().put("data/x", b"hello")
    held = harness.emulator.oss.faults.hold(
        lambda: gate.wait(90), operation="GetObject", prefix="data/", times=None
    )
    run = harness.describe(inputs={"data": "oss://demo/data/"}, setup="echo once; touch built")
    homes = Path(os.environ["FASTGPU_HOME"])

    await harness.step("provision", run, BOTH)
    gate.set()
    await eventually(lambda: len([*homes.glob("*/code/built"), *homes.glob("*/inputs/data/x")]) == 4)
    assert "once" not in harness.text
    await harness.step("stage", run, ["launch"])

    assert (harness.text.count("] once"), held.hits, len(harness.journal().attempts)) == (2, 1, 1)


async def test_a_setup_that_fails_early_is_reported_by_the_step_whose_work_it_is(local, patient):
    run = local.describe(setup="echo broken; exit 3")

    await local.step("provision", run, BOTH)

    with pytest.raises(TrainingFailedError, match=r"setup exited with code 3 on node \d .*\n  broken"):
        await local.step("stage", run, ["launch"])


@pytest.mark.parametrize("code", [0, 3])
async def test_a_job_that_ends_at_once_frees_its_nodes_and_is_still_reported_by_the_watch(
    local, patient, code
):
    command = f"echo hello; test $FASTGPU_NODE_RANK = 0 || exit {code}; sleep {code * 200}"
    run = local.describe(command, run={"eager": True})

    await local.step("provision", run, [*BOTH, "watch"])

    assert list(Path(os.environ["FASTGPU_HOME"]).glob("test-run-*")) == []
    await local.step("stage", run, ["launch", "watch"])
    await local.step("launch", run, ["watch"])
    local.lines.clear()
    await local.step("recap", run)
    assert "[node1] hello" in local.lines
    with pytest.raises(TrainingFailedError, match="exited with code 3") if code else nullcontext():
        await local.step("launch", run)


async def test_provisioning_does_not_stay_for_code_that_is_slow_to_come(request, monkeypatch):
    monkeypatch.setattr(running_ahead, "LONGEST_SECONDS", 0.2)
    harness = open_harness(request, "oss")
    harness.set_timing(retry=600)
    harness.emulator.bucket().put("code/x", b"hello")
    run = harness.describe("cp x $FASTGPU_OUTPUT_DIR", code="oss://demo/code/")

    with harness.emulator.oss.faults.fail(operation="GetObject", prefix="code/", times=None):
        await harness.step("provision", run, BOTH)

    await harness.whole(run)
    assert result(harness) == {"x": b"hello"}
