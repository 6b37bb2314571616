import itertools
from pathlib import Path

import pytest

from fastgpu_airflow.agent import upload
from fastgpu_airflow.lifecycle.commit import commit
from fastgpu_airflow.lifecycle.inventory import Inventory
from fastgpu_airflow.specs.errors import ConfigError
from tests.transfers import commit_files, killed_at, open_harness, result, saving_nodes

LARGE = bytes(range(256)) * 500


@pytest.fixture(params=["folder", "oss"])
def harness(request, monkeypatch):
    monkeypatch.setattr(upload, "PART_BYTES", 110_000)
    return open_harness(request, request.param)


async def test_the_lowest_rank_keeps_a_path_and_other_bytes_are_set_aside(harness):
    await commit_files(
        harness,
        {"same": "s", "differs": "0", "file": "0", "folder/x": "0", "large": LARGE},
        {"same": "s", "differs": "1", "file/x": "1", "folder": "1", "large": LARGE, "late": "1"},
        {"same": "s", "differs": "0", "large": LARGE + b"2", "late": "2", "folder/y": "2"},
    )

    assert result(harness) == {
        "same": b"s",
        "differs": b"0",
        "file": b"0",
        "folder/x": b"0",
        "large": LARGE,
        "_nodes/1/differs": b"1",
        "_nodes/1/file/x": b"1",
        "_nodes/1/folder": b"1",
        "late": b"1",
        "_nodes/2/large": LARGE + b"2",
        "_nodes/2/late": b"2",
        "folder/y": b"2",
    }


async def test_a_job_s_files_never_take_the_product_s_names(harness):
    names = ["_manifest.json", "_state/run.json", "_nodes/1/x", "_previous/1/x", "_logs", "_checkpoints/x"]

    await commit_files(harness, dict.fromkeys([*names, "_mine", "_manifest.json.bak"], "job"))

    expected = [*(f"_nodes/0/{name}" for name in names), "_mine", "_manifest.json.bak"]
    assert result(harness) == dict.fromkeys(expected, b"job")


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
async def test_a_file_that_is_damaged_in_the_store_turns_success_into_failure(harness, change):
    async with harness.controller.session(harness.describe()) as session:
        saving_nodes(session, harness.folder)[0].end({"model": "weights"})
        session.store.delete(["model"])
        if change == "rewritten":
            session.store.write("model", b"other")

        manifest = await commit(session)

    assert manifest["outcome"] == "failed"
    assert "'model' was changed or deleted in the store" in manifest["message"]
    assert result(harness) == ({"model": b"other"} if change == "rewritten" else {})


async def test_a_commit_killed_at_any_store_call_and_run_again_gives_the_same_result(harness):
    base, manifests = harness.output.rstrip("/"), []
    expected = {"large": LARGE, "x": b"0", "gone": b"1", "_nodes/1/x": b"1", "y": b"y"}
    for call in itertools.count():
        harness.output = f"{base}/{call}/"
        async with harness.controller.session(harness.describe()) as session:
            first, second = saving_nodes(session, harness.folder / str(call), 2)
            first.save({"gone": "0", "large": "small at first"})
            (first.output / "gone").unlink()
            first.end({"large": LARGE, "x": "0", "latest": Path("x")})
            second.end({"x": "1", "gone": "1", "y": "y"})
            with killed_at(session.store, call) as killed:
                await commit(session)
            if "_manifest.json" in (stored := harness.stored()):
                assert stored.items() >= expected.items()

            manifests.append(await commit(session))

            assert session.store.read("latest") == b"0"
        assert {key: data for key, data in result(harness).items() if key != "latest"} == expected
        assert (manifests[-1]["outcome"], manifests[-1]["files"]) == ("succeeded", manifests[0]["files"])
        if not killed:
            break
    assert call > 15


async def test_what_an_interrupted_commit_made_does_not_outlast_the_next(harness):
    async with harness.controller.session(harness.describe()) as session:
        saving_nodes(session, harness.folder)[0].end({"x": "x"})
        session.store.write("_checkpoints/of-an-earlier-try", b"old")

        await commit(session)

    assert result(harness) == {"x": b"x"}


async def test_a_run_that_goes_on_after_an_interrupted_commit_keeps_each_file_with_its_rank(harness):
    async with harness.controller.session(harness.describe()) as session:
        first, second = saving_nodes(session, harness.folder, 2)
        first.end()
        second.end({"x": "old", "deleted": "old"})
        for path in ("x", "deleted"):
            session.store.join(path, [(f"_nodes/1/{path}", 3)])
        assert Inventory.take(session.store).output_items(0) == []
        (second.output / "deleted").unlink()
        first.end(attempt=2)
        second.end({"x": "newer"}, attempt=2)

        await commit(session)

    assert result(harness) == {"x": b"newer"}


async def test_a_result_in_a_versioned_bucket_is_not_overwritten_by_another_run(request):
    harness = open_harness(request, "versioned")
    await harness.whole(harness.describe("echo mine > $FASTGPU_OUTPUT_DIR/x", nodes=1))

    with pytest.raises(ConfigError, match="already holds the result of the run test-run"):
        await harness.step("train", harness.describe(run={"name": "other-run"}))
    assert result(harness) == {"x": b"mine\n"}
