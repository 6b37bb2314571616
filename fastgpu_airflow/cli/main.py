"""Arguments and exit codes."""

import argparse
import atexit
import gc
import sys
from importlib import import_module
from pathlib import Path

from fastgpu_airflow import __version__
from fastgpu_airflow.specs.errors import FastGPUError


def main(argv: list[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    name = arguments.pop("name")
    module = import_module(f"fastgpu_airflow.cli.{name if name in ('emulate', 'drop') else 'commands'}")
    atexit.register(gc.freeze)  # A last collection would only hold up the exit.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return int(getattr(module, name)(**arguments))
    except FastGPUError as error:
        print(f"fastgpu: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fastgpu", description="Train on rented GPUs, and give them back.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    run = command("run", "provision, stage, train, save and release, as a job file says")
    run.add_argument("file", type=Path)
    run.add_argument("-y", "--yes", action="store_true", help="rent without asking")
    run.add_argument("--again", action="store_true", help="move this job's earlier result to _previous/")

    plan = command("plan", "check a job file and show machines and prices; creates nothing")
    plan.add_argument("file", type=Path)

    rescue = command("rescue", "save and commit an unfinished run's results, and release its nodes")
    rescue.add_argument("output", help="the run's output")
    rescue.add_argument("-y", "--yes", action="store_true", help="stop a running job without asking")

    reap = command("reap", "release the clusters of `fastgpu run` commands that died on this machine")
    reap.add_argument("outputs", nargs="*", help="folders to search for results that were never committed")
    reap.add_argument("--dry-run", action="store_true", help="only say what would be released")

    drop = command("drop", "delete the nodes that are kept under a cluster's name, or baked images")
    drop.add_argument("cluster", metavar="NAME", nargs="?")
    where = drop.add_mutually_exclusive_group()
    where.add_argument("--hosts", help="on these SSH hosts, written as in the job file and joined by commas")
    where.add_argument("--local", action="store_true", help="on this machine")
    where.add_argument("--images", action="store_true", help="delete all baked images in the region")

    emulate = command("emulate", "run a command against an emulated Alibaba Cloud with a bucket `demo`")
    emulate.add_argument("--check-leaks", action="store_true", help="fail if anything billable is left")
    emulate.add_argument("command", nargs="+", help="after --, the command and its arguments")
    return parser
