"""The shipped MNIST DAG, with nothing changed but its params."""

import io
import json

import numpy as np
import pytest

from examples.mnist.prepare_data import write_digits
from fastgpu_airflow.testing import SshHost

pytestmark = [pytest.mark.side_by_side, pytest.mark.usefixtures("trigger"), pytest.mark.timeout(1200)]


def accuracy_of(weights, data):
    import torch

    from examples.mnist.src.model import build_model

    model = build_model().eval()
    model.load_state_dict(torch.load(io.BytesIO(weights)))
    with np.load(data / "test.npz") as digits:
        guesses = model(torch.from_numpy(digits["images"]).unsqueeze(1) / 255).argmax(dim=1)
        return (guesses.numpy() == digits["labels"]).mean()


def test_mnist_on_the_cloud_leaves_a_model_in_the_bucket_and_nothing_else(airflow, cloud, trigger):
    data = airflow.home / "digits-for-the-cloud"
    write_digits(data)
    for file in data.iterdir():
        cloud.bucket().put(f"mnist/{file.name}", file.read_bytes())

    run = trigger("fastgpu_mnist", cloud="alibaba", data="oss://demo/mnist/", output="oss://demo/runs")

    assert run.ending() == "success", run.errors()
    assert accuracy_of(run.stored("model.pt"), data) >= 0.95
    assert "epoch 5: loss" in run.log("wait")
    assert run.xcom("train.upload")["output"] == f"oss://demo/runs/{run.id}/"
    assert (len(run.history), run.leaks()) == (2, [])


def test_mnist_on_two_ssh_hosts_leaves_nothing_running_there(airflow, trigger):
    data, output = airflow.home / "digits-for-hosts", airflow.home / "from-hosts"
    write_digits(data)
    with SshHost("host-a") as first, SshHost("host-b") as second:
        for host in (first, second):
            airflow.connect(host.conn_id, json.loads(host.connection_json()))
        hosts = [first.conn_id, second.conn_id]

        run = trigger("fastgpu_mnist", cloud="ssh", hosts=hosts, data=str(data), output=str(output))

        assert run.ending() == "success", run.errors()
        assert (first.processes(), second.processes()) == ([], [])
    assert accuracy_of((output / run.id / "model.pt").read_bytes(), data) >= 0.95
    assert run.errors() == []
