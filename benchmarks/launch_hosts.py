"""A controller and two SSH hosts, each with network, PID and mount namespaces of its own and no route out."""

import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.network import Network
from fastgpu_airflow.testing.machines import MachineSpec, SshMachine, SshMachines
from fastgpu_airflow.testing.machines.keys import new_login_key

KEY_FILE = "/root/.ssh/id_ed25519"
#: The user's code. It lasts long enough for its end to come as news.
COMMAND = "date +%s.%N > /tmp/times; sleep 1; date +%s.%N >> /tmp/times"
_PATIENCE_SECONDS = 180


class Span(NamedTuple):
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


class Site(NamedTuple):
    controller: SshMachine
    #: By address.
    hosts: dict[str, SshMachine]

    @property
    def machines(self) -> list[SshMachine]:
        return [self.controller, *self.hosts.values()]

    def write(self, name: str, text: str) -> None:
        """A file in the folder where commands run."""
        (self.controller.root_path / "root" / name).write_text(text)

    def timed(self, command: str) -> Span:
        script = f"set -e; . /etc/profile; date +%s.%N; ({command}) >&2; date +%s.%N"
        finished = self.controller.run(script, _PATIENCE_SECONDS)
        if finished.returncode:
            raise RuntimeError(f"{command} failed:\n{finished.stderr}")
        return Span(*map(float, finished.stdout.split()))

    def user_code(self) -> Span:
        """From when it ran on every host to its last exit. Raises unless it has run since the last call."""
        files = [host.root_path / "tmp/times" for host in self.hosts.values()]
        spans = [Span(*map(float, file.read_text().split())) for file in files]
        for file in files:
            file.unlink()
        return Span(max(span.start for span in spans), max(span.end for span in spans))


def export(machine: SshMachine, **variables: str) -> None:
    """Set variables for every login."""
    with (machine.root_path / "etc/profile").open("a") as profile:
        profile.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


@contextmanager
def site(parent: Path) -> Iterator[Site]:
    """The machines' disks are made under `parent`."""
    if missing := [program for program in ("ssh", "rsync") if not shutil.which(program)]:
        raise SystemExit(f"This benchmark needs {' and '.join(missing)}")
    with ExitStack() as resources:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        network, login = resources.enter_context(Network()), new_login_key()
        machines = {}
        for name in ("controller", "first", "second"):
            host = network.add_host()
            machine = machines[host.address] = SshMachines().create(
                MachineSpec(folder / name, name, ssh_port=22, hosts={name: host.address})
            )
            resources.callback(machine.destroy)
            (machine.root_path / "root/.ssh/authorized_keys").write_text(login.public + "\n")
            with host.entered():
                # Ray knows no port but 22. The setting belongs to this host's network namespace.
                Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
                machine.power_on([host.address])
            machine.wait_until_booted()
        (_, controller), *hosts = machines.items()
        key = controller.root_path / KEY_FILE.lstrip("/")
        key.touch(mode=0o600)
        key.write_text(login.private)
        key.with_name("known_hosts").write_text(
            "".join(
                f"{address} {(host.root_path / 'etc/ssh/ssh_host_ed25519_key.pub').read_text()}"
                for address, host in hosts
            )
        )
        yield Site(controller, dict(hosts))
