"""Putting code and inputs on every node and running `setup`, which overlaps the inputs."""

import asyncio
import functools
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterator

from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle import health, inputs, launchers, limits
from fastgpu_airflow.lifecycle.follow import statuses
from fastgpu_airflow.lifecycle.inputs import Area
from fastgpu_airflow.lifecycle.journal import Attempt, Journal
from fastgpu_airflow.lifecycle.pins import Listing, Pin
from fastgpu_airflow.lifecycle.provision import open_journal, with_nodes
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.specs.errors import NodeLostError, TrainingFailedError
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

    async def fill(area: Area) -> Listing | None:
        held = [report["staged"].get(area.folder, "") for report in reports]
        with area.blamed():
            return await _even_out(session, area, list(zip(nodes, held, strict=True)))

    async def fill_inputs() -> None:
        for area in areas:
            if area.folder != "code":
                await _keep(session, area, await fill(area))

    async def work() -> None:
        code = [(area, await fill(area)) for area in areas if area.folder == "code"]
        keeping = (_keep(session, area, listing) for area, listing in code)
        await together([*keeping, fill_inputs(), *(_set_up(session, node, nodes) for node in nodes)])

    await limits.within_budget(session, work())
    await session.mark("stage")


async def _even_out(session: Session, area: Area, held: list[tuple[Node, str]]) -> Listing | None:
    """Give all nodes the same files. `held` has the label of each one's copy. Returns what is yet to pin."""
    pin = Pin(session.store, area) if session.run.output else None
    digest = await asyncio.to_thread(pin.digest) if pin else None
    listing, bare = Listing(area), [node for node, label in held if not label.startswith(area.key)]
    if pin is None or (digest is None and len(bare) == len(held)):
        await _fill(session, bare, area, listing.items(), lambda: area.key + listing.digest)
        return listing if pin else None
    if digest is None:
        # The step that staged these nodes did not know the output, or was killed.
        await asyncio.to_thread(deque, listing.items(), 0)
        await _keep(session, area, listing)
        digest = listing.digest
    wanted = area.key + digest
    lacking = [node for node, label in held if label != wanted]
    await _fill(session, lacking, area, pin.items(digest), lambda: wanted)
    return None


async def _keep(session: Session, area: Area, listing: Listing | None) -> None:
    if listing:
        keeping = asyncio.create_task(asyncio.to_thread(Pin(session.store, area).keep, listing))
        try:
            await asyncio.shield(keeping)
        finally:
            # A thread cannot be cancelled, and must not write on after the run has been wound up.
            await asyncio.gather(keeping, return_exceptions=True)


async def _fill(
    session: Session, nodes: list[Node], area: Area, items: Iterator[Json], label: Callable[[], str]
) -> None:
    """`label` is asked once all items have been drawn."""
    if not nodes:
        return
    started, size = time.monotonic(), inputs.Size()
    async with in_background([_report_progress(session, nodes, area)]):
        batch = await asyncio.to_thread(_next_batch, area, items)
        for number in itertools.count():
            last = len(batch) < _BATCH
            session.fleet.relay.allow_reading(batch)
            request = {
                "area": area.folder,
                "items": batch,
                "first": number == 0,
                "key": label() if last else None,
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
    seen_running = False
    async for status, shown in statuses(session, node):
        key, setup = inputs.key_for(session, job.setup, status["staged"].get("code", "")), status["setup"]
        seen_running |= setup is None or setup["key"] != key or setup["result"] is None
        if setup is None or setup["key"] != key:
            env, secrets = launchers.environment(job, node, nodes), await inputs.secrets(session)
            await session.fleet.ask(node, "setup", key=key, script=job.setup, env=env, secrets=secrets)
        elif setup["result"] and shown:
            if setup["result"]["code"] == 0:
                break
            heading = f"setup exited with code {setup['result']['code']} on {node}"
            await _fail(session, nodes, "\n  ".join([heading, *setup["result"]["tail"]]))
    if fault := health.gpu_fault(node, await session.fleet.ask(node, "inspect")):
        if not seen_running:
            raise NodeLostError(node.id, fault)
        await _fail(session, nodes, f"after setup, {fault}. Did setup upgrade or remove the driver?")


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
