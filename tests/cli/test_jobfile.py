"""Reading job files as people and their editors write them."""

import unicodedata
from pathlib import Path

import pytest

from fastgpu_airflow.cli import jobfile

TEXT = """\
name: café
cluster: {cloud: local, nodes: 2, spot: yes}
job:
  command: python train.py
  code: ./src
  setup:
    - pip install torch
    - make
  env: {PYTHON: 3.10, MODE: 0755, COUNTRY: no, EMPTY: ""}
inputs:
output: ../out
"""


def load(data, name="jobs/job.yaml"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(data)
    return jobfile.load(path, "tests").model_copy(update={"generation": "0"})


def test_values_stay_as_typed_and_paths_are_relative_to_the_file():
    run = load(TEXT.encode())

    assert run.job.env == {"PYTHON": "3.10", "MODE": "0755", "COUNTRY": "no", "EMPTY": ""}
    assert (run.job.code, run.output) == (str(Path.cwd() / "jobs/src"), str(Path.cwd() / "out"))
    assert (run.cluster.size, run.cluster.spot, run.job.setup) == (2, True, "pip install torch\nmake")


@pytest.mark.parametrize(
    "data",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        unicodedata.normalize("NFD", TEXT).encode(),
        f"---\n{TEXT}---\n".encode(),
    ],
    ids=["CRLF", "BOM", "UTF-16", "decomposed accents", "document markers"],
)
def test_the_way_a_file_was_saved_changes_nothing(data):
    assert load(data) == load(TEXT.encode())


def test_the_cluster_is_named_by_the_job_and_its_output_alone():
    name = load(TEXT.encode()).name

    assert load(TEXT.replace("../out", "../out/").replace("train", "fit").encode()).name == name
    assert load(TEXT.replace("../out", "../other").encode()).name != name
