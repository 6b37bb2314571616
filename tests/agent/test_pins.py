import shutil
from types import SimpleNamespace

import pytest

from fastgpu_airflow.agent.files import walk
from fastgpu_airflow.agent.home import Home
from fastgpu_airflow.agent.pins import Pins, pin_of
from fastgpu_airflow.agent.rests import Rest


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    return home


def pin(pins, home, serial):
    state = {file.path: file for file in walk(home.checkpoints)}
    pins.take(pins.root / serial, Rest(state, 0), stored=())
    return {path: pin_of(pins.root / serial, file) for path, file in state.items()}


def test_once_a_job_has_overwritten_a_file_in_place_its_files_are_copied(home):
    pins, last = Pins(home), home.checkpoints / "last.pt"
    last.write_text("1")
    pin(pins, home, "1")
    last.write_text("22")
    pinned = pin(pins, home, "2")
    last.write_text("333")

    assert pinned["last.pt"].read_text() == "22"


def test_on_a_tight_disk_only_files_that_the_job_still_has_stay_pinned(home, monkeypatch):
    pins = Pins(home)
    for name in ("deleted", "kept"):
        (home.checkpoints / name).write_bytes(bytes(1000))
    pinned = pin(pins, home, "1")
    (home.checkpoints / "deleted").unlink()

    pins.yield_space()
    assert pinned["deleted"].exists()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2000))
    pins.yield_space()
    assert {name: path.exists() for name, path in pinned.items()} == {"deleted": False, "kept": True}
