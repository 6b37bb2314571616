"""Replacing unfit nodes, and what provisioning does with nodes that it finds."""

import asyncio
import shutil

import pytest

from fastgpu_airflow.lifecycle.fleet import Fleet
from fastgpu_airflow.specs.errors import PermanentError, ResultsAtRiskError, UnreachableError
from tests.clouds.support import name_only, nodes_of


def endings(emulator):
    return [instance.end_reason for instance in emulator.history]


@pytest.mark.parametrize(
    ("defect", "reason"),
    [
        ({"missing_gpus": 1}, "lists 1 of its 2 GPUs"),
        ({"ecc_errors": 3}, "3 uncorrected ECC error"),
        ({"disk_bytes": 64 << 20}, "MiB of disk free"),
    ],
)
async def test_a_node_that_fails_a_health_check_is_replaced(alibaba, emulator, defect, reason):
    emulator.faults.spoil_next(**defect)

    await alibaba.step(
        "provision", alibaba.describe(nodes=1, cluster={"instance_type": "ecs.gn7i-2x.8xlarge"})
    )

    assert endings(emulator) == ["deleted", None]
    assert reason in alibaba.text


async def test_only_the_node_that_vanishes_is_replaced(alibaba, emulator):
    emulator.faults.spoil_next(vanishes=True)

    await alibaba.step("provision", alibaba.describe())

    assert endings(emulator) == ["vanished", None, None]
    assert sorted(instance.host_name for instance in emulator.instances) == ["test-run-0", "test-run-1"]


async def test_a_node_that_never_boots_is_replaced(alibaba, emulator):
    emulator.faults.spoil_next(never_boots=True)
    provisioning = asyncio.create_task(alibaba.step("provision", alibaba.describe(nodes=1)))
    await alibaba.until_logged("Created 1")
    emulator.clock.advance(300)

    await provisioning

    assert endings(emulator) == ["deleted", None]
    assert "check allowed_cidrs" in alibaba.text


async def test_replacing_has_an_end_and_leaves_nothing_billed(alibaba, emulator):
    emulator.faults.spoil_next(10, ecc_errors=1)

    with pytest.raises(PermanentError, match=r"ECC.*3 replacements did not help"):
        await alibaba.step("provision", alibaba.describe(nodes=1))

    assert endings(emulator) == ["deleted"] * 4


async def test_a_node_that_reboots_just_after_its_first_answer_is_kept(alibaba, emulator, monkeypatch):
    ask, rebooted = Fleet.ask, []

    async def reboot_after_first_inspection(fleet, node, op, **args):
        answer = await ask(fleet, node, op, **args)
        if op == "inspect" and node.rank == 1 and not rebooted:
            rebooted.append(node.id)
            emulator.reboot(node.id)
        return answer

    monkeypatch.setattr(Fleet, "ask", reboot_after_first_inspection)

    await alibaba.step("provision", alibaba.describe())

    assert rebooted
    assert endings(emulator) == [None, None]


def cut_off(monkeypatch, is_cut_off):
    """Instances share the host's network, so a firewall is played by the answers to `reach`."""
    ask = Fleet.ask

    async def behind_firewall(fleet, node, op, **args):
        if op == "reach" and any(map(is_cut_off, fleet.known.values())):
            return {"reached": [False] * len(args["peers"])}
        return await ask(fleet, node, op, **args)

    monkeypatch.setattr(Fleet, "ask", behind_firewall)


async def test_of_two_nodes_the_one_that_reaches_no_partner_is_replaced(alibaba, emulator, monkeypatch):
    cut_off(monkeypatch, lambda node: node.id == emulator.history[0].id)

    await alibaba.step("provision", alibaba.describe())

    assert emulator.history[0].end_reason == "deleted"
    assert len(emulator.instances) == 2


async def test_own_machines_that_cannot_reach_each_other_are_reported(local, monkeypatch):
    cut_off(monkeypatch, lambda node: True)

    with pytest.raises(UnreachableError, match="cannot reach each other; check the firewall"):
        await local.step("provision", local.describe())


async def test_a_step_that_knows_no_output_deletes_no_node_with_results(alibaba, emulator):
    run = alibaba.describe("sleep 600")
    await alibaba.step("launch", run)
    lost, survivor = emulator.instances
    emulator.market.set_stock(0)
    emulator.reclaim(lost.id, notice=0)
    emulator.clock.advance(5)

    await alibaba.step("provision", name_only(run))

    assert emulator.instances == [survivor]


async def test_a_repeat_on_nodes_that_were_never_released_really_runs_the_job(local):
    first = local.describe("echo first > $FASTGPU_OUTPUT_DIR/model")
    await local.step("train", first)
    await local.step("upload", first)

    await local.whole(local.describe("echo second > $FASTGPU_OUTPUT_DIR/model", run={"generation": "1"}))

    stored = local.stored()
    assert (stored["model"], stored["_previous/1/model"]) == (b"second\n", b"first\n")


async def test_nodes_whose_output_was_deleted_are_neither_taken_for_a_success_nor_erased(local):
    run = local.describe("echo weights > $FASTGPU_OUTPUT_DIR/model")
    await local.step("train", run)
    shutil.rmtree(local.output)

    for step in ("train", "release"):
        with pytest.raises(ResultsAtRiskError, match="has no record of the job"):
            await local.step(step, run)

    assert len(await nodes_of(local, run)) == 2
