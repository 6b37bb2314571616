"""Watching the running attempt until it has ended on every node and all that it made is in the store."""

import asyncio
import json
import time
from contextlib import suppress

from fastgpu_airflow.agent import layout
from fastgpu_airflow.agent.wire import Json
from fastgpu_airflow.clouds.base import Node
from fastgpu_airflow.lifecycle import health
from fastgpu_airflow.lifecycle.checkpoints import StoredCheckpoints
from fastgpu_airflow.lifecycle.follow import statuses
from fastgpu_airflow.lifecycle.journal import Attempt, Journal
from fastgpu_airflow.lifecycle.saving import stop_and_save
from fastgpu_airflow.lifecycle.session import Session
from fastgpu_airflow.lifecycle.verdict import BYSTANDER, judge
from fastgpu_airflow.specs.errors import FastGPUError, NodeLostError, ResultsAtRiskError
from fastgpu_airflow.specs.outcome import Outcome
from fastgpu_airflow.waiting import in_background, together


class Watch:
    def __init__(self, session: Session, journal: Journal, attempt: Attempt) -> None:
        self._session, self._journal, self._attempt = session, journal, attempt
        self._job, self._timing = journal.job, session.timing
        self._checkpoints = StoredCheckpoints(session)
        self._nodes: dict[str, Node] = {}
        self._statuses: dict[str, Json] = {}
        self._lost: dict[str, str] = {}
        self._doomed: set[str] = set()
        self._changed = asyncio.Event()
        self._noticed_at: float | None = None
        self._trouble_at: float | None = None
        self._next_upkeep = time.monotonic() + self._timing.tend
        self._next_stall_check = 0.0

    async def until_ended(self) -> Journal:
        await self._find_nodes()
        async with in_background(map(self._follow, self._nodes.values())) as followers:
            while (reason := await self._reason_to_stop()) is None:
                for follower in followers:
                    if follower.done():
                        follower.result()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), self._timing.poll)
                self._changed.clear()
        return await self._finish(reason, keep_silent_nodes=False)

    async def cut_short(self) -> Journal:
        """Stop it now. No restart will follow, so a silent node is kept: it may hold the only copy."""
        await self._find_nodes()
        return await self._finish(Outcome.CANCELLED, keep_silent_nodes=True)

    async def _find_nodes(self) -> None:
        listed = {node.id: node for node in await self._session.awake_nodes()}
        for rank, node_id in enumerate(self._attempt.nodes):
            if node_id in listed:
                self._nodes[node_id] = listed[node_id]
            else:
                self._lost[node_id] = f"node {rank} ({node_id}) no longer exists"

    async def _follow(self, node: Node) -> None:
        try:
            async for status, _ in statuses(self._session, node):
                self._statuses[node.id] = status
                self._changed.set()
        except NodeLostError as error:
            self._lost[node.id] = str(error)
            self._changed.set()

    async def _reason_to_stop(self) -> str | None:
        """The ending to give to nodes that are still running, once it is time to."""
        known = self._session.fleet.known
        self._doomed.update(i for i in self._nodes if i in known and known[i].reclaiming)
        self._doomed.update(i for i, status in self._statuses.items() if status["reclaiming"])
        current = [status for status in self._statuses.values() if status["attempt"] == self._attempt.number]
        endings = [status["ending"] for status in current if status["ending"]]
        if self._lost or len(current) < len(self._statuses) or len(endings) == len(self._nodes):
            return BYSTANDER
        if bad := [ending for ending in endings if ending["outcome"] != Outcome.SUCCEEDED]:
            # An echo waits for its cause to show. A rank that heeded a notice waits for the others to.
            self._trouble_at = self._trouble_at or time.monotonic()
            may_wait = all(ending.get("echo") or ending.get("heeded_notice") for ending in bad)
            return (
                None if may_wait and time.monotonic() - self._trouble_at < self._timing.blame else BYSTANDER
            )
        if self._doomed:
            return await self._see_out_notice()
        if time.monotonic() >= self._next_upkeep and any(status["checkpoint"] for status in current):
            await self._advance_checkpoints()
        return await self._stall()

    async def _see_out_notice(self) -> str | None:
        """Let the job run until it has one more whole checkpoint, or the doomed node's agent stops it."""
        if self._noticed_at is None:
            self._noticed_at = self._timing.now()
            self._session.log.warning("The cloud is about to reclaim %s", ", ".join(sorted(self._doomed)))
            for node in self._nodes.values():
                with suppress(NodeLostError):
                    await self._session.fleet.ask(node, "notice", outcome=Outcome.RECLAIMED)
        if any((status["checkpoint"] or 0) > self._noticed_at for status in self._statuses.values()):
            await self._advance_checkpoints()
        cuts = self._journal.cuts
        return Outcome.RECLAIMED if cuts and cuts[-1].time > self._noticed_at else None

    async def _advance_checkpoints(self) -> None:
        self._next_upkeep = time.monotonic() + self._timing.tend
        try:
            self._journal = await self._checkpoints.advance(self._journal)
        except FastGPUError as error:
            self._session.log.warning("Could not look at the stored checkpoints: %s", error)

    async def _stall(self) -> str | None:
        """Progress on any node counts for all, since often only one rank logs."""
        limit = self._job.stall_timeout
        if limit is None or time.monotonic() < self._next_stall_check:
            return None
        with suppress(NodeLostError):
            reports = await together(self._session.fleet.ask(node, "idle") for node in self._nodes.values())
            left = limit - min(report["seconds"] for report in reports)
            self._next_stall_check = time.monotonic() + left
            return Outcome.STALLED if left <= 0 else None
        return None

    async def _finish(self, reason: str, keep_silent_nodes: bool) -> Journal:
        ids = self._attempt.nodes
        endings = await together(self._ending(rank, reason, keep_silent_nodes) for rank in range(len(ids)))
        if any(ending["outcome"] == Outcome.FAILED for ending in endings):
            endings = await together(map(self._second_opinion, ids, endings))
        outcome, message = judge(self._job, ids, endings)
        now, nodes = self._timing.now(), list(self._session.fleet.known.values())
        ended = max((ending["time"] for ending in endings), default=now)

        def note(journal: Journal) -> None:
            attempt = journal.attempts[self._attempt.number - 1]
            attempt.saved = True
            journal.note_nodes(nodes, now)
            if attempt.outcome is None:
                attempt.outcome, attempt.message = outcome, message
                attempt.ended, attempt.unfit = (
                    min(now, max(ended, attempt.started)),
                    sorted({*self._lost, *self._doomed}),
                )
                self._decide(journal, outcome, message)
            if journal.outcome:
                journal.marks.setdefault("save", now)

        return await self._session.record(note)

    def _decide(self, journal: Journal, outcome: Outcome, message: str) -> None:
        """A job that was stopped by hand starts again if its task does, unless the run is being wound up."""
        if outcome.is_fault and journal.faults > self._job.max_restarts:
            journal.decide(outcome, f"max_restarts ({self._job.max_restarts}) is used up: {message}")
        elif journal.closing or not (outcome.is_fault or outcome is Outcome.CANCELLED):
            journal.decide(outcome, message)
        else:
            self._session.log.warning(
                "Attempt %d ended and will be repeated: %s", self._attempt.number, message
            )

    async def _ending(self, rank: int, reason: str, keep_silent_nodes: bool) -> Json:
        node_id, number = self._attempt.nodes[rank], self._attempt.number
        if node_id not in self._lost:
            try:
                stacks = reason == Outcome.STALLED
                ending = await stop_and_save(self._session, self._nodes[node_id], number, reason, stacks)
            except NodeLostError as error:
                self._lost[node_id] = str(error)
            else:
                never_started = ending.get("skipped") and reason == BYSTANDER and not self._lost
                return {**ending, "outcome": Outcome.NODE_LOST} if never_started else ending
        # A node that finished saving has left its ending in the store, even if nobody was watching.
        index = await asyncio.to_thread(self._session.store.read, layout.index_key(number, rank))
        if stored := index and json.loads(index)["ending"]:
            return dict(stored)
        if keep_silent_nodes and node_id in self._session.fleet.known and self._nodes[node_id].holds_results:
            raise ResultsAtRiskError(self._lost[node_id])
        outcome = Outcome.RECLAIMED if node_id in self._doomed else Outcome.NODE_LOST
        return {"outcome": outcome, "time": self._timing.now(), "reason": self._lost[node_id]}

    async def _second_opinion(self, node_id: str, ending: Json) -> Json:
        """A job fails much the same way whether its code is wrong or its GPU has just broken."""
        with suppress(NodeLostError):
            if node_id not in self._lost:
                node = self._nodes[node_id]
                if fault := health.gpu_fault(node, await self._session.fleet.ask(node, "inspect")):
                    self._lost[node_id] = fault
                    return {**ending, "outcome": Outcome.NODE_LOST, "reason": fault}
        return ending
