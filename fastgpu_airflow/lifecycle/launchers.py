"""Turning a job into scripts and variables for one node. Pure functions."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.specs.job import Job

_PYTHON = '"$(command -v python || echo python3)"'


class Scripts(NamedTuple):
    #: Run once on the node.
    node: str
    #: What the node script starts for each rank, as `bash "$FASTGPU_RANK_SCRIPT"`.
    rank: str | None = None


def shell(job: Job, gpus: int) -> Scripts:
    return Scripts(job.command)


def torchrun(job: Job, gpus: int) -> Scripts:
    """The command is a script or `-m module`, as torchrun itself takes them, or any other command line."""
    is_python = re.match(r"""\s*(-m\s|[^\s'"=]+\.py(\s|$)|(['"])[^'"]+\.py\3(\s|$))""", job.command)
    node = (
        'torchrun --nnodes "$FASTGPU_NUM_NODES" --node-rank "$FASTGPU_NODE_RANK" '
        f"--nproc-per-node {job.processes_per_node or gpus or 1} "
        '--master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" --no-python bash "$FASTGPU_RANK_SCRIPT"'
    )
    return Scripts(node, f"{_PYTHON} {job.command.lstrip()}" if is_python else job.command)


LAUNCHERS: dict[str, Callable[[Job, int], Scripts]] = {"shell": shell, "torchrun": torchrun}


def usable_gpus(job: Job, listed: int) -> int:
    """nvidia-smi lists every GPU, whatever CUDA_VISIBLE_DEVICES says."""
    if (visible := job.env.get("CUDA_VISIBLE_DEVICES")) is None:
        return listed
    return min(listed, sum(device.strip() not in ("", "-1") for device in visible.split(",")))


def environment(job: Job, node: Node, nodes: list[Node]) -> dict[str, str]:
    return {
        "FASTGPU_NODE_RANK": str(node.rank),
        "FASTGPU_NUM_NODES": str(len(nodes)),
        "FASTGPU_NODE_IPS": ",".join(peer.address for peer in nodes),
        "MASTER_ADDR": nodes[0].address,
        **job.env,
    }
