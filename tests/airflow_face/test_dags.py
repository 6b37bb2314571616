"""The shipped DAGs and the example's job file. `tests/scheduler` runs the DAGs."""

import runpy
from pathlib import Path

import pytest

from fastgpu_airflow.cli import jobfile
from fastgpu_airflow.specs.run import Run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def mnist(hook, context):
    def run(**conf):
        dag = runpy.run_path(str(ROOT / "dags/fastgpu_mnist.py"))["dag"]
        dag.validate()
        prepare = dag.get_task("train.prepare")
        prepare.render_template_fields({"params": {**dag.params.dump(), **conf}, "run_id": "monday"})
        return Run.parse(prepare.execute(context))

    return run


@pytest.mark.parametrize(
    ("conf", "cloud", "hosts"),
    [
        ({}, "local", []),
        ({"cloud": "alibaba", "hosts": None}, "alibaba", []),
        ({"cloud": "ssh", "hosts": ["a", "b"]}, "ssh", ["a", "b"]),
    ],
)
def test_params_alone_choose_where_mnist_runs(mnist, conf, cloud, hosts):
    run = mnist(output="oss://b/runs/", **conf)

    assert (run.cluster.cloud, run.cluster.size, run.cluster.hosts) == (cloud, 2, hosts)
    assert run.output == "oss://b/runs/monday/"


def test_no_param_becomes_shell_text(mnist):
    usual, odd = mnist().job, mnist(epochs="$(id)", data="$(id)", output="$(id)", hosts=["$(id)"]).job

    assert (odd.command, odd.setup, odd.env) == (usual.command, usual.setup, {"EPOCHS": "$(id)"})


def test_the_job_file_describes_the_same_job(mnist):
    from_file, from_dag = jobfile.load(ROOT / "examples/mnist/job.yaml", "here"), mnist()

    assert from_file.inputs == from_dag.inputs
    assert (from_file.job.code, from_file.job.setup) == (from_dag.job.code, from_dag.job.setup)


def test_the_reaper_passes_its_params_on(hook, context):
    task = runpy.run_path(str(ROOT / "dags/fastgpu_reaper.py"))["dag"].get_task("reap")
    task.render_template_fields({"params": {"outputs": ["oss://b/runs/"], "dry_run": True}})

    task.execute(context)

    assert hook.reap.call_args.args[1:] == (["oss://b/runs/"], True)
