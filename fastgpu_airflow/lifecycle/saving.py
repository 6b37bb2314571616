"""Ending an attempt on one node and seeing all that it made reach the store."""

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle.follow import statuses
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import ResultsAtRiskError


async def stop_and_save(
    session: Session, node: Node, attempt: int, outcome: str, stacks: bool = False
) -> Json:
    """Returns how the attempt ended there, which is `outcome` only if it was still running."""
    first = True
    async for status, shown in statuses(session, node):
        if (status["attempt"] or 0) > attempt and status["ending"] is None:
            raise ResultsAtRiskError(
                f"{node} is running attempt {status['attempt']}, which another step started"
            )
        if status["trouble"] and first:
            # Its cause, such as there being no controller to relay files, may just have gone.
            await session.fleet.ask(node, "forget_trouble")
        elif (status["attempt"] or 0) < attempt or status["ending"] is None:
            await session.fleet.ask(node, "stop", attempt=attempt, outcome=outcome, stacks=stacks)
        elif status["saved"] and shown:
            return dict(status["ending"])
        elif status["trouble"] and status["trouble"]["seconds"] > session.timing.retry:
            raise ResultsAtRiskError(f"{node} cannot save its results: {status['trouble']['error']}")
        first = False
    raise AssertionError
