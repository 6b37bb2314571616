"""The agent's peak memory while it downloads a large file from emulated OSS and uploads it again.

Exits with 1 above 100 MB. Needs free space in the temporary folder for three times the file.
"""

import argparse
import asyncio
import logging
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from fastgpu_airflow.cli.access import CommandAccess
from fastgpu_airflow.lifecycle import steps
from fastgpu_airflow.lifecycle.session import Controller
from fastgpu_airflow.specs.run import Run
from fastgpu_airflow.testing import Emulator, NoMachines

LIMIT_MB = 100
RUN = {
    "name": "agent-memory",
    "origin": {"deployment": "benchmarks"},
    "cluster": {"cloud": "local", "nodes": 1},
    "job": {"command": "mv $FASTGPU_INPUT_DIR/data/large $FASTGPU_OUTPUT_DIR"},
    "inputs": {"data": "oss://demo/large"},
    "output": "oss://demo/run/",
}


def peak_mb(home: Path) -> float:
    (lock,) = home.glob("*/agent.lock")
    status = Path(f"/proc/{int(lock.read_text())}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 / 1e6


async def measure(home: Path, size: int) -> float:
    controller = Controller(CommandAccess(), logging.getLogger("benchmark"))
    async with controller.session(Run.parse(RUN)) as session:
        try:
            for name, step in (
                ("start", steps.provision),
                ("download", steps.stage),
                ("upload", steps.train),
            ):
                began = time.monotonic()
                await step(session)
                peak = peak_mb(home)
                print(f"{name:<9}{time.monotonic() - began:6.1f} s   peak so far {peak:.1f} MB")
        finally:
            manifest = await steps.release(session)
    sizes = {file["path"]: file["size"] for file in steps.require_success(manifest)["files"]}
    assert sizes["large"] == size
    return peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=5, help="the file's size (default: 5)")
    size = int(parser.parse_args().gb * 1e9)
    with Emulator(machines=NoMachines()) as emulator, tempfile.TemporaryDirectory() as home:
        os.environ.update(emulator.environment(), FASTGPU_HOME=home)
        emulator.bucket().put_sparse("large", size)
        peak = asyncio.run(measure(Path(home), size))
    print(f"Agent's peak RSS with a {size / 1e9:g} GB file: {peak:.1f} MB (limit: {LIMIT_MB} MB)")
    return int(peak >= LIMIT_MB)


if __name__ == "__main__":
    sys.exit(main())
