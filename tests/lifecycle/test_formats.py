"""Files that format 1 wrote. Every later version must open them, so never regenerate them."""

import json
from pathlib import Path

import pytest

from fastgpu_airflow.lifecycle import manifest as manifests
from fastgpu_airflow.specs.errors import ConfigError

JOURNAL, MANIFEST = (
    (Path(__file__).parent / "format_1" / name).read_text() for name in ("journal.json", "manifest.json")
)


async def test_a_run_that_was_left_open_is_wound_up(local):
    local.write({"out/_state/run.json": JOURNAL, "out/model": "weights\n"})

    manifest = await local.step("release", local.describe(nodes=1))

    assert manifest["outcome"] == "succeeded"
    assert manifest["run"]["inputs"] == {"data": "oss://demo/data/"}
    assert [node["instance_type"] for node in manifest["nodes"]] == ["ecs.gn7i-c8g1.2xlarge"]
    assert manifest["files"] == [file for file in json.loads(MANIFEST)["files"] if file["path"] == "model"]


async def test_a_committed_result_is_reported_and_moved_aside_by_a_repeat(local):
    local.write({"out/_manifest.json": MANIFEST, "out/model": "weights\n"})

    summary = manifests.summary(await local.step("release", local.describe(nodes=1)))
    await local.whole(local.describe(nodes=1, run={"generation": "1"}))

    assert (summary["outcome"], summary["files"], summary["bytes"]) == ("succeeded", 3, 10)
    assert local.stored()["_previous/1/_manifest.json"].decode() == MANIFEST
    assert (local.folder / "out/_previous/1/latest").read_text() == "weights\n"


@pytest.mark.parametrize(
    ("key", "text"), [("_state/run.json", JOURNAL), ("_manifest.json", MANIFEST)], ids=["journal", "manifest"]
)
async def test_a_newer_format_asks_for_an_upgrade(local, key, text):
    local.write({f"out/{key}": json.dumps({**json.loads(text), "format": 99})})

    with pytest.raises(ConfigError, match="format 99; upgrade"):
        await local.step("prepare", local.describe())
