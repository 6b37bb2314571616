"""Stands in for nvidia-smi, reporting the GPUs listed in /etc/gpus.json."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

UNITS = {"utilization.gpu": "%", "memory.used": "MiB", "memory.total": "MiB"}


def print_table(gpus: list[dict[str, object]], fields: list[str], formats: list[str]) -> None:
    for field in fields:
        if field not in gpus[0]:
            print(f'Field "{field}" is not a valid field to query.')
            sys.exit(2)
    if "noheader" not in formats:
        print(", ".join(f"{field} [{UNITS[field]}]" if field in UNITS else field for field in fields))
    units = {} if "nounits" in formats else UNITS
    for gpu in gpus:
        print(", ".join(f"{gpu[field]} {units.get(field, '')}".rstrip() for field in fields))


def main() -> None:
    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    options = parser.parse_args()
    gpus = json.loads(Path("/etc/gpus.json").read_text())
    formats = options.format.split(",")
    if not options.query_gpu:
        for gpu in gpus:
            print(f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})")
    elif "csv" in formats:
        print_table(gpus, options.query_gpu.split(","), formats)
    else:
        parser.error("--query-gpu needs --format=csv")


if __name__ == "__main__":
    main()
