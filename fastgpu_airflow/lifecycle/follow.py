"""Following a node: its log lines go to the task log, and its status to the caller."""

import asyncio
from collections.abc import AsyncIterator

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import NodeLostError, UnreachableError


async def statuses(session: Session, node: Node, logs: bool = True) -> AsyncIterator[tuple[Json, bool]]:
    """The status now and whenever something happens, and whether the log has been shown up to there.

    Without `logs` the lines are left for a later follower.
    """
    status, wait = None, 0.0
    while True:
        reply = await _poll(session, node, status, wait, logs)
        status, lines = reply["status"], reply["batch"]["lines"] if logs else []
        for label, line in lines:
            session.log.info("[%s] %s", label, line)
        if logs:
            session.acknowledged[node.id] = reply["batch"]["number"]
        yield status, not lines
        wait = 0 if lines else session.timing.tend


async def _poll(session: Session, node: Node, seen: Json | None, wait: float, logs: bool) -> Json:
    """Bounded, because SSH may stay up while the agent behind it is frozen, or dies at every question."""
    patience = wait + 2 * session.timing.unreachable
    request: Json = {"seen": seen, "acknowledged": session.acknowledged.get(node.id), "wait": wait}
    if not logs:
        request["logs"] = False
    try:
        async with asyncio.timeout(patience):
            return dict(await session.fleet.ask(node, "poll", **request))
    except TimeoutError:
        message = f"the agent on {node} has not answered for {patience:.0f} s"
        if session.controller.gives_up_on_silent_nodes:
            raise NodeLostError(node.id, message) from None
        raise UnreachableError(message) from None
