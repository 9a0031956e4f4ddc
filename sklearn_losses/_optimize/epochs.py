"""The epoch loop of every stochastic solver."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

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


class Shuffler:
    """Orders of the form (start + i * stride) mod n, which cost a fraction of a true shuffle.

    The rows come in the order of their hashes, which is already random. The state is one integer.
    """

    def __init__(self, seed: int) -> None:
        self.state = seed

    def _draw(self, limit: int) -> int:
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64  # Knuth's
        return (self.state >> 20) % limit

    def order(self, n: int) -> Array:
        stride = n // 4 + self._draw(n // 2 + 1)
        while math.gcd(stride, n) != 1:
            stride += 1
        start = self._draw(n)
        order = np.arange(start, start + n * (stride or 1), stride or 1)
        return order - order // n * n  # NumPy vectorises the quotient, but not the remainder
