"""A benchmark's results, and how they are printed."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    """One figure, run by run. The target bounds the ratio to `theirs` if there is one, or else the figure."""

    work: str
    unit: str
    ours: Sequence[float]
    #: What we are compared with, such as `rclone`, and its figure in each of the same runs.
    peer: str = ""
    theirs: Sequence[float] = ()
    at_most: float | None = None

    @property
    def result(self) -> float:
        if not self.theirs:
            return median(self.ours)
        return median(ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True))

    @property
    def is_missed(self) -> bool:
        return self.at_most is not None and self.result > self.at_most

    def __str__(self) -> str:
        compared = f"{self._figure(self.theirs)}, {self.peer} | {self.result:.3f}" if self.theirs else " | "
        target = "" if self.at_most is None else f"{self.at_most:g}" + ", **missed**" * self.is_missed
        return f"| {self.work} | {self._figure(self.ours)} | {compared} | {target} |"

    def _figure(self, values: Sequence[float]) -> str:
        low, middle, high = (_rounded(pick(values)) for pick in (min, median, max))
        return f"{middle} {self.unit}".strip() + (f" ({low} to {high})" if low != high else "")


HEADING = "| Work | Median (range) | Against | Ratio | At most |\n|---|---|---|---|---|"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
