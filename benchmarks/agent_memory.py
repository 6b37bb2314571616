"""The agent's peak memory while it downloads a large file and uploads it again."""

from collections.abc import Iterator

from benchmarks import one_node
from benchmarks.store import Store
from benchmarks.table import Row

FILE_BYTES = 5 * 10**9


def measure(runs: int) -> Iterator[Row]:
    with Store() as store:
        store.seed({"large": FILE_BYTES})
        store.discard("_state/parts/")
        peaks = [_peak_mb(store) for _ in range(runs)]
    yield Row(f"A {FILE_BYTES / 1e9:g} GB file down and up: agent's peak", "MB", peaks, at_most=100)


def _peak_mb(store: Store) -> float:
    command = "mv $FASTGPU_INPUT_DIR/data/large $FASTGPU_OUTPUT_DIR"
    store.clear("run/")
    with one_node.scratch() as home:
        figures = one_node.run(store.environment(), home, command, inputs={"data": "oss://demo/large"})
    if store.checksums("run/large")["run/large"] != store.checksums("large")["large"]:
        raise RuntimeError("the file that came back differs from the one that went down")
    return figures.agent_mb
