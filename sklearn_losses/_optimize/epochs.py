"""The epoch loop of every stochastic solver."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

from .._typing import Array
from .result import Monitor, Result, Status


class Stepper(Protocol):
    def epoch(self, first: float, last: float) -> float:
        """Visit the rows at a rate that goes from `first` to `last` times the full one.

        Returns the objective, with each row's loss taken as the row was met.
        """

    def settled(self, tol: float) -> bool:
        """At the end of a cycle: whether another one would gain less than `tol`."""

    def solution(self) -> Array: ...


@dataclass
class Cycles:
    """In each cycle the rate falls linearly to zero; each is `growth` times as long as the last."""

    first: int
    growth: int
    falling: bool = True  # False for one pass over a batch of a stream, which has no end


def run_epochs(
    stepper: Stepper, cycles: Cycles, tol: float, max_iter: int, monitor: Monitor | None
) -> Result:
    curve: list[float] = []
    span = cycles.first if tol else max_iter
    while left := max_iter - len(curve):
        # A short last cycle would undo a longer one, so the one before takes its epochs.
        span = left if left < span * (1 + cycles.growth) and cycles.growth > 1 else span
        for epoch in range(span):
            fall = cycles.falling / span
            curve.append(stepper.epoch(1 - epoch * fall, 1 - (epoch + 1) * fall))
            if not math.isfinite(curve[-1]):
                return Result(stepper.solution(), Status.STALLED, curve)
            if monitor and monitor(stepper.solution):
                return Result(stepper.solution(), Status.STOPPED, curve)
        if tol and stepper.settled(tol):
            return Result(stepper.solution(), Status.CONVERGED, curve)
        span *= cycles.growth
    return Result(stepper.solution(), Status.EXHAUSTED, curve)
