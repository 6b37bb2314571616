"""Airflow's connections and variables, as the lifecycle asks for them."""

import json
import os
import secrets

import asyncssh
from airflow.providers.ssh.hooks.ssh import SSHHookAsync
from airflow.sdk import Variable

from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.hooks.base import connection
from fastgpu_airflow.specs.errors import ConfigError


class AirflowAccess:
    def __init__(self, conn_id: str) -> None:
        self._conn_id = conn_id
        self._account: AlibabaAccount | None = None

    async def alibaba(self) -> AlibabaAccount:
        if self._account is None:
            self._account = AlibabaAccount.from_connection(self._conn_id, await _extra(self._conn_id))
        return self._account

    async def open_ssh(self, host: str) -> asyncssh.SSHClientConnection:
        await connection(host)
        try:
            opened: asyncssh.SSHClientConnection = await SSHHookAsync(host).get_conn()
        except (ValueError, FileNotFoundError) as error:
            raise ConfigError(f"connection {host!r}: {error}") from None
        return opened

    async def secret(self, reference: str) -> str:
        kind, _, name = reference.partition(":")
        if kind == "var":
            value = await Variable.aget(name, None)
        elif kind == "env":
            value = os.environ.get(name)
        else:
            conn_id, _, field = name.rpartition(".")
            if not conn_id:
                raise ConfigError(f"{reference} names no field; write for example {reference}.password")
            is_own = field in ("password", "login", "host", "schema")
            value = (
                getattr(await connection(conn_id), field) if is_own else (await _extra(conn_id)).get(field)
            )
        if value is None:
            raise ConfigError(f"{reference} is not set")
        return str(value)

    async def cluster_secret(self, name: str) -> str:
        key = _secret_variable(name)
        if await Variable.aget(key, None) is None:
            await Variable.aset(
                key, secrets.token_hex(32), "SSH keys of a cluster; removed when it is released"
            )
        return str(await Variable.aget(key))

    async def forget_cluster_secret(self, name: str) -> None:
        if await Variable.aget(_secret_variable(name), None) is not None:
            await Variable.adelete(_secret_variable(name))


async def _extra(conn_id: str) -> dict[str, object]:
    # Not `extra_dejson`, which talks to the supervisor without yielding to the event loop.
    return dict(json.loads((await connection(conn_id)).extra or "{}"))


def _secret_variable(cluster: str) -> str:
    """Airflow hides the values of variables with "secret" in their names."""
    return f"fastgpu_secret_{cluster}"
