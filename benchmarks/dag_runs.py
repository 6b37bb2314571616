"""Runs a workload as a DAG, ours or the stock one, on a real Airflow beside the test bed."""

import base64
import json
import shlex
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks import rclone, timeline
from benchmarks.bed import INSTANCE_TYPE, Bed, Links, open_bed
from benchmarks.workload import KIB, Workload, files_of
from fastgpu_airflow.testing.machines.keys import new_login_key
from tests.scheduler.deployment import Deployment, until
from tests.testing.account import GPU_IMAGE

TINY = Workload(1, Links(), files_of("small", 4, KIB), setup_seconds=1, job_seconds=2, output_bytes=2 * KIB)
_SETTINGS = {"CORE__PARALLELISM": 12, "WORKERS__MIN_HEARTBEAT_INTERVAL": 5}
_LONGEST_RUN_SECONDS = 1800


class Result(NamedTuple):
    idle_node_seconds: float
    wall_seconds: float


class DagRuns:
    """Each run needs its workload to have been installed on `bed`."""

    def __init__(self, bed: Bed, airflow: Deployment) -> None:
        self.bed, self._airflow = bed, airflow
        self._key = new_login_key()
        extra = bed.connection_extra
        ecs = {name: extra[name] for name in ("access_key_id", "access_key_secret")}
        ecs |= {"endpoint": extra["ecs_endpoint"].removeprefix("http://"), "protocol": "http"}
        ssh = {"private_key": self._key.private, "no_host_key_check": "true", "look_for_keys": "false"}
        airflow.connect("fastgpu_default", {"conn_type": "fastgpu", "extra": extra})
        airflow.connect("stock_ecs", {"conn_type": "generic", "extra": ecs})
        airflow.connect(
            "stock_ssh", {"conn_type": "ssh", "login": "root", "port": int(extra["ssh_port"]), "extra": ssh}
        )

    def ours(self, workload: Workload) -> Result:
        return self.run("ours", workload, workload.fields)

    def stock(self, workload: Workload) -> Result:
        return self.run("stock", workload, lambda run_id: self._stock_conf(workload, run_id))

    def run(self, dag_id: str, workload: Workload, conf_for: Callable[[str], dict]) -> Result:
        """`conf_for` is given the run's id."""
        run_id, earlier = f"run-{uuid.uuid4().hex[:12]}", len(self.bed.cloud.history)
        path = f"/dags/{dag_id}/dagRuns"
        self._airflow.api("POST", path, dag_run_id=run_id, logical_date=None, conf=conf_for(run_id))
        ending = "select state, start_date, end_date from dag_run where run_id = ? and end_date is not null"
        [(state, *dates)] = until(lambda: self._airflow.query(ending, run_id), _LONGEST_RUN_SECONDS)
        if state != "success":
            raise RuntimeError(f"The DAG {dag_id} failed:\n{self._logs(run_id)}")
        workload.check_output(self.bed, run_id)
        nodes, (start, end) = self.bed.cloud.history[earlier:], map(_seconds, dates)
        result = Result(timeline.idle_seconds(nodes), end - start)
        title = f"{dag_id}: {result.idle_node_seconds / len(nodes):.2f} s idle on each of {len(nodes)} nodes"
        timeline.show(title, nodes, {"DAG run": (start, end), **self._task_times(run_id)})
        self.bed.wipe()
        self.bed.store.clear("runs/")
        return result

    def _stock_conf(self, workload: Workload, run_id: str) -> dict:
        job = workload.fields(run_id)["job"]
        user_data = f"#!/bin/sh\necho {self._key.public} >> /root/.ssh/authorized_keys\n"
        variables, flags = rclone.environment(self.bed.store.url), rclone.flags("mixed")
        # The repeated uploads must see what is there already, and comparing sizes is the cheapest way.
        upload_flags = [flag for flag in flags if flag != "--no-check-dest"] + ["--size-only"]
        return {
            "machines": {
                "RegionId": self.bed.cloud.region,
                "Amount": workload.nodes,
                "InstanceType": INSTANCE_TYPE,
                "ImageId": GPU_IMAGE,
                "SystemDisk": {"Category": "cloud_essd"},
                "UserData": base64.b64encode(user_data.encode()).decode(),
                **self.bed.placement,
            },
            "environment": shlex.join(f"{name}={value}" for name, value in variables.items()),
            "download_flags": shlex.join(flags),
            "upload_flags": shlex.join(upload_flags),
            "code": f"{rclone.REMOTE}/code",
            "data": f"{rclone.REMOTE}/data",
            "output": f"{rclone.REMOTE}/runs/{run_id}",
            "setup": shlex.quote(job.get("setup", "")),
            "command": shlex.quote(job["command"]),
        }

    def _task_times(self, run_id: str) -> dict[str, list[float]]:
        query = (
            "select task_id, min(start_date), max(end_date) from task_instance where run_id = ? group by 1"
        )
        tasks = self._airflow.query(query, run_id)
        return {f"task {task_id}": list(map(_seconds, dates)) for task_id, *dates in tasks}

    def _logs(self, run_id: str) -> str:
        logs = sorted(self._airflow.home.glob(f"logs/*/run_id={run_id}/**/*.log"))
        lines = (json.loads(line) for log in logs for line in log.read_text().splitlines())
        return "\n".join(
            f"{line['event']} {[error['exc_value'] for error in line.get('error_detail', [])] or ''}"
            for line in lines
        )


@contextmanager
def open_dag_runs() -> Iterator[DagRuns]:
    """A bed, and an Airflow on which each DAG has run once."""
    with open_bed() as bed:
        (home := bed.folder / "airflow").mkdir()
        with Deployment(home, {"benchmarks": Path(__file__).parent / "dags"}, **_SETTINGS) as airflow:
            dag_runs = DagRuns(bed, airflow)
            TINY.install(bed)
            dag_runs.ours(TINY)
            dag_runs.stock(TINY)
            yield dag_runs


def _seconds(date: str) -> float:
    return datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()
