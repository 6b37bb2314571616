"""What is known to be done on this node: each area's label, its unpacking, and setup."""

from __future__ import annotations

import threading

from .home import Home, recall, remember

SETUP = "setup"


def made_from(area: str) -> str:
    """The mark of what is made from an area's files, and is void once they change."""
    return SETUP if area == "code" else f"unpacked {area}"


class Marks:
    def __init__(self, home: Home) -> None:
        self._file = home.this_boot / "staged.json"
        self._lock = threading.Lock()
        #: Replaced and never changed, so that a status can carry it.
        self.all: dict[str, str] = recall(self._file, {})

    def get(self, name: str) -> str | None:
        return self.all.get(name)

    def set(self, name: str, value: str | None) -> None:
        with self._lock:
            if self.all.get(name) != value:
                others = {other: its for other, its in self.all.items() if other != name}
                self.all = others if value is None else {**others, name: value}
                remember(self._file, self.all)
