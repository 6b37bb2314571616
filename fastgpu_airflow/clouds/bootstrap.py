"""Getting the agent onto a node: one command, and a zip file on its standard input."""

import io
import zipfile
from functools import cache
from pathlib import Path

from fastgpu_airflow import agent

# The zip lives in memory, so starting needs no disk space and leaves no file.
_LOADER = """\
import os, sys
sys.version_info >= (3, 8) or sys.exit("fastgpu needs python3 to be 3.8 or later")
size, archive = int(sys.argv[1]), os.memfd_create("fastgpu-agent")
while size:
    size -= os.write(archive, os.read(0, size) or sys.exit("the agent did not arrive"))
sys.path.insert(0, "/proc/self/fd/%d" % archive)
from fastgpu_agent.main import main
main(*sys.argv[2:])
"""


@cache
def archive() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
        for module in sorted(Path(agent.__file__).parent.glob("*.py")):
            zipped.writestr(f"fastgpu_agent/{module.name}", module.read_bytes())
    return buffer.getvalue()


def command(action: str, folder: str, rank: int, python: str = "python3") -> list[str]:
    """The node's own Python packages, settings and locale are kept away from the agent."""
    return [python, "-I", "-S", "-X", "utf8", "-c", _LOADER, str(len(archive())), action, folder, str(rank)]
