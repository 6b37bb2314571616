"""`fastgpu run` against Ray's cluster launcher on two SSH hosts: first start, warm start, end and release."""

import compileall
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import fastgpu_airflow
from benchmarks import launch_ray
from benchmarks.launch_hosts import COMMAND, Site, export, site
from benchmarks.table import Row

_TOOLS = Path(__file__).resolve().parents[1] / ".bench"
_ROWS = (
    ("2 SSH hosts: command to user code on both", "`ray up` and `ray exec`", 0.125),
    ("The same on a kept cluster", "`ray exec`", 0.5),
    ("Last exit to the command's return", "`ray exec`", 0.25),
    ("Release of the kept cluster", "`ray down`", 0.125),
)


class Seconds(NamedTuple):
    first_start: float
    warm_start: float
    notice: float
    release: float


class FastGPU:
    """The commands to time. Each run has an output of its own."""

    def __init__(self, site: Site) -> None:
        package = Path(fastgpu_airflow.__file__).parent
        copy = shutil.copytree(package, site.controller.root_path / "srv" / package.name)
        compileall.compile_dir(copy, quiet=1)  # As pip does.
        export(site.controller, PYTHONPATH="/srv")
        cluster = {"cloud": "ssh", "hosts": list(site.hosts), "name": "benchmark"}
        for name in ("first", "next"):
            job = {"cluster": cluster, "job": {"command": COMMAND}, "output": f"out/{name}"}
            site.write(f"{name}.yaml", json.dumps(job))
        self.start_and_run, self.run = "fastgpu run first.yaml", "fastgpu run next.yaml"
        self.release = f"fastgpu drop benchmark --hosts {','.join(site.hosts)}"


def measure(runs: int) -> Iterator[Row]:
    launch_ray.install(_TOOLS / "ray")
    ours, theirs = [], []
    for _ in range(runs):
        with site(_TOOLS) as machines:
            ours.append(_cycle(machines, FastGPU(machines)))
            _require_released(machines)
        with site(_TOOLS) as machines:
            theirs.append(_cycle(machines, launch_ray.Ray(machines, _TOOLS / "ray")))
    figures = zip(_ROWS, zip(*ours, strict=True), zip(*theirs, strict=True), strict=True)
    for (work, peer, at_most), our_figures, their_figures in figures:
        yield Row(work, "s", our_figures, peer, their_figures, at_most)


def _cycle(machines: Site, launcher: FastGPU | launch_ray.Ray) -> Seconds:
    first, first_code = machines.timed(launcher.start_and_run), machines.user_code()
    warm, warm_code = machines.timed(launcher.run), machines.user_code()
    release = machines.timed(launcher.release)
    starts = first_code.start - first.start, warm_code.start - warm.start
    seconds = Seconds(*starts, warm.end - warm_code.end, release.seconds)
    print(type(launcher).__name__, *(f"{k} {v:.2f} s" for k, v in seconds._asdict().items()), file=sys.stderr)
    return seconds


def _require_released(machines: Site) -> None:
    for host in machines.hosts.values():
        if left := [*host.processes(), *host.root_path.glob("root/.fastgpu*")]:
            raise RuntimeError(f"the release left {left}")
