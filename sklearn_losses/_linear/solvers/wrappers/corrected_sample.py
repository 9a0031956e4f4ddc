"""Tall data: a sample of the rows does the solving, and sweeps over all of them correct it.

A sweep gives the loss and its gradient. The sample's problem gets a linear term that makes its own
gradient the same, and Newton's method solves that (Nash, 2000; Jordan, Lee and Yang, 2019). The
next sweep is at the result. The proof takes no pass of its own: it corrects the slopes of the
sample's rows, and the other rows keep theirs.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...._arrays import all_true
from ...._optimize.quasi_newton import History
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import Correction, certify
from ...duals import ROUNDING, OtherRows
from ...newton_system import NewtonSystem
from ...objective import Objective
from ...problem import Problem
from ...row_sample import RowSample, first_size, most_size, sweep_others
from ...run import Make
from ...shard import HessianRequest, LinearShard
from ..base import Solver
from ..second_order.newton import Newton

MOST_STEPS = 12  # on the sample in one round. Its problem may have no minimum
LEAST_FALL = 12.0  # of the excess in a round, or else the sample is drawn anew at twice the size
# A move must bring this share of the gain that was expected, as in a trust region. Where the
# sample's problem has no minimum, its target can be lower and yet absurdly far out.
TRUST = 0.01
NOISE = 1e-8  # a share of the objective that rounding can add, as beside a column of timestamps
STALE_SCORE = 0.5  # a Hessian is formed anew once a score has moved this far


class MatchedObjective(Objective):
    """The sample's objective, plus a `linear` term. It keeps a Hessian while that stays good."""

    def __init__(self, problem: Problem, start: Array) -> None:
        self.linear, self.origin = np.zeros(problem.shape), start
        self.formed_at: Array | None = None  # the scores, if `last_hessians` can be used again
        super().__init__(problem, start)

    def _settle(self, losses: Array, loss_gradient: Array) -> None:
        super()._settle(losses, loss_gradient + self.linear)
        self.values += self.problem.dot(self.linear, self.x - self.origin)
        self.penalty_slopes = self.penalty_slopes + self.linear  # as a line search must see it

    def kkt_violation(self) -> Array:
        slopes = self.gradient - self.penalty_slopes + self.linear
        return slopes + self.problem.penalty.nearest_subgradient(self.x, -slopes)

    def match(self, x: Array, loss_gradient: Array) -> None:
        """Move to x, and give the loss this gradient there."""
        losses, own = self.shards.sum(LinearShard.evaluate, x)
        self.x, self.origin, self.linear = x, x, loss_gradient - own
        self._settle(losses, own)

    def hessians(self, request: HessianRequest) -> Array:
        scores, exact = self.shards.local.state.scores, self.problem.calculus.quadratic
        if self.formed_at is None or not (
            exact or abs(scores - self.formed_at).max() < STALE_SCORE
        ):
            self.last_hessians = super().hessians(request)
            whole = request.sample_size is None and not np.count_nonzero(request.damping)
            self.formed_at = scores if whole else None
        return self.last_hessians


class CorrectedSample(Solver):
    """For a smooth convex loss. If no sample serves, it stops, or `refined` turns to `successor`.

    Attributes
    ----------
    x, target : where the last sweep was, and where the next will be.
    gain : what the sample's problem expects of that move.
    """

    def __init__(self, successor: Make, problem: Problem, start: Array) -> None:
        self.successor, self.problem, self.shards = successor, problem, problem.shards()
        self.x = self.target = problem.penalty.within_bounds(problem.centred(start))
        self.values = self.expected_gap = np.full(problem.n_blocks, np.inf)
        self.gain = np.nan_to_num(self.values)  # the largest float, so that a first sweep stands
        self._draw(first_size(problem))
        if not start.any():
            estimate = self.objective.values
            self._minimise(Newton(self.objective))
            # No sweep is spent on the start, so the first target is held to generous figures.
            self.values, self.gain = estimate + np.abs(estimate), np.abs(estimate)

    def _draw(self, size: int) -> None:
        self.size, self.sample = size, RowSample.drawn(self.problem, self.shards, size)
        self.history = History()
        self.others: OtherRows | None = None  # until the next sweep
        self.objective = MatchedObjective(self.problem.rows(self.sample.weighted), self.x)

    def _minimise(self, newton: Newton) -> None:
        """The sample's objective, as closely as that resembles the whole."""
        before, likeness = newton.values, self.problem.shape[1] / self.size
        for _ in range(MOST_STEPS):
            progressing = newton.step(before)
            gain = np.maximum(before - newton.values, 0)
            enough = likeness * np.minimum(gain, np.abs(before)) / 2 + ROUNDING * np.abs(before)
            if not progressing or all_true(newton.decrement <= enough):
                break
        self.target, self.gain = self.problem.centred(newton.params()), gain + newton.decrement

    def _sweep(self, params: Array) -> None:
        *sums, self.squares = self.shards.sum(sweep_others, params)
        own = Objective(replace(self.objective.problem, data=self.sample.samples), params)
        self.others = others = OtherRows(*sums)
        self.x, self.values, self.own_shards = params, others.losses + own.values, own.shards
        self.gradient = others.correlations + own.gradient - own.penalty_slopes  # the loss's

    def _solve(self) -> None:
        origin, linear = self.objective.origin, self.objective.linear
        self.objective.match(self.x, self.gradient)
        newton = Newton(self.objective)
        newton.sample_size = None
        self._minimise(newton)
        self.expected_gap = self.gain / self._share
        if linear.any() and (self.x != origin).any():
            self._accelerate(newton.system, self.x - origin, self.objective.linear - linear)

    def _accelerate(self, system: NewtonSystem, step: Array, error: Array) -> None:
        """Along the last `step`, the sample's gradient changed by this `error` too little. Such
        pairs correct its Hessian H, and so the next step, as in L-BFGS. That saves a sweep in
        four. It holds only while the same weights are free."""
        problem, free = self.problem, self.problem.penalty.is_free(self.target)
        if np.count_nonzero(step[~free]) or not all_true(problem.penalty.is_free(self.x) == free):
            self.history.pairs.clear()
            return
        hessians, by_block = self.objective.last_hessians, (problem.n_blocks, -1)

        def times_h(x: Array) -> Array:
            product = np.vecdot(hessians, x.reshape(len(hessians), 1, -1))
            return product + (problem.stiffness * x).reshape(by_block)

        def solve(rhs: Array) -> Array:
            return problem.centred(system.solve(rhs.reshape(problem.shape))).reshape(by_block)

        self.history.remember(step.reshape(by_block), times_h(step) + error.reshape(by_block))
        gradient = -times_h(self.target - self.x)
        extra = self.history.direction(gradient, solve, False) + solve(gradient)
        self.target = problem.penalty.within_bounds(self.target + free * extra.reshape(free.shape))

    @property
    def _share(self) -> float:
        """Of the rows, that which bears the whole correction of the slopes in a proof."""
        return self.size / self.problem.data.shape[0]

    def step(self, goal: Array) -> bool:
        x, values, gain = self.x, self.values, self.gain
        self._sweep(self.target)
        if not (lower := all_true(self.values <= values + NOISE * np.abs(values) - TRUST * gain)):
            self._sweep(x)
        self._solve()
        if lower and all_true(self.gain < np.maximum(gain / LEAST_FALL, goal * self._share)):
            return True
        if 2 * self.size > most_size(self.problem) or not np.isfinite(self.gain).all():
            return False
        del self.sample, self.objective, self.own_shards  # so that two samples are never held
        self._draw(2 * self.size)
        self._solve()
        return True

    def params(self) -> Array:
        return self.x

    @property
    def excess(self) -> Array:
        return self.gain

    def mean_squared_slopes(self) -> Array:
        return self.squares

    def _is_swept(self, params: Array) -> bool:
        """Centring them again may have changed their last digit."""
        return bool(np.abs(params - self.x).max() <= ROUNDING * np.abs(self.x).max())

    def value_at(self, problem: Problem, params: Array) -> Array:
        return self.values if self._is_swept(params) else problem.value(params)

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        params = super().refined(aim, most_steps)
        if params is None or all_true(self.excess <= aim):
            return params
        return self.successor(self.problem, params).refined(aim, most_steps)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        if self.others is None or not self._is_swept(params):
            self._sweep(params)
            self._solve()
        problem, penalty, shards = self.problem, self.problem.penalty, self.own_shards
        if problem.calculus.goes_flat:  # old curvature would move slopes that have no room to move
            self.objective.formed_at = None
        self.objective.match(self.x, self.gradient)
        hessians = self.objective.hessians(HessianRequest(problem.calculus.coupled))
        curvature = self.objective.shards.local.state.curvature
        assert curvature is not None
        shards.local.state.curvature = curvature.scaled(self.sample.counts[:, None])
        free = None if penalty.quadratic else penalty.is_free(self.x)
        system = NewtonSystem.of(hessians, problem.stiffness, free=free)
        slopes = penalty.nearest_subgradient(self.x, -self.gradient)
        if not problem.takes_any_slopes:  # aim short of L1's, as to go beyond them proves nothing
            slopes = (1 - tolerance.tol / 8) * slopes
        correction = Correction(system, slopes, self.gradient + slopes, self.values, self.others)
        return certify(problem, shards, self.x, tolerance, correction)
