"""What the loop in `_linear/run.py` asks of an exact solver. No solver decides when to stop."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

import numpy as np

from ..._arrays import all_true
from ..._data.samples import Shards
from ..._typing import Array
from ..certificate import Certificate, Tolerance
from ..objective import Objective
from ..problem import Problem
from ..shard import LinearShard
from ..work import Work

PATIENCE = 8  # iterations in a row that gain nothing, after which a descent method has stalled


class Solver(ABC):
    """Arrays that are not parameters have one entry for each block.

    Attributes
    ----------
    shards : after `certify`, they hold the slopes that gave the gap.
    values : the objective, as far as it is known without a pass over X.
    expected_gap : a guess at what `certify` would find. It decides only when that is worth trying.
    """

    shards: Shards[LinearShard]
    values: Array
    expected_gap: Array

    @abstractmethod
    def step(self, goal: Array) -> bool:
        """Take one iteration; False if no more progress can be made. A block whose
        `expected_gap` is well below its `goal` may be left as it is."""

    @abstractmethod
    def params(self) -> Array:
        """The present solution, of shape (outputs, width)."""

    @abstractmethod
    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        """Suggest slopes for the rows, and return the duality gap that they give at `params`."""

    @property
    def inner_work(self) -> float:
        """That of the optional Hessians and inner sweeps so far, in the unit of `work.py`."""
        return 0.0

    @property
    def excess(self) -> Array:
        """A guess at how far the objective is above its optimum, which the gap may overrate."""
        return self.expected_gap

    def mean_squared_slopes(self) -> Array:
        """Of those that gave the last gap, for each output."""
        return self.shards.sum(_squared_duals)

    def value_at(self, problem: Problem, params: Array) -> Array:
        """The objective, to rounding. Unless the solver has just computed it, it takes a pass."""
        return problem.value(params)

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        """The solution after as many steps as bring `excess` within `aim`; None if that is none."""
        if all_true(self.excess <= aim):
            return None
        for _ in range(most_steps):
            if not self.step(aim) or all_true(self.excess <= aim):
                break
        return self.params()


def _squared_duals(shard: LinearShard) -> Array:
    return shard.total(lambda rows: shard.state.duals[rows] ** 2)


class DescentSolver(Solver):
    """A method for a smooth loss, around which an augmented Lagrangian can be built.

    Attributes
    ----------
    decrement : what the next step is expected to gain.
    """

    work: Work

    def __init__(self, objective: Objective) -> None:
        self.objective, self.problem, self.shards = objective, objective.problem, objective.shards
        self.values = objective.values
        self.restart()

    def restart(self) -> None:
        """Forget what was learnt of an objective that has since changed."""
        self.decrement = self.expected_gap = np.full(self.problem.n_blocks, np.inf)
        self._lowest, self._idle = [math.inf] * (2 * self.problem.n_blocks), 0

    def params(self) -> Array:
        return self.objective.penalty.nearest_point(self.objective.x)

    @property
    def inner_work(self) -> float:
        return self.objective.factoring

    @property
    def excess(self) -> Array:
        return self.decrement

    def _progressing(self, error: Array) -> bool:
        """Whether some block's value, or the `error` in its gradient, has of late reached a new
        low. Once values are equal to rounding, that error can still fall, and with it the gap."""
        values, errors = self.values.tolist(), error.tolist()
        margins = [1e-14 * abs(value) for value in values] + [each / 2 for each in errors]
        self._idle += 1
        for i, (now, margin) in enumerate(zip(values + errors, margins)):
            if now + margin < self._lowest[i]:
                self._lowest[i], self._idle = now, 0
        return self._idle < PATIENCE
