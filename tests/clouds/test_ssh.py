"""Host keys and logins, and what nodes are given and left with."""

import json
import os

import asyncssh
import pytest

from fastgpu_airflow.specs.errors import ConfigError, TransientError, UnreachableError
from tests.clouds.support import nodes_of
from tests.harness import eventually

HOST_KEY = "etc/ssh/ssh_host_ecdsa_key"


def throwaway_key(instance):
    return instance.user_data.decode().partition("<<'KEY'\n")[2].removesuffix("KEY\n")


async def show_host_key(harness, run, private_key):
    """Make the only instance show another key, and try to start an agent there."""
    [instance] = harness.emulator.instances
    (instance.root_path / HOST_KEY).write_text(private_key)
    (instance.root_path / f"{HOST_KEY}.pub").unlink(missing_ok=True)
    harness.emulator.reboot(instance.id)
    await eventually(lambda: instance.state == "Running")
    instance.run("true")
    async with harness.controller.session(run) as session:
        [node] = await session.fleet.nodes()
        await session.cloud.start_agent(node)


def change_connection(monkeypatch, host, **extra):
    connection = json.loads(host.connection_json())
    connection["extra"].update(extra)
    monkeypatch.setenv(f"AIRFLOW_CONN_{host.conn_id.upper()}", json.dumps(connection))


async def test_the_first_login_replaces_the_host_key_and_a_wrong_one_is_refused(alibaba, emulator):
    run = alibaba.describe(nodes=1)
    await alibaba.step("provision", run)
    [instance] = emulator.instances
    assert "PRIVATE KEY" in throwaway_key(instance)
    assert (instance.root_path / HOST_KEY).read_text() != throwaway_key(instance)

    stranger = asyncssh.generate_private_key("ecdsa-sha2-nistp256").export_private_key().decode()
    with pytest.raises(UnreachableError, match="host key"):
        await show_host_key(alibaba, run, stranger)


async def test_a_node_with_a_job_has_no_account_key_and_may_not_show_the_throwaway_key(alibaba, emulator):
    run = alibaba.describe("env > environment", nodes=1)
    await alibaba.step("train", run)
    [instance] = emulator.instances
    files = [path for path in (instance.root_path / "root").rglob("*") if path.is_file()]
    assert "environment" in [path.name for path in files]
    secret = os.environ["ALIYUN_ACCESS_KEY_SECRET"].encode()
    assert not any(secret in data for data in [instance.user_data, *(path.read_bytes() for path in files)])

    with pytest.raises(UnreachableError, match="host key"):
        await show_host_key(alibaba, run, throwaway_key(instance))


async def test_a_job_on_a_local_node_sees_no_account_key(local, api_emulator):
    await local.whole(local.describe("env > $FASTGPU_OUTPUT_DIR/environment", nodes=1))

    assert os.environ["ALIYUN_ACCESS_KEY_SECRET"].encode() not in local.stored()["environment"]


async def test_the_access_key_may_be_rotated_during_a_run(alibaba, emulator, monkeypatch):
    run = alibaba.describe(nodes=1)
    await alibaba.step("launch", run)
    key = emulator.rotate_key()
    monkeypatch.setenv("ALIYUN_ACCESS_KEY_ID", key.access_key_id)
    monkeypatch.setenv("ALIYUN_ACCESS_KEY_SECRET", key.access_key_secret)

    assert (await alibaba.whole(run))["outcome"] == "succeeded"
    assert len(emulator.history) == 1


async def test_another_machine_with_the_same_access_key_can_release(alibaba, emulator, monkeypatch, tmp_path):
    run = alibaba.describe("echo going; sleep 600", nodes=1)
    await alibaba.step("launch", run)
    monkeypatch.setenv("FASTGPU_HOME", str(tmp_path / "elsewhere"))

    assert (await alibaba.step("release", run))["outcome"] == "cancelled"
    assert emulator.leaks() == []


async def test_a_temporary_key_may_change_between_steps(alibaba, emulator, monkeypatch):
    run = alibaba.describe(nodes=1)
    for step in ("provision", "train", "release"):
        key = emulator.issue_sts_key()
        monkeypatch.setenv("ALIYUN_ACCESS_KEY_ID", key.access_key_id)
        monkeypatch.setenv("ALIYUN_ACCESS_KEY_SECRET", key.access_key_secret)
        monkeypatch.setenv("ALIYUN_SECURITY_TOKEN", key.security_token)
        await alibaba.step(step, run)

    assert (alibaba.manifest()["outcome"], len(emulator.history)) == ("succeeded", 1)


async def test_a_host_with_the_wrong_host_key_or_login_is_refused(hosts, ssh_hosts, monkeypatch):
    first, second = ssh_hosts

    change_connection(monkeypatch, second, host_key=first.host_key)
    with pytest.raises(ConfigError, match="'ssh_host_b' showed an SSH host key"):
        await hosts.step("prepare", hosts.describe())

    change_connection(monkeypatch, second, private_key=first.private_key)
    with pytest.raises(ConfigError, match="'ssh_host_b' refused the SSH login"):
        await hosts.step("prepare", hosts.describe())


async def test_nothing_of_ours_runs_or_lies_on_a_host_after_release(hosts, ssh_hosts):
    def files():
        return [
            sorted(p for top in ("root", "tmp") for p in (h.root_path / top).rglob("*")) for h in ssh_hosts
        ]

    before = files()

    await hosts.whole(
        hosts.describe("mkdir -p cache/x; chmod 500 cache; setsid sleep 600 > /dev/null 2>&1 &")
    )

    assert files() == before
    await eventually(lambda: not any(host.processes() for host in ssh_hosts))


async def test_a_host_that_is_down_is_named_and_keeps_no_other_from_being_cleaned(hosts, ssh_hosts):
    run = hosts.describe()
    await hosts.step("provision", run)
    ssh_hosts[0].machine.cut_link()

    with pytest.raises(UnreachableError, match="'ssh_host_a' does not answer SSH"):
        await hosts.step("prepare", run)
    with pytest.raises(TransientError, match="'ssh_host_a' does not answer SSH"):
        await hosts.step("release", run)

    ssh_hosts[0].machine.restore_link()
    assert [node.id for node in await nodes_of(hosts, run)] == ["ssh_host_a"]
    await hosts.step("release", run)
    assert await nodes_of(hosts, run) == []


async def test_a_host_without_the_checksum_library_is_refused(hosts, monkeypatch):
    await hosts.step("prepare", hosts.describe())
    monkeypatch.setattr("fastgpu_airflow.clouds.hosts._CHECKSUM_LIBRARY", "liblzma.so.999")
    with pytest.raises(ConfigError, match=r"needs liblzma\.so"):
        await hosts.step("prepare", hosts.describe())
