"""How a benchmark times a call and reports a comparison."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")
CAP = 10  # the most that a ratio counts for in the mean, so that one win cannot hide many losses


@dataclass
class Row:
    """One comparison. `ours` and `theirs` are seconds, unless the note says otherwise."""

    work: str
    ours: float
    peer: str
    theirs: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        ours, theirs = (
            f"{t:,.0f}" if t >= 100 else f"{t:.3g}" for t in (1e3 * self.ours, 1e3 * self.theirs)
        )
        times = f"{ours} | {self.peer} | {theirs}"
        ratio = f"{self.ratio:.{1 + (self.ratio < 3)}f}x"
        return f"| {self.work} | {times} | {ratio} | {self.note} |"


def best_time(call: Callable[[], T], seconds: float = 1.0, most: int = 200) -> tuple[float, T]:
    """The fastest of repeated calls, and the last result. The first call compiles and warms up, so
    there are at least two unless one takes ten times `seconds`."""
    times: list[float] = []
    while len(times) < most and sum(times) < seconds * (10 if len(times) < 2 else 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def summary(rows: list[Row]) -> str:
    """The geometric mean and the worst of the races that had a peer."""
    rows = [row for row in rows if not np.isnan(row.ratio)]
    ratios, worst = np.array([row.ratio for row in rows]), min(rows, key=lambda row: row.ratio)
    mean = np.minimum(ratios, CAP).prod() ** (1 / len(rows))
    return (
        f"Geometric mean of {len(rows)} races, none counted above {CAP}x: {mean:.2f}x. "
        f"Slower than the peer in {(ratios < 1).sum()}. Worst: {worst.ratio:.2f}x, {worst.work}."
    )
