"""What a kept node's next run fetches, unpacks and sets up again."""

import pytest

from tests.clouds.support import kept_run
from tests.transfers import open_harness, result, tar


def setups(harness):
    return len((harness.folder / "setups").read_text())


async def run(harness, name, command="true", setup="true", **fields):
    counted = f"echo -n x >> {harness.folder}/setups; {setup}"
    manifest = await harness.whole(kept_run(harness, name, command, nodes=1, setup=counted, **fields))
    assert manifest["outcome"] == "succeeded"


async def test_setup_runs_again_only_after_its_code_or_environment_has_changed(local):
    local.write({"src/a": "1"})
    await run(local, "first", code="src")
    local.write({"src/a": "1"})

    await run(local, "same", code="src")
    assert setups(local) == 1
    local.write({"src/a": "2"})
    await run(local, "edited", code="src")
    await run(local, "other-env", code="src", env={"A": "b"})
    await run(local, "no-code", "test ! -e a", env={"A": "b"})
    assert setups(local) == 4


@pytest.mark.parametrize(
    "setup",
    ["sleep 600 &", "touch $FASTGPU_CHECKPOINT_DIR/init", "touch $FASTGPU_INPUT_DIR/own", "echo patch >> a"],
)
async def test_a_setup_whose_work_does_not_outlast_the_run_is_never_skipped(local, setup):
    local.write({"src/a": "1"})

    for name in ("first", "second"):
        await run(local, name, setup=setup, code="src")

    assert setups(local) == 2


async def test_only_changes_are_fetched_and_nothing_of_the_last_run_s_inputs_is_left(request):
    harness = open_harness(request, "oss")
    bucket, show = (
        harness.emulator.bucket(),
        "cd $FASTGPU_INPUT_DIR; grep -r . | sort > $FASTGPU_OUTPUT_DIR/seen",
    )
    for key in ("data/same", "data/changed", "data/edited", "data/gone", "other/x"):
        bucket.put(key, b"1")
    bucket.put("packed/a.tgz", tar({"member": b"1"}))
    inputs = {"data": "oss://demo/data/", "packed": {"location": "oss://demo/packed/", "unpack": True}}
    mess = (
        "cd $FASTGPU_INPUT_DIR; echo 3 | tee data/edited data/added; stat -c %y packed/member > ~-/unpacked"
    )
    await run(harness, "first", mess, inputs={**inputs, "other": "oss://demo/other/"})
    bucket.put("data/changed", b"2")
    bucket.delete("data/gone")
    earlier = len(harness.emulator.oss.requests)

    await run(harness, "second", f"{show}; stat -c %y packed/member | cmp - ~-/unpacked", inputs=inputs)

    seen = [b"data/changed:2", b"data/edited:1", b"data/same:1", b"packed/member:1"]
    assert result(harness)["seen"].split() == seen
    fetched = {r.key for r in harness.emulator.oss.requests[earlier:] if r.operation == "GetObject"}
    assert {key for key in fetched if key.startswith(("data/", "packed/"))} == {"data/changed", "data/edited"}
