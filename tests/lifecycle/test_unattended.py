"""With no controller at all, from the launch until the nodes have expired."""

import json

import pytest

from tests.harness import eventually

LEASE = 2 * 3600


def ending(harness, rank):
    index = json.loads(harness.stored().get(f"_state/indexes/0001/{rank}.json", "{}"))
    return (index.get("ending") or {}).get("outcome")


async def near_the_end_of_the_lease(harness, run):
    """Agents go by real time, so this widens the margin that they keep instead of moving their clock."""
    margin = harness.timing.lease_margin
    harness.set_timing(lease_margin=2 * LEASE)
    async with harness.controller.session(run) as session:
        for node in await session.fleet.nodes():
            await session.fleet.ask(node, "status")
    harness.set_timing(lease_margin=margin)


async def expire(cloud):
    cloud.clock.advance(5 * LEASE)
    await eventually(lambda: all(instance.state == "Deleted" for instance in cloud.history))
    assert {instance.end_reason for instance in cloud.history} == {"expired"}


async def test_results_reach_the_bucket_and_the_agent_stops_the_job_before_the_nodes_expire(alibaba):
    command = """
        trap 'echo bye > $FASTGPU_OUTPUT_DIR/last; exit 1' TERM
        echo early > $FASTGPU_OUTPUT_DIR/first; echo weights > $FASTGPU_CHECKPOINT_DIR/model; echo running
        sleep 600 & wait
    """
    alibaba.set_timing(grace=60)
    run = alibaba.describe(command)
    await alibaba.step("launch", run)
    await eventually(lambda: {"first", "_nodes/1/first"} <= alibaba.stored().keys())
    await eventually(lambda: list(alibaba.stored().values()).count(b"weights\n") == 2)
    await eventually(lambda: alibaba.stored().get("_logs/attempt-1/node1.log") == b"running\n")

    await near_the_end_of_the_lease(alibaba, run)
    await eventually(lambda: ending(alibaba, 0) and ending(alibaba, 1))
    await expire(alibaba.emulator)
    manifest = await alibaba.step("release", run)

    stored = alibaba.stored()
    assert manifest["outcome"] == "lease_ended"
    assert (stored["first"], stored["last"]) == (b"early\n", b"bye\n")
    assert [data for key, data in stored.items() if key.startswith("_checkpoints")] == [b"weights\n"]
    assert [node["seconds"] for node in manifest["nodes"]] == [pytest.approx(LEASE, abs=180)] * 2
    assert alibaba.emulator.leaks() == []


@pytest.mark.parametrize(("step", "code", "outcome"), [("release", 0, "succeeded"), ("train", 7, "failed")])
async def test_the_outcome_is_committed_from_the_store_alone(alibaba, step, code, outcome):
    run = alibaba.describe(f"echo made > $FASTGPU_OUTPUT_DIR/model; exit {code}", nodes=1)
    await alibaba.step("launch", run)
    await eventually(lambda: ending(alibaba, 0))
    await expire(alibaba.emulator)

    manifest = await (alibaba.step("release", run) if step == "release" else alibaba.whole(run))

    assert (manifest["outcome"], alibaba.stored()["model"]) == (outcome, b"made\n")
    assert len(alibaba.emulator.history) == 1


async def test_a_user_s_error_stays_one_though_its_peer_ran_on_until_the_lease_ended(local):
    run = local.describe("test $FASTGPU_NODE_RANK = 0 || exit 7; sleep 600")
    await local.step("launch", run)
    await eventually(lambda: ending(local, 1))
    failed_at = json.loads(local.stored()["_state/indexes/0001/1.json"])["ending"]["time"]
    await eventually(lambda: local.timing.now() > failed_at + 2)
    await near_the_end_of_the_lease(local, run)
    await eventually(lambda: ending(local, 0) == "lease_ended")

    manifest = await local.whole(run)

    assert [attempt["outcome"] for attempt in manifest["attempts"]] == ["failed"]


async def test_a_controller_that_comes_back_in_time_restarts_the_job_on_the_same_node(alibaba):
    run = alibaba.describe("test $FASTGPU_ATTEMPT = 2 || sleep 600; sleep 0.5", nodes=1)
    await alibaba.step("launch", run)
    await near_the_end_of_the_lease(alibaba, run)
    await eventually(lambda: ending(alibaba, 0))
    alibaba.emulator.clock.advance(LEASE - 300)
    alibaba.set_timing(tend=30)

    manifest = await alibaba.whole(run)

    assert [attempt["outcome"] for attempt in manifest["attempts"]] == ["lease_ended", "succeeded"]
    assert len(alibaba.emulator.history) == 1


async def test_a_host_keeps_a_local_output_until_a_controller_is_back_to_take_it(hosts, ssh_hosts):
    host = ssh_hosts[0]
    run = hosts.describe(
        "until test -e ~/gate; do sleep 0.05; done; echo x > $FASTGPU_OUTPUT_DIR/model", nodes=1
    )
    await hosts.step("launch", run)
    (host.home_path / "gate").touch()
    [record] = host.home_path.rglob("attempt.json")
    await eventually(lambda: "succeeded" in record.read_text())
    ended = json.loads(record.read_text())["ending"]["time"]
    await eventually(lambda: hosts.timing.now() > ended + hosts.timing.retry + 1)

    manifest = await hosts.whole(run)

    assert (manifest["outcome"], hosts.stored()["model"]) == ("succeeded", b"x\n")
