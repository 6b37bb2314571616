"""What happened on each node and when, from the cloud's records and the scripts' own marks."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.train import MARKS
from fastgpu_airflow.testing.compute.instance import Instance

_EVENTS = ("create", "ready", "setup-start", "setup-end", "job-start", "job-end", "delete")


def events(node: Instance) -> dict[str, list[float]]:
    """The times of each event so far. It needs the node's disk."""
    found = {name: [] for name in (*_EVENTS, "job-step")}
    for name, at in (("create", node.created_at), ("ready", node.ready_at), ("delete", node.deleted_at)):
        found[name] += [at] if at else []
    if (marks := node.root_path / MARKS).exists():
        # A line with no end is still being written.
        for name, at in map(str.split, marks.read_text().split("\n")[:-1]):
            found[name].append(float(at))
    return found


def idle_seconds(nodes: Iterable[Instance]) -> float:
    """Node-seconds from create to delete, less boot and less the user's setup and command."""
    idle = 0.0
    for times in map(events, nodes):
        idle += times["delete"][0] - times["ready"][0]
        for script in ("setup", "job"):
            spans = zip(times[f"{script}-start"], times[f"{script}-end"], strict=True)
            idle -= sum(end - start for start, end in spans)
    return idle


def show(title: str, nodes: Sequence[Instance], others: Mapping[str, Sequence[float]]) -> None:
    """Print the first and last time of each event, in seconds from the first node's creation."""
    times = list(map(events, nodes))
    lines = {name: [at for each in times for at in each[name]] for name in _EVENTS} | dict(others)
    spans = sorted((min(moments), max(moments), name) for name, moments in lines.items() if moments)
    zero = min(node.created_at for node in nodes)
    print(title, file=sys.stderr)
    for first, last, name in spans:
        until = f"to {last - zero:7.2f}" if last - first >= 0.005 else ""
        print(f"  {first - zero:7.2f} {until:10}  {name}", file=sys.stderr)
