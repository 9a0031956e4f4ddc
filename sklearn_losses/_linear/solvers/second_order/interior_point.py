"""Mehrotra's (1992) predictor-corrector interior-point method (Nocedal and Wright, 14.2, 16.6).

It takes a loss that is piecewise linear or quadratic, with L1 and bounds as terms of the same kind.
It needs eight to thirty iterations whatever the scales, each with the Hessian of all the rows.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from ...._arrays import clip
from ...._calculus.base import Curvature
from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.ramps import UNBOUNDED
from ...._data.samples import Samples
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...design import ALL, Rows
from ...dual_search import Correction, certify
from ...newton_system import NewtonSystem
from ...problem import EPSILON, Problem
from ...shard import HessianRequest
from ..base import Solver
from .complementarity import MaximumTerm, Move, RampTerm, Term
from .newton import Newton

TO_BOUNDARY = 0.99  # the share of the way to the nearest zero slack or multiplier that a step goes
# Among many rows, a few would cut every step short. So the first steps go BOLDNESS times as far,
# and those few stop at KEPT times their value. That saves a quarter of the iterations. Later steps
# are the textbook's, which are known to converge.
BOLDNESS, KEPT, BOLD_STEPS = 2.5, 0.2, 30
# Every slack times its multiplier starts at this many times the objective, which is more than that
# can be above its optimum. Less gives short steps where the rows all but separate.
FIRST_PRODUCT = 3.0
# A start's objective counts as at least this. Lower products save few iterations on a good start,
# and can cost many on one that fits nearly every row.
LEAST_VALUE = 0.1
PATIENCE = 12  # iterations without halving the expected gap, after which it has stalled


class InteriorPoint(Solver):
    @staticmethod
    def refusal(problem: Problem) -> str | None:
        if not problem.calculus.piecewise:
            return "it needs a convex loss that is piecewise linear or quadratic, such as the hinge"
        return Newton.refusal(problem)

    def __init__(self, problem: Problem, start: Array) -> None:
        samples = problem.samples
        # Rows that weigh nothing would still limit each step.
        self.kept: Rows = ALL if samples.weights.all() else np.flatnonzero(samples.weights)
        self.problem, self.shards = problem, problem.shards()
        self.shard, self.x = self.shards.local, problem.centred(start)
        self.scores = self.shard.scores(self.x)[self.kept].T
        targets = samples.targets[self.kept]
        self.targets, self.weights = targets, samples.weights[self.kept]
        losses = self.weights @ problem.calculus.value(targets, self.scores.T)
        values = losses + problem.by_block(problem.penalty.value(self.x))
        product = FIRST_PRODUCT * np.maximum(values, LEAST_VALUE)[:, None]
        self.row_terms = _row_terms(
            problem, replace(samples, targets=targets, weights=self.weights), self.scores, product
        )
        self.weight_terms = _weight_terms(problem, self.x, product)
        self.terms = [*self.row_terms, *(term for _, term in self.weight_terms)]
        self.count = self._total([np.ones(term.slacks.shape) for term in self.terms])
        self.unmet = np.ones(problem.n_blocks)  # what is left of the start's and bold steps' errors
        self.predicted = self.x
        self.lowest, self.idle, self.n_steps = np.inf, 0, 0
        self._measure()

    def _forward(self, params: Array) -> Array:
        return self.shard.forward(params)[self.kept].T

    def _on_all_rows(self, values: Array) -> Array:
        if isinstance(self.kept, slice):
            return values
        whole = np.zeros(self.shard.shape, order="F")
        whole[self.kept] = values
        return whole

    def _measure(self) -> None:
        problem = self.problem
        self.products = [term.slacks * term.multipliers for term in self.terms]
        self.complementarity = self._total(self.products)
        first, *others = (term.slopes for term in self.row_terms)
        slopes = sum(others, first).T
        losses, gaps = problem.calculus.conjugate_gap(self.targets, self.scores.T, slopes)
        penalties = problem.by_block(problem.penalty.value(self.x))
        self.values = self.weights @ losses + penalties
        # The rows' part of the gap is known, and half as much is added for the rest. Their products
        # would overrate it, and miss what a bold step broke.
        self.expected_gap = 1.5 * np.abs(self.weights @ gaps) + self.unmet * np.abs(self.values)
        for (_, term), products in zip(self.weight_terms, self.products[len(self.row_terms) :]):
            self.expected_gap += problem.by_block(term.total(products))
        if (counted := problem.calculus.counted(losses)) is not losses:  # `tol` refers to less
            part = np.abs(self.weights @ counted + penalties)
            self.expected_gap *= np.fmax(np.abs(self.values) / part, 1)

    def _total(self, products: list[Array]) -> Array:
        totals = [term.total(own) for term, own in zip(self.terms, products)]
        return self.problem.by_block(sum(totals[1:], totals[0]))

    def step(self, goal: Array) -> bool:
        self._factor()
        boldness = BOLDNESS if self.n_steps < BOLD_STEPS else TO_BOUNDARY
        # The predictor aims every product at zero. The corrector aims at what that shows possible.
        direction, _, moves = self._direction([None] * len(self.terms))
        self.predicted, self.predicted_from = self.x + direction, self.x
        aims = self._aims(moves, np.minimum(boldness * self._longest(moves), 1)[:, None])
        direction, changes, moves = self._direction(aims)
        longest = self._longest(moves)
        if not math.isfinite(longest @ longest + np.vdot(direction, direction)):
            return self._give_up()
        steps = np.minimum(boldness * longest, TO_BOUNDARY)
        steps *= self.expected_gap > np.maximum(goal / 100, EPSILON * np.abs(self.values) + 1e-30)
        # Near the end, all of them fall towards zero together, and none needs stopping early.
        keep = clip(1 - longest, 1 - TO_BOUNDARY, KEPT if boldness > 1 else 1 - TO_BOUNDARY)
        self._advance(direction, changes, moves, steps, keep[:, None])

        size = sum(math.log2(abs(gap) + 1e-300) for gap in self.expected_gap.tolist())
        self.idle += 1
        if size < self.lowest - 1:
            self.lowest, self.idle = size, 0
        return (np.count_nonzero(steps) > 0 and self.idle < PATIENCE) or self._give_up()

    def _aims(self, moves: list[Move], reach: Array) -> list[Array | None]:
        """Mehrotra's: the lower the predictor takes the products within its `reach`, the lower the
        aim. It also makes up for the predictor's second-order error."""
        errors = [reach * move.slacks * move.multipliers for move in moves]
        shares = (clip(1 - reach + reach * error, low=0) for error in errors)
        left = self._total([own * share for own, share in zip(self.products, shares)])
        shrinkage = left / self.complementarity
        centre = (shrinkage**3 * self.complementarity / self.count)[:, None]
        return [centre / own - error for own, error in zip(self.products, errors)]

    def _advance(
        self, direction: Array, changes: Array, moves: list[Move], steps: Array, keep: Array
    ) -> None:
        self.unmet, self.n_steps, steps = self.unmet * (1 - steps), self.n_steps + 1, steps[:, None]
        self.x = self.x + steps * direction
        self.scores = self.scores + steps * changes
        for term, move in zip(self.terms, moves):
            self.unmet += self.problem.by_block(term.advance(move, steps, keep))
        self._measure()

    def _give_up(self) -> bool:
        """The last predictor is then no guide to the zeros, unless its guess costs little."""
        params, problem = self.params(), self.problem
        values = self.shard.loss_at(params) + problem.by_block(problem.penalty.value(params))
        if (values > self.values + 10 * self.expected_gap).any():
            self.predicted = self.x
        return False

    def _factor(self) -> None:
        first, *others = (term.linearise(self.scores) for term in self.row_terms)
        diagonal = sum((other.diagonal for other in others), first.diagonal)
        coupling = None if first.coupling is None else self._on_all_rows(first.coupling)
        curvature = Curvature(self._on_all_rows(diagonal), coupling)
        hessians = self.shard.hessians(HessianRequest(self.problem.calculus.coupled), curvature)
        stiffness = self.problem.stiffness.copy()
        for columns, term in self.weight_terms:
            stiffness[:, columns] += term.weights * term.linearise(self.x[:, columns]).diagonal.T
        self.system = NewtonSystem.of(hessians, stiffness)

    def _slopes(self, shifts: list[Array]) -> tuple[Array, Array]:
        """The rows' slopes and the penalty's, with a shift added to each term's."""
        shifted = [term.slopes + shift for term, shift in zip(self.terms, shifts)]
        rows, penalty = shifted[: len(self.row_terms)], self.problem.penalty.l2 * self.x
        for (columns, term), slopes in zip(self.weight_terms, shifted[len(rows) :]):
            penalty[:, columns] += term.weights * slopes
        return self._on_all_rows(sum(rows[1:], rows[0]).T), penalty

    def _direction(self, aims: list[Array | None]) -> tuple[Array, Array, list[Move]]:
        """Newton's step in the parameters, in the scores and in each term."""
        shifts = [term.shift(aim) for term, aim in zip(self.terms, aims)]
        rows, penalty = self._slopes(shifts)
        direction = self.problem.centred(-self.system.solve(self.shard.backward(rows) + penalty))
        scores = self._forward(direction)
        changes = [scores] * len(self.row_terms)
        changes += [direction[:, columns] for columns, _ in self.weight_terms]
        moves = [t.move(s, c, aim) for t, s, c, aim in zip(self.terms, shifts, changes, aims)]
        return direction, scores, moves

    def _longest(self, moves: list[Move]) -> Array:
        """Each block's step to the first slack or multiplier that reaches zero."""
        axes, fastest = None if self.problem.calculus.coupled else (0, 2), np.array([-1e-10])
        for move in moves:
            falls = np.minimum(move.slacks, move.multipliers)
            fastest = np.minimum(fastest, np.minimum.reduce(falls, axes))
        return -1 / fastest

    def params(self) -> Array:
        """Iterates never touch a kink or a bound. A weight that the last predictor sent most of the
        way to one is put there (El-Bakry, Tapia and Zhang, 1994)."""
        params = self.x.copy()
        for columns, term in self.weight_terms if self.predicted is not self.x else ():
            before, after = (
                np.abs(x[:, columns] - term.position) for x in (self.predicted_from, self.predicted)
            )
            arrived = after <= np.maximum(before / 2, EPSILON * np.abs(self.x).max(axis=1)[:, None])
            params[:, columns] = np.where(arrived, term.position, params[:, columns])
        return self.problem.penalty.within_bounds(params)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        self.shard.state.slopes, penalty = self._slopes([np.zeros(1)] * len(self.terms))
        residual = self.shard.backward(self.shard.state.slopes) + penalty
        correction = Correction(self.system, penalty, residual, self.values)
        return certify(self.problem, self.shards, params, tolerance, correction)


def _row_terms(problem: Problem, samples: Samples, scores: Array, product: Array) -> list[Term]:
    calculus, targets = problem.calculus, samples.targets
    if isinstance(calculus, MulticlassCalculus):
        t, offsets = np.hsplit(calculus.link_terms(targets), 2)
        return [MaximumTerm(scores, t.T.copy(), offsets.T.copy(), samples.weights, product)]
    return [
        RampTerm(scores, position, compliance, low, high, samples.weights, product)
        for position, compliance, low, high in calculus.row_ramps(targets.T)
    ]


def _weight_terms(problem: Problem, x: Array, product: Array) -> list[tuple[Array, RampTerm]]:
    """The penalty's kinks, each with its columns. Together they weigh about as much as the rows."""
    penalty, terms = problem.penalty, []
    weight = 1 / len(penalty.l2)

    def add(present: Array, position: Array, low: Array, high: Array) -> None:
        if len(columns := np.flatnonzero(present)):
            ramp = position[columns], 0.0, low[columns], high[columns]
            weights = np.full(len(columns), weight)
            terms.append((columns, RampTerm(x[:, columns], *ramp, weights, product)))

    zeros = np.zeros(len(penalty.l2))
    if penalty.l1 is not None:
        add(penalty.l1 > 0, zeros, -penalty.l1 / weight, penalty.l1 / weight)
    if penalty.bounds is not None:
        lower, upper = penalty.bounds
        add(np.isfinite(lower), lower, zeros - UNBOUNDED, zeros)
        add(np.isfinite(upper), upper, zeros, zeros + UNBOUNDED)
    return terms
