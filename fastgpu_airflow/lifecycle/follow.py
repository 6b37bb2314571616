"""Following a node: its log lines go to the task log, and its status to the caller."""

import asyncio
from collections.abc import AsyncIterator

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import NodeLostError, UnreachableError


async def statuses(session: Session, node: Node) -> AsyncIterator[tuple[Json, bool]]:
    """The status now and whenever something happens, and whether the log has been shown up to there."""
    status, wait = None, 0.0
    while True:
        reply = await _poll(session, node, status, wait)
        status, batch = reply["status"], reply["batch"]
        for label, line in batch["lines"]:
            session.log.info("[%s] %s", label, line)
        session.acknowledged[node.id] = batch["number"]
        yield status, not batch["lines"]
        wait = 0 if batch["lines"] else session.timing.tend


async def _poll(session: Session, node: Node, seen: Json | None, wait: float) -> Json:
    """Bounded, because SSH may stay up while the agent behind it is frozen, or dies at every question."""
    patience = wait + 2 * session.timing.unreachable
    acknowledged = session.acknowledged.get(node.id)
    try:
        async with asyncio.timeout(patience):
            return dict(
                await session.fleet.ask(node, "poll", seen=seen, acknowledged=acknowledged, wait=wait)
            )
    except TimeoutError:
        message = f"the agent on {node} has not answered for {patience:.0f} s"
        if session.controller.gives_up_on_silent_nodes:
            raise NodeLostError(node.id, message) from None
        raise UnreachableError(message) from None
