"""Stands in for `shutdown now`, `poweroff` and `halt`: switches off the sandbox it runs in."""

import os
import signal
import sys
from pathlib import Path

UNDERSTOOD = {"now", "+0", "-h", "-H", "-P", "-f", "-p", "--force", "--halt", "--poweroff"}


def main() -> None:
    if unknown := set(sys.argv[1:]) - UNDERSTOOD:
        sys.exit(f"Only an immediate power-off is emulated, not {' '.join(sorted(unknown))}")
    os.kill(int(Path("/run/init.pid").read_text()), signal.SIGKILL)


if __name__ == "__main__":
    main()
