"""Facts about this machine: its GPUs, its network and whether the cloud wants it back."""

from __future__ import annotations

import calendar
import fcntl
import http.client
import random
import shutil
import socket
import struct
import subprocess
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from .wire import AgentError, Json

_SIOCGIFADDR = 0x8915
# Below the range from which the kernel gives out ports by itself, and clear of torch's usual 29500.
_PORTS = range(20000, 29000)


def gpus(env: dict[str, str]) -> list[Json]:
    program = shutil.which("nvidia-smi", path=env.get("PATH"))
    if program is None:
        return []
    query = "--query-gpu=name,ecc.errors.uncorrected.volatile.total"
    try:
        output = subprocess.run(
            [program, query, "--format=csv,noheader,nounits"], env=env, capture_output=True, timeout=60
        ).stdout
    except subprocess.TimeoutExpired:
        return []
    rows = [line.rpartition(", ") for line in output.decode(errors="replace").splitlines()]
    return [{"name": name, "ecc_errors": int(n) if n.isdigit() else 0} for name, _, n in rows if name]


def free_port() -> int:
    for port in random.sample(_PORTS, 200):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("", port))
            return port
    raise AgentError("no free port for the job")


def reaches(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=5).close()
    except OSError:
        return False
    return True


def interface_towards(address: str) -> str | None:
    """The network interface by which this machine would send to `address`."""
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # Picks a route, and sends nothing.
        source = socket.inet_aton(probe.getsockname()[0])
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                if fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))[20:24] == source:
                    return name
    return None


def reclaim_time(notice: Json) -> float | None:
    """When the cloud will take this spot machine, if it has said so. `notice` tells how to ask."""
    with suppress(OSError, ValueError, http.client.HTTPException):
        token = _ask_metadata("PUT", notice["token_url"], notice["token_request"])
        answer = _ask_metadata("GET", notice["url"], {notice["token_header"]: token})
        return calendar.timegm(time.strptime(answer, "%Y-%m-%dT%H:%M:%SZ"))
    return None


def _ask_metadata(method: str, url: str, headers: dict[str, str]) -> str:
    target = urlsplit(url)
    with closing(http.client.HTTPConnection(target.netloc, timeout=2)) as connection:
        connection.request(method, target.path, headers=headers)
        response = connection.getresponse()
        return response.read().decode().strip() if response.status == 200 else ""
