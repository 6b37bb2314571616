import pytest

from fastgpu_airflow.agent import logs
from fastgpu_airflow.agent.home import Home
from fastgpu_airflow.agent.logs import Follower, readable, tail


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.create()
    return home


def append(home, data):
    with (home.logs / "rank3.log").open("ab") as log:
        log.write(data)


def texts(batch):
    return [text for _, text in batch["lines"]]


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (b"10%\r50%\r100%", "100%"),
        (b"windows\r", "windows"),
        (b"\x1b[31mred\x1b[0m\0\ttab", "red\ttab"),
        (b"caf\xc3\xa9 \xff", "caf\u00e9 \ufffd"),
        (b"x" * 5000, "x" * 2000 + " [...]"),
    ],
    ids=["progress", "crlf", "colour", "invalid", "long"],
)
def test_a_line_is_shown_as_a_terminal_would_leave_it(raw, shown):
    assert readable(raw) == shown


def test_the_tail_is_the_last_lines_or_nothing(home):
    assert tail(home.logs / "rank3.log") == []
    append(home, b"a\nb\nc")
    assert tail(home.logs / "rank3.log", 2) == ["b", "c"]


def test_a_batch_comes_again_until_it_is_acknowledged(home):
    follower = Follower(home)
    append(home, b"one\n")
    first = follower.next_batch(None, finished=False)
    append(home, b"two\n")

    assert first["lines"] == [["rank3", "one"]]
    assert follower.next_batch(None, finished=False) == first
    assert texts(follower.next_batch(first["number"], finished=False)) == ["two"]


def test_a_restarted_agent_goes_on_after_the_last_acknowledged_line(home):
    follower = Follower(home)
    append(home, b"one\n")
    number = follower.next_batch(None, finished=False)["number"]
    append(home, b"two\n")
    follower.next_batch(number, finished=False)

    assert texts(Follower(home).next_batch(None, finished=False)) == ["two"]


def test_half_a_line_waits_for_its_end_or_the_job_s(home):
    follower = Follower(home)
    append(home, b"hal")
    assert texts(follower.next_batch(None, finished=False)) == []
    append(home, b"f")
    assert texts(follower.next_batch(None, finished=True)) == ["half"]


def test_a_progress_bar_shows_only_now_and_then_however_fast_it_moves(home, monkeypatch):
    follower = Follower(home)
    monkeypatch.setattr(logs, "_PROGRESS_SECONDS", float("inf"))
    for percent in range(3):
        append(home, b"\r%d%%" % percent * 200_000)
        assert texts(follower.next_batch(None, finished=False)) == []
    monkeypatch.setattr(logs, "_PROGRESS_SECONDS", -1)
    assert texts(follower.next_batch(None, finished=False)) == ["2%"]


def test_a_flood_is_cut_to_its_newest_lines_and_the_gap_is_named(home):
    append(home, b"".join(b"%05d\n" % n for n in range(6000)))
    lines = texts(Follower(home).next_batch(None, finished=True))
    assert lines[0] == "[6,000 bytes left out here; the stored log has them]"
    assert lines[1:] == [f"{n:05}" for n in range(1000, 6000)]
