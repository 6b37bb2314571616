import subprocess
import sys

from airflow.providers_manager import ProvidersManager
from airflow.sdk import Connection

import fastgpu_airflow
from fastgpu_airflow.accounts.alibaba import AlibabaAccount

HEAVY = ("alibabacloud", "aliyunsdk", "oss2", "Tea", "asyncssh", "paramiko", "aiohttp", "tensorboard")


def modules_added_by(statement, after="pass"):
    script = f"import sys; {after}; before = set(sys.modules); {statement}; print(*set(sys.modules) - before)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split()


def test_airflow_discovers_the_provider_and_its_hook():
    hook = Connection(conn_id="research", conn_type="fastgpu").get_hook()

    assert ProvidersManager().providers["fastgpu-airflow"].version == fastgpu_airflow.__version__
    assert (type(hook), hook.conn_id) == (fastgpu_airflow.FastGPUHook, "research")


def test_the_connection_form_has_every_field_of_an_account_and_hides_the_secrets():
    widgets = ProvidersManager().connection_form_widgets
    ours = {widget.field_name: widget for name, widget in widgets.items() if "__fastgpu__" in name}

    assert ours.keys() == AlibabaAccount.model_fields.keys()
    assert {name for name in ours if ours[name].is_sensitive} == {"access_key_secret", "security_token"}


def test_discovery_imports_nothing_else():
    added = modules_added_by("import fastgpu_airflow.provider_info", after="import importlib, typing")

    assert sorted(added) == ["fastgpu_airflow", "fastgpu_airflow.provider_info"]


def test_importing_the_operators_loads_no_sdk_and_no_lifecycle():
    added = modules_added_by(
        "from fastgpu_airflow import *", after="from airflow.sdk import DAG, BaseOperator"
    )

    assert "fastgpu_airflow.task_groups" in added
    assert [name for name in added if name.startswith((*HEAVY, "fastgpu_airflow.lifecycle"))] == []
