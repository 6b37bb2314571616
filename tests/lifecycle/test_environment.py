"""What a job finds on its node, and what must never leave it."""

import json
import resource
import shlex
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from fastgpu_airflow.clouds import local as local_cloud
from tests.harness import eventually

AWKWARD = {
    "QUOTES": """it's "quoted" \\ `id` $(id) $HOME ${x} {{ ds }} %s !! *""",
    "LINES_": "  one\ntwo\r\n\ttabbed\n\n",
    "UNICODE": "\u6570\u636e \U0001f680 \x01\x7f",
    "EMPTY": "",
    "BIG": "x" * 100_000,
    "code": "a name that a wrapper might use",
}
CONDA = """
conda() { __conda_activate "$2"; }
__conda_activate() { export CONDA_DEFAULT_ENV=$1; }
"""


def dump_to(name):
    code = "import json, os, sys; json.dump(dict(os.environ), open(sys.argv[1], 'w'))"
    return f'{sys.executable} -c {shlex.quote(code)} "$FASTGPU_OUTPUT_DIR/{name}"'


def dumped(harness, names):
    stored = harness.stored()
    return [json.loads(stored[str(name)]) for name in names]


async def test_every_node_learns_who_is_who(alibaba):
    folders = (
        'for name in INPUT OUTPUT CHECKPOINT TENSORBOARD; do test -d "$(printenv FASTGPU_${name}_DIR)"; done'
    )
    command = f'{folders}; test ! -e "$FASTGPU_NOTICE_FILE"; {dump_to("$FASTGPU_NODE_RANK")}'

    manifest = await alibaba.whole(alibaba.describe(command))

    assert manifest["outcome"] == "succeeded"
    by_rank = sorted(manifest["nodes"], key=lambda node: node["rank"])
    addresses = [alibaba.emulator.instance(node["id"]).private_ip for node in by_rank]
    first, second = dumped(alibaba, range(2))
    for rank, env in enumerate([first, second]):
        expected = {
            "FASTGPU_NODE_RANK": str(rank),
            "FASTGPU_NUM_NODES": "2",
            "FASTGPU_NODE_IPS": ",".join(addresses),
            "FASTGPU_GPUS_PER_NODE": "1",
            "FASTGPU_ATTEMPT": "1",
            "MASTER_ADDR": addresses[0],
            "MASTER_PORT": first["MASTER_PORT"],
        }
        assert {name: env[name] for name in expected} == expected


@pytest.mark.parametrize("launcher", ["shell", "torchrun"])
async def test_any_value_reaches_every_rank_byte_for_byte(local, launcher):
    """skypilot 3320"""
    shape = {"nodes": 2} if launcher == "shell" else {"nodes": 1, "processes_per_node": 2}
    command = dump_to("${RANK:-$FASTGPU_NODE_RANK}")

    await local.whole(local.describe(command, launcher=launcher, env=AWKWARD, **shape))

    for env in dumped(local, range(2)):
        assert {name: env[name] for name in AWKWARD} == AWKWARD


async def test_the_job_gets_the_python_and_conda_of_a_login_even_after_setup_changed_them(hosts, ssh_hosts):
    """skypilot 390 and 3741"""
    for host in ssh_hosts:
        (host.home_path / ".profile").write_text("echo Welcome; echo to this host >&2\n. ~/.bashrc\n")
        (host.home_path / ".bashrc").write_text(f"echo Banner\n[[ $- = *i* ]] || return 0\n{CONDA}")
    setup = [
        "conda activate base; test $CONDA_DEFAULT_ENV = base",
        "mkdir ~/new; printf '#!/bin/sh\\necho new python in $CONDA_DEFAULT_ENV' > ~/new/python",
        "chmod +x ~/new/python; echo 'export PATH=~/new:$PATH' >> ~/.bashrc",
    ]

    await hosts.whole(hosts.describe("conda activate ml\npython", setup=setup))

    stored = hosts.stored()
    assert [stored[f"_logs/attempt-1/node{rank}.log"] for rank in (0, 1)] == [b"new python in ml\n"] * 2


async def test_two_jobs_share_hosts_on_which_the_usual_port_is_taken(local):
    """pytorch 126510"""
    local.write({"src/meet.py": MEET})
    other = type(local)(local.folder, local.cluster, str(local.folder / "other"))
    command = f"{sys.executable} meet.py {local.folder}/gate"
    first = local.describe(command, code="src", env={"JOB": "first"})
    second = other.describe(command, code="src", env={"JOB": "second"}, run={"name": "other-run"})
    with ExitStack() as held:
        with suppress(OSError):  # Then it is taken already.
            held.enter_context(socket.create_server(("127.0.0.1", 29500)))
        for harness, run in ((local, first), (other, second)):
            await harness.step("launch", run)
            await eventually(lambda: "met" in harness.stored())  # noqa: B023
        local.write({"gate": ""})
        outcomes = [(await local.whole(first))["outcome"], (await other.whole(second))["outcome"]]

    assert outcomes == ["succeeded"] * 2
    assert (local.stored()["met"], other.stored()["met"]) == (b"first", b"second")


MEET = """
import os, pathlib, socket, sys, time
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["FASTGPU_NODE_RANK"] == "0":
    server = socket.create_server(address)
    pathlib.Path(os.environ["FASTGPU_OUTPUT_DIR"], "met").write_bytes(server.accept()[0].recv(99))
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
else:
    while (peer := socket.socket()).connect_ex(address):
        time.sleep(0.05)
    peer.sendall(os.environ["JOB"].encode())
"""


@pytest.fixture
def wired(monkeypatch):
    """Puts two local nodes in network namespaces of their own, joined by `eth1` and `ens5` among decoys."""
    holders = []

    def inside(rank):
        return ["nsenter", "--target", str(holders[rank].pid), "--user", "--net", "--preserve-credentials"]

    with ExitStack() as stack:
        for rank in (0, 1):
            unshare = [*inside(0), "unshare", "--net"] if rank else ["unshare", "--map-root-user", "--net"]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holders.append(
                stack.enter_context(subprocess.Popen([*unshare, "sh", "-c", "echo; cat"], **pipes))
            )
            assert holders[-1].stdout.readline()
        for rank, real in enumerate(["eth1", "ens5"]):
            lines = [
                "link add name docker0 type veth peer name eth0",
                f"link add name {real}0 type veth peer name tun0",
                *([] if rank else [f"link add name eth1 type veth peer name ens5 netns {holders[1].pid}"]),
                "address add 172.17.0.1/16 dev docker0",
                f"address add 10.8.0.{rank + 1}/24 dev eth0",
                f"address add 10.0.0.{rank + 1}/8 dev {real}0",
                f"address add 10.9.0.{rank + 1}/24 dev {real}",
                *(f"link set dev {name} up" for name in ("lo", "docker0", "eth0", "tun0", f"{real}0", real)),
            ]
            subprocess.run(
                [*inside(rank), "ip", "-batch", "-"], input="\n".join(lines), text=True, check=True
            )
        node, start = local_cloud.LocalCloud.node, local_cloud.LocalCloud.start

        async def addressed(self, rank):
            found = await node(self, rank)
            return found and replace(found, address=f"10.9.0.{rank + 1}")

        monkeypatch.setattr(local_cloud.LocalCloud, "node", addressed)
        monkeypatch.setattr(
            local_cloud.LocalCloud,
            "start",
            lambda self, r, argv, stdin: start(self, r, inside(r) + argv, stdin),
        )
        yield


@pytest.mark.parametrize("setting", [None, "^docker"])
async def test_each_node_names_the_interface_that_reaches_its_peers_unless_the_user_did(
    local, wired, setting
):
    """nccl 286"""
    env = {"NCCL_SOCKET_IFNAME": setting} if setting else {}

    await local.whole(local.describe(dump_to("$FASTGPU_NODE_RANK"), env=env))

    chosen = [(env["GLOO_SOCKET_IFNAME"], env["NCCL_SOCKET_IFNAME"]) for env in dumped(local, range(2))]
    assert chosen == [("eth1", setting or "=eth1"), ("ens5", setting or "=ens5")]


async def test_a_secret_reaches_the_job_and_nothing_that_is_shown_or_stored(local, monkeypatch, tmp_path):
    secret = "planted-" + tmp_path.name[::-1]
    monkeypatch.setenv("PLANTED", secret)
    command = f"""
        echo -n $TOKEN | rev > $FASTGPU_OUTPUT_DIR/reversed
        echo -n "split ${{TOKEN:0:9}}"; until test -e {tmp_path}/gate; do sleep 0.05; done
        echo "${{TOKEN:9}}"
        set -x; test -z $TOKEN
    """
    run = local.describe(command, nodes=1, setup="echo setup has $TOKEN", secret_env={"TOKEN": "env:PLANTED"})
    await local.step("launch", run)
    await eventually(lambda: b"split" in local.stored().get("_logs/attempt-1/node0.log", b""))
    seen = [*local.stored().values()]
    for file in (*Path("/proc").glob("[0-9]*/cmdline"), *local_cloud.home_folder().rglob("*")):
        with suppress(OSError):
            seen.append(file.read_bytes() if file.is_file() else b"")
    local.write({"gate": ""})

    manifest = await local.whole(run)

    assert local.stored()["reversed"].decode().strip() == secret[::-1]
    assert "[setup-node0] setup has ***" in local.lines
    assert manifest["message"].endswith("split ***\n  + test -z ***")
    assert not any(secret.encode() in data for data in (*seen, *local.stored().values(), local.text.encode()))


async def test_the_usual_limit_on_open_files_is_raised(local):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    try:
        await local.whole(local.describe("echo limit $(ulimit -Sn)", nodes=1))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    assert f"limit {min(hard, 65_536)}" in local.text
