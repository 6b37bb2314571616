"""Real jobs whose files make the whole way to the store."""

import asyncio
import os
from pathlib import Path

import pytest

from fastgpu_airflow.agent.upload import PART_BYTES
from tests.harness import eventually
from tests.transfers import AWKWARD_NAMES, NAMES_THAT_OSS_REFUSES, open_harness, read, result, write

COPY = "cp -a . $FASTGPU_OUTPUT_DIR/code; cp -a $FASTGPU_INPUT_DIR/. $FASTGPU_OUTPUT_DIR"


@pytest.fixture(params=["folder", "oss"])
def harness(request):
    return (
        request.getfixturevalue("hosts") if request.param == "relay" else open_harness(request, request.param)
    )


def by_path(harness):
    stored, files = result(harness), harness.manifest()["files"]
    found = {
        f["path"]: Path(f["link"]) if "link" in f else stored.get(f.get("key", f["path"])) for f in files
    }
    return {path: content for path, content in found.items() if not path.startswith("_logs/")}


@pytest.mark.parametrize("harness", ["folder", "oss", "relay"], indirect=True)
async def test_any_legal_file_name_makes_the_round_trip(harness):
    """skypilot 1189 and 2763."""
    files = {name: os.fsencode(name) for name in (*AWKWARD_NAMES, *NAMES_THAT_OSS_REFUSES)}
    write(harness.folder / "my files", files)
    inputs = {"data": "my files"}
    expected = {f"{area}/{name}": data for area in ("code", "data") for name, data in files.items()}
    if harness.emulator:
        inputs["stored"] = "oss://demo/my ?#+%files"
        for name in AWKWARD_NAMES:
            harness.emulator.bucket().put(f"my ?#+%files/{name}", files[name])
            expected[f"stored/{name}"] = files[name]

    await harness.whole(harness.describe(COPY, code="my files", inputs=inputs))

    assert by_path(harness) == expected
    renamed = {file["path"].partition("/")[2] for file in harness.manifest()["files"] if "key" in file}
    assert renamed == set(NAMES_THAT_OSS_REFUSES if harness.emulator else ())


async def test_links_follow_one_rule_as_input_code_and_output(harness):
    """skypilot 755 and 882."""
    links = {"latest": "steps/9", "folder": "steps", "dangling": "none", "ping": "pong", "pong": "ping"}
    files = {"steps/9": b"nine", **{name: Path(target) for name, target in links.items()}}
    write(harness.folder, {"far": "far", "files/outside": Path("../far")})
    write(harness.folder / "files", files)
    script = f"{COPY}; ln -s $FASTGPU_INPUT_DIR/data/steps $FASTGPU_OUTPUT_DIR/followed"

    await harness.whole(harness.describe(script, nodes=1, code="files", inputs={"data": "files"}))

    copies = {f"{a}/{name}": v for a in ("code", "data") for name, v in {**files, "outside": b"far"}.items()}
    assert by_path(harness) == {**copies, "followed/9": b"nine"}
    if harness.emulator:
        assert harness.stored()["data/latest"] == b"nine"
    else:
        assert read(Path(harness.output)).items() >= copies.items()


async def test_files_go_up_while_the_job_runs_and_a_failed_run_keeps_them(harness):
    gate, size = harness.folder / "gate", PART_BYTES + 1
    script = f"""echo working; echo loss > $FASTGPU_TENSORBOARD_DIR/events; cd $FASTGPU_OUTPUT_DIR
        echo early > small; truncate -s {size} large
        until [ -e {gate} ]; do sleep 0.05; done; echo late > late; exit 3"""
    running = asyncio.create_task(harness.whole(harness.describe(script, nodes=1)))

    def everything_is_up():
        stored = harness.stored()
        logs = b"".join(data for key, data in stored.items() if key.startswith("_logs/"))
        parts = [len(data) for key, data in stored.items() if key.startswith("_state/parts/")]
        early = (stored.get("small"), stored.get("_tensorboard/node0/events")) == (b"early\n", b"loss\n")
        return early and b"working" in logs and sorted(parts) == [1, PART_BYTES]

    await eventually(everything_is_up)
    assert "_manifest.json" not in harness.stored()
    gate.touch()

    assert (await running)["outcome"] == "failed"
    assert result(harness) == {
        "small": b"early\n",
        "large": bytes(size),
        "late": b"late\n",
        "_tensorboard/node0/events": b"loss\n",
    }


async def test_a_replaced_node_gets_its_rank_s_output_back(alibaba):
    script = f"""cd $FASTGPU_OUTPUT_DIR; rank=$FASTGPU_NODE_RANK
        if [ $FASTGPU_ATTEMPT = 1 ]; then
            truncate -s {PART_BYTES + 1} large$rank; ln -s large$rank link$rank; touch scratch$rank
            echo first > history$rank; sleep 600
        fi
        set -e; stat -Lc %s link$rank >> history$rank; rm scratch$rank link$rank"""
    running = asyncio.create_task(alibaba.whole(alibaba.describe(script)))
    names = [b'/large1":{', b'/link1":{', b'/scratch1":{', b'/history1":{"size":6']
    await eventually(lambda: all(n in alibaba.stored().get("_state/indexes/0001/1.json", b"") for n in names))
    await eventually(lambda: alibaba.stored().get("history0") == b"first\n")

    alibaba.emulator.reclaim(alibaba.journal().attempts[0].nodes[1], notice=0)

    assert (await running)["outcome"] == "succeeded"
    history, large = b"first\n%d\n" % (PART_BYTES + 1), bytes(PART_BYTES + 1)
    assert by_path(alibaba) == {"history0": history, "history1": history, "large0": large, "large1": large}
