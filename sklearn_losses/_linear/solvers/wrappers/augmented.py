"""The augmented Lagrangian method (Rockafellar, 1976), which lets a smooth solver take kinks.

The inner solver works on a smoothed objective that lies below the true one. Once it has little
left to gain, its slopes become the multipliers, which raises that objective towards the true one,
and the smoothing shrinks. The multipliers converge to the slopes that prove the optimum.
"""

from __future__ import annotations

import numpy as np

from ...._optimize.smoothing import Schedule
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...penalty import SmoothPenalty
from ...shard import LinearShard
from ..base import DescentSolver, Solver

FIRST_SMOOTHING = 4.0  # of a loss: most rows then have curvature at zero scores
# Where the penalty is most of the objective, the rows all but separate. The slopes' weighted sum is
# then about the penalty, and lies on no more rows than there are weights. If they are tiny, a
# smoothing of order 1 is as good as none and the inner solver crawls. It then begins again at
# 1 / slope, if that is this many times the most smoothing that there has been.
RESTART = 10.0


class AugmentedLagrangian(Solver):
    """`smooth_penalty` is for an inner solver that cannot take L1 or bounds itself."""

    def __init__(self, inner: DescentSolver, smooth_penalty: bool) -> None:
        self.inner, self.objective, self.shards = inner, inner.objective, inner.shards
        self.problem = problem = inner.problem
        self.schedule = Schedule(np.full(problem.n_blocks, FIRST_SMOOTHING))
        self.loosest, self.smooths_loss = self.schedule.smoothing, problem.calculus.kinked
        if self.smooths_loss:
            self.shards.sum(LinearShard.smooth, self.schedule.smoothing, False)
        if smooth_penalty and not problem.penalty.quadratic:
            self.objective.penalty = SmoothPenalty(problem.penalty, self._first_penalty_smoothing())
        self.smooths_penalty = self.objective.penalty.smoothing is not None
        if self.smooths_loss or self.smooths_penalty:
            self.objective.evaluate_again()
        self.values, self.update_is_due = inner.values, False
        self.support_share = min(problem.shape[1] / inner.work.n_rows, 1.0)
        self.hidden = self.gain = np.zeros(problem.n_blocks)
        self.allowed: Array | None = None  # the gap, once a certificate has shown what counts

    def _first_penalty_smoothing(self) -> Array:
        """L1 is rounded off over weights that move a score by less than about 1."""
        penalty, sizes = self.problem.penalty, np.sqrt(self.problem.mean_squares)
        # A bound's multiplier is of the order of the loss's slope in that weight.
        bounded = np.append(self.problem.raw_penalty.bounded, False)
        slopes = np.where(bounded, 0.1 * sizes, penalty.steepness)
        return np.broadcast_to(1 / (slopes * sizes + 1e-30), self.problem.shape)

    def step(self, goal: Array) -> bool:
        if not self._restart_smoothing(goal) and self.update_is_due:
            self._update_multipliers()
        inner, problem = self.inner, self.problem
        progressing = inner.step(goal)
        if not (self.smooths_loss or self.smooths_penalty):
            self.values, self.expected_gap = inner.values, inner.expected_gap
            return progressing

        params = self.params() if self.smooths_penalty else None
        self.values = self.shards.sum(LinearShard.loss_at, params)
        self.values += problem.by_block(problem.penalty.value(self.params()))
        self.gain = self._multiplier_gain()
        # The gap has a part that the smoothing hides, which only an update can lower.
        self.hidden = hidden = np.maximum(self.values - inner.values - self.gain, 0)
        sharp_enough = hidden <= (goal if self.allowed is None else self.allowed) / 2
        self.expected_gap = hidden * ~sharp_enough + inner.expected_gap
        sizes = np.abs(self.values) + 1e-300
        remaining, gain = (inner.decrement / sizes).sum(), (self.gain / sizes).sum()
        solved = self.schedule.update_is_due(remaining, gain) and not sharp_enough.all()
        self.update_is_due = solved or not progressing
        return True

    def _multiplier_gain(self) -> Array:
        gain = np.zeros(self.problem.n_blocks)
        if self.smooths_loss:
            gain += self.shards.sum(LinearShard.multiplier_gain)
        if self.smooths_penalty:
            moves = self.objective.x - self.params()
            gain += self.problem.dot(moves, moves / self.objective.penalty.smoothing) / 2
        return gain

    def _update_multipliers(self) -> None:
        factor, penalty = self.schedule.advance(self.gain), self.objective.penalty
        if self.smooths_loss:
            self.shards.sum(LinearShard.smooth, self.schedule.smoothing, True)
        if self.smooths_penalty:
            multipliers = penalty.next_multipliers(self.objective.x)
            smoothing = penalty.smoothing * factor[:, None]
            self.objective.penalty = SmoothPenalty(penalty.penalty, smoothing, multipliers)
        self._go_on()

    def _restart_smoothing(self, goal: Array) -> bool:
        calculus, losses = self.problem.calculus, self.objective.losses
        if not (calculus.convex and calculus.goes_flat and self.objective.crawling):
            return False
        penalties = self.inner.values - losses
        wanted = self.support_share / np.maximum(penalties, 1e-10)
        separable = (2 * penalties > np.abs(losses)) & (wanted > RESTART * self.loosest)
        if not separable.any():
            return False
        present = self.schedule.smoothing if self.smooths_loss else FIRST_SMOOTHING
        self.schedule = Schedule(np.where(separable, wanted, present))
        self.loosest = np.where(separable, wanted, self.loosest)
        self.shards.sum(LinearShard.smooth, self.schedule.smoothing, False)
        self.smooths_loss = True
        self._go_on()
        return True

    def _go_on(self) -> None:
        self.objective.evaluate_again()
        self.inner.restart()

    def params(self) -> Array:
        return self.inner.params()

    @property
    def inner_work(self) -> float:
        return self.inner.inner_work

    @property
    def excess(self) -> Array:
        return self.hidden + self.gain + self.inner.excess

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        self.allowed = aim
        return super().refined(aim, most_steps)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        certificate = self.inner.certify(params, tolerance)
        self.allowed = tolerance.allowed(certificate.counted)
        return certificate
