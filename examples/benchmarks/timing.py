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
    goal: float  # the least that theirs / ours should be
    note: str = ""

    def __str__(self) -> str:
        ratio = self.theirs / self.ours
        ours, theirs = (
            f"{t:,.0f}" if t >= 100 else f"{t:.3g}" for t in (1e3 * self.ours, 1e3 * self.theirs)
        )
        times = f"{ours} | {self.peer} | {theirs}"
        missed = "" if ratio >= self.goal else " MISSED"
        verdict = f"{ratio:.{1 + (ratio < 3)}f}x | {self.goal:g}x{missed}"
        return f"| {self.work} | {times} | {verdict} | {self.note} |"


def best_time(call: Callable[[], T], seconds: float = 1.0, most: int = 200) -> tuple[float, T]:
    """The fastest of repeated calls, and the last result. The first call compiles and warms up, so
    there are at least two unless one takes ten times `seconds`."""
    times: list[float] = []
    while len(times) < most and sum(times) < seconds * (10 if len(times) < 2 else 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result
