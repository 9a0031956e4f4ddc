"""Where classes all but separate, nearly every row has no loss under the multi-class hinge.

So solve on the rows that have one or nearly do, take in those that the solution gives a loss, and
solve again: constraint generation (Tsochantaridis et al., 2005). Leaving a row out can only lower
the objective, and is exact while the row has no slope. On all the rows, the barrier terms of those
far from the margin would cut the interior-point method's steps short.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...problem import Problem
from ...run import Run, Stage
from ...shard import LinearShard
from ..base import Solver

INNER_ITERATIONS = 300
NEAR = 0.8  # a row is near the margin if it has a loss at this share of its scores
MOST_SHARE = 0.2  # of the rows. With more, a few rounds would cost as much as all of them do
LOOKS = 8, 16, 32  # the iterations of a gradient method at which to see if few rows are left


def _losses(shard: LinearShard, scores: Array) -> Array:
    """Zero for a row that weighs nothing or has no slope."""
    values, slopes = shard.calculus.value_and_slope(shard.targets, scores)
    return np.abs(values[:, 0]) * (slopes.any(axis=1) & (shard.weights > 0))


def few_rows_have_loss(problem: Problem, iterations: int, params: Callable[[], Array]) -> bool:
    if iterations not in LOOKS:
        return False
    shard = problem.shards().local
    return bool(np.mean(_losses(shard, NEAR * shard.scores(params())) > 0) < MOST_SHARE / 2)


class SupportRows(Solver):
    """For coupled outputs, from a start near the optimum. `plan` solves a small problem."""

    def __init__(
        self, plan: Callable[[Problem], Sequence[Stage]], tol: float, problem: Problem, start: Array
    ) -> None:
        self.plan, self.tol, self.problem, self.x = plan, tol, problem, start
        self.shards = problem.shards()
        self.shard = shard = self.shards.local
        self.kept = _losses(shard, NEAR * shard.scores(start)) > 0
        self.duals = np.zeros(shard.shape, order="F")
        self.values, self.expected_gap = problem.value(start), np.full(1, np.inf)

    def step(self, goal: Array) -> bool:
        if not 0 < self.kept.mean() < MOST_SHARE:
            return False
        run = self._solved(rows := np.flatnonzero(self.kept))
        if not run.proved.all():
            return False
        self.x, self.duals[rows] = run.best, run.duals
        scores = self.shard.scores(self.x)
        self.values = self.problem.value(self.x)
        if not _losses(self.shard, scores)[~self.kept].any():
            self.expected_gap = np.zeros(1)
            return False
        # A solution far off gives many rows a loss, most of which will lose it again.
        losses = np.maximum(_losses(self.shard, scores), _losses(self.shard, NEAR * scores))
        losses[self.kept] = 0
        self.kept |= (losses >= np.partition(losses, -len(rows))[-len(rows)]) & (losses > 0)
        return True

    def _solved(self, rows: Array) -> Run:
        """Weights must sum to 1, so the whole objective is divided by these rows' share."""
        whole, samples = self.problem, self.problem.samples.take(rows)
        share = samples.weights.sum()
        data = replace(samples, weights=samples.weights / share)
        penalty = whole.raw_penalty.times(1 / share)
        small = Problem.of(
            data, whole.calculus, whole.n_outputs, whole.model, whole.moments, penalty
        )
        run = Run(small, self.plan(small), self.x, self.tol / 2, INNER_ITERATIONS)
        run.finish()
        return run

    def params(self) -> Array:
        return self.x

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        self.shard.state.slopes = self.duals
        return certify(self.problem, self.shards, params, tolerance)
