"""An emulated Alibaba Cloud and sandboxed SSH hosts, for tests that need no account.

Names load on first use, so importing this package is cheap.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .clock import Clock
    from .compute.instance import Delays, Instance
    from .emulator import Emulator
    from .machines import Machines, NoMachines, SandboxUnavailableError, SshMachines
    from .ssh_host import SshHost

__all__ = [
    "Clock",
    "Delays",
    "Emulator",
    "Instance",
    "Machines",
    "NoMachines",
    "SandboxUnavailableError",
    "SshHost",
    "SshMachines",
]

_MODULE_OF = {
    "Clock": ".clock",
    "Delays": ".compute.instance",
    "Emulator": ".emulator",
    "Instance": ".compute.instance",
    "Machines": ".machines",
    "NoMachines": ".machines",
    "SandboxUnavailableError": ".machines",
    "SshHost": ".ssh_host",
    "SshMachines": ".machines",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name], __name__), name)
