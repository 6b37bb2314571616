"""Every node of one generation gets the same code and inputs, however late it comes."""

import shutil
from pathlib import Path

import pytest

from fastgpu_airflow.lifecycle import pins
from fastgpu_airflow.specs.errors import ConfigError
from tests.transfers import open_harness, result, write

SHOW = "cat version $FASTGPU_INPUT_DIR/data/* > $FASTGPU_OUTPUT_DIR/seen$FASTGPU_NODE_RANK"


@pytest.fixture(params=["folder", "oss"])
def harness(request):
    return open_harness(request, request.param)


def described(harness, command=SHOW, data="data", **fields):
    harness.write({"src/version": "old ", "data/a": "a", "data/b": "b"})
    return harness.describe(command, code="src", inputs={"data": data}, **fields)


async def stage_and_lose_a_node(harness, run):
    await harness.step("stage", run)
    async with harness.controller.session(run) as session:
        await session.delete([node for node in await session.fleet.nodes() if node.rank == 1])


async def finish(harness, run):
    await harness.step("train", run)
    await harness.step("release", run)
    return result(harness)


async def test_a_replacement_gets_the_code_and_inputs_as_first_staged(harness, monkeypatch):
    monkeypatch.setattr(pins, "_PART_BYTES", 3)
    run = described(harness, f"./tool; test -L link -a -d hollow -a -f empty -a ! -e added; {SHOW}")
    write(harness.folder / "src", {"tool": "#!/bin/sh\n", "link": Path("tool"), "empty": ""})
    (harness.folder / "src/tool").chmod(0o755)
    (harness.folder / "src/hollow").mkdir()
    await stage_and_lose_a_node(harness, run)

    for folder in ("src", "data"):
        shutil.rmtree(harness.folder / folder)
    harness.write({"src/version": "new ", "src/added": "x", "data/a": "a", "data/b": "b", "data/c": "c"})

    assert await finish(harness, run) == {"seen0": b"old ab", "seen1": b"old ab"}


@pytest.mark.parametrize(("content", "how"), [("B", "has changed"), (None, "has gone")])
async def test_a_local_input_that_is_no_longer_the_same_is_named(local, content, how):
    run = described(local)
    await stage_and_lose_a_node(local, run)

    (local.folder / "data/b").unlink()
    local.write({"data/b": content} if content else {})

    with pytest.raises(ConfigError, match=rf"inputs\.data: 'b' {how} since this run first staged it"):
        await local.step("launch", run)
    await local.step("release", run)
    assert local.stored() == {}


async def test_an_object_that_was_overwritten_is_named(request):
    harness = open_harness(request, "oss")
    harness.emulator.bucket().put("data/a", b"a")
    run = described(harness, data="oss://demo/data/")
    await stage_and_lose_a_node(harness, run)

    harness.emulator.bucket().put("data/a", b"A")

    with pytest.raises(ConfigError, match="'a' has changed"):
        await harness.step("launch", run)


async def test_launch_evens_out_what_a_step_without_the_output_staged(local):
    run = described(local, SHOW.replace("version", "built"), setup="cp version built")
    await stage_and_lose_a_node(local, run.model_copy(update={"output": None}))

    local.write({"src/version": "new ", "data/c": "c"})

    assert await finish(local, run) == {"seen0": b"new abc", "seen1": b"new abc"}


async def test_a_fresh_copy_of_the_same_code_does_not_undo_setup(local):
    run = described(local, nodes=1, setup="echo -n 'patched ' >> version")
    await local.step("stage", run.model_copy(update={"output": None}))

    local.write({"src/version": "old "})

    assert await finish(local, run) == {"seen0": b"old patched ab"}


async def test_a_new_generation_takes_the_new_code_on_all_nodes(local):
    run = described(local)
    await stage_and_lose_a_node(local, run)

    local.write({"src/version": "new ", "data/b": "B"})

    seen = await finish(local, run.model_copy(update={"generation": "1"}))
    assert seen == {"seen0": b"new aB", "seen1": b"new aB"}
