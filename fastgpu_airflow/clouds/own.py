"""Machines that are not rented. A node is a folder on one of them, and exists for as long as that folder."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds import bootstrap
from fastgpu_airflow.clouds.base import Node, Offer, Process
from fastgpu_airflow.specs.errors import TransientError
from fastgpu_airflow.specs.run import Run
from fastgpu_airflow.waiting import together


class Finished(NamedTuple):
    status: int | None
    stdout: str
    stderr: str

    @classmethod
    def of(cls, status: int | None, stdout: bytes, stderr: bytes) -> "Finished":
        return cls(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


class OwnMachines(ABC):
    rents = False
    spot_notice: Json | None = None
    python = "python3"

    def __init__(self, run: Run) -> None:
        self._run = run
        self._offer = Offer(run.cluster.cloud)

    @abstractmethod
    def folder(self, rank: int) -> str: ...

    @abstractmethod
    async def node(self, rank: int) -> Node | None: ...

    @abstractmethod
    async def add(self, rank: int) -> None:
        """Make the node's folder."""

    @abstractmethod
    async def start(self, rank: int, argv: list[str], stdin: bytes) -> Process: ...

    @abstractmethod
    async def execute(self, rank: int, argv: list[str], stdin: bytes = b"") -> Finished: ...

    async def offers(self) -> list[Offer]:
        return [self._offer]

    async def missing_permissions(self) -> list[str]:
        return []

    async def nodes(self) -> list[Node]:
        return [node for node in await together(map(self.node, range(self._run.cluster.size))) if node]

    async def create(self, offer: Offer, ranks: Sequence[int], expires: float, token: str) -> list[str]:
        await together(map(self.add, ranks))
        return [node.id for node in await self.nodes() if node.rank in ranks]

    async def start_agent(self, node: Node) -> Process:
        return await self.start(node.rank, self._command("connect", node), bootstrap.archive())

    async def park(self, nodes: Sequence[Node], expires: float) -> None:
        await self._on_each("halt", nodes)

    async def delete(self, nodes: Sequence[Node]) -> None:
        await self._on_each("erase", nodes)

    async def renew(self, nodes: Sequence[Node], expires: float) -> None:  # noqa: B027
        """The agent keeps the lease."""

    async def mark_holding_results(self, nodes: Sequence[Node]) -> None:  # noqa: B027
        """The agent's record of an attempt is the mark."""

    async def wake(self, nodes: Sequence[Node]) -> None:  # noqa: B027
        """Connecting starts the agent again."""

    async def forget(self) -> None:  # noqa: B027
        """Nothing is kept outside the nodes' folders."""

    async def close(self) -> None:  # noqa: B027
        """Nothing is held open unless a subclass says so."""

    def _command(self, action: str, node: Node) -> list[str]:
        return bootstrap.command(action, self.folder(node.rank), node.rank, self.python)

    async def _on_each(self, action: str, nodes: Sequence[Node]) -> None:
        async def act(node: Node) -> None:
            finished = await self.execute(node.rank, self._command(action, node), bootstrap.archive())
            if finished.status != 0:
                reason = finished.stderr.strip().rpartition("\n")[2]
                raise TransientError(f"{node}: could not {action} {self.folder(node.rank)}: {reason}")

        # One host that is down must not keep the others from being cleaned.
        for result in await asyncio.gather(*map(act, nodes), return_exceptions=True):
            if result is not None:
                raise result
