"""Hosts in network namespaces on one bridge, with links of a chosen speed and no route out.

The namespaces have no names. They last while something holds them open, so not even a killed benchmark
leaves one behind, and nothing changes in the namespace that it was started in.
"""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import IPv4Network
from typing import Self

from fastgpu_airflow.testing.machines.sandbox import SYSTEM_PATH

_CLONE_NEWNET = 0x4000_0000
_THIS_THREAD = "/proc/thread-self/ns/net"
# The bucket must hold what passes between two timer ticks on a busy machine, or the link runs slow.
_BUCKET = "burst 512kb latency 50ms"
_libc = ctypes.CDLL(None, use_errno=True)


class Host:
    """A network namespace, and the address that it has on the bridge."""

    def __init__(self, address: str) -> None:
        self.address = address
        with ThreadPoolExecutor(1) as thread:
            self._descriptor = thread.submit(_new_namespace).result()
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @property
    def prefix(self) -> list[str]:
        """Put before a command, to run it on this host."""
        return ["nsenter", f"--net={self.path}"]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets, threads and processes that this thread makes meanwhile are this host's, and stay so."""
        with open(_THIS_THREAD) as previous:  # noqa: PTH123 - only its descriptor is wanted
            _call("setns", self._descriptor, _CLONE_NEWNET)
            try:
                yield
            finally:
                _call("setns", previous.fileno(), _CLONE_NEWNET)

    def configure(self, program: str, *commands: str) -> None:
        """Run commands of `ip` or `tc` here."""
        with self.entered():
            script = "\n".join(commands) + "\n"
            subprocess.run(
                [program, "-batch", "-"], input=script, text=True, env={"PATH": SYSTEM_PATH}, check=True
            )

    def close(self) -> None:
        os.close(self._descriptor)


class Network:
    """A context manager. Between entry and exit the calling thread is on `controller`, the bridge's host."""

    block = IPv4Network("10.77.0.0/16")

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self._addresses = map(str, self.block.hosts())

    def __enter__(self) -> Self:
        self.controller = self._new_host()
        self.controller.configure(
            "ip", "link add name eth0 type bridge", *self._interface_up(self.controller)
        )
        self._visit = self.controller.entered()
        self._visit.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._visit.__exit__(None, None, None)
        while self.hosts:
            self.hosts.popitem()[1].close()

    def add_host(self, mbit: float | None = None) -> Host:
        """Plug in a new host, whose link carries `mbit` Mbit/s each way, or as much as the machine can."""
        host = self._new_host()
        self.controller.configure(
            "ip",
            f"link add name {host.address} type veth peer name eth0 netns {host.path}",
            f"link set dev {host.address} master eth0 up",
        )
        host.configure("ip", *self._interface_up(host))
        if mbit is not None:
            self.shape(host, mbit)
        return host

    def shape(self, host: Host, mbit: float | None) -> None:
        """Change the speed of a host's link."""
        queue = "noqueue" if mbit is None else f"tbf rate {mbit}mbit {_BUCKET}"
        # A queue shapes only what leaves a device, so each end of the cable needs one.
        for end, device in ((self.controller, host.address), (host, "eth0")):
            end.configure("tc", f"qdisc replace dev {device} root {queue}")

    def _new_host(self) -> Host:
        host = Host(next(self._addresses))
        self.hosts[host.address] = host
        return host

    def _interface_up(self, host: Host) -> list[str]:
        # A bridge with no MAC address of its own takes a port's, and changes it as ports are added.
        mac = "02:00:" + ":".join(f"{int(octet):02x}" for octet in host.address.split("."))
        return [
            "link set dev lo up",
            f"address add {host.address}/{self.block.prefixlen} dev eth0",
            f"link set dev eth0 address {mac} up",
        ]


def _new_namespace() -> int:
    try:
        _call("unshare", _CLONE_NEWNET)
    except PermissionError:
        raise SystemExit("This benchmark makes network namespaces, so it must run as root") from None
    return os.open(_THIS_THREAD, os.O_RDONLY)


def _call(function: str, *arguments: int) -> None:
    """`os` has these two only from Python 3.12."""
    if getattr(_libc, function)(*arguments):
        raise OSError(number := ctypes.get_errno(), f"{function}: {os.strerror(number)}")
