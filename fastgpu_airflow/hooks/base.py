"""What the hooks share: an Airflow connection read as an Alibaba Cloud account."""

import os
from typing import TYPE_CHECKING

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from fastgpu_airflow.specs.errors import ConfigError
from fastgpu_airflow.specs.run import DEFAULT_CONN_ID

if TYPE_CHECKING:
    from airflow.sdk import Connection

    from fastgpu_airflow.accounts.alibaba import AlibabaAccount


class AccountHook(BaseHook):
    conn_name_attr = "conn_id"
    default_conn_name = DEFAULT_CONN_ID
    conn_type = "fastgpu"
    hook_name = "FastGPU"

    def __init__(self, conn_id: str = DEFAULT_CONN_ID) -> None:
        super().__init__()
        self.conn_id = conn_id

    def account(self) -> "AlibabaAccount":
        return read_account(self.conn_id)


def read_account(conn_id: str) -> "AlibabaAccount":
    from fastgpu_airflow.accounts.alibaba import AlibabaAccount

    extra = read_connection(conn_id).extra_dejson
    # The official provider's `alibaba_cloud` connections hold nothing but the key.
    region = extra.get("region") or os.environ.get("ALIYUN_DEFAULT_REGION")
    return AlibabaAccount.from_connection(conn_id, {**extra, "region": region})


def read_connection(conn_id: str) -> "Connection":
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise ConfigError(f"Airflow has no connection {conn_id!r}") from None
