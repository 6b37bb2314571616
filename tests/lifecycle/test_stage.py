import asyncio
import os
import threading

import pytest

from fastgpu_airflow.agent.pieces import PIECE_BYTES
from fastgpu_airflow.lifecycle import batches, delivery
from fastgpu_airflow.specs.errors import ConfigError, TransientError
from tests.harness import GPU_TYPE, Harness, eventually
from tests.transfers import open_harness, read, result

COPY = "cp -r $FASTGPU_INPUT_DIR/data/. $FASTGPU_OUTPUT_DIR"


@pytest.fixture
def harness(request):
    return open_harness(request, "oss")


def downloads(harness):
    requests = harness.emulator.oss.requests
    return [r for r in requests if r.operation == "GetObject" and r.key.startswith("data/")]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("empty", "empty is missing or has no files"),
        ("hollow", "hollow holds only empty files"),
        ("ftp://127.0.0.1/x", "is not a local path"),
        ("oss://no-such-bucket/x/", "the bucket does not exist"),
        ("oss://Demo/x", "not a valid bucket name"),
        ("oss://demo/dot", "is missing or has no files"),
        ("oss://demo/marker/", "is missing or has no files"),
        ("oss://demo/dots/", r"holds '\.\./\.\./escape', which is not a safe file name"),
        ("oss://demo/slash/", "holds '/x', which is not a safe file name"),
        ("oss://demo/clash/", "both a file and a folder named 'a'"),
        ("oss://demo/dangling/", "SymlinkTargetNotExist.*'dangling/x'"),
        ("oss://demo/cold/", "'cold/x' is archived; restore it first"),
        ("oss://demo/denied/", "AccessDenied.*'denied/x'"),
    ],
)
async def test_a_bad_input_is_named_before_anything_is_billed(api_emulator, tmp_path, location, message):
    harness = Harness(tmp_path, {"instance_type": GPU_TYPE}, "oss://demo/run/", api_emulator)
    harness.write({"hollow/_SUCCESS": ""})
    (tmp_path / "empty/folder").mkdir(parents=True)
    bucket = api_emulator.bucket()
    for key in [
        "marker/",
        "dots/../../escape",
        "slash//x",
        "clash/a",
        "clash/a.b",
        "clash/a/b",
        "cold/x",
        "denied/x",
    ]:
        bucket.put(key, b"x")
    bucket.symlink("dangling/x", "nothing")
    bucket.archive("cold/x")
    api_emulator.oss.faults.deny("GetObject", "HeadObject", prefix="denied/")

    with pytest.raises(ConfigError, match=rf"inputs\.data: .*{message}"):
        await harness.whole(harness.describe(inputs={"data": location}))
    assert (api_emulator.history, harness.stored()) == ([], {})


async def test_pieces_download_side_by_side_while_setup_runs_and_progress_is_logged(harness, monkeypatch):
    monkeypatch.setattr(delivery, "_PROGRESS_SECONDS", 0.05)
    harness.emulator.bucket().put_sparse("data/large", 2 * PIECE_BYTES + 1)
    gate = threading.Event()
    held = harness.emulator.oss.faults.hold(
        lambda: gate.wait(90), operation="GetObject", prefix="data/", times=3
    )
    run = harness.describe(nodes=1, inputs={"data": "oss://demo/data/"}, setup="echo setting up")
    staging = asyncio.create_task(harness.step("stage", run))

    await eventually(lambda: held.hits == 3)
    await harness.until_logged("setting up")
    await harness.until_logged("inputs.data: 0.0 MB so far")
    gate.set()
    await staging

    assert "inputs.data: 1 file(s), 8.4 MB on 1 node(s)" in harness.text


async def test_staging_again_fetches_only_what_is_missing(harness):
    harness.set_timing(retry=0.2)
    data = os.urandom(2 * PIECE_BYTES + 1)
    harness.emulator.bucket().put("data/a-large", data)
    harness.emulator.bucket().put("data/b-small", b"small")
    run = harness.describe(COPY, nodes=1, inputs={"data": "oss://demo/data/"})
    outage = harness.emulator.oss.faults.fail(operation="GetObject", prefix="data/b", times=None)
    with outage, pytest.raises(TransientError, match=r"'b-small': .* 503"):
        await harness.step("stage", run)
    harness.set_timing(retry=30)

    await harness.step("stage", run)
    await harness.whole(run)

    assert result(harness) == {"a-large": data, "b-small": b"small"}
    assert sum(request.bytes_moved for request in downloads(harness)) == len(data) + 5


async def test_a_controller_killed_while_staging_costs_no_second_download(harness):
    harness.emulator.bucket().put("data/x", b"hello")
    run, gate = harness.describe(COPY, nodes=1, inputs={"data": "oss://demo/data/"}), threading.Event()
    held = harness.emulator.oss.faults.hold(lambda: gate.wait(90), operation="GetObject", prefix="data/")
    staging = asyncio.create_task(harness.step("stage", run))
    await eventually(lambda: held.hits)
    staging.cancel()
    await asyncio.wait([staging])
    gate.set()

    await harness.whole(run)

    assert (result(harness), len(downloads(harness))) == ({"x": b"hello"}, 1)


@pytest.mark.parametrize("count", [4, 5])
async def test_an_input_of_several_batches_arrives_whole(local, monkeypatch, count):
    monkeypatch.setattr(batches, "_ITEMS", 2)
    files = {str(number): b"x" for number in range(count)}
    local.write({f"data/{name}": data for name, data in files.items()})

    await local.whole(local.describe(COPY, nodes=1, inputs={"data": "data"}))

    assert result(local) == files


async def test_a_job_that_changes_its_inputs_and_code_changes_nothing_at_their_source(local):
    source = local.folder / "source"
    local.write({"source/data/a": "a", "source/data/b": "b", "source/far": "far", "source/src/c": "c"})
    (source / "data/outside").symlink_to(source / "far")
    (source / "data/inside").symlink_to(source / "data/a")
    before = read(source)
    script = "set -e; echo x >> c; cd $FASTGPU_INPUT_DIR/data; echo x | tee -a a outside inside new; rm b"

    manifest = await local.whole(local.describe(script, code="source/src", inputs={"data": "source/data"}))

    assert (manifest["outcome"], read(source)) == ("succeeded", before)


async def test_ignored_code_stays_behind_and_inputs_come_whole(local):
    local.write(
        {".gitignore": "*.bin", "run.py": "x", "w.bin": "x", "data/.gitignore": "*", "data/d.bin": "x"}
    )
    script = "echo $(ls -A) / $(ls -A $FASTGPU_INPUT_DIR/data) > $FASTGPU_OUTPUT_DIR/seen"

    await local.whole(
        local.describe(f"export LC_ALL=C; {script}", nodes=1, code=".", inputs={"data": "data"})
    )

    assert result(local) == {"seen": b".gitignore run.py / .gitignore d.bin\n"}
