"""The job that runs on each node: it checks its input, and then writes output at a steady rate.

It saves a checkpoint when it is given notice, and ends early once the file FINISH exists.
"""

import os
import random
import sys
import time
import zlib
from collections.abc import Iterable
from functools import partial
from pathlib import Path

MARKS = "var/log/marks"
FINISH = "root/finish"
_STEP_SECONDS = 0.05


def fingerprint(files: Iterable[tuple[str, Iterable[bytes]]]) -> int:
    """Of files' names and contents, in whatever order they come."""
    total = 0
    for name, pieces in files:
        crc = zlib.crc32(name.encode())
        for piece in pieces:
            crc = zlib.crc32(piece, crc)
        total += crc
    return total


def output_file(rank: int, second: int, size: int) -> tuple[str, bytes]:
    name = f"rank-{rank}/part-{second:04}.bin"
    return name, random.Random(name).randbytes(size)


def _read(folder: Path) -> Iterable[tuple[str, Iterable[bytes]]]:
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            yield str(path.relative_to(folder)), iter(partial(file.read, 1 << 18), b"")


def _save(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _step() -> None:
    time.sleep(_STEP_SECONDS)
    with Path("/", MARKS).open("a") as marks:
        print("job-step", time.time(), file=marks)
    if Path("/", FINISH).exists():
        sys.exit()
    if (notice := os.environ.get("FASTGPU_NOTICE_FILE")) and Path(notice).exists():
        name = f"step-{os.environ['FASTGPU_ATTEMPT']}/rank-{os.environ['FASTGPU_NODE_RANK']}.pt"
        if not (checkpoint := Path(os.environ["FASTGPU_CHECKPOINT_DIR"], name)).exists():
            _save(checkpoint, os.urandom(1 << 20))


def main(expected: int, seconds: int, bytes_per_second: int) -> None:
    started, rank = time.monotonic(), int(os.environ["FASTGPU_NODE_RANK"])
    if fingerprint(_read(Path(os.environ["FASTGPU_INPUT_DIR"], "data"))) != expected:
        sys.exit("The input is not whole")
    for second in range(1, seconds + 1):
        while time.monotonic() < started + second:
            _step()
        name, content = output_file(rank, second, bytes_per_second)
        _save(Path(os.environ["FASTGPU_OUTPUT_DIR"], name), content)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
