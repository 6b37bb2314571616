"""The test bed: an emulated cloud whose nodes, and an object store, are hosts on a shaped network."""

import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks import rclone
from benchmarks.network import Host, Network
from benchmarks.store import Store
from fastgpu_airflow.testing import Emulator
from fastgpu_airflow.testing.compute.instance import Delays
from fastgpu_airflow.testing.machines import MachineSpec, SshMachine
from fastgpu_airflow.testing.machines.image import TOOLS
from fastgpu_airflow.testing.machines.sandbox import require_sandbox
from tests.testing.account import Account

INSTANCE_TYPE = "ecs.gn7i-c8g1.2xlarge"
# Three seconds in all, which ends half way between two of the baseline's polls.
_BOOT = Delays(pending=0.5, stopped_during_creation=0.5, starting=2)


class Links(NamedTuple):
    """In Mbit/s each way. None is as fast as the machine."""

    store: float | None = None
    node: float | None = None


CAPPED = Links(store=200, node=400)


class _Node(SshMachine):
    """A machine on a host of its own, with rclone on its image."""

    def __init__(self, spec: MachineSpec, network: Network) -> None:
        super().__init__(spec)
        self._network = network
        link = os.link if rclone.program().stat().st_dev == self.root_path.stat().st_dev else shutil.copy
        link(rclone.program(), self.root_path / TOOLS.lstrip("/") / "bin/rclone")

    def power_on(self, addresses: Sequence[str]) -> None:
        with self._network.hosts[addresses[0]].entered():
            super().power_on(addresses)

    def destroy(self) -> None:
        """The disk stays for `Bed.wipe`: it has the scripts' marks, and erasing it would count as billed."""
        self.power_off()


class _Racks:
    """The emulator's source of addresses and machines."""

    def __init__(self, network: Network) -> None:
        self.cidr, self.mbit = str(network.block), None
        self._network = network
        # No other program binds a port in these namespaces.
        self._ports = iter(range(2200, 2300))

    def next_address(self) -> str:
        return self._network.add_host(self.mbit).address

    def reserve_port(self) -> int:
        return next(self._ports)

    def listen(self, endpoint: tuple[str, int]) -> socket.socket:
        with self._network.hosts.get(endpoint[0], self._network.controller).entered():
            return socket.create_server(endpoint)

    def create(self, spec: MachineSpec) -> _Node:
        return _Node(spec, self._network)


class _UnhurriedAccount(Account):
    """The cloud's clock must keep to the nodes', whose marks are compared with its records."""

    def skip(self, seconds: float) -> None:
        time.sleep(seconds)


@dataclass(frozen=True)
class Bed:
    folder: Path
    cloud: Emulator
    store: Store
    #: The vSwitch and the security group that the account has, as RunInstances takes them.
    placement: dict[str, str]
    #: Of a `fastgpu` connection to this cloud and this store.
    connection_extra: dict[str, str]
    _network: Network
    _store_host: Host
    _racks: _Racks

    def shape(self, links: Links) -> None:
        """For the store at once, and for nodes that are yet to be created."""
        self._network.shape(self._store_host, links.store)
        self._racks.mbit = links.node

    def wipe(self) -> None:
        """Erase the nodes' disks after a run, which must have released them all."""
        if leaks := self.cloud.leaks():
            raise RuntimeError(f"The run left behind {', '.join(leaks)}")
        shutil.rmtree(self.folder / "instances")


@contextmanager
def open_bed() -> Iterator[Bed]:
    """Meanwhile this thread is on the bed's network, and the environment points `fastgpu` at its cloud."""
    require_sandbox()
    rclone.program()  # Installing it takes a route out.
    with tempfile.TemporaryDirectory(prefix="fastgpu-bench-") as name, Network() as network:
        folder, host, racks = Path(name), network.add_host(), _Racks(network)
        with (
            Store(host.address, host.prefix) as store,
            Emulator(folder, machines=racks, addresses=racks, delays=_BOOT) as cloud,
            mock.patch.dict(os.environ, cloud.environment(), FASTGPU_HOME=str(folder / "home")),
        ):
            placement = _UnhurriedAccount(cloud).network
            fields = {
                "oss_endpoint": store.url,
                "oss_node_endpoint": store.url,
                "vswitch_ids": placement["VSwitchId"],
                "security_group_id": placement["SecurityGroupId"],
            }
            os.environ |= {f"FASTGPU_{name.upper()}": value for name, value in fields.items()}
            yield Bed(
                folder, cloud, store, placement, cloud.connection_extra() | fields, network, host, racks
            )
