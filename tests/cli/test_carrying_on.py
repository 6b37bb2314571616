"""What `fastgpu run` does after a passing failure, and with the attempt of a command that was killed."""

from pathlib import Path

import pytest

from fastgpu_airflow.cli import commands
from fastgpu_airflow.cli.main import main
from fastgpu_airflow.lifecycle import steps
from fastgpu_airflow.specs.errors import ConfigError, TransientError


@pytest.mark.parametrize(
    ("failures", "status", "tries"),
    [([TransientError] * 3, 0, 4), ([TransientError] * 9, 1, 4), ([ConfigError], 1, 1)],
)
def test_only_passing_failures_are_retried_and_not_for_ever(
    terminal, local, monkeypatch, failures, status, tries
):
    calls, train = [], steps.train

    async def flaky(session):
        calls.append(session)
        if len(calls) <= len(failures):
            raise failures[len(calls) - 1]("hiccup")
        await train(session)

    local.set_timing(poll=0.01)
    monkeypatch.setattr(steps, "train", flaky)
    monkeypatch.setattr(commands, "_controller", lambda: local.controller)
    terminal.write_job("true")

    assert (main(["run", "job.yaml"]), len(calls)) == (status, tries)


def test_a_killed_command_s_attempt_is_taken_up_only_by_the_same_job(terminal, refusal, tmp_path):
    command = f"echo begun; until test -e {tmp_path}/go; do sleep 0.05; done"
    terminal.write_job(command)
    killed = terminal.start("run", "job.yaml").until("begun")
    killed.process.kill()
    killed.finish()
    Path("go").touch()

    terminal.write_job("echo edited")
    message = refusal("run", "job.yaml")
    assert message.startswith("fastgpu: job: changed")
    assert "fastgpu rescue" in message
    terminal.write_job(command, "{cloud: local, nodes: 2}")
    assert refusal("run", "job.yaml").startswith("fastgpu: cluster: changed")

    terminal.write_job(command)
    status, text = terminal.run("run", "job.yaml")
    assert (status, "Taking up attempt 1" in text) == (0, True)
