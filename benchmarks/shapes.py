"""Idle billed time on inputs of other shapes and with each option, through the DAG and through the command.

There is no setup to hide behind and no cap, so the figure is mostly the staging itself.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import timeline
from benchmarks.bed import Bed, Links
from benchmarks.dag_runs import open_dag_runs
from benchmarks.store import BUCKET
from benchmarks.table import Row
from benchmarks.workload import KIB, MIB, Workload, files_of, timed


@dataclass(frozen=True)
class Shape:
    title: str
    nodes: int
    files: Mapping[str, int]
    options: Mapping[str, object] = field(default_factory=dict)
    #: The share of the files, and of their bytes, that each node should get.
    share: float = 1
    is_local: bool = False
    job_seconds: int = 0

    def install(self, bed: Bed) -> Workload:
        is_seeded = not (self.is_local or self.options.get("unpack"))
        workload = Workload(self.nodes, Links(), self.files if is_seeded else {}, (), 0, 0, 0)
        workload.install(bed)
        if self.is_local:
            for name, size in self.files.items():
                (path := bed.folder / "local" / name).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(os.urandom(size))
        elif not is_seeded:
            bed.store.put("data/all.tar", _tar(self.files))
        return workload

    def fields(self, bed: Bed, run_id: str) -> dict:
        expected = f"{len(self.files) * self.share:.0f} {sum(self.files.values()) * self.share:.0f}"
        count = (
            "find $FASTGPU_INPUT_DIR -type f -printf '%s\\n' | awk '{s += $1} END {printf \"%d %d\", NR, s}'"
        )
        command = f'test "$({count})" = "{expected}" && sleep {self.job_seconds}'
        location = str(bed.folder / "local") if self.is_local else f"oss://{BUCKET}/data/"
        return Workload(self.nodes, files={}).fields(run_id) | {
            "job": {"command": timed("job", command)},
            "inputs": {"data": {"location": location, **self.options}},
        }


_DEEP = {"/".join(f"{number:013b}") + ".bin": 4 * KIB for number in range(4096)}
_HALVES = files_of("train", 2500, 16 * KIB) | files_of("old", 2500, 16 * KIB)
SHAPES = (
    Shape("one file of 1 GiB", 3, {"huge.bin": 1024 * MIB}),
    Shape("4,096 files in a tree 13 deep", 5, _DEEP),
    Shape("10,000 empty files", 3, files_of("empty", 10_000, 0) | {"one.bin": 1}),
    Shape("500 MiB, `shard`", 5, files_of("part", 250, 2 * MIB), {"shard": True}, share=1 / 5),
    Shape("a tar of 10,000 files, `unpack`", 3, files_of("packed", 10_000, 10 * KIB), {"unpack": True}),
    Shape("half of 5,000 files, `exclude`", 3, _HALVES, {"exclude": ["old/"]}, share=1 / 2),
    Shape("a local folder of 5,000 files", 3, _HALVES, is_local=True),
    Shape("a job that ends between two tasks", 1, {"one.bin": 1}, job_seconds=3),
)


def measure(runs: int) -> Iterator[Row]:
    rows = []
    with open_dag_runs() as dag_runs:
        bed = dag_runs.bed
        for shape in SHAPES:
            workload, in_dag, by_command = shape.install(bed), [], []
            for _ in range(runs):
                result = dag_runs.run("ours", workload, lambda run_id: shape.fields(bed, run_id))  # noqa: B023
                in_dag.append(result.idle_node_seconds / shape.nodes)
                by_command.append(_command(bed, shape) / shape.nodes)
            title = f"Idle on each of {shape.nodes} node(s) in a DAG: {shape.title}"
            rows.append(Row(title, "s", in_dag, "the command", by_command))
    yield from rows


def _command(bed: Bed, shape: Shape) -> float:
    earlier, file = len(bed.cloud.history), bed.folder / "job.yaml"
    file.write_text(json.dumps(shape.fields(bed, f"run-{uuid.uuid4().hex}")))
    subprocess.run(
        [Path(sys.executable).with_name("fastgpu"), "run", "--yes", file], stdout=sys.stderr, check=True
    )
    idle = timeline.idle_seconds(bed.cloud.history[earlier:])
    bed.wipe()
    return idle


def _tar(files: Mapping[str, int]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, size in files.items():
            info = tarfile.TarInfo(name)
            info.size = size
            archive.addfile(info, io.BytesIO(os.urandom(size)))
    return buffer.getvalue()
