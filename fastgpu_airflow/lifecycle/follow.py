"""Following a node: its log lines go to the task log, and its status to the caller."""

from collections.abc import AsyncIterator

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle.session import Session

_POLL_SECONDS = 30


async def statuses(session: Session, node: Node) -> AsyncIterator[tuple[Json, bool]]:
    """The status now and whenever something happens, and whether the log has been shown up to there."""
    status, wait = None, 0
    while True:
        acknowledged = session.acknowledged.get(node.id)
        reply = await session.fleet.ask(node, "poll", seen=status, acknowledged=acknowledged, wait=wait)
        status, batch = reply["status"], reply["batch"]
        for label, line in batch["lines"]:
            session.log.info("[%s] %s", label, line)
        session.acknowledged[node.id] = batch["number"]
        yield status, not batch["lines"]
        wait = 0 if batch["lines"] else _POLL_SECONDS
