"""How long saving has been in trouble, on a clock that the test moves."""

import types

import pytest

from fastgpu_airflow.agent import saver as saver_module
from fastgpu_airflow.agent import sinks, upload, web
from fastgpu_airflow.agent.home import Home
from fastgpu_airflow.agent.saver import Saver
from fastgpu_airflow.agent.wire import AgentError
from tests.transfers import no_relay, write


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=1.0, monotonic=lambda: clock.now, sleep=lambda seconds: None)
    for module in (saver_module, upload, web):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.mark.parametrize("data", ["x", "in parts"])
def test_only_time_without_progress_counts_as_trouble(tmp_path, monkeypatch, clock, data):
    monkeypatch.setattr(upload, "PART_BYTES", 4)
    home = Home(tmp_path / "node")
    home.create()
    saver = Saver(home, 0, no_relay, lambda: None)
    saver.grant({"folder": str(tmp_path / "store")})
    write(home.output, {"model": data})

    def fail_after(seconds):
        clock.now += seconds
        raise AgentError("timed out")

    def store_for_an_hour_and_fail():
        clock.now += 3600
        saver.outputs.save_all()
        fail_after(5)

    saver._try(store_for_an_hour_and_fail)
    assert saver.trouble == {"error": "timed out", "seconds": 5}
    saver._try(lambda: fail_after(60))
    assert saver.trouble["seconds"] == 65


def test_a_timeout_that_outlasts_the_retry_budget_is_still_tried_again(monkeypatch, clock):
    stored = []

    def put(grant, key, *rest):
        if clock.now < 60:
            clock.now += 60
            raise TimeoutError
        stored.append(key)
        return sinks.Receipt("1")

    monkeypatch.setattr(sinks, "put", put)
    uploader = upload.Uploader(no_relay)
    uploader.grant = {}

    uploader.put_json("key", 1)

    assert stored == ["key"]
