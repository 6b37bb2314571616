"""A share that a user has mounted in a node's folder is never emptied."""

import subprocess
import sys

import pytest

from fastgpu_airflow.clouds import bootstrap
from fastgpu_airflow.testing.machines.sandbox import find_program
from tests.transfers import read, write


@pytest.mark.parametrize("action", ["erase", "clear_for_stop", "clear_for_image"])
@pytest.mark.parametrize("point", ["inputs/my nas", "checkpoints"])
def test_a_node_with_a_mount_is_not_cleared(sandbox, tmp_path, action, point):
    write(tmp_path, {"share/data": "precious", f"home/{point}/hidden": "x"})
    mounting = [
        find_program("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--bind",
        tmp_path / "share",
        tmp_path / "home" / point,
    ]
    agent = bootstrap.command(action, str(tmp_path / "home"), 0, sys.executable)

    finished = subprocess.run([*mounting, *agent], input=bootstrap.archive(), capture_output=True)

    assert f"unmount it: '{tmp_path}/home/{point}'" in finished.stderr.decode()
    assert read(tmp_path / "share") == {"data": b"precious"}
