"""A real triggerer, and deferred tasks written straight into its database. These need AIRFLOW_HOME set."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

_DAG = """
from airflow.sdk import DAG
from fastgpu_airflow import TrainingCompletionSensor

with DAG("jobs"):
    for name in {names!r}:
        TrainingCompletionSensor(task_id=name)
"""
_BEAT_SECONDS = 0.01


class Pulse(BaseTrigger):
    """Keeps its process id and the longest pause of the event loop in a file."""

    def __init__(self, file: str) -> None:
        super().__init__()
        self.file = file

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.Pulse", {"file": self.file}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        longest, last = 0.0, time.monotonic()
        with Path(self.file).open("a", buffering=1) as file:
            while Path(self.file).exists():
                await asyncio.sleep(_BEAT_SECONDS)
                pause, last = time.monotonic() - last, time.monotonic()
                if pause > longest:
                    longest = pause
                    print(os.getpid(), longest, file=file)
        yield TriggerEvent("its file is gone")


def create_database(names: list[str], connection_extra: dict[str, str]) -> None:
    """With a DAG run that has a task for each name."""
    dags = Path(os.environ["AIRFLOW_HOME"], "dags")
    dags.mkdir()
    (dags / "jobs.py").write_text(_DAG.format(names=names))
    connection = json.dumps({"conn_type": "fastgpu", "extra": connection_extra})
    for arguments in (
        ["db", "migrate"],
        ["connections", "add", "fastgpu_default", "--conn-json", connection],
        ["dags", "reserialize"],
        ["dags", "trigger", "jobs"],
    ):
        done = subprocess.run([sys.executable, "-m", "airflow", *arguments], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)


def defer(triggers: dict[str, tuple[str, dict[str, Any]]]) -> None:
    """In one transaction, defer these tasks, each on its serialised trigger, and no others."""
    from airflow.models import TaskInstance, Trigger
    from airflow.utils.session import create_session

    with create_session() as session:
        for task in session.query(TaskInstance):
            if task.task_id not in triggers:
                task.state = task.trigger_id = None
            elif task.state != "deferred":
                task.state, task.try_number, task.trigger = "deferred", 1, Trigger(*triggers[task.task_id])


def count_deferred() -> int:
    from airflow.models import TaskInstance
    from airflow.utils.session import create_session

    with create_session() as session:
        return session.query(TaskInstance).filter_by(state="deferred").count()
