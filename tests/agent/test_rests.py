import io
import zipfile

import pytest

from fastgpu_airflow.agent.files import walk
from fastgpu_airflow.agent.rests import RestFinder


class Folder:
    """A checkpoint folder, observed ten times a second on a clock of its own."""

    def __init__(self, path):
        self.path, self.open, self.now = path, set(), 0.0
        self.finder = RestFinder(
            path, 2, lambda: {(path / name).stat().st_ino for name in self.open}, self.now
        )

    def write(self, name, data=b"x"):
        (self.path / name).write_bytes(data)

    def wait(self, seconds):
        """The names in each rest that came to count meanwhile."""
        rests = []
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            if rest := self.finder.observe({file.path: file for file in walk(self.path)}, self.now):
                rests.append(sorted(rest.state))
        return rests


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_a_pause_between_two_files_is_no_rest(folder):
    folder.write("model.pt")
    assert folder.wait(1.5) == []
    folder.write("optimizer.pt")
    assert folder.wait(10) == [["model.pt", "optimizer.pt"]]


def test_nothing_rests_while_a_file_is_open_for_writing(folder):
    folder.write("model.pt")
    folder.open.add("model.pt")
    assert folder.wait(60) == []
    folder.open.clear()
    assert folder.wait(3) == [["model.pt"]]


def test_a_torch_file_without_its_end_is_no_checkpoint(folder):
    whole = io.BytesIO()
    with zipfile.ZipFile(whole, "w") as archive:
        archive.writestr("data.pkl", bytes(1000))
    folder.write("model.pt", whole.getvalue()[:500])
    assert folder.wait(5) == []
    folder.write("model.pt", whole.getvalue())
    assert folder.wait(5) == [["model.pt"]]


def test_logs_beside_a_checkpoint_do_not_hold_it_up(folder):
    for name in ("model.pt", "train.log", "events.out.tfevents.1.host"):
        folder.write(name)
    folder.open.update(["train.log", "events.out.tfevents.1.host"])
    assert folder.wait(3) == [["model.pt"]]


def test_a_file_that_stays_open_is_taken_for_a_log_in_the_end(folder):
    folder.write("model.pt")
    folder.write("metrics.db")
    folder.open.add("metrics.db")
    assert folder.wait(910) == [["model.pt"]]


def test_a_job_that_never_rests_is_saved_in_its_longer_pauses(folder):
    rests = []
    for step in range(1, 10):
        folder.write("model.pt", bytes(step))
        rests += [("torn", names) for names in folder.wait(0.2)]
        folder.write("optimizer.pt", bytes(step))
        rests += [("whole", names) for names in folder.wait(1)]
    assert len(rests) >= 5
    assert {kind for kind, _ in rests} == {"whole"}


def test_one_long_save_of_many_files_is_not_taken_for_many_saves(folder):
    for shard in range(40):
        folder.write(f"model-{shard}.safetensors")
        assert folder.wait(0.5) == []


@pytest.mark.parametrize("name", ["metrics.csv", "status.json"])
def test_a_busy_metrics_file_does_not_make_a_pause_within_a_save_look_like_a_rest(folder, name):
    def train(seconds):
        rests = []
        for _ in range(round(seconds / 0.3)):
            folder.write(name, str(folder.now).encode() * round(folder.now + 1))
            rests += folder.wait(0.3)
        return rests

    train(6)
    for epoch in range(1, 5):
        folder.write("model.pt", bytes(epoch))
        assert train(1.2) == []
        folder.write("optimizer.pt", bytes(epoch))
        assert train(4) == [["model.pt", "optimizer.pt"]]
        assert list(folder.finder.current.records) == [name]


def test_a_job_whose_whole_state_is_a_busy_text_file_is_still_saved(folder):
    rests = []
    for step in range(1, 20):
        folder.write("state.json", bytes(step))
        rests += folder.wait(0.5)
    assert len(rests) >= 10
