import pytest

from fastgpu_airflow.agent.sources import RELAY_BYTES
from fastgpu_airflow.agent.wire import AgentError
from fastgpu_airflow.lifecycle.relay import Relay
from fastgpu_airflow.stores.base import Vantage
from fastgpu_airflow.stores.file import FolderStore, PathSource
from tests.transfers import read, write


def test_only_offered_files_are_served(tmp_path):
    write(tmp_path, {"data/offered": "hello", "private": "other"})
    relay, items = Relay(), list(PathSource(tmp_path / "data", Vantage.ELSEWHERE, None).items())
    relay.allow_reading(items)

    def serve(name, length=3):
        source = {**items[0]["sources"][0], "file": f"{tmp_path}/{name}"}
        return relay.serve("read", {"source": source, "offset": 1, "length": length}, b"")[1]

    assert serve("data/offered") == b"ell"
    for request in (
        ["private"],
        ["data/../private"],
        ["data/offered", -1],
        ["data/offered", RELAY_BYTES + 1],
    ):
        with pytest.raises(AgentError, match="does not offer"):
            serve(*request)


def test_writing_needs_a_grant_and_stays_below_the_output(tmp_path):
    relay = Relay()
    write(tmp_path, {"elsewhere/x": "precious", "out/link": tmp_path / "elsewhere"})

    def put(key):
        relay.serve("write", {"key": key, "executable": False}, b"new")

    with pytest.raises(AgentError, match="does not offer"):
        put("x")
    relay.allow_writing(FolderStore(tmp_path / "out", Vantage.ELSEWHERE).grant())
    with pytest.raises(AgentError, match="outside its folder"):
        put("../elsewhere/x")
    put("link/x")

    assert read(tmp_path) == {"elsewhere/x": b"precious", "out/link/x": b"new"}
