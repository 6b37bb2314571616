"""`fastgpu rescue OUTPUT` recovers what a release could not save, wherever the nodes are."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from fastgpu_airflow.specs.errors import ResultsAtRiskError
from tests.clouds.support import name_only, nodes_of, unsaved_result
from tests.harness import eventually


async def rescue(*arguments):
    command = [Path(sys.executable).with_name("fastgpu"), "rescue", *arguments]
    return await asyncio.to_thread(
        subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
    )


def unmount(harness):
    """A file where the output folder was, which not even root can write below."""
    Path(harness.output).rename(harness.folder / "away")
    Path(harness.output).touch()


def mount(harness):
    Path(harness.output).unlink()
    (harness.folder / "away").rename(harness.output)


async def test_stopped_instances_are_started_saved_and_deleted(alibaba, emulator):
    run = await unsaved_result(alibaba, emulator.oss.faults.outage)
    with pytest.raises(ResultsAtRiskError):
        await alibaba.step("release", run)
    emulator.oss.faults.clear()

    finished = await rescue(alibaba.output)

    assert (finished.returncode, finished.stderr) == (0, "")
    assert (alibaba.manifest()["outcome"], alibaba.stored()["model-0"]) == ("succeeded", b"weights\n")
    assert emulator.leaks() == []


async def test_local_nodes_keep_their_folders_until_the_rescue(local):
    run = await unsaved_result(local, lambda: unmount(local), nodes=2)
    with pytest.raises(ResultsAtRiskError, match="folders kept"):
        await local.step("release", name_only(run))
    mount(local)

    finished = await rescue(local.output, "--yes")

    assert (finished.returncode, finished.stderr) == (0, "")
    assert [local.stored()[f"model-{rank}"] for rank in (0, 1)] == [b"weights\n"] * 2
    assert await nodes_of(local, run) == []


async def test_hosts_keep_their_folders_but_no_process_until_the_next_release(hosts, ssh_hosts):
    run = await unsaved_result(hosts, lambda: unmount(hosts), nodes=2, hosts=ssh_hosts)
    with pytest.raises(ResultsAtRiskError, match="folders kept"):
        await hosts.step("release", run)
    await eventually(lambda: not any(host.processes() for host in ssh_hosts))
    mount(hosts)
    hosts.set_timing(retry=10)

    assert (await hosts.step("release", run))["outcome"] == "succeeded"

    assert [hosts.stored()[f"model-{rank}"] for rank in (0, 1)] == [b"weights\n"] * 2
    assert await nodes_of(hosts, run) == []


async def test_a_run_that_may_be_alive_is_not_stopped_without_asking(local):
    run = local.describe("sleep 600", nodes=1)
    await local.step("launch", run)

    finished = await rescue(local.output)

    assert (finished.returncode, "pass --yes" in finished.stderr) == (1, True)
    assert not local.journal().is_over
