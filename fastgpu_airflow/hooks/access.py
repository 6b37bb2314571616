"""Airflow's connections and variables, as the lifecycle asks for them.

Every look-up is Airflow's blocking one, in a thread. On a worker the asynchronous ones keep a lock for ever
if they are cancelled, and cannot be shared by the event loops of successive steps.
"""

import asyncio
import os
from functools import partial
from typing import Any

import asyncssh
from airflow.sdk import Variable
from airflow.sdk.exceptions import AirflowException
from airflow.sdk.log import mask_secret

from fastgpu_airflow.accounts.alibaba import AlibabaAccount
from fastgpu_airflow.hooks.base import read_account, read_connection
from fastgpu_airflow.specs.errors import ConfigError


class AirflowAccess:
    def __init__(self, conn_id: str) -> None:
        self._conn_id = conn_id
        self._account: AlibabaAccount | None = None

    async def alibaba(self) -> AlibabaAccount:
        if self._account is None:
            read = partial(read_account, self._conn_id)
            self._account = await asyncio.to_thread(AlibabaAccount.following, read)
        return self._account

    async def open_ssh(self, host: str) -> asyncssh.SSHClientConnection:
        try:
            return await asyncssh.connect(**await asyncio.to_thread(_ssh_options, host))
        except (ValueError, FileNotFoundError, AirflowException) as error:
            raise ConfigError(f"connection {host!r}: {error}") from None

    async def secret(self, reference: str) -> str:
        return await asyncio.to_thread(_secret, reference)

    async def cluster_secret(self, name: str) -> str | None:
        secret: str | None = await asyncio.to_thread(Variable.get, _secret_variable(name), None)
        return secret

    async def keep_cluster_secret(self, name: str, secret: str) -> bool:
        description = "SSH keys of a cluster; removed when it is released"
        try:
            await asyncio.to_thread(Variable.set, _secret_variable(name), secret, description)
        except ImportError:  # How Airflow says that variables can be set only from within a task.
            return False
        return True

    async def forget_cluster_secret(self, name: str) -> None:
        def delete(key: str) -> None:
            if Variable.get(key, None) is not None:
                Variable.delete(key)

        await asyncio.to_thread(delete, _secret_variable(name))


def _ssh_options(conn_id: str) -> dict[str, Any]:
    """The SSH provider's reading of a connection, as asyncssh takes it."""
    from airflow.providers.ssh.hooks.ssh import SSHHook

    extra = read_connection(conn_id).extra_dejson
    hook = SSHHook(conn_id)
    passphrase = extra.get("private_key_passphrase") or extra.get("passphrase") or hook.password
    options: dict[str, Any] = {"host": hook.remote_host, "port": hook.port, "username": hook.username}
    options |= {"password": hook.password, "passphrase": passphrase}
    if private_key := extra.get("private_key"):
        options["client_keys"] = [asyncssh.import_private_key(private_key, passphrase)]
    elif hook.key_file:
        options["client_keys"] = [hook.key_file]
    if hook.host_key:
        pinned = asyncssh.import_public_key(f"{hook.host_key.get_name()} {hook.host_key.get_base64()}")
        options["known_hosts"] = ([pinned], [], [])
    elif hook.no_host_key_check:
        options["known_hosts"] = None
    elif known_hosts := extra.get("known_hosts"):
        options["known_hosts"] = known_hosts
    return options


def _secret(reference: str) -> str:
    kind, _, name = reference.partition(":")
    if kind == "var":
        value = Variable.get(name, None)
    elif kind == "env":
        value = os.environ.get(name)
    else:
        conn_id, _, field = name.rpartition(".")
        if not conn_id:
            raise ConfigError(f"{reference} names no field; write for example {reference}.password")
        connection = read_connection(conn_id)
        is_own = field in ("password", "login", "host", "port", "schema")
        value = getattr(connection, field) if is_own else connection.extra_dejson.get(field)
    if value is None:
        raise ConfigError(f"{reference} is not set")
    mask_secret(str(value))
    return str(value)


def _secret_variable(cluster: str) -> str:
    """Airflow hides the values of variables with "secret" in their names."""
    return f"fastgpu_secret_{cluster}"
