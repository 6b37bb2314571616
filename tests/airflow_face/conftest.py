from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

import pytest
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from fastgpu_airflow import FastGPUHook


class StateStore(dict):
    set = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)


@pytest.fixture
def hook(monkeypatch):
    """What every operator gets for `FastGPUHook(conn_id)`. `hook.made` records those calls."""
    made = mock.create_autospec(FastGPUHook)
    for module in ("operators.base", "operators.reap", "triggers.step"):
        monkeypatch.setattr(f"fastgpu_airflow.{module}.FastGPUHook", made)
    hook = made.return_value
    hook.made = made
    hook.deployment.return_value = "here"
    hook.launch.return_value = None
    hook.release.return_value = {"outcome": "succeeded", "message": ""}
    return hook


@pytest.fixture
def context():
    ti = mock.create_autospec(RuntimeTaskInstance, instance=True)
    ti.configure_mock(dag_id="Nightly DAG", run_id="monday", task_id="first", map_index=-1, max_tries=3)
    ti.get_ti_count.return_value = 0
    dag_run = SimpleNamespace(start_date=datetime(2027, 1, 1, tzinfo=UTC))
    return {"ti": ti, "dag_run": dag_run, "task_reschedule_count": 0, "task_state_store": StateStore()}


@pytest.fixture
def handle():
    return {
        "name": "a-run",
        "origin": {"deployment": "here"},
        "cluster": {"gpus": "A10:1"},
        "job": {"command": "train"},
        "output": "oss://demo/run/",
    }


@pytest.fixture
def clock(monkeypatch):
    """`clock.now` is the time that the operators see."""
    clock = SimpleNamespace(now=1_800_000_000.0)
    for module in ("operators.base", "operators.retries", "sensors.training"):
        monkeypatch.setattr(f"fastgpu_airflow.{module}.time", SimpleNamespace(time=lambda: clock.now))
    return clock
