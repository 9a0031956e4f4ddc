"""Mehrotra's (1992) predictor-corrector interior-point method (Nocedal and Wright, 14.2, 16.6).

It takes a loss that is piecewise linear or quadratic, with L1 and bounds as terms of the same kind.
It needs eight to thirty iterations whatever the scales, each with the Hessian of all the rows.

`complementarity.py` gives each term slacks s and multipliers m, whose mean product is mu. A step:

1. Factor the Newton system, once for both directions.
2. Predictor: the affine direction, which aims every product at 0. It would bring mu to mu_affine.
3. Corrector: aim them at sigma * mu, with sigma = (mu_affine / mu)^3, less the predictor's ds * dm.
4. Go a fraction of the way to the boundary, where some s or m would be 0.

There are two departures from the textbook: `_long_step`, and in `_corrector_ratios` the predictor's
ds * dm counts only as far as the predictor can step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._arrays import clip
from ...._calculus.base import Curvature
from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.ramps import UNBOUNDED
from ...._data.matrix import Sparse
from ...._data.samples import Samples
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...design import ALL, Rows
from ...dual_search import Correction, certify
from ...elastic_net import needs_elastic_net
from ...elimination import EliminatedSystem, Elimination, disjoint_columns
from ...newton_system import NewtonSystem, affordable
from ...problem import EPSILON, Problem
from ...shard import HessianRequest
from ..base import Solver
from .complementarity import MaximumTerm, Move, RampTerm, Term
from .newton import Newton

FRACTION_TO_BOUNDARY = 0.99
LONG_STEPS, OVERSHOOT, LEAST_SHARE = 30, 2.5, 0.2  # see `_long_step`
# mu starts at three times the objective, which is more than that can be above its optimum. Less
# gives short steps where the rows all but separate, or where the start fits nearly every row.
FIRST_MU, LEAST_FIRST_MU = 3.0, 0.3
# It has stalled if this many iterations leave the expected gap above this share of what it was.
# Where rows all but separate, it may take thirty short steps to halve.
PATIENCE, LEAST_FALL = 12, 0.9


class Direction(NamedTuple):
    params: Array
    scores: Array
    moves: list[Move]  # of each term


class StepLength(NamedTuple):
    """For each block."""

    step: Array
    least: Array  # the share of itself below which no slack or multiplier falls


def _textbook_step(boundary: Array, most: float) -> StepLength:
    least = np.full(len(boundary), 1 - FRACTION_TO_BOUNDARY)
    return StepLength(np.minimum(FRACTION_TO_BOUNDARY * boundary, most), least)


def _long_step(boundary: Array, most: float) -> StepLength:
    """Among many rows, a few would cut every step short. So go OVERSHOOT times as far as the
    boundary, and stop those few at LEAST_SHARE of their value; near the optimum, where all fall
    together, at less. That saves a third of the iterations, but has no proof of convergence, so
    steps after the first LONG_STEPS are the textbook's."""
    least = clip(1 - boundary, 1 - FRACTION_TO_BOUNDARY, LEAST_SHARE)
    return StepLength(np.minimum(OVERSHOOT * boundary, most), least)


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
        mu = np.maximum(FIRST_MU * values, LEAST_FIRST_MU)[:, None]
        self.row_terms = _row_terms(
            problem, replace(samples, targets=targets, weights=self.weights), self.scores, mu
        )
        self.weight_terms = _weight_terms(problem, self.x, mu)
        self.terms = [*self.row_terms, *(term for _, term in self.weight_terms)]
        self.count = self._total([np.ones(term.slacks.shape) for term in self.terms])
        # What is left of the residuals that the start and the long steps have brought.
        self.infeasibility = np.ones(problem.n_blocks)
        self.predicted = self.x
        self.lowest, self.idle, self.n_steps = np.inf, 0, 0
        self._measure()

    def _on_all_rows(self, values: Array) -> Array:
        if isinstance(self.kept, slice):
            return values
        whole = np.zeros(self.shard.shape, order="F")
        whole[self.kept] = values
        return whole

    def _measure(self) -> None:
        """The products s * m, the objective, and the gap that a certificate should find."""
        problem = self.problem
        self.products = [term.slacks * term.multipliers for term in self.terms]
        first, *others = (term.slopes for term in self.row_terms)
        slopes = sum(others, first).T
        losses, gaps = problem.calculus.conjugate_gap(self.targets, self.scores.T, slopes)
        penalties = problem.by_block(problem.penalty.value(self.x))
        self.values = self.weights @ losses + penalties
        # The rows' part of the gap is known, and half as much is added for the rest. Their products
        # would overrate it, and miss the infeasibility.
        self.expected_gap = 1.5 * np.abs(self.weights @ gaps)
        self.expected_gap += self.infeasibility * np.abs(self.values)
        for (_, term), products in zip(self.weight_terms, self.products[len(self.row_terms) :]):
            self.expected_gap += problem.by_block(term.total(products))
        if (counted := problem.calculus.counted(losses)) is not losses:  # `tol` refers to less
            part = np.abs(self.weights @ counted + penalties)
            self.expected_gap *= np.fmax(np.abs(self.values) / part, 1)

    def _total(self, products: list[Array]) -> Array:
        """Each block's weighted sum, from an array for each term."""
        totals = [term.total(own) for term, own in zip(self.terms, products)]
        return self.problem.by_block(sum(totals[1:], totals[0]))

    def step(self, goal: Array) -> bool:
        # A long step leaves an error in X' u, which a proof cannot bear where there is no penalty.
        long = self.n_steps < LONG_STEPS and not self.problem.rounding_matters
        step_length = _long_step if long else _textbook_step
        self._factor()
        affine = self._direction([None] * len(self.terms))
        self.predicted, self.predicted_from = self.x + affine.params, self.x
        affine_step = step_length(self._to_boundary(affine), 1.0).step
        direction = self._direction(self._corrector_ratios(affine, affine_step[:, None]))
        boundary = self._to_boundary(direction)
        if not math.isfinite(boundary @ boundary + np.vdot(direction.params, direction.params)):
            return self._give_up()
        steps, least = step_length(boundary, FRACTION_TO_BOUNDARY)
        # A block that is well within its goal waits for the others.
        steps *= self.expected_gap > np.maximum(goal / 100, EPSILON * np.abs(self.values) + 1e-30)
        self._advance(direction, steps, least)
        return (self._progressing() and any(steps.tolist())) or self._give_up()

    def _corrector_ratios(self, affine: Direction, step: Array) -> list[Array]:
        """Each product's target, sigma * mu - step * ds * dm, over that product. The predictor's
        error ds * dm counts only as far as the predictor can `step`."""
        errors = [step * move.slacks * move.multipliers for move in affine.moves]
        # A move holds ds / s and dm / m, so an error is step * ds * dm / (s * m), and
        # (s + step * ds) * (m + step * dm) = s * m * (1 - step + step * error).
        shares = (clip(1 - step + step * error, low=0) for error in errors)
        mu_affine = self._total([own * s for own, s in zip(self.products, shares)]) / self.count
        mu = self._total(self.products) / self.count
        sigma = (mu_affine / mu) ** 3
        target = (sigma * mu)[:, None]
        return [target / own - error for own, error in zip(self.products, errors)]

    def _advance(self, direction: Direction, steps: Array, least: Array) -> None:
        self.n_steps += 1
        self.infeasibility *= 1 - steps
        steps, least = steps[:, None], least[:, None]
        self.x = self.x + steps * direction.params
        self.scores = self.scores + steps * direction.scores
        for term, move in zip(self.terms, direction.moves):
            self.infeasibility += self.problem.by_block(term.advance(move, steps, least))
        self._measure()

    def _progressing(self) -> bool:
        size = sum(math.log2(abs(gap) + 1e-300) for gap in self.expected_gap.tolist())
        self.idle += 1
        if size < self.lowest + math.log2(LEAST_FALL):
            self.lowest, self.idle = size, 0
        return self.idle < PATIENCE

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
        stiffness = self.problem.stiffness.copy()
        for columns, term in self.weight_terms:
            stiffness[:, columns] += term.weights * term.linearise(self.x[:, columns]).diagonal.T
        self.system = self._system(curvature, stiffness)

    def _system(self, curvature: Curvature, stiffness: Array) -> NewtonSystem | EliminatedSystem:
        hessians = self.shard.hessians(HessianRequest(self.problem.calculus.coupled), curvature)
        return NewtonSystem.of(hessians, stiffness)

    def _slopes(self, shifts: list[Array]) -> tuple[Array, Array]:
        """The rows' slopes and the penalty's, with a shift added to each term's."""
        shifted = [term.slopes + shift for term, shift in zip(self.terms, shifts)]
        rows, penalty = shifted[: len(self.row_terms)], self.problem.penalty.l2 * self.x
        for (columns, term), slopes in zip(self.weight_terms, shifted[len(rows) :]):
            penalty[:, columns] += term.weights * slopes
        return self._on_all_rows(sum(rows[1:], rows[0]).T), penalty

    def _direction(self, ratios: Sequence[Array | None]) -> Direction:
        """Newton's step towards products that are these `ratios` of the present ones."""
        shifts = [term.shift(ratio) for term, ratio in zip(self.terms, ratios)]
        rows, penalty = self._slopes(shifts)
        params = self.problem.centred(-self.system.solve(self.shard.backward(rows) + penalty))
        scores = self.shard.forward(params)[self.kept].T
        changes = [scores] * len(self.row_terms)
        changes += [params[:, columns] for columns, _ in self.weight_terms]
        moves = list(map(Term.move, self.terms, shifts, changes, ratios))
        return Direction(params, scores, moves)

    def _to_boundary(self, direction: Direction) -> Array:
        """Each block's step to the first slack or multiplier that reaches zero."""
        axes, fastest = None if self.problem.calculus.coupled else (0, 2), np.array([-1e-10])
        for move in direction.moves:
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


class EliminatingInteriorPoint(InteriorPoint):
    """For uncoupled outputs on a sparse X whose columns are mostly the levels of one factor."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        calculus, data = problem.calculus, problem.data
        if not (isinstance(data, Samples) and isinstance(data.matrix, Sparse)):
            return False
        if calculus.coupled or not calculus.piecewise or needs_elastic_net(problem.raw_penalty):
            return False
        side = int(np.count_nonzero(~disjoint_columns(data.matrix.X))) + 1
        return 2 * side < data.shape[1] and affordable(problem.n_blocks, side)

    @cached_property
    def parts(self) -> Elimination:
        return Elimination(self.shard.features.design)

    def _system(self, curvature: Curvature, stiffness: Array) -> EliminatedSystem:
        self.shard.state.curvature = curvature  # for the certificate's corrections
        weighted = curvature.diagonal * self.shard.weights[:, None]
        return EliminatedSystem(self.parts, weighted, stiffness)


def _row_terms(problem: Problem, samples: Samples, scores: Array, mu: Array) -> list[Term]:
    calculus, targets = problem.calculus, samples.targets
    if isinstance(calculus, MulticlassCalculus):
        t, offsets = np.hsplit(calculus.link_terms(targets), 2)
        return [MaximumTerm(scores, t.T.copy(), offsets.T.copy(), samples.weights, mu)]
    return [
        RampTerm(scores, position, compliance, low, high, samples.weights, mu)
        for position, compliance, low, high in calculus.row_ramps(targets.T)
    ]


def _weight_terms(problem: Problem, x: Array, mu: Array) -> list[tuple[Array, RampTerm]]:
    """The penalty's kinks, each with its columns. Together they weigh about as much as the rows."""
    penalty, terms = problem.elastic_net, []
    weight = 1 / len(penalty.l2)

    def add(present: Array, position: Array, low: Array, high: Array) -> None:
        if len(columns := np.flatnonzero(present)):
            ramp = position[columns], 0.0, low[columns], high[columns]
            weights = np.full(len(columns), weight)
            terms.append((columns, RampTerm(x[:, columns], *ramp, weights, mu)))

    zeros = np.zeros(len(penalty.l2))
    if penalty.l1 is not None:
        add(penalty.l1 > 0, zeros, -penalty.l1 / weight, penalty.l1 / weight)
    if penalty.bounds is not None:
        lower, upper = penalty.bounds
        add(np.isfinite(lower), lower, zeros - UNBOUNDED, zeros)
        add(np.isfinite(upper), upper, zeros, zeros + UNBOUNDED)
    return terms
