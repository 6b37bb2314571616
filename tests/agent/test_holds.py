import shutil
from types import SimpleNamespace

import pytest

from fastgpu_airflow.agent.files import walk
from fastgpu_airflow.agent.holds import Holds, hold_of
from fastgpu_airflow.agent.home import Home
from fastgpu_airflow.agent.rests import Rest


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    return home


def hold(holds, home, serial):
    state = {file.path: file for file in walk(home.checkpoints)}
    holds.take(holds.root / serial, Rest(state, 0), stored=())
    return {path: hold_of(holds.root / serial, file) for path, file in state.items()}


def test_once_a_job_has_overwritten_a_file_in_place_its_files_are_copied(home):
    holds, last = Holds(home), home.checkpoints / "last.pt"
    last.write_text("1")
    hold(holds, home, "1")
    last.write_text("22")
    held = hold(holds, home, "2")
    last.write_text("333")

    assert held["last.pt"].read_text() == "22"


def test_on_a_tight_disk_only_files_that_the_job_still_has_stay_held(home, monkeypatch):
    holds = Holds(home)
    for name in ("deleted", "kept"):
        (home.checkpoints / name).write_bytes(bytes(1000))
    held = hold(holds, home, "1")
    (home.checkpoints / "deleted").unlink()

    holds.yield_space()
    assert held["deleted"].exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2000))
    holds.yield_space()
    assert {name: path.exists() for name, path in held.items()} == {"deleted": False, "kept": True}
