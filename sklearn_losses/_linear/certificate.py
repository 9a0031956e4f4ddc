"""The proof that a fit is near its optimum: a duality gap. It is computed here and nowhere else.

Take any slope u_i for each row, and let v = -X' (weights * u). The loss of each row lies above its
tangent of slope u_i, and the penalty above its tangent of slope v. The sum of those tangents has
no slope in the parameters, so it is a constant below the objective everywhere. Hence

    objective - optimum  <=  sum_i weight_i * (loss_i - its tangent)  +  (penalty - its tangent).

This holds for any u whose tangents exist. Solvers only suggest u, so a fault in a solver can delay
a proof, but cannot forge one. `duals.py` holds u, and `dual_search.py` looks for a good one.
docs/mathematics.md says more.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .duals import ROUNDING, Duals, duals_of
from .problem import EPSILON, Problem
from .shard import LinearShard

# Where the optimum is near 0, `tol` refers to this share of the loss at zero scores instead.
# That loss is of order 1, unless a few wild rows swell it.
FLOOR, HIGHEST_FLOOR = 1e-7, 1e-3
# Below this, zero scores fit exactly but for rounding, and 1 stands in for their loss.
EXACT_FIT = 1e-11


class Certificate(NamedTuple):
    """For each block: the objective, the part of it that `tol` refers to, and the gap.

    Where slopes had to be taken as right to rounding, the sum of the tangents is not quite level.
    `tilts` are the sizes of its slopes in the parameters x, so the bound that it gives is lower by
    tilts . |x| near x. That shows where large weights cancel.
    """

    objective: Array
    counted: Array
    gap: Array
    tilts: Array | float = 0.0


def duality_gap(problem: Problem, params: Array, duals: Duals) -> Certificate:
    """The bound above, at `params`, from these slopes shrunk as far as they must be."""
    duals = duals.feasible
    tangent = penalty_tangent(problem, params, duals)
    losses, counted, loss_gap = duals.shards.sum(_loss_gap, params, duals.balance, tangent.share)
    if (others := duals.others) is not None:
        losses, counted = losses + others.losses, counted + others.counted
        # They touch their tangents only if no slope has had to shrink.
        loss_gap = np.where((tangent.share == 1) & duals.sum_to_zero, loss_gap, np.inf)
    penalties = problem.by_block(problem.penalty.value(params))
    objective = losses + penalties
    # A loss of several scores is a difference of terms of order 1, and has their rounding.
    rounding = EPSILON * (np.abs(objective) + problem.calculus.coupled * problem.n_outputs)
    # A gap below zero shows an error of that size, and NaN proves nothing.
    gap = np.fmin(np.abs(loss_gap + tangent.gap) + rounding, np.inf)
    return Certificate(objective, counted + penalties, gap, tangent.tilts)


def _loss_gap(shard: LinearShard, params: Array, balance: Array | None, share: Array) -> Array:
    """The loss, the part of it that counts for `tol`, and its gap, from scores computed afresh."""
    calculus, scores = shard.calculus, shard.scores(params)

    def terms(rows: slice) -> Array:
        duals = share * duals_of(shard, balance, rows)
        values, gaps = calculus.conjugate_gap(shard.targets[rows], scores[rows], duals)
        return np.array([values, calculus.counted(values), gaps])

    return shard.total(terms)


class Tangent(NamedTuple):
    """The penalty's tangent of slope share * v, for each block."""

    share: Array  # the largest, up to 1, at which there is one
    gap: Array  # the penalty's height above it
    tilts: Array | float = 0.0  # as in `Certificate`


def penalty_tangent(problem: Problem, params: Array, duals: Duals) -> Tangent:
    """For v = -X' u. A column with no penalty needs v = 0, which floating point cannot give. So
    there v moves towards the penalty's own slope, by no more than its rounding error."""
    slopes = -duals.correlations
    slopes[:, -1] = 0  # the intercept's, which feasible duals make zero
    if not problem.rounding_matters:
        return tangent_of_slope(problem, params, slopes)
    errors, wanted = duals.rounding_errors, problem.penalty.nearest_subgradient(params, slopes)
    moved = np.clip(wanted, slopes - errors, slopes + errors)
    usual_errors = errors * (EPSILON / ROUNDING)
    tilts = np.abs(moved + duals.correlations) + usual_errors
    return tangent_of_slope(problem, params, moved)._replace(tilts=tilts)


def tangent_of_slope(problem: Problem, params: Array, slopes: Array) -> Tangent:
    penalty, share = problem.penalty, np.ones(problem.n_blocks)
    nearest = slopes if problem.takes_any_slopes else penalty.nearest_slopes(slopes)
    if nearest is not slopes and (beyond := nearest != slopes).any():
        shares = np.divide(nearest, slopes, np.ones(slopes.shape), where=beyond)
        share = shares.reshape(problem.n_blocks, -1).min(axis=1)
        nearest = penalty.nearest_slopes(share[:, None] * slopes)  # in range but for rounding
    return Tangent(share, problem.by_block(penalty.conjugate_gap(params, nearest)))


@dataclass
class Tolerance:
    """How large a gap `tol` allows. Each block has its own, so no output can hide another."""

    problem: Problem
    tol: float

    @cached_property
    def floor(self) -> Array:
        at_zero = np.abs(self.problem.shards().sum(_counted_at_zero))
        return np.minimum(FLOOR * np.where(at_zero > EXACT_FIT, at_zero, 1), HIGHEST_FLOOR)

    def floored(self, sizes: Array) -> Array:
        """The floor stands in where the rows are fitted all but exactly. It costs a pass, and most
        fits need none."""
        return np.maximum(sizes, self.floor) if min(sizes.tolist()) < HIGHEST_FLOOR else sizes

    def allowed(self, objective: Array) -> Array:
        """gap <= tol * (objective - gap), as the optimum may be that much below the objective."""
        return self.tol * self.floored(np.abs(objective) / (1 + self.tol))

    def met(self, certificate: Certificate) -> Array:
        return certificate.gap <= self.allowed(certificate.counted)


def _counted_at_zero(shard: LinearShard) -> Array:
    calculus = shard.calculus
    scores = np.zeros(shard.shape, order="F") if shard.offset is None else shard.offset
    return shard.total(
        lambda rows: calculus.counted(calculus.value(shard.targets[rows], scores[rows]))
    )
