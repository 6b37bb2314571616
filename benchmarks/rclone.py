"""rclone, with which the baselines move files: where it is, how it reaches the store, and its best flags."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.store import BUCKET

#: The bucket, as rclone names it.
REMOTE = f"store:{BUCKET}"
_PREFIX = Path(__file__).parents[1] / ".bench" / "rclone"

# They save the requests and system calls that a copy to an empty place does not need. Checksums stay on.
_ALWAYS = """
    --no-check-dest --s3-no-check-bucket --s3-no-head --use-server-modtime --fast-list --inplace --stats=0
    --no-update-dir-modtime --local-no-set-modtime --local-no-preallocate
"""
# Each part still goes with its MD5. The last flag only leaves out one more pass, for that of the whole file.
_PARTS = "--multi-thread-cutoff=50M --s3-upload-cutoff=50M --s3-chunk-size=16M --s3-disable-checksum"
_FLAGS = {
    "large": f"--transfers=4 {_PARTS}",
    "small": "--transfers=32",
    "distant": "--transfers=256",
    "mixed": f"--transfers=32 {_PARTS}",
}


@cache
def program() -> Path:
    """Installed from conda-forge on first use. It is one static file."""
    path = _PREFIX / "bin" / "rclone"
    if not path.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"This benchmark needs rclone 1.70 or later at {path}, or micromamba to install it")
        command = ["micromamba", "create", "-qy", "-p", str(_PREFIX), "-c", "conda-forge", "rclone>=1.70"]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return path


def environment(store_url: str) -> dict[str, str]:
    """Defines the remote `store:`, with no configuration file and no search for other keys."""
    remote = {
        "TYPE": "s3",
        "PROVIDER": "Other",
        "ENDPOINT": store_url,
        "REGION": "benchmark",
        "ENV_AUTH": "false",
        "ACCESS_KEY_ID": "benchmark",
        "SECRET_ACCESS_KEY": "benchmark",
        "LIST_VERSION": "2",
        "USE_UNSIGNED_PAYLOAD": "true",
    }
    return {
        **{f"RCLONE_CONFIG_STORE_{name}": value for name, value in remote.items()},
        "RCLONE_CONFIG": "/dev/null",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CA_BUNDLE": "",
        "GOGC": "1000",  # A fifth of its time on small files is otherwise garbage collection.
        "NO_PROXY": "*",
    }


def flags(workload: str) -> list[str]:
    """For a first `copy` of `large`, `small` or `mixed` files, or of small ones with a `distant` store."""
    return f"{_ALWAYS} {_FLAGS[workload]}".split()
