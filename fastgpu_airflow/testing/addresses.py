"""Loopback addresses and ports that no other emulator on this host will use."""

from __future__ import annotations

import errno
import itertools
import socket
from contextlib import ExitStack
from ipaddress import IPv4Network
from typing import Protocol


class Addresses(Protocol):
    """Where an emulator's instances get their addresses."""

    cidr: str
    """A range that holds them, and the callers of the API."""

    def next_address(self) -> str: ...

    def reserve_port(self) -> int:
        """Return a port that is free on every address, and stays so."""

    def listen(self, endpoint: tuple[str, int]) -> socket.socket:
        """Return a listening socket on an instance's address, or on 127.0.0.1."""


class AddressBlock:
    """Exclusive use of one 127.N.0.0/16 until it is closed or the process dies."""

    cidr = "127.0.0.0/8"

    def __init__(self) -> None:
        self._held = ExitStack()
        network = self._claim_network()
        self._own_address = str(network[1])
        self._addresses = (str(network[offset]) for offset in itertools.count(2) if 0 < offset % 256 < 255)

    def next_address(self) -> str:
        return next(self._addresses)

    def reserve_port(self) -> int:
        # While one address holds the port, the kernel gives it to nobody who binds all addresses.
        holder = self._held.enter_context(socket.socket())
        holder.bind((self._own_address, 0))
        return int(holder.getsockname()[1])

    def listen(self, endpoint: tuple[str, int]) -> socket.socket:
        return socket.create_server(endpoint)

    def close(self) -> None:
        self._held.close()

    def _claim_network(self) -> IPv4Network:
        # An abstract socket name is a host-wide lock that leaves nothing behind.
        lock = self._held.enter_context(socket.socket(socket.AF_UNIX))
        for octet in range(16, 255):
            try:
                lock.bind(f"\0fastgpu-emulator-127.{octet}")
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return IPv4Network(f"127.{octet}.0.0/16")
        self.close()
        raise OSError(errno.EADDRNOTAVAIL, "Every loopback address block is taken by another emulator")
