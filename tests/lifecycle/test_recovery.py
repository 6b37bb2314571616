"""Machine faults: each is told from a user's error, and costs one restart."""

import asyncio
import json
import os
import signal

import pytest

from fastgpu_airflow.clouds.local import home_folder
from fastgpu_airflow.lifecycle.fleet import Fleet
from tests.harness import eventually

ANNOUNCE = "echo running $FASTGPU_ATTEMPT\n"
AWAIT_GATE = "until test -e ~/gate; do sleep 0.05; done"
# The first attempt runs until something ends it. Later ones succeed.
FIRST_HANGS = ANNOUNCE + "test $FASTGPU_ATTEMPT != 1 || sleep 600"
FIRST_FAILS = ANNOUNCE + f"test $FASTGPU_ATTEMPT = 1 || exit 0; {AWAIT_GATE}; exit 1"


async def under_way(harness, run):
    training = asyncio.create_task(harness.whole(run))
    await harness.until_logged("] running 1", run.cluster.size)
    return training, harness.journal().attempts[0].nodes


def outcomes(manifest):
    return [attempt["outcome"] for attempt in manifest["attempts"]]


def agent_of(node_id):
    return int((home_folder() / node_id / "agent.lock").read_text())


async def test_a_spot_notice_reaches_every_node_and_only_the_doomed_one_is_replaced(alibaba):
    command = """
        if test $FASTGPU_ATTEMPT = 2; then
            test ! -e $FASTGPU_NOTICE_FILE; cp $FASTGPU_CHECKPOINT_DIR/* $FASTGPU_OUTPUT_DIR; exit
        fi
        echo running 1; until test -e $FASTGPU_NOTICE_FILE; do sleep 0.05; done
        echo warned > $FASTGPU_CHECKPOINT_DIR/shard$FASTGPU_NODE_RANK; exit 1
    """
    training, (kept, doomed) = await under_way(alibaba, alibaba.describe(command, cluster={"spot": True}))

    alibaba.emulator.reclaim(doomed, notice=3000)
    manifest = await training

    assert outcomes(manifest) == ["reclaimed", "succeeded"]
    assert [alibaba.stored()[name] for name in ("shard0", "shard1")] == [b"warned\n"] * 2
    assert [node["id"] for node in manifest["nodes"] if node["rank"] == 0] == [kept]
    assert (len(alibaba.emulator.history), alibaba.emulator.leaks()) == (3, [])


async def test_a_job_that_ignores_the_notice_is_stopped_in_time_and_moves_if_its_zone_is_empty(alibaba):
    command = f"echo $FASTGPU_ATTEMPT >> $FASTGPU_OUTPUT_DIR/history\n{FIRST_HANGS}"
    training, (_, doomed) = await under_way(alibaba, alibaba.describe(command, cluster={"spot": True}))
    cloud, zone = alibaba.emulator, alibaba.emulator.instance(doomed).zone

    cloud.market.set_stock(0, zone=zone)
    cloud.reclaim(doomed, notice=alibaba.timing.last_upload)
    manifest = await training

    assert outcomes(manifest) == ["reclaimed", "succeeded"]
    assert [instance.zone == zone for instance in cloud.history] == [True, True, False, False]
    assert (alibaba.stored()["history"], cloud.leaks()) == (b"1\n2\n", [])


async def test_a_node_that_vanishes_is_replaced_and_its_peer_s_error_is_not_the_user_s(alibaba):
    run = alibaba.describe(FIRST_FAILS, cluster={"spot": True})
    await alibaba.step("launch", run)
    peer, vanishing = map(alibaba.emulator.instance, alibaba.journal().attempts[0].nodes)

    alibaba.emulator.reclaim(vanishing.id, notice=0)
    peer.run("touch /root/gate")
    await eventually(lambda: b"failed" in alibaba.stored().get("_state/indexes/0001/0.json", b""))
    await eventually(lambda: vanishing.state == "Deleted")
    manifest = await alibaba.whole(run)

    assert outcomes(manifest) == ["node_lost", "succeeded"]
    assert manifest["attempts"][0]["message"] == f"node 1 ({vanishing.id}) no longer exists"
    assert len(alibaba.emulator.history) == 3


async def test_a_node_that_is_reclaimed_after_it_has_finished_costs_no_restart(alibaba):
    command = ANNOUNCE + f"test $FASTGPU_NODE_RANK = 1 || {AWAIT_GATE}"
    training, (working, done) = await under_way(alibaba, alibaba.describe(command, cluster={"spot": True}))
    await eventually(lambda: b"succeeded" in alibaba.stored().get("_state/indexes/0001/1.json", b""))

    alibaba.emulator.reclaim(done, notice=0)
    await eventually(lambda: alibaba.emulator.instance(done).state == "Deleted")
    listings = len(alibaba.emulator.calls_to("DescribeInstances"))
    await eventually(lambda: len(alibaba.emulator.calls_to("DescribeInstances")) > listings + 2)
    alibaba.emulator.instance(working).run("touch /root/gate")

    assert outcomes(await training) == ["succeeded"]


async def test_a_node_that_reboots_is_set_up_again_and_keeps_its_output(alibaba):
    command = f"echo $FASTGPU_ATTEMPT >> $FASTGPU_OUTPUT_DIR/history\ntest -e /run/set-up\n{FIRST_HANGS}"
    training, [node] = await under_way(alibaba, alibaba.describe(command, nodes=1, setup="touch /run/set-up"))

    await asyncio.to_thread(alibaba.emulator.reboot, node)

    assert outcomes(await training) == ["node_lost", "succeeded"]
    assert (alibaba.stored()["history"], len(alibaba.emulator.history)) == (b"1\n2\n", 1)


async def test_a_failure_on_a_broken_gpu_replaces_the_node_and_is_not_the_user_s(alibaba):
    training, [node] = await under_way(alibaba, alibaba.describe(FIRST_FAILS, nodes=1))
    broken = alibaba.emulator.instance(node)
    [gpu] = json.loads((broken.root_path / "etc/gpus.json").read_text())

    gpu["ecc.errors.uncorrected.volatile.total"] = 2
    (broken.root_path / "etc/gpus.json").write_text(json.dumps([gpu]))
    broken.run("touch /root/gate")
    manifest = await training

    assert outcomes(manifest) == ["node_lost", "succeeded"]
    assert "2 uncorrected ECC error(s)" in manifest["attempts"][0]["message"]
    assert len(alibaba.emulator.history) == 2


async def test_a_killed_agent_costs_a_restart_and_leaves_no_second_copy_of_the_job(local):
    command = f"flock --nonblock {local.folder}/lock$FASTGPU_NODE_RANK bash -c '{FIRST_HANGS}'"
    training, (_, node) = await under_way(local, local.describe(command))

    os.kill(agent_of(node), signal.SIGKILL)
    manifest = await training

    assert outcomes(manifest) == ["node_lost", "succeeded"]
    assert manifest["attempts"][0]["message"] == f"node 1 ({node}) restarted, or its agent died"


async def test_restarts_end_with_max_restarts(local):
    manifest = await local.whole(local.describe("kill -9 $PPID; sleep 600", nodes=1, max_restarts=2))

    assert (manifest["outcome"], outcomes(manifest)) == ("node_lost", ["node_lost"] * 3)
    assert manifest["message"].startswith("max_restarts (2) is used up: node 0")


async def test_the_watch_ends_when_an_agent_died_before_it_recorded_anything(local, monkeypatch):
    """skypilot 9815"""
    run, ask = local.describe(FIRST_HANGS, max_restarts=0), Fleet.ask

    async def dying(fleet, node, op, **args):
        if (node.rank, op) == (1, "launch"):
            return os.kill(agent_of(node.id), signal.SIGKILL)
        return await ask(fleet, node, op, **args)

    monkeypatch.setattr(Fleet, "ask", dying)
    await local.step("launch", run)
    await local.step("watch", run)

    assert local.journal().outcome == "node_lost"
    assert local.journal().message.endswith("the job did not start on node 1 (test-run-1)")


@pytest.mark.parametrize("attached", [True, False])
async def test_the_watch_ends_when_an_agent_freezes(local, attached):
    """skypilot 9815"""
    run = local.describe(FIRST_HANGS, nodes=1, max_restarts=0)
    await local.step("launch", run)
    local.set_timing(unreachable=1 if attached else 0.1)
    watching = asyncio.create_task(local.step("watch", run))
    if attached:
        await eventually(lambda: "] running 1" in local.text or watching.done())

    os.kill(agent := agent_of("test-run-0"), signal.SIGSTOP)
    try:
        await watching
    finally:
        os.kill(agent, signal.SIGCONT)

    assert local.journal().outcome == "node_lost"
    assert "the agent on node 0 (test-run-0) has not answered" in local.journal().message
