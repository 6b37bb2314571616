"""Idle billed time of a whole DAG run: `TrainingTaskGroup` against the stock DAG in dags/stock.py."""

from collections.abc import Iterator

from benchmarks.bed import Links
from benchmarks.dag_runs import TINY, DagRuns, Result, open_dag_runs
from benchmarks.table import Row
from benchmarks.workload import Workload

_PEER = "stock DAG"


def measure(runs: int) -> Iterator[Row]:
    with open_dag_runs() as dag_runs:
        capped, free, tiny = (
            compare(dag_runs, workload, runs) for workload in (Workload(), Workload(links=Links()), TINY)
        )
    yield idle_row("8 nodes, 512 MiB, capped links", *capped, at_most=0.125)
    yield idle_row("8 nodes, 512 MiB, no caps", *free, at_most=0.5)
    yield idle_row("1 node, tiny input", *tiny, at_most=1)
    ours, theirs = ([result.wall_seconds for result in results] for results in tiny)
    yield Row("Whole DAG, 1 node, tiny input: wall time", "s", ours, _PEER, theirs, at_most=1)


def compare(dag_runs: DagRuns, workload: Workload, runs: int) -> tuple[list[Result], list[Result]]:
    """Our results and the baseline's, taken in turn."""
    workload.install(dag_runs.bed)
    pairs = [(dag_runs.ours(workload), dag_runs.stock(workload)) for _ in range(runs)]
    return [ours for ours, _ in pairs], [theirs for _, theirs in pairs]


def idle_row(work: str, ours: list[Result], theirs: list[Result], at_most: float | None = None) -> Row:
    our_idle, their_idle = ([result.idle_node_seconds for result in results] for results in (ours, theirs))
    return Row(f"Whole DAG, {work}: idle billed time", "node-s", our_idle, _PEER, their_idle, at_most)
