"""Running again where a result already lies."""

import itertools
import json
import os
import shutil
from pathlib import Path

import pytest

from fastgpu_airflow.lifecycle import archive
from fastgpu_airflow.lifecycle.commit import commit
from tests.transfers import assert_true, commit_files, killed_at, open_harness, result, write


@pytest.fixture(params=["folder", "oss"])
def harness(request):
    return open_harness(request, request.param)


def repeat(harness, generation):
    script = f"cd $FASTGPU_OUTPUT_DIR; echo {generation} | tee x only-{generation}; chmod +x x"
    return harness.describe(script, nodes=1, run={"generation": generation})


def results(harness):
    """The files of each folder that has a manifest, which must be true."""
    stored, found = harness.stored(), {}
    for folder in (key.removesuffix("_manifest.json") for key in stored if key.endswith("_manifest.json")):
        below = {key.removeprefix(folder): data for key, data in stored.items() if key.startswith(folder)}
        files = {key: data for key, data in below.items() if not key.startswith(("_previous/", "_state/"))}
        assert_true(json.loads(files["_manifest.json"]), files)
        found[folder] = {key: data for key, data in files.items() if key.startswith(("x", "only"))}
    return found


async def test_each_earlier_result_is_kept_whole_in_a_folder_of_its_own(harness):
    for generation in "abc":
        manifest = await harness.whole(repeat(harness, generation))

    assert manifest["repeat"] == 2
    assert results(harness) == {
        "": {"x": b"c\n", "only-c": b"c\n"},
        "_previous/1/": {"x": b"a\n", "only-a": b"a\n"},
        "_previous/2/": {"x": b"b\n", "only-b": b"b\n"},
    }


async def test_no_earlier_result_is_overwritten_after_an_older_one_was_deleted(local):
    previous = local.folder / "out/_previous"
    write(previous, {"2/x": "second"})
    await local.whole(repeat(local, "a"))

    await local.whole(repeat(local, "b"))

    assert [(previous / name).read_text() for name in ("2/x", "3/x")] == ["second", "a\n"]
    assert os.access(previous / "3/x", os.X_OK)


async def test_a_repeat_that_never_starts_leaves_the_result_in_place(harness):
    await commit_files(harness, {"x": "first"})
    before = harness.stored()

    await harness.step("provision", repeat(harness, "b"))

    assert await harness.step("release", repeat(harness, "b")) is None
    assert harness.stored() == before


async def test_a_repeat_whose_setup_fails_does_not_pass_the_earlier_result_off_as_its_own(harness):
    await commit_files(harness, {"x": "first"})

    manifest = await harness.whole(harness.describe(nodes=1, setup="false", run={"generation": "b"}))

    assert manifest["outcome"] == "setup_failed"
    assert results(harness) == {"": {}, "_previous/1/": {"x": b"first"}}


async def test_files_that_people_added_move_along(harness):
    await commit_files(harness, {"x": "first"})
    async with harness.controller.session(repeat(harness, "b")) as session:
        session.store.write("_manifest.json.bak", b"mine")

    await harness.whole(repeat(harness, "b"))

    assert harness.stored()["_previous/1/_manifest.json.bak"] == b"mine"
    assert set(result(harness)) == {"x", "only-b"}


@pytest.mark.parametrize("then", [archive.make_way, commit], ids=["going on", "giving up"])
async def test_a_move_killed_at_any_store_call_never_leaves_a_manifest_over_mixed_files(harness, then):
    base, files = harness.output.rstrip("/"), {"x": b"1", "only/y": b"2"}
    for call in itertools.count():
        harness.output = f"{base}/{call}/"
        shutil.rmtree(harness.folder / "node-0", ignore_errors=True)
        await commit_files(harness, {**files, "latest": Path("x")})
        async with harness.controller.session(repeat(harness, "b")) as session:
            session.records.open()
            with killed_at(session.store, call) as killed:
                await archive.make_way(session)
            whole = results(harness)
            assert list(whole.values()) in ([files], [files, files])

            await then(session)

            folder = "" if then is commit and "" in whole else "_previous/1/"
            assert results(harness)[folder] == files
            assert session.store.read(folder + "latest") == b"1"
            if folder:
                assert all(key.startswith((folder, "_state/")) for key in harness.stored())
                assert session.store.read("latest") is None
        if not killed:
            break
    assert call > 10
