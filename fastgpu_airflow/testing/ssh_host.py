"""A sandboxed SSH server that stands for a user's own host."""

from __future__ import annotations

import json
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .addresses import AddressBlock
from .machines import Gpu, MachineSpec, SshMachine, SshMachines
from .machines.keys import new_login_key


class SshHost:
    """A context manager; the host runs from entry to exit.

    :param name: The host name, which also gives `conn_id`.
    :param gpus: How many GPUs nvidia-smi lists. With none, the program is absent.
    """

    login = "root"
    address: str
    port: int
    host_key: str
    machine: SshMachine

    def __init__(self, name: str = "host", *, gpus: int = 0) -> None:
        self.name = name
        self.conn_id = f"ssh_{name}".replace("-", "_").replace(".", "_").lower()
        self._gpus = [Gpu("NVIDIA A10", 24 * 1024)] * gpus
        self._login_key = new_login_key()

    def __enter__(self) -> Self:
        machines = SshMachines()
        with ExitStack() as resources:
            directory = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="fastgpu-host-")))
            block = AddressBlock()
            resources.callback(block.close)
            self.address, self.port = block.next_address(), block.reserve_port()
            self.machine = machines.create(
                MachineSpec(
                    directory=directory / self.name,
                    host_name=self.name,
                    ssh_port=self.port,
                    hosts={self.name: self.address},
                    gpus=self._gpus,
                )
            )
            resources.callback(self.machine.destroy)
            (self.home_path / ".ssh/authorized_keys").write_text(self._login_key.public + "\n")
            self.host_key = (self.root_path / "etc/ssh/ssh_host_ed25519_key.pub").read_text().strip()
            self.machine.power_on([self.address])
            self.machine.wait_until_booted()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._resources.close()

    @property
    def private_key(self) -> str:
        return self._login_key.private

    @property
    def root_path(self) -> Path:
        return self.machine.root_path

    @property
    def home_path(self) -> Path:
        return self.root_path / "root"

    def connection_json(self) -> str:
        """Return an Airflow `ssh` connection, as the value of an AIRFLOW_CONN_* variable."""
        extra = {"private_key": self.private_key, "host_key": self.host_key, "no_host_key_check": "false"}
        return json.dumps(
            {"conn_type": "ssh", "host": self.address, "port": self.port, "login": self.login, "extra": extra}
        )

    def run(self, command: str, timeout: float = 30) -> subprocess.CompletedProcess[str]:
        return self.machine.run(command, timeout)

    def processes(self) -> list[str]:
        """Return the command line of everything still running, except init and sshd."""
        return self.machine.processes()
