"""The baseline: the ECS SDK, a mapped SSHOperator and rclone, arranged to waste as little as they can.

Only two of Airflow's hops are billed, since each node does all its work in one task. Setup overlaps the
download, and output is copied while the job runs. Each run's conf gives the machines and the scripts.
"""

import time

from airflow.providers.ssh.operators.ssh import SSHOperator
from airflow.sdk import DAG, Connection, task

POLL_SECONDS = 2
SCRIPT = """
{% set conf = dag_run.conf %}
set -eu
export {{ conf.environment }}
export FASTGPU_NODE_RANK={{ ti.map_index }} FASTGPU_INPUT_DIR=~/inputs FASTGPU_OUTPUT_DIR=~/output
mkdir -p ~/code ~/output && cd ~/code

rclone copy {{ conf.download_flags }} {{ conf.data }} ~/inputs/data &
download=$!
rclone copy {{ conf.download_flags }} {{ conf.code }} .
bash -ec {{ conf.setup }}
wait $download

upload="rclone copy {{ conf.upload_flags }} $HOME/output {{ conf.output }}"
set -m
while sleep 3; do $upload || true; done > /dev/null 2>&1 &
uploader=$!
status=0
bash -ec {{ conf.command }} || status=$?
kill -- -$uploader
$upload
exit $status
"""


def ecs():
    """The SDK is imported here so that the SSH tasks, which also load this file, do not wait for it."""
    from alibabacloud_ecs20140526 import models
    from alibabacloud_ecs20140526.client import Client
    from alibabacloud_tea_openapi.utils_models import Config

    return Client(Config(**Connection.get("stock_ecs").extra_dejson)), models


@task
def create(dag_run):
    client, models = ecs()
    request = models.RunInstancesRequest().from_map(dag_run.conf["machines"])
    request.instance_name = request.client_token = dag_run.run_id
    client.run_instances(request)
    while True:
        time.sleep(POLL_SECONDS)
        running = [node for node in describe(client, models, dag_run) if node.status == "Running"]
        if len(running) == request.amount:
            return [node.vpc_attributes.private_ip_address.ip_address[0] for node in running]


@task
def release(dag_run):
    client, models = ecs()
    ids = [node.instance_id for node in describe(client, models, dag_run)]
    region = dag_run.conf["machines"]["RegionId"]
    client.delete_instances(models.DeleteInstancesRequest(region_id=region, instance_id=ids, force=True))


def describe(client, models, dag_run):
    region = dag_run.conf["machines"]["RegionId"]
    request = models.DescribeInstancesRequest(region_id=region, instance_name=dag_run.run_id, max_results=100)
    return client.describe_instances(request).body.instances.instance


with DAG("stock"):
    addresses = create()
    train = SSHOperator.partial(
        task_id="train", ssh_conn_id="stock_ssh", command=SCRIPT, cmd_timeout=None, do_xcom_push=False
    ).expand(remote_host=addresses)
    train >> release().as_teardown(setups=addresses)
