"""What every solver returns, and how it reports along the way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from .._typing import Array

# Called after each iteration with a way to get the parameters. True asks the solver to stop.
Monitor = Callable[[Callable[[], Array]], bool]


class Status(Enum):
    CONVERGED = "converged"
    STOPPED = "stopped on request"
    EXHAUSTED = "ran out of iterations"
    DIVERGED = "ended worse than it began"
    TOO_SLOW = "barely moved from its start"
    CONSTANT = "ended at a model that ignores X"
    STALLED = "could make no more progress"


@dataclass
class Result:
    params: Array
    status: Status
    curve: list[float]  # the objective after each iteration
