"""A million tiny input files against a tenth as many: the time to stage them, and the memory."""

import sys
from collections.abc import Iterator

from benchmarks import one_node
from benchmarks.store import Store
from benchmarks.table import Row

MANY, FEWER = 1_000_000, 100_000
FILE_BYTES = 16


def measure(runs: int) -> Iterator[Row]:
    results: dict[int, list[one_node.Figures]] = {MANY: [], FEWER: []}
    with Store() as store:
        for count in results:
            store.seed({f"{count}/{n // 1000:04}/{n:07}.bin": FILE_BYTES for n in range(count)})
        for _ in range(runs):
            for count, figures in results.items():
                figures.append(_run(store, count))
                print(f"{count:,} files:", figures[-1], file=sys.stderr)
    many, fewer = ([each.seconds["prepare"] + each.seconds["stage"] for each in results[n]] for n in results)
    work = f"{MANY:,} input files"
    yield Row(f"{work}: prepare and stage", "s", many, f"{FEWER:,} files", fewer, at_most=11)
    yield Row(f"{work}: controller's peak", "MB", [each.controller_mb for each in results[MANY]], at_most=500)
    yield Row(f"{work}: agent's peak", "MB", [each.agent_mb for each in results[MANY]], at_most=300)


def _run(store: Store, count: int) -> one_node.Figures:
    all_arrived = f"test $(find $FASTGPU_INPUT_DIR/data/ -type f -size {FILE_BYTES}c | wc -l) = {count}"
    store.clear("run/")
    with one_node.scratch() as home:
        return one_node.run(store.environment(), home, all_arrived, inputs={"data": f"oss://demo/{count}/"})
