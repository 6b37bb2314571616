"""What a cluster is asked to do, the same for us and for the baseline, and the check that it was done."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import train
from benchmarks.bed import CAPPED, INSTANCE_TYPE, Bed, Links
from benchmarks.store import BUCKET, seeded_content

KIB, MIB = 1 << 10, 1 << 20


def files_of(folder: str, count: int, size: int) -> dict[str, int]:
    return {f"{folder}/{number // 128:03}/{number:05}.bin": size for number in range(count)}


#: 512 MiB.
MIXED = files_of("large", 2, 96 * MIB) | files_of("medium", 48, 4 * MIB) | files_of("small", 2048, 64 * KIB)


@dataclass(frozen=True)
class Workload:
    nodes: int = 8
    links: Links = CAPPED
    #: The size of each input file.
    files: Mapping[str, int] = field(default_factory=MIXED.copy)
    #: Those that have been rewritten since they were first stored.
    changed: Collection[str] = ()
    setup_seconds: int = 10
    job_seconds: int = 30
    #: From all nodes together.
    output_bytes: int = 200 * MIB

    @property
    def input_bytes(self) -> int:
        return sum(self.files.values())

    def install(self, bed: Bed) -> None:
        """Shape the links, and leave the store with nothing but the code and the input."""
        bed.shape(self.links)
        bed.store.clear()
        bed.store.put("code/train.py", Path(train.__file__).read_bytes())
        bed.store.seed({f"data/{name}": size for name, size in self.files.items()})

    def change(self, bed: Bed) -> None:
        bed.store.seed({f"data/{name}": self.files[name] for name in self.changed}, version=1)

    def fields(self, run_id: str, **cluster: object) -> dict:
        """Those of a `TrainingTaskGroup` or a `Run`."""
        fingerprint = train.fingerprint(
            (name, seeded_content(f"data/{name}", size, int(name in self.changed)))
            for name, size in self.files.items()
        )
        command = f"python3 train.py {fingerprint} {self.job_seconds} {self._bytes_per_second}"
        job = {"code": f"oss://{BUCKET}/code/", "command": timed("job", command)}
        if self.setup_seconds:
            job["setup"] = timed("setup", f"sleep {self.setup_seconds}")
        return {
            "cluster": {"instance_type": INSTANCE_TYPE, "nodes": self.nodes, **cluster},
            "job": job,
            "inputs": {"data": f"oss://{BUCKET}/data/"},
            "output": f"oss://{BUCKET}/runs/{run_id}/",
        }

    def check_output(self, bed: Bed, run_id: str) -> None:
        """The job writes it only once it has found its input whole."""
        stored = bed.store.keys(f"runs/{run_id}/")
        for rank in range(self.nodes):
            for second in range(1, self.job_seconds + 1):
                name, content = train.output_file(rank, second, self._bytes_per_second)
                if (key := f"runs/{run_id}/{name}") not in stored or bed.store.read(key) != content:
                    raise RuntimeError(f"{key} is missing or wrong")

    @property
    def _bytes_per_second(self) -> int:
        return self.output_bytes // self.nodes // self.job_seconds


def timed(name: str, command: str) -> str:
    start, end = (f'echo "{name}-{edge} $(date +%s.%N)" >> /{train.MARKS}' for edge in ("start", "end"))
    return f"{start} && {command} && {end}"
