"""Under L1 most weights are zero. So solve on a working set of columns, add those that the slopes
of its solution show to want a weight, and solve again (Massias, Gramfort and Salmon, 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..._typing import Array
from ..certificate import Certificate, Tolerance, certify
from ..problem import Problem
from ..run import Run, Stage
from ..shard import LinearShard
from .base import Solver

FIRST_COLUMNS = 64  # that may join in one round; after that, the set may double
INNER_ITERATIONS = 300


class WorkingColumns(Solver):
    """`plan` gives the solvers of a small problem, or none if it is too large for them."""

    def __init__(
        self, plan: Callable[[Problem], Sequence[Stage]], tol: float, problem: Problem, start: Array
    ) -> None:
        self.plan, self.tol, self.problem, self.x = plan, tol, problem, start
        self.shards = problem.shards()
        losses, self.gradient = self.shards.sum(LinearShard.evaluate, start)
        self.values = losses + problem.by_block(problem.penalty.value(start))
        self.expected_gap = np.full(problem.n_blocks, np.inf)
        self.working = np.count_nonzero(start[:, :-1], axis=0) > 0
        self.solved = False  # whether the solution on the working set is at hand

    def _wanting(self) -> Array:
        """The columns outside the set whose slope is more than L1 can hold, the worst first."""
        violations = self.gradient + self.problem.penalty.nearest_subgradient(
            self.x, -self.gradient
        )
        sizes = np.abs(violations[:, :-1]).max(axis=0) * ~self.working
        wanting = np.flatnonzero(sizes)
        return wanting[np.argsort(-sizes[wanting], kind="stable")]

    def step(self, goal: Array) -> bool:
        problem, wanting = self.problem, self._wanting()
        if self.solved and not len(wanting):
            return False
        room = max(FIRST_COLUMNS, np.count_nonzero(self.x[:, :-1].any(axis=0)) // 2)
        self.working[wanting[:room]] = True
        self.working[0] |= not self.working.any()
        columns = np.flatnonzero(np.append(self.working, True))
        small = problem.columns(columns[:-1])
        if not (stages := self.plan(small)):
            return False
        run = Run(small, stages, self.x[:, columns], self.tol / 2, INNER_ITERATIONS)
        run.finish()
        self.x = np.zeros(problem.shape)
        self.x[:, columns], self.values, self.solved = run.params(), run.objective, True
        self.shards.local.state.slopes = slopes = run.duals
        self.gradient = self.shards.local.backward(slopes)
        self.expected_gap = np.zeros(problem.n_blocks)  # the gap costs little beside a round
        return bool(run.proved.all())

    def params(self) -> Array:
        return self.x

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        return certify(self.problem, self.shards, params, tolerance)
