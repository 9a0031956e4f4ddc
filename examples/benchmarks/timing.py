"""How a benchmark times a call and reports a comparison."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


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
