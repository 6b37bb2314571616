import json
import subprocess
import sys

import asyncssh
import pytest

from fastgpu_airflow.accounts.connection import Connection
from fastgpu_airflow.hooks.base import read_connection
from fastgpu_airflow.specs.errors import ConfigError

HOST_KEY = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()


@pytest.mark.parametrize(
    "text",
    [
        '{"conn_type": "ssh", "host": "box", "port": "2222", "login": "me", "extra": {"key_file": "/k"}}',
        '{"conn_type": "ssh", "host": "box", "password": "a@b", "extra": "{\\"no_host_key_check\\": true}"}',
        "ssh://me:p%40ss%2F@box:2222/schema?key_file=%2Fa+b&empty=",
        "ssh://box?__extra__=%7B%22nested%22%3A+%5B1%5D%7D",
        "alibaba-cloud://?access_key_id=id",
    ],
)
def test_a_variable_is_read_as_airflow_reads_it(monkeypatch, text):
    monkeypatch.setenv("AIRFLOW_CONN_BOX", text)

    ours, airflows = (vars(read("box")) for read in (Connection.from_environment, read_connection))

    assert ours == {**airflows, **{name: airflows[name] or None for name in ("host", "schema")}}


@pytest.mark.parametrize("text", ['{"password": "hush"', "ssh://me:hush", '{"extra": ["hush"]}'])
def test_a_broken_variable_is_named_and_not_quoted(monkeypatch, text):
    monkeypatch.setenv("AIRFLOW_CONN_BOX", text)

    with pytest.raises(ConfigError, match=r"^AIRFLOW_CONN_BOX is not a connection as JSON or as a URI$"):
        Connection.from_environment("box")


@pytest.mark.parametrize(
    ("host", "extra", "problem"),
    [
        (None, {}, "it has no host"),
        ("127.0.0.1", {"private_key": "a", "key_file": "b"}, "either private_key or key_file"),
        ("127.0.0.1", {"host_key": HOST_KEY, "no_host_key_check": True}, "either host_key or no_host"),
        ("127.0.0.1", {"host_key": "ssh-ed25519"}, "Invalid public key"),
        ("127.0.0.1", {"private_key": "nonsense"}, "Invalid private key"),
    ],
)
async def test_a_login_that_cannot_work_is_refused_before_connecting(monkeypatch, host, extra, problem):
    monkeypatch.setattr(asyncssh, "connect", lambda **options: pytest.fail("it connected"))

    with pytest.raises(ConfigError, match=f"connection 'box': .*{problem}"):
        await Connection("box", host, extra=extra).open_ssh()


def test_the_command_reaches_a_host_without_importing_airflow(ssh_hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_BOX", ssh_hosts[0].connection_json())
    monkeypatch.setenv("FASTGPU_HOME", str(tmp_path / "home"))
    job = {"cluster": {"cloud": "ssh", "hosts": ["box"]}, "job": {"command": "true"}, "output": "out"}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    script = "import sys; from fastgpu_airflow.cli.main import main; print(main(), 'airflow' in sys.modules)"

    said = subprocess.check_output([sys.executable, "-c", script, "plan", tmp_path / "job.yaml"], text=True)

    assert said.splitlines()[-1] == "0 False"
