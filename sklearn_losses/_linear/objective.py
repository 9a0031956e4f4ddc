"""A problem's objective at a point that a gradient method moves."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from .._optimize.line_search import line_search
from .._typing import Array
from .certificate import Certificate, Tolerance, tangent_of_slope
from .conjugate_gradients import IterativeSystem
from .dual_search import Correction, certify
from .newton_system import NewtonSystem
from .penalty import SmoothPenalty
from .problem import Problem
from .shard import HessianRequest, LinearShard
from .work import FACTORED

FIRST_DAMPING = 0.03  # with a kink; a smooth loss starts with none
# A step this short turns on the least damping. A loss that is curved everywhere needs it only where
# scores are so far out that it has lost its curvature.
SHORT_STEP, LOST_STEP, LEAST_DAMPING = 0.3, 1e-3, 1e-4
NEGLIGIBLE = 4.0  # times the penalty's curvature: see `hessians`
MOST_DAMPING = 0.1  # of the objective: the damping is like a barrier, which must stay below that


class Objective:
    """The loss, smoothed if the shards have been told to, plus the `penalty`'s smooth part.

    Newton's method does not see a kink or a bend until a row is in it, and would overshoot. So,
    as in Levenberg and Marquardt's method, the other rows get some curvature too. Each block's
    `damping` rises after a short step and falls after a long one.

    Attributes
    ----------
    x, gradient : of shape (outputs, width).
    losses, values : each block's loss, and that with the penalty.
    factoring : the work of the Newton systems so far.
    """

    def __init__(self, problem: Problem, start: Array) -> None:
        self.problem, self.shards = problem, problem.shards()
        self.x = problem.penalty.within_bounds(problem.centred(start))
        self.penalty, self.crawling, self.factoring = SmoothPenalty(problem.penalty), False, 0.0
        self.damping = np.full(problem.n_blocks, FIRST_DAMPING * problem.calculus.kinked)
        self._settle(*self.shards.sum(LinearShard.evaluate, self.x))

    def _settle(self, losses: Array, loss_gradient: Array) -> None:
        penalties, self.penalty_slopes = self.penalty.value_and_gradient(self.x)
        self.losses, self.values = losses, losses + self.problem.by_block(penalties)
        self.gradient = loss_gradient + self.penalty_slopes

    def evaluate_again(self) -> None:
        """After the smoothing has changed."""
        self._settle(*self.shards.sum(LinearShard.evaluate, None))

    def search(
        self, direction: Array, curvature_constant: float, rest: Array | None = None
    ) -> Array:
        """Move to the minimum along `direction`, and return each block's step.

        `rest` is what a step of 1 adds to the part of the penalty that is not smooth. That part is
        convex, so up to a step of 1 it lies below its chord, which stands in for it.
        """
        problem, unsent, losses = self.problem, [direction], self.losses
        slopes = problem.dot(self.gradient, direction)
        # A quadratic penalty along a line is a parabola.
        rates = problem.dot(self.penalty_slopes, direction)
        bends = problem.dot(direction * problem.penalty.l2, direction)
        if rest is not None:
            slopes, rates = slopes + rest, rates + rest
        parabolas = list(zip((self.values - losses).tolist(), rates.tolist(), bends.tolist()))

        def probe(steps: Array) -> Iterable[tuple[float, float]]:
            nonlocal losses
            # The shards keep X @ direction from the first probe.
            new = unsent.pop() if unsent else None
            losses, falls = self.shards.sum(LinearShard.probe, steps, new)
            if self.penalty.smoothing is None:
                found = zip(losses.tolist(), falls.tolist(), steps.tolist(), parabolas)
                return [
                    (loss + start + step * (rate + step / 2 * bend), fall + rate + step * bend)
                    for loss, fall, step, (start, rate, bend) in found
                ]
            values, slope = self.penalty.value_and_gradient(self.x + steps[:, None] * direction)
            values, slope = losses + problem.by_block(values), falls + problem.dot(slope, direction)
            return zip(values.tolist(), slope.tolist())

        longest = math.inf if rest is None else 1.0
        steps = line_search(probe, self.values, slopes, curvature_constant, longest=longest)
        self.crawling = min(steps.tolist()) < SHORT_STEP
        self.x = self.x + steps[:, None] * direction
        self._settle(losses, self.shards.sum(LinearShard.advance))
        return steps

    def adapt_damping(self, steps: Array) -> None:
        """After steps along a direction that a Hessian gave, where 1 is the step it foresaw."""
        bends = self.problem.calculus.goes_flat or self.penalty.smoothing is not None
        short = SHORT_STEP if bends else LOST_STEP
        if not np.count_nonzero(self.damping) and min(steps.tolist()) >= short:
            return
        damping = np.maximum(self.damping, LEAST_DAMPING * (steps < short))
        factors = np.minimum(np.maximum(0.8 / (steps + 1e-9), 0.25), 10)
        most = np.minimum(MOST_DAMPING * np.abs(self.values), 1.0)
        self.damping = np.minimum(damping * np.where(steps > 0, factors, 1), most)

    def hessians(self, request: HessianRequest) -> Array:
        """Rows that only damping curves are left out if the penalty has about as much curvature as
        all of them. Under a loss that goes flat, they are most rows."""
        calculus = self.problem.calculus
        if calculus.goes_flat and not calculus.coupled and np.count_nonzero(request.damping):
            request = request._replace(negligible=NEGLIGIBLE * self.problem.typical_l2)
        return self.shards.sum(LinearShard.hessians, request)

    def newton_system(self, request: HessianRequest, free: Array | None = None) -> NewtonSystem:
        hessians = self.hessians(request)
        stiffness = self.penalty.curvature(self.x, np.reshape(request.damping, (-1, 1)))
        self.factoring += hessians.size * (hessians.shape[1] / 6 + FACTORED)
        return NewtonSystem.of(hessians, stiffness, request.columns, free)

    def kkt_violation(self) -> Array:
        """The smallest subgradient of the objective, with the penalty as it is."""
        loss_gradient = self.gradient - self.penalty_slopes
        return loss_gradient + self.problem.penalty.nearest_subgradient(self.x, -loss_gradient)

    def plain_gap(self) -> Array:
        """About the gap of the present slopes with no correction, such as |gradient|^2 / (2 * l2).
        It leaves out the error in the intercept's slope."""
        slopes = self.penalty_slopes - self.gradient
        slopes[:, -1] = 0
        share, gaps, _ = tangent_of_slope(self.problem, self.penalty.nearest_point(self.x), slopes)
        return gaps + (1 - share) ** 2 * np.abs(self.values)

    def certify(
        self, params: Array, tolerance: Tolerance, system: NewtonSystem | IterativeSystem | None
    ) -> Certificate:
        """With the slopes that a step of this system predicts, or the present ones without one."""
        correction = None
        if system is not None:
            residual, slopes = self.gradient, self.penalty_slopes
            if self.penalty.smoothing is None and not self.problem.penalty.quadratic:
                residual = self.kkt_violation()
                slopes = slopes + (residual - self.gradient)
            correction = Correction(system, slopes, residual, self.values)
        return certify(self.problem, self.shards, params, tolerance, correction)
