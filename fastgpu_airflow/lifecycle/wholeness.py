"""The rule for which moments in a cluster's checkpoint folders are whole checkpoints. Pure functions."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fastgpu_airflow.agent.wire import Json

#: One node's files: an entry for each path.
Snapshot = dict[str, Json]
_NUMBER = re.compile(r"\d+")
# Not Megatron's and DeepSpeed's `mp_rank_00`, which only some ranks write.
_SHARD = re.compile(r"(?<!mp_)(rank|node|worker)[-_]?\d|rng_state_\d", re.IGNORECASE)


class CommonRest(NamedTuple):
    since: float
    rows: list[Json]


def common_rests(ledgers: list[list[Json]]) -> Iterator[CommonRest]:
    """The stretches, oldest first, during which every node's folder was at rest for long enough."""
    positions = [0] * len(ledgers)
    while all(position < len(ledger) for position, ledger in zip(positions, ledgers, strict=True)):
        rows = [ledger[position] for position, ledger in zip(positions, ledgers, strict=True)]
        since, until = max(row["since"] for row in rows), min(row["until"] for row in rows)
        needed = min((row["needed"] for row in rows if row["needed"]), default=0)
        if until > since and until - since >= needed:
            yield CommonRest(since, rows)
        positions[min(range(len(rows)), key=lambda rank: rows[rank]["until"])] += 1


def essentials(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Without the logs that lie beside the checkpoint."""
    return [{path: entry for path, entry in files.items() if not entry.get("record")} for files in snapshots]


def lacks_marker(snapshots: list[Snapshot]) -> bool:
    """Whether a folder lacks the file that its framework writes last."""
    return not all(_marked_folders(snapshots).values())


def without_remains(snapshots: list[Snapshot]) -> list[Snapshot]:
    """When rank 0 alone deletes an old checkpoint, the other nodes' shards of it stay behind."""
    folders, newest = _marked_folders(snapshots), {}
    for folder in sorted((folder for folder in folders if folders[folder]), key=_numbers):
        newest[_family(folder)] = _numbers(folder)
    remains = tuple(f for f in folders if not folders[f] and _numbers(f) < newest.get(_family(f), []))
    return [
        {path: entry for path, entry in files.items() if not path.startswith(remains)} for files in snapshots
    ]


def _marked_folders(snapshots: list[Snapshot]) -> dict[str, bool]:
    """The folders that should have a marker, and whether they do."""
    paths, folders = {path for snapshot in snapshots for path in snapshot}, {}
    for path in paths:
        name = path.rpartition("/")[2]
        folder = path.removesuffix(name)
        if name.endswith(".distcp"):
            folders[folder] = f"{folder}.metadata" in paths
        elif name == "training_args.bin" and re.search(r"checkpoint-\d+/$", folder):
            folders[folder] = f"{folder}trainer_state.json" in paths
    return folders


def looks_unfinished(snapshots: list[Snapshot], previous: list[Snapshot]) -> bool:
    """Whether this save has so far done less than the previous whole one did."""
    if not previous:
        # Nothing to compare with, but a file named after a rank promises one from every node.
        return not all(snapshots) and any(_SHARD.search(path) for files in snapshots for path in files)
    return _a_node_lags(snapshots, previous) or _a_folder_is_short(snapshots, previous)


def _a_node_lags(snapshots: list[Snapshot], previous: list[Snapshot]) -> bool:
    """Files whose names differ only in numbers, such as `rank0.pt` and `rank1.pt`, are written together."""
    writers: dict[str, set[int]] = {}
    advanced: dict[str, set[int]] = {}
    for rank, (now, before) in enumerate(zip(snapshots, previous, strict=False)):
        for path in before:
            writers.setdefault(_family(path), set()).add(rank)
        for path, entry in now.items():
            if before.get(path) != entry:
                advanced.setdefault(_family(path), set()).add(rank)
    return any(writers.get(family, set()) - ranks for family, ranks in advanced.items())


def _a_folder_is_short(snapshots: list[Snapshot], previous: list[Snapshot]) -> bool:
    """A new `step-20/` must hold, from each node, every kind of file that an earlier `step-N/` held."""
    before, now = _numbered_folders(previous), _numbered_folders(snapshots)
    for folder in now.keys() - before.keys():
        kin = [contents for name, contents in before.items() if _family(name) == _family(folder)]
        if kin and not any(contents <= now[folder] for contents in kin):
            return True
    return False


def _numbered_folders(snapshots: list[Snapshot]) -> dict[str, Counter[tuple[int, str]]]:
    folders: dict[str, Counter[tuple[int, str]]] = {}
    for rank, snapshot in enumerate(snapshots):
        for path in snapshot:
            for end in re.finditer(r"\d[^/]*/", path):
                folders.setdefault(path[: end.end()], Counter())[rank, _family(path[end.end() :])] += 1
    return folders


def _family(path: str) -> str:
    return _NUMBER.sub("#", path)


def _numbers(path: str) -> list[int]:
    return [int(number) for number in _NUMBER.findall(path)]
