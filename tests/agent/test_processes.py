import os
import subprocess
import sys

import pytest

from fastgpu_airflow.agent import processes


@pytest.fixture
def start(tmp_path):
    """Starts a script under a label, and returns once that has printed a line."""
    started = []

    def start(label, *argv):
        env = {**os.environ, processes.MARKER: f"{tmp_path}:{label}:", "PYTHONFAULTHANDLER": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(argv, env=env, cwd=tmp_path, start_new_session=True, **pipes))
        return started[-1], started[-1].stdout.readline()

    yield start
    for process in started:
        processes.end(f"{tmp_path}:", process.pid, grace=0)
        process.communicate()


def test_orphans_are_found_whether_they_left_the_session_or_dropped_the_marker(start, tmp_path):
    script = "(setsid sleep 600 & echo -n $!; env -i sleep 600 & echo '' $!); exec sleep 600"
    leader, line = start("a", "bash", "-c", script)
    assert processes.find(f"{tmp_path}:a:", leader.pid) >= {leader.pid, *map(int, line.split())}


def test_a_process_that_ignores_the_request_is_killed_and_others_are_left_alone(start, tmp_path):
    stubborn, _ = start("attempt-1", "bash", "-c", "trap '' TERM; echo; exec sleep 600")
    other, _ = start("attempt-10", "bash", "-c", "echo; exec sleep 600")

    assert processes.end(f"{tmp_path}:attempt-1:", stubborn.pid, grace=0.05) == 1
    assert (stubborn.wait(), other.poll()) == (-9, None)


def test_a_process_gets_its_grace_to_tidy_up(start, tmp_path):
    polite, _ = start("a", "bash", "-c", "trap 'exit 5' TERM; echo; while :; do :; done")
    processes.end(f"{tmp_path}:a:", polite.pid, grace=60)
    assert polite.wait() == 5


def test_a_script_is_asked_before_its_child_so_that_its_handler_runs(start, tmp_path, monkeypatch):
    script, line = start("a", "bash", "-c", "sleep 600 & echo $!; wait")
    asked, kill = [], os.kill
    monkeypatch.setattr(os, "kill", lambda pid, number: (asked.append(pid), kill(pid, number)))

    processes.end(f"{tmp_path}:a:", script.pid, grace=60)

    assert asked == [script.pid, int(line)]


def test_only_python_processes_are_made_to_show_their_stacks(start):
    python, _ = start(
        "a", sys.executable, "-uc", "def stuck(): print(); __import__('time').sleep(600)\nstuck()"
    )
    other, _ = start("a", "bash", "-c", "echo; exec sleep 600")

    processes.dump_python_stacks({python.pid, other.pid}, patience=60)

    assert "in stuck" in python.stderr.read()
    assert other.poll() is None
