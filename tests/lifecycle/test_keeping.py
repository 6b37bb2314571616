"""Kept clusters, wherever they run."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from fastgpu_airflow import Cluster
from fastgpu_airflow.cli.main import main
from fastgpu_airflow.clouds.local import home_folder
from fastgpu_airflow.lifecycle import keeping
from fastgpu_airflow.specs.errors import ConfigError, ResultsAtRiskError
from tests.clouds.support import kept_run, nodes_of
from tests.harness import eventually

# Tells what it finds of earlier runs, and leaves something in each folder.
LOOK_AROUND = """
out=$FASTGPU_OUTPUT_DIR rank=$FASTGPU_NODE_RANK
found=$(cat visits 2>/dev/null; find $out $FASTGPU_CHECKPOINT_DIR $FASTGPU_TENSORBOARD_DIR -type f)
echo "$found" > $out/found-$rank; pwd -P > $out/home-$rank
echo "visit to $rank" >> visits; echo x | tee $FASTGPU_CHECKPOINT_DIR/c $FASTGPU_TENSORBOARD_DIR/t
"""


def folders():
    return sorted(path.name.split(".")[0] for path in home_folder().iterdir() if path.name != "command")


async def drop(harness):
    async with harness.controller.session(kept_run(harness, "dropping")) as session:
        return await keeping.drop(session)


async def test_the_next_run_gets_the_same_nodes_and_none_of_the_results(anywhere):
    assert (await anywhere.whole(kept_run(anywhere, "first", LOOK_AROUND)))["outcome"] == "succeeded"
    first = anywhere.stored()
    assert "Kept 2 node(s) as team" in anywhere.text

    second = kept_run(anywhere, "second", LOOK_AROUND)
    assert (await anywhere.whole(second))["outcome"] == "succeeded"

    for rank in (0, 1):
        assert anywhere.stored()[f"found-{rank}"] == b"visit to %d\n" % rank
        assert anywhere.stored()[f"home-{rank}"] == first[f"home-{rank}"]
    assert await nodes_of(anywhere, second) == []
    assert (await drop(anywhere), await drop(anywhere)) == (2, 0)


async def test_hosts_are_left_with_no_process_and_after_a_drop_with_no_file(hosts, ssh_hosts):
    await hosts.whole(kept_run(hosts, "first", "sleep 600 >/dev/null 2>&1 &"))
    await eventually(lambda: not any(host.processes() for host in ssh_hosts))
    assert all(len(list(host.home_path.glob(".fastgpu*"))) == 2 for host in ssh_hosts)

    names = ",".join(host.conn_id for host in ssh_hosts)
    assert f"`fastgpu drop team --hosts {names}`" in hosts.text
    assert await asyncio.to_thread(main, ["drop", "team", "--hosts", names]) == 0
    assert [list(host.home_path.glob(".fastgpu*")) for host in ssh_hosts] == [[], []]


async def test_runs_that_race_never_share_a_node_and_a_drop_leaves_theirs(local):
    await local.whole(kept_run(local, "first"))
    runs = [kept_run(local, name) for name in ("one", "two", "three")]

    await asyncio.gather(*(local.step("provision", run) for run in runs))

    homes = {os.path.realpath(link) for run in runs for link in home_folder().glob(f"{run.name}-*")}
    assert len(homes) == 6
    assert folders().count("kept") == 6
    assert await drop(local) == 0
    assert all(map(os.path.isdir, homes))


async def test_a_run_that_is_repeated_under_the_same_name_sees_changed_inputs(local):
    for data in ("old", "newer"):
        local.write({"data/file": data})
        copy = "cp $FASTGPU_INPUT_DIR/data/file $FASTGPU_OUTPUT_DIR"
        await local.whole(kept_run(local, "same", copy, nodes=1, inputs={"data": "data"}))
        assert local.stored()["file"] == data.encode()
        shutil.rmtree(local.output)


async def test_a_smaller_run_deletes_the_ranks_that_it_does_not_need(local):
    await local.whole(kept_run(local, "first", nodes=2))
    await local.whole(kept_run(local, "second", nodes=1))

    assert folders() == ["kept", "shelf"]


async def test_a_folder_that_was_removed_by_hand_is_made_again(local):
    await local.whole(kept_run(local, "first", nodes=1))
    [folder] = home_folder().glob("kept.*")
    folder.rename(local.folder / "elsewhere")

    assert (await local.whole(kept_run(local, "second", nodes=1)))["outcome"] == "succeeded"
    assert folders() == ["kept", "shelf"]


async def test_a_node_with_unsaved_results_is_not_adopted(local):
    unreleased = kept_run(local, "first", "echo weights > $FASTGPU_OUTPUT_DIR/model", nodes=1)
    await local.step("train", unreleased)
    Path(unreleased.output, "_state/run.json").unlink()
    with pytest.raises(ResultsAtRiskError, match="only copy"):
        await local.step("release", unreleased)

    await local.whole(kept_run(local, "second", nodes=1))

    assert await drop(local) == 1
    assert (home_folder() / "first-0/output/model").read_text() == "weights\n"


@pytest.mark.parametrize("name", ["Team", "a.b", "../x", "a--b", "a-", "1a", "a" * 41, "a b", "a\n"])
def test_a_name_must_be_legal_as_a_host_name(name):
    with pytest.raises(ConfigError, match="name: use up to 40"):
        Cluster(cloud="local", name=name)


@pytest.mark.parametrize("fields", [{"keep": "1d"}, {"keep_running": True}])
def test_keeping_needs_a_name(fields):
    with pytest.raises(ConfigError, match="need a name"):
        Cluster(cloud="local", **fields)
