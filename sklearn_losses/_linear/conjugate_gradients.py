"""A Newton system that is too large to factor, solved by preconditioned conjugate gradients
(Nocedal and Wright, algorithm 5.3). Each iteration takes two passes over X."""

from __future__ import annotations

import numpy as np

from .._data.samples import Shards
from .._typing import Array
from .newton_system import TINY
from .problem import Problem
from .shard import LinearShard

ACCURACY = 1e-6  # of the residual. The certificate solves again for what is left


class IterativeSystem:
    """At the scores that the `shards` hold. `stiffness` is the penalty's second derivative.

    The preconditioner is the diagonal. A block of columns would be singular wherever it held all
    of a category's levels, and its inverse would magnify rounding.
    """

    def __init__(
        self, problem: Problem, shards: Shards[LinearShard], stiffness: Array, most_iterations: int
    ) -> None:
        self.problem, self.shards, self.stiffness = problem, shards, stiffness
        self.most_iterations = most_iterations
        shards.sum(_keep_curvature)
        self.diagonal = shards.sum(LinearShard.diagonals, 0.0, problem.mean_squares)
        self.diagonal += stiffness + TINY

    def solve(self, rhs: Array) -> Array:
        """The iterate with the least residual. Along a direction in which the system is singular,
        later ones would follow the rounding of `rhs`."""
        dot, step, residual = self.problem.dot, np.zeros(rhs.shape), rhs
        direction = residual / self.diagonal
        best = step
        size = least = dot(residual, direction)
        enough = ACCURACY**2 * size
        for _ in range(self.most_iterations):
            if not (going := least > enough).any():
                break
            change = self.shards.sum(_hessian_times, direction) + self.stiffness * direction
            length = _ratio(size, dot(direction, change)) * going[:, None]
            step, residual = step + length * direction, residual - length * change
            preconditioned = residual / self.diagonal
            before, size = size, dot(residual, preconditioned)
            direction = preconditioned + _ratio(size, before) * direction
            best, least = np.where((size < least)[:, None], step, best), np.fmin(size, least)
        return best


def _ratio(above: Array, below: Array) -> Array:
    """As a column, with 0 for a block that has nothing left to solve."""
    return np.divide(above, below, np.zeros(len(above)), where=below > 0)[:, None]


def _keep_curvature(shard: LinearShard) -> int:
    shard.state.curvature = shard.curvature(0.0)
    return 0


def _hessian_times(shard: LinearShard, direction: Array) -> Array:
    assert shard.state.curvature is not None
    return shard.backward(shard.state.curvature.times(shard.forward(direction)))
