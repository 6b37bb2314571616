import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from fastgpu_airflow.cli.main import main

FASTGPU = str(Path(sys.executable).with_name("fastgpu"))


class Terminal:
    """A newcomer's shell, in a folder with `job.yaml`."""

    def __init__(self, folder):
        self.folder, self._started = folder, []

    def write_job(self, command, cluster="{cloud: local}", output="out"):
        text = f"cluster: {cluster}\njob:\n  command: |\n    {command}\noutput: {output}\n"
        (self.folder / "job.yaml").write_text(text)

    def start(self, *arguments, stdin=subprocess.DEVNULL):
        log = self.folder / f"terminal-{len(self._started)}.log"
        with log.open("w") as screen:
            process = subprocess.Popen(
                [FASTGPU, *arguments], stdin=stdin, stdout=screen, stderr=screen, start_new_session=True
            )
        self._started.append(Command(process, log))
        return self._started[-1]

    def run(self, *arguments, **options):
        return self.start(*arguments, **options).finish()

    def close(self):
        for command in self._started:
            command.process.kill()
            command.process.wait()


class Command:
    def __init__(self, process, log):
        self.process, self._log = process, log

    def until(self, text):
        while text not in self._log.read_text():
            assert self.process.poll() is None or text in self._log.read_text(), self._log.read_text()
            time.sleep(0.05)
        return self

    def finish(self):
        """The exit status, and all that was printed."""
        status, text = self.process.wait(), self._log.read_text()
        print(text)
        assert "Traceback" not in text
        return status, text


@pytest.fixture(autouse=True)
def _no_real_account(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("ALIYUN_", "AIRFLOW_CONN_", "SSH_AUTH"))]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def terminal(tmp_path):
    opened = Terminal(tmp_path)
    yield opened
    opened.close()


@pytest.fixture
def refusal(capsys):
    """Run the command in this process, which is quicker, and return its short complaint."""

    def refused(*arguments):
        assert main(list(arguments)) == 1
        message = capsys.readouterr().err
        assert message.startswith("fastgpu: ")
        assert len(message) < 500
        return message

    return refused
