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
        times = f"{1e3 * self.ours:,.4g} | {self.peer} | {1e3 * self.theirs:,.4g}"
        verdict = f"{ratio:.1f}x | {self.goal:g}x{'' if ratio >= self.goal else ' MISSED'}"
        return f"| {self.work} | {times} | {verdict} | {self.note} |".replace("e+0", "e")


def best_time(call: Callable[[], T], seconds: float = 1.0, most: int = 200) -> tuple[float, T]:
    """The fastest of repeated calls, and the last result. The first call compiles and warms up, so
    there are at least two unless one takes ten times `seconds`."""
    times: list[float] = []
    while len(times) < most and sum(times) < seconds * (10 if len(times) < 2 else 1):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result
