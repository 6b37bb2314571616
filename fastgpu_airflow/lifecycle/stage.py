"""Putting code and inputs on every node and running `setup`, which overlaps the inputs."""

import asyncio
import functools
import itertools
import time
from collections.abc import Iterator

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle import inputs, launchers, limits
from fastgpu_airflow.lifecycle.follow import statuses
from fastgpu_airflow.lifecycle.inputs import Area
from fastgpu_airflow.lifecycle.journal import Attempt, Journal
from fastgpu_airflow.lifecycle.provision import open_journal, with_nodes
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import TrainingFailedError
from fastgpu_airflow.specs.outcome import Outcome
from fastgpu_airflow.waiting import in_background, together

_BATCH = 2000
_PROGRESS_SECONDS = 10


async def stage(session: Session) -> None:
    journal = await open_journal(session)
    if not (journal and journal.running):
        await with_nodes(session, lambda nodes: stage_on(session, nodes))


async def stage_on(session: Session, nodes: list[Node]) -> None:
    areas = await inputs.areas(session)
    reports = await together(session.fleet.ask(node, "status") for node in nodes)

    async def fill(area: Area) -> None:
        lacking = [n for n, s in zip(nodes, reports, strict=True) if s["staged"].get(area.folder) != area.key]
        if lacking:
            with area.blamed():
                await _fill(session, lacking, area)

    async def fill_inputs() -> None:
        for area in areas:
            if area.folder != "code":
                await fill(area)

    async def work() -> None:
        await together(fill(area) for area in areas if area.folder == "code")
        await together([fill_inputs(), *(_set_up(session, node, nodes) for node in nodes)])

    await limits.within_budget(session, work())
    await session.mark("stage")


async def _fill(session: Session, nodes: list[Node], area: Area) -> None:
    started, size, items = time.monotonic(), inputs.Size(), area.items()
    async with in_background([_report_progress(session, nodes, area)]):
        batch = await asyncio.to_thread(_next_batch, area, items)
        for number in itertools.count():
            last = len(batch) < _BATCH
            session.fleet.relay.allow_reading(batch)
            request = {
                "area": area.folder,
                "items": batch,
                "first": number == 0,
                "key": area.key if last else None,
            }
            size = functools.reduce(inputs.Size.plus, batch, size)
            # The next batch is listed and signed while the nodes fetch this one.
            batch, *_ = await together(
                [
                    asyncio.to_thread(_next_batch, area, items),
                    *(session.fleet.ask(n, "fetch", **request) for n in nodes),
                ]
            )
            if last:
                break
    session.log.info(
        "%s: %s on %d node(s) in %.1f s", area.field, size, len(nodes), time.monotonic() - started
    )


def _next_batch(area: Area, items: Iterator[Json]) -> list[Json]:
    return [area.source.sign(item) if "sources" in item else item for item in itertools.islice(items, _BATCH)]


async def _report_progress(session: Session, nodes: list[Node], area: Area) -> None:
    while True:
        await asyncio.sleep(_PROGRESS_SECONDS)
        reports = await together(session.fleet.ask(node, "progress", area=area.folder) for node in nodes)
        session.log.info("%s: %.1f MB so far", area.field, min(r["bytes_fetched"] for r in reports) / 1e6)


async def _set_up(session: Session, node: Node, nodes: list[Node]) -> None:
    job = session.run.job
    if job is None or job.setup is None:
        return
    key = inputs.key_for(session, job.setup)
    async for status, shown in statuses(session, node):
        setup = status["setup"]
        if setup is None or setup["key"] != key:
            env, secrets = launchers.environment(job, node, nodes), await inputs.secrets(session)
            await session.fleet.ask(node, "setup", key=key, script=job.setup, env=env, secrets=secrets)
        elif setup["result"] and shown:
            if setup["result"]["code"] == 0:
                return
            heading = f"setup exited with code {setup['result']['code']} on {node}"
            await _fail(session, nodes, "\n  ".join([heading, *setup["result"]["tail"]]))


async def _fail(session: Session, nodes: list[Node], message: str) -> None:
    """Recorded as an attempt that never ran, so that winding up saves its logs like any other's."""

    def note(journal: Journal) -> None:
        if journal.outcome is None:
            now, ids = session.timing.now(), [node.id for node in nodes]
            attempt = Attempt(len(journal.attempts) + 1, journal.generation, ids, now, ended=now)
            attempt.outcome, attempt.message = Outcome.SETUP_FAILED, message
            journal.run = session.run.redacted().handle()
            journal.attempts.append(attempt)
            journal.decide(Outcome.SETUP_FAILED, message)

    await session.record_if_possible(note)
    raise TrainingFailedError(message)
