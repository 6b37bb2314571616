"""Winding a run up: stop the job, save what it made, give the nodes back, commit."""

import asyncio

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle import archive
from fastgpu_airflow.lifecycle.commit import commit
from fastgpu_airflow.lifecycle.journal import Journal
from fastgpu_airflow.lifecycle.records import OutputTakenError
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.lifecycle.watch import Watch
from fastgpu_airflow.specs.errors import FastGPUError, NodeLostError, ResultsAtRiskError
from fastgpu_airflow.specs.outcome import Outcome
from fastgpu_airflow.specs.run import Run
from fastgpu_airflow.waiting import ticks


async def conclude(session: Session) -> Journal | None:
    """Make the outcome final, with everything in the store. None if there is no open run here."""
    if await asyncio.to_thread(session.records.journal) is None:
        committed = await asyncio.to_thread(session.records.manifest)
        if not committed and any(node.holds_results for node in await session.fleet.nodes()):
            raise ResultsAtRiskError(f"{session.run.output} has no record of this run")
        return None
    journal = await session.record(lambda journal: setattr(journal, "closing", True))
    if journal.attempts and not journal.attempts[-1].saved:
        journal = await archive.make_way(session)
        journal = await Watch(session, journal, journal.attempts[-1]).cut_short()
    last = journal.attempts[-1] if journal.attempts else None
    ending = (
        (last.outcome, last.message)
        if last and last.outcome
        else (Outcome.CANCELLED, "the job never started")
    )
    return await session.record(lambda journal: journal.decide(*ending))


async def give_back(session: Session, journal: Journal | None) -> None:
    """Delete every node, once the results are safe. A cloud lists a node only some time after creating it."""
    # The journal counts create calls that have not been accounted for. Without one, there is no telling.
    uncertain = journal.open_creates > 0 if journal else session.run.output is None
    async for _ in ticks(
        session.timing.settle if uncertain and session.cloud.rents else 0, session.timing.poll
    ):
        if nodes := await session.fleet.nodes():
            await session.delete(nodes)
            session.log.info("Released %d node(s)", len(nodes))
    await session.cloud.forget()

    def note(journal: Journal) -> None:
        journal.note_nodes([], session.timing.now())
        journal.open_creates = 0
        journal.marks.setdefault("release", session.timing.now())

    if journal:
        await session.record(note)


async def release(session: Session) -> Json | None:
    """Returns the manifest, if there is one. Nodes whose results cannot be saved are parked instead."""
    try:
        if session.run.output is None and (described := await _description(session)):
            async with session.controller.session(described) as informed:
                return await release(informed)
        journal = await conclude(session) if session.run.output else None
    except OutputTakenError:
        await give_back(session, None)
        return None
    except FastGPUError as error:
        await _keep_results(session, error)
        raise
    await give_back(session, journal)
    return await commit(session) if session.run.output else None


async def _description(session: Session) -> Run | None:
    """Agents know the whole run, so its name is enough to release it."""
    if not any(node.holds_results for node in await session.fleet.nodes()):
        return None
    holders = [node for node in await session.awake_nodes() if node.holds_results]
    silent = None
    for node in holders:
        try:
            await session.fleet.ask(node, "status")
        except NodeLostError as error:
            silent = error if node.id in session.fleet.known else silent
        if session.fleet.described:
            return Run.parse({**session.fleet.described, "conn_id": session.run.conn_id})
    if silent:
        raise silent
    return None


async def _keep_results(session: Session, cause: FastGPUError) -> None:
    if isinstance(cause, ResultsAtRiskError) and cause.code == "parked":
        return
    nodes = await session.fleet.nodes()
    holders = [node for node in nodes if node.holds_results]
    await session.fleet.disconnect()
    if others := [node for node in nodes if not node.holds_results]:
        await session.delete(others)
    if holders:
        await _park(session, holders)
        days = session.run.cluster.keep_unsaved / 86400
        kept = (
            f"stopped, and keep their disks for {days:g} day(s)"
            if session.cloud.rents
            else "left as they are"
        )
        raise ResultsAtRiskError(
            f"The results could not be saved: {cause}. "
            f"{len(holders)} node(s) hold the only copy; they were {kept}. "
            f"Fix the cause, then clear this task or run `fastgpu rescue {session.run.output or 'OUTPUT'}`.",
            "parked",
        )


async def _park(session: Session, holders: list[Node]) -> None:
    if running := [node for node in holders if not node.parked]:
        try:
            await session.cloud.park(running, session.timing.now() + session.run.cluster.keep_unsaved)
        except FastGPUError:
            if session.cloud.rents:
                raise
