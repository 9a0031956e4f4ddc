"""Under L1 most weights are zero. So solve on a working set of columns, add those that the slopes
of its solution show to want a weight, and solve again (Massias, Gramfort and Salmon, 2018)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...newton_system import affordable
from ...problem import Problem
from ...run import Run, Stage
from ...shard import LinearShard
from ...work import Work
from ..base import Solver

GROWTH, SPARE = 1.4, 64  # the set holds this many times the columns that have a weight, and more
INNER_ITERATIONS = 300
ROUGH = 1e-2  # a tolerance
HESSIANS = 25  # in all the rounds of a usual fit


def would_cost_less(
    problem: Problem, passes: float, iterations: int, params: Callable[[], Array]
) -> bool:
    """Whether a working set of the columns that have a weight would cost less than these iterations
    of a first-order solver have, each of so many `passes`. The slopes take a few to find them."""
    if iterations < 4:
        return False
    count, work = problem.n_blocks, Work.of(problem, problem.data.shape[0])
    side = int(GROWTH * np.count_nonzero(params()[:, :-1].any(axis=0))) + SPARE
    narrow = replace(work, width=side)
    cost = HESSIANS * (narrow.hessians(count, side, None) + narrow.iteration)
    return affordable(count, side) and cost < iterations * passes * work.iteration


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

    def _priorities(self) -> Array:
        """For each column, its largest slope over the most that L1 can hold: above 1 it wants a
        weight. One that has a weight, or that L1 does not hold at zero, comes first."""
        penalty, gradient = self.problem.elastic_net, self.gradient
        held = np.abs(penalty.nearest_subgradient(self.x, np.copysign(np.inf, -gradient)))
        priorities = np.where(self.x == 0, np.abs(gradient) / (held + 1e-300), np.inf)
        return priorities[:, :-1].max(axis=0)

    def step(self, goal: Array) -> bool:
        problem, priorities = self.problem, self._priorities()
        missing = np.count_nonzero((priorities > 1) & ~self.working)
        if self.solved and not missing:
            return False
        size = np.count_nonzero(self.x[:, :-1].any(axis=0))
        # Columns that nearly want a weight join too, which saves rounds. Once the set is solved
        # closely, none leaves it, so it cannot cycle.
        self.working &= self.solved
        self.working[np.argsort(-priorities, kind="stable")[: int(GROWTH * size) + SPARE]] = True
        columns = np.flatnonzero(np.append(self.working, True))
        small = problem.columns(columns[:-1])
        if not (stages := self.plan(small)):
            return False
        # While many columns are still missing, a rough solution shows well enough which.
        rough = missing > len(columns) / 10 and self.tol < ROUGH and not self.working.all()
        run = Run(
            small, stages, self.x[:, columns], ROUGH if rough else self.tol / 2, INNER_ITERATIONS
        )
        run.finish()
        self.x = np.zeros(problem.shape)
        self.x[:, columns], self.values, self.solved = run.params(), run.objective, not rough
        self.shards.local.state.slopes = slopes = run.duals
        self.gradient = self.shards.local.backward(slopes)
        self.expected_gap = np.zeros(problem.n_blocks)  # the gap costs little beside a round
        return bool(run.proved.all())

    def params(self) -> Array:
        return self.x

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        columns, params = np.flatnonzero(np.append(self.working, True)), self.x.copy()
        small = self.problem.columns(columns[:-1])
        if not (stages := self.plan(small)):
            return None
        if (found := stages[0].make(small, params[:, columns]).refined(aim, most_steps)) is None:
            return None
        params[:, columns] = found
        return params

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        return certify(self.problem, self.shards, params, tolerance)
