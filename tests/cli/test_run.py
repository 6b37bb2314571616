"""`fastgpu run` and `fastgpu reap` as real processes, on this machine's nodes and on hosts."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

MODEL = "echo weights > $FASTGPU_OUTPUT_DIR/model"


def outcome():
    return json.loads(Path("out/_manifest.json").read_text())["outcome"]


def nodes():
    return list(Path(os.environ["FASTGPU_HOME"]).glob("*-0"))


def gated(folder):
    return f"echo x >> {folder}/starts; echo begun; until test -e {folder}/go; do sleep 0.05; done; {MODEL}"


def test_a_success_exits_0_and_its_result_is_moved_aside_only_with_again(terminal, refusal):
    terminal.write_job(f"echo hello; {MODEL}")
    status, text = terminal.run("run", "job.yaml")
    assert (status, outcome(), nodes()) == (0, "succeeded", [])
    assert "] hello" in text

    terminal.write_job("echo better > $FASTGPU_OUTPUT_DIR/model")
    assert "--again" in refusal("run", "job.yaml")

    assert terminal.run("run", "job.yaml", "--again")[0] == 0
    assert Path("out/model").read_text() == "better\n"
    assert Path("out/_previous/1/model").read_text() == "weights\n"


def test_a_failing_job_exits_1_with_its_rank_and_code_and_keeps_its_files(terminal):
    terminal.write_job(f"{MODEL}; exit 7")

    status, text = terminal.run("run", "job.yaml")

    assert (status, outcome(), nodes()) == (1, "failed", [])
    assert "fastgpu: rank 0 on node 0" in text
    assert "exited with code 7" in text
    assert Path("out/model").read_text() == "weights\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_saves_and_releases_even_when_it_is_repeated(terminal, number):
    terminal.write_job(f"{MODEL}; echo begun; sleep 600")
    command = terminal.start("run", "job.yaml").until("begun")

    os.killpg(command.process.pid, number)
    command.until("Saving what exists").process.send_signal(number)

    assert (command.finish()[0], outcome(), nodes()) == (130, "cancelled", [])
    assert Path("out/model").read_text() == "weights\n"


def test_after_sigkill_the_same_command_takes_the_running_job_up_again(terminal, tmp_path):
    terminal.write_job(gated(tmp_path))
    killed = terminal.start("run", "job.yaml").until("begun")
    killed.process.kill()
    killed.finish()
    journal = Path("out/_state/run.json")
    before = journal.read_text()

    again = terminal.start("run", "job.yaml")
    while journal.read_text() == before:
        time.sleep(0.05)
    Path("go").touch()

    assert (again.finish()[0], outcome(), nodes()) == (0, "succeeded", [])
    assert Path("starts").read_text() == "x\n"


@pytest.mark.parametrize("rival", ["job.yaml", "other.yaml"])
def test_of_two_runs_that_race_for_an_output_exactly_one_starts(terminal, tmp_path, rival):
    terminal.write_job(gated(tmp_path))
    Path("other.yaml").write_text(Path("job.yaml").read_text())
    commands = [terminal.start("run", "job.yaml"), terminal.start("run", rival)]
    while all(command.process.poll() is None for command in commands):
        time.sleep(0.05)
    Path("go").touch()

    won, lost = sorted(command.finish() for command in commands)

    assert (won[0], lost[0], outcome(), nodes()) == (0, 1, "succeeded", [])
    assert "output" in lost[1].splitlines()[-1]
    assert Path("starts").read_text() == "x\n"


def test_reap_leaves_a_live_command_alone_and_winds_up_a_dead_one(terminal):
    terminal.write_job(f"{MODEL}; echo begun; sleep 600")
    command = terminal.start("run", "job.yaml").until("begun")
    assert terminal.run("reap", ".") == (0, "0 run(s) released\n")
    command.process.kill()
    command.finish()

    assert terminal.run("reap", ".", "--dry-run")[1].endswith("1 run(s) to release\n")
    assert len(nodes()) == 1
    assert terminal.run("reap", ".")[1].endswith("1 run(s) released\n")
    assert (outcome(), nodes()) == ("cancelled", [])


def test_user_at_host_uses_the_users_key_and_known_hosts(terminal, ssh_hosts, tmp_path, monkeypatch):
    host, folder = ssh_hosts[0], tmp_path / ".ssh"
    monkeypatch.setenv("HOME", str(tmp_path))
    folder.mkdir()
    (folder / "id_ed25519").write_text(host.private_key)
    cluster = f'{{cloud: ssh, hosts: ["root@{host.address}:{host.port}"]}}'
    terminal.write_job("uname -n > $FASTGPU_OUTPUT_DIR/where", cluster)

    status, text = terminal.run("run", "job.yaml")
    assert (status, "host key that is unknown" in text) == (1, True)

    (folder / "known_hosts").write_text(f"[{host.address}]:{host.port} {host.host_key}\n")
    assert terminal.run("run", "job.yaml")[0] == 0
    assert Path("out/where").read_text() == "host-a\n"
