"""What a restart finds in the checkpoint folder, and what the result keeps of it."""

import asyncio
import json
import threading

from fastgpu_airflow.lifecycle.checkpoints import StoredCheckpoints
from tests.harness import eventually

# Any later attempt only reports what it was given.
PRELUDE = """cd "$FASTGPU_CHECKPOINT_DIR"; r=$FASTGPU_NODE_RANK
if [ "$FASTGPU_ATTEMPT" != 1 ]; then
  find . -mindepth 1 | sort | while read -r p; do echo "$p $(test -f "$p" && head -c 9 "$p")"; done \
    > "$FASTGPU_OUTPUT_DIR/restored$r"
  exit
fi
gate() { until [ -e ~/"$1" ]; do sleep 0.05; done; }
"""


def restored(harness, rank):
    return [line.strip() for line in harness.stored()[f"restored{rank}"].decode().splitlines()]


def instance(harness, rank):
    return next(each for each in harness.emulator.instances if each.host_name.endswith(f"-{rank}"))


def open_gate(harness, name):
    for each in harness.emulator.instances:
        (each.root_path / "root" / name).touch()


async def until_whole(harness, run, path):
    """Wait until a restart would find `path`."""
    async with harness.controller.session(run) as session:

        def newest():
            checkpoints = StoredCheckpoints(session)
            cuts = checkpoints.whole(session.records.journal())
            return cuts and any(path in files for files in checkpoints.snapshots(cuts[-1]))

        await eventually(newest)


async def until_published(harness, rank, rests):
    key = f"_state/ledgers/0001/{rank}.json"
    await eventually(
        lambda: sum(not row["empty"] for row in json.loads(harness.stored().get(key, "[]"))) >= rests
    )


STEP_10 = ["./step-10", "./step-10/rank0 ten", "./step-10/rank1 ten"]


async def test_a_node_dies_while_the_next_step_uploads(alibaba):
    """ray 41700"""
    run = alibaba.describe(
        PRELUDE + "mkdir step-10; echo ten > step-10/rank$r; gate next\n"
        "mkdir step-20; head -c 4000000 /dev/urandom > step-20/rank$r; rm -r step-10; sleep 600"
    )
    await alibaba.step("launch", run)
    await until_whole(alibaba, run, "step-10/rank1")
    uploading, gone = threading.Event(), threading.Event()
    hold = {"operation": "PostObject", "prefix": "run/_state/snapshots/1/1/", "after_bytes": 1_000_000}
    alibaba.emulator.oss.faults.hold(lambda: (uploading.set(), gone.wait(60)), **hold)
    open_gate(alibaba, "next")
    await eventually(uploading.is_set)
    await until_published(alibaba, 0, rests=2)
    alibaba.emulator.reclaim(instance(alibaba, 1).id, notice=0)
    gone.set()

    assert (await alibaba.whole(run))["outcome"] == "succeeded"
    assert restored(alibaba, 0) == restored(alibaba, 1) == STEP_10


async def test_a_checkpoint_that_is_written_slowly_is_not_restored_in_part(alibaba):
    """transformers 35782"""
    script = "echo old > model; gate next; { printf hal; echo half way >&2; sleep 600; echo f; } > model"
    run = alibaba.describe(PRELUDE + script, nodes=1)
    training = asyncio.create_task(alibaba.whole(run))
    await alibaba.until_logged("Started attempt 1")
    await until_whole(alibaba, run, "model")
    open_gate(alibaba, "next")
    await alibaba.until_logged("half way")
    await asyncio.sleep(4 * alibaba.timing.quiet)
    alibaba.emulator.reclaim(instance(alibaba, 0).id, notice=0)

    assert (await training)["outcome"] == "succeeded"
    assert restored(alibaba, 0) == ["./model old"]


async def test_a_step_that_one_node_has_not_begun_is_not_restored(alibaba):
    run = alibaba.describe(
        PRELUDE + "mkdir step-10; echo ten > step-10/rank$r; gate next\n"
        "if [ $r = 0 ]; then mkdir step-20; echo twenty > step-20/rank$r; fi; sleep 600"
    )
    await alibaba.step("launch", run)
    await until_whole(alibaba, run, "step-10/rank1")
    open_gate(alibaba, "next")
    await until_published(alibaba, 0, rests=2)
    await asyncio.sleep(4 * alibaba.timing.quiet)
    alibaba.emulator.reclaim(instance(alibaba, 1).id, notice=0)

    await alibaba.whole(run)
    assert restored(alibaba, 0) == restored(alibaba, 1) == STEP_10


async def test_each_node_gets_its_own_version_of_a_shared_name(alibaba):
    run = alibaba.describe(PRELUDE + "echo node$r > state; ln -s state latest; sleep 600")
    await alibaba.step("launch", run)
    await until_published(alibaba, 0, rests=1)
    await until_published(alibaba, 1, rests=1)
    await until_whole(alibaba, run, "latest")
    alibaba.emulator.reclaim(instance(alibaba, 1).id, notice=0)

    await alibaba.whole(run)
    assert restored(alibaba, 0) == ["./latest node0", "./state node0"]
    assert restored(alibaba, 1) == ["./latest node1", "./state node1"]
    stored = alibaba.stored()
    assert (stored["_checkpoints/state"], stored["_checkpoints/_nodes/1/state"]) == (b"node0\n", b"node1\n")


async def test_output_written_before_a_checkpoint_is_never_lost_behind_it(alibaba):
    script = 'echo early > "$FASTGPU_OUTPUT_DIR/part-9"; echo ten > step; sleep 600'
    run = alibaba.describe(PRELUDE + script, nodes=1)
    refusal = alibaba.emulator.oss.faults.fail(operation="PostObject", prefix="run/part-9", times=None)
    await alibaba.step("launch", run)
    await eventually(lambda: any(key.startswith("_state/snapshots/") for key in alibaba.stored()))
    await asyncio.sleep(4 * alibaba.timing.quiet)
    assert all(row["empty"] for row in json.loads(alibaba.stored().get("_state/ledgers/0001/0.json", "[]")))
    refusal.clear()
    await until_whole(alibaba, run, "step")
    alibaba.emulator.reclaim(instance(alibaba, 0).id, notice=0)

    await alibaba.whole(run)
    assert alibaba.stored()["part-9"] == b"early\n"


async def test_a_checkpoint_saved_on_notice_counts_although_the_job_exits_at_once(alibaba):
    script = (
        'echo waiting; until [ -e "$FASTGPU_NOTICE_FILE" ]; do sleep 0.05; done; echo last > rank$r; exit 1'
    )
    run = alibaba.describe(PRELUDE + script, cluster={"spot": True})
    training = asyncio.create_task(alibaba.whole(run))
    await alibaba.until_logged("waiting", times=2)
    alibaba.emulator.reclaim(instance(alibaba, 1).id)

    assert (await training)["outcome"] == "succeeded"
    assert restored(alibaba, 1) == ["./rank0 last", "./rank1 last"]


async def test_checkpoints_advance_when_rank_0_alone_deletes_old_ones(alibaba):
    run = alibaba.describe(
        PRELUDE + "for n in 1 2 3; do mkdir s$n; echo $n > s$n/__${r}_0.distcp\n"
        "if [ $r = 0 ]; then touch s$n/.metadata; rm -rf s$((n - 1)); fi; gate go$n; done"
    )
    await alibaba.step("launch", run)
    for step in (1, 2):
        await until_whole(alibaba, run, f"s{step}/.metadata")
        open_gate(alibaba, f"go{step}")
    await until_whole(alibaba, run, "s3/.metadata")
    alibaba.emulator.reclaim(instance(alibaba, 0).id, notice=0)

    await alibaba.whole(run)
    assert restored(alibaba, 1) == ["./s3", "./s3/.metadata", "./s3/__0_0.distcp 3", "./s3/__1_0.distcp 3"]


async def test_a_log_beside_the_checkpoint_is_restored_with_it_and_its_end_is_kept(alibaba):
    script = "echo early > train$r.log; echo ten > model$r; gate next; echo late >> train$r.log; echo logged"
    run = alibaba.describe(PRELUDE + script + "; sleep 600")
    training = asyncio.create_task(alibaba.whole(run))
    await alibaba.until_logged("Started attempt 1", times=2)
    await until_whole(alibaba, run, "train0.log")
    await until_whole(alibaba, run, "train1.log")
    open_gate(alibaba, "next")
    await alibaba.until_logged("logged", times=2)
    alibaba.emulator.reclaim(instance(alibaba, 1).id, notice=0)

    await training
    assert restored(alibaba, 1)[2:] == ["./train0.log early", "./train1.log early"]
    assert alibaba.stored()["_logs/checkpoint-folder/attempt-1-node0/train0.log"] == b"early\nlate\n"
    assert "[train0]" not in alibaba.text


async def test_a_last_checkpoint_whose_upload_fails_late_is_not_sent_again_from_the_start(alibaba):
    run = alibaba.describe(PRELUDE + "head -c 20000000 /dev/urandom > model", nodes=1)
    alibaba.set_timing(quiet=60, retry=60)
    oss = alibaba.emulator.oss
    refusal = oss.faults.fail("AccessDenied", operation="PostObject", prefix="run/_state/ledgers/", times=3)

    assert (await alibaba.whole(run))["outcome"] == "succeeded"
    sent = [each for each in oss.requests if each.operation == "PostObject" and "/snapshots/" in each.key]
    assert refusal.hits == 3
    assert len(sent) == 3  # Two parts and their list.


async def test_only_the_newest_few_are_kept(local):
    script = f"for n in 1 2 3 4; do echo $n > last; until [ -e {local.folder}/$n ]; do sleep 0.05; done; done"
    run = local.describe(PRELUDE + script, nodes=1, keep_checkpoints=2)
    training = asyncio.create_task(local.whole(run))

    def versions():
        return {
            data
            for key, data in local.stored().items()
            if key.startswith("_state/snapshots/") and len(data) == 2
        }

    for step, kept in ((1, {b"1\n"}), (2, {b"1\n", b"2\n"}), (3, {b"2\n", b"3\n"}), (4, {b"3\n", b"4\n"})):
        await until_published(local, 0, rests=step)
        await eventually(lambda: versions() == kept)  # noqa: B023
        local.write({str(step): ""})
    await training

    checkpoints = {key: data for key, data in local.stored().items() if key.startswith("_checkpoints")}
    assert checkpoints == {"_checkpoints/last": b"4\n", "_checkpoints_older/1/last": b"3\n"}


async def test_what_a_failed_job_left_half_done_is_kept_apart(local):
    script = f"echo good > a; until [ -e {local.folder}/go ]; do sleep 0.05; done; echo torn > b; exit 3"
    run = local.describe(PRELUDE + script, nodes=1)
    await local.step("launch", run)
    await until_whole(local, run, "a")
    local.write({"go": ""})
    await local.whole(run)

    checkpoints = {key: data for key, data in local.stored().items() if key.startswith("_checkpoints")}
    assert checkpoints == {"_checkpoints/a": b"good\n", "_checkpoints_unproven/b": b"torn\n"}
