"""An approximate inverse Hessian for L-BFGS, as good as the work so far can pay for.

There are up to three kinds: the diagonal, with a few dominant columns treated exactly; a matrix
for each output; and, where the loss couples the outputs, one matrix for all. A better kind is
taken, or the present one refreshed, once the iterations since have cost as much as that would. So
an easy problem never pays for a large Hessian, and a hard one loses at most a factor of two.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...._typing import Array
from ...conjugate_gradients import IterativeSystem
from ...newton_system import TINY, NewtonSystem, affordable
from ...objective import Objective
from ...shard import HessianRequest, LinearShard
from ...work import FEW_ROWS, Work

MOST_DOMINANT = 64  # columns that are treated exactly beside a diagonal
FIRST_CREDIT = 4  # iterations: hardly any problem needs fewer, so their cost can be spent at once
# A Hessian that foresees its steps well serves for this many times its cost. Each iteration counts
# more, by this weight times |log(step)|, the further its step was from the 1 that was foreseen.
PAYBACK, MISS_WEIGHT = 4.0, 8.0
SHORT_STEP = 0.1  # along a fresh Hessian's direction: its sample has missed rows that matter
# After more iterations than this, a softmax's old curvature would take many of the probabilities
# that have fallen since below zero, and so spoil a proof.
OLDEST_TO_CERTIFY = 3
FEWEST_CONJUGATE_STEPS = 50


@dataclass(eq=False)
class Kind:
    count: int  # of matrices
    side: int
    sample_size: int | None
    columns: Array | None = None


class Preconditioner:
    def __init__(self, objective: Objective) -> None:
        self.objective, problem = objective, objective.problem
        (k, width), n_rows = problem.shape, problem.data.shape[0]
        if n_rows > FEW_ROWS:
            n_rows = objective.shards.sum(LinearShard.distinct_rows)
        self.work = work = Work.of(problem, n_rows)
        sizes = [(k, width), (1, k * width)][: 1 + problem.calculus.coupled]
        self.kinds = [Kind(*size, work.sample_size(*size)) for size in sizes if affordable(*size)]
        self.credit = FIRST_CREDIT * work.iteration  # what has been spent in all
        if not self.kinds or self._cost(self.kinds[0]) > self.credit:
            self.kinds.insert(0, self._diagonal_kind())
        self.kind, self.since_refresh = self.kinds[0], np.inf
        self.n_iterations = 0
        self.age = 0  # of the Hessian, in iterations
        # Where curvature ends abruptly, as under the squared hinge, one step outdates a Hessian.
        self.ages_quickly = problem.calculus.goes_flat and not problem.calculus.kinked

    def _diagonal_kind(self) -> Kind:
        problem = self.objective.problem
        count, together = problem.n_blocks, problem.n_outputs // problem.n_blocks
        columns = problem.dominant_columns(min(MOST_DOMINANT, 1024 // together))
        side = together * len(columns)
        return Kind(count, side, self.work.sample_size(count, side), columns)

    def _cost(self, kind: Kind) -> float:
        if kind.columns is None:
            return self.work.hessians(kind.count, kind.side, kind.sample_size)
        return self.work.hessians(kind.count, kind.side, kind.sample_size) + 4 * self.work.iteration

    @property
    def has_hessian(self) -> bool:
        return self.kind.columns is None

    @property
    def _predicts_slopes(self) -> bool:
        """Whether the system is that of a Newton step, and not one that ignores the coupling."""
        return self.kind.count == self.objective.problem.n_blocks

    @property
    def inflation(self) -> float:
        """About the duality gap over the decrement. A sample's rows take the whole correction of
        the slopes; and with no correction, the penalty, of order 1 / rows, takes it."""
        if self.has_hessian and self._predicts_slopes:
            return self.work.n_rows / (self.kind.sample_size or self.work.n_rows)
        return self.work.n_rows

    def count_iteration(self, steps: Array) -> None:
        self.objective.adapt_damping(steps)
        if not self.since_refresh and steps.max() < SHORT_STEP:
            self._sample_more()
        self.credit += self.work.iteration
        self.age, self.n_iterations = self.age + 1, self.n_iterations + 1
        miss = min(np.abs(np.log(steps + 1e-3)).sum() / len(steps), 3)
        self.since_refresh += self.work.iteration * (1 + MISS_WEIGHT * miss)

    def _sample_more(self) -> None:
        size = self.kind.sample_size
        self.kind.sample_size = 2 * size if size and 4 * size < self.work.n_rows else None

    def outdate(self) -> None:
        self.since_refresh = np.inf

    def improve(self) -> bool:
        """After a stall, take the best kind, on all the rows. False if that is in use already."""
        best = self.kinds[-1]
        if self.kind is best and best.sample_size is None:
            return False
        best.sample_size, self.credit = None, np.inf
        self.outdate()
        return True

    def refresh_if_due(self) -> bool:
        better = self.kinds[self.kinds.index(self.kind) + 1 :]
        payback = 1 if self.ages_quickly and self.has_hessian else PAYBACK
        if paid := [kind for kind in better if self._cost(kind) <= self.credit]:
            self.kind = paid[-1]
        elif self.since_refresh + self.work.iteration < payback * self._cost(self.kind):
            return False
        objective, self.damping = self.objective, self.objective.damping
        self.system, self.since_refresh = self._system(self.damping), 0.0
        self.shards_agree, self.age = not self.damping.any(), 0
        if not self.has_hessian:
            squares = objective.problem.mean_squares
            diagonals = objective.shards.sum(LinearShard.diagonals, self.damping, squares)
            self.inverse_diagonal = 1 / (diagonals + self.system.stiffness + TINY)
        return True

    def _system(self, damping: Array | float) -> NewtonSystem:
        kind = self.kind
        joint = kind.count < self.objective.problem.n_outputs
        request = HessianRequest(joint, kind.columns, kind.sample_size, damping)
        return self.objective.newton_system(request)

    def solve(self, rhs: Array) -> Array:
        return self.system.solve(rhs, None if self.has_hessian else self.inverse_diagonal * rhs)

    def certifying_system(self) -> NewtonSystem | IterativeSystem | None:
        """A system whose step predicts slopes. It must not be damped: damping would move the
        slopes of rows that have no room to move. Each system serves for one attempt."""
        objective, problem = self.objective, self.objective.problem
        if problem.rounding_matters and not affordable(problem.n_blocks, problem.block_size):
            # With no penalty, the slopes must be right in every column, and no factor covers them.
            # The solves may cost as much as the iterations have.
            self.shards_agree, stiffness = False, objective.penalty.curvature(objective.x)
            most = FEWEST_CONJUGATE_STEPS + self.n_iterations
            return IterativeSystem(problem, objective.shards, stiffness, most)
        if not self._predicts_slopes:
            return None
        usable, self.shards_agree = self.shards_agree, False
        usable &= self.age <= OLDEST_TO_CERTIFY or not self.objective.problem.calculus.coupled
        return self.system if usable else self._system(0.0)
