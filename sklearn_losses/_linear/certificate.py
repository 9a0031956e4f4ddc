"""The proof that a fit is near its optimum: a duality gap. It is computed here and nowhere else.

Take any slope u_i for each row, and let v = -X' (weights * u). The loss of each row lies above its
tangent of slope u_i, and the penalty above its tangent of slope v. The sum of those tangents has
no slope in the parameters, so it is a constant below the objective everywhere. Hence

    objective - optimum  <=  sum_i weight_i * (loss_i - its tangent)  +  (penalty - its tangent).

This holds for any u whose tangents exist. Solvers only suggest u, so a fault in a solver can delay
a proof, but cannot forge one. docs/mathematics.md says more.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays import all_true, clip
from .._data.samples import Shards
from .._typing import Array
from .conjugate_gradients import IterativeSystem
from .newton_system import NewtonSystem
from .problem import EPSILON, Problem
from .shard import LinearShard

# A sum is taken to be exact to this share of the sum of its terms' sizes. The gap is then that of
# an X which differs from the given one in the last digit or two.
ROUNDING = 16 * EPSILON
CORRECTIONS = 6  # of the slopes in one attempt; each costs two passes or more over X
MOST_LOST = 0.6  # of a correction, that the next makes up for
# Where the optimum is near 0, `tol` refers to this share of the loss at zero scores instead.
# That loss is of order 1, unless a few wild rows swell it.
FLOOR, HIGHEST_FLOOR = 1e-7, 1e-3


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


@dataclass
class Tolerance:
    """How large a gap `tol` allows. Each block has its own, so no output can hide another."""

    problem: Problem
    tol: float

    @cached_property
    def floor(self) -> Array:
        at_zero = np.abs(self.problem.shards().sum(_counted_at_zero))
        return np.minimum(FLOOR * np.where(at_zero > 0, at_zero, 1), HIGHEST_FLOOR)

    def allowed(self, objective: Array) -> Array:
        """gap <= tol * (objective - gap), as the optimum may be that much below the objective."""
        least = np.abs(objective) / (1 + self.tol)
        if min(least.tolist()) < HIGHEST_FLOOR:  # the floor costs a pass, and most fits need none
            least = np.maximum(least, self.floor)
        return self.tol * least

    def met(self, certificate: Certificate) -> Array:
        return certificate.gap <= self.allowed(certificate.counted)


class Correction(NamedTuple):
    """What it takes to improve on a solver's slopes: its last Newton system, whose rows' curvature
    the shards hold, and the `residual` of X' u + v = 0 at the penalty's own `slopes` v."""

    system: NewtonSystem | IterativeSystem
    slopes: Array
    residual: Array
    values: Array  # the objective, roughly


def certify(
    problem: Problem,
    shards: Shards[LinearShard],
    params: Array,
    tolerance: Tolerance,
    correction: Correction | None = None,
) -> Certificate:
    """The gap at `params`, from the slopes that the shards hold.

    Those give a useless bound where the penalty is weak beside a column's scale: a tiny error in
    X' u then moves the penalty's tangent far. The slopes that a Newton step predicts,
    u + curvature * (X @ step), have no such error. Any that leave the loss's range are moved back,
    and the error which that brings is corrected in the same way.
    """
    if correction is None:
        shards.sum(_start_duals, None)
        return _certificate(problem, shards, params, _dual_point(problem, shards, params))
    system, slopes, residual, values = correction
    negligible, best, remaining = tolerance.allowed(values) / 4, None, np.full(1, np.inf)
    shards.sum(_start_duals, step := -system.solve(residual))
    for attempts_left in reversed(range(CORRECTIONS)):
        pulls, judged = shards.sum(_correlations, None), False
        point = _tangent(problem, shards, params, pulls, None)
        # The rest of the gap costs two passes, so wait until the penalty's part is small.
        if all_true((point.gaps <= negligible) & (point.shrinkage <= tolerance.tol / 4)):
            point = _balanced_point(problem, shards, params, pulls, point)
            best, judged = _lower(best, _certificate(problem, shards, params, point)), True
            # Further corrections only take away the penalty's part, and what shrinking has cost.
            order = 1 if problem.calculus.goes_flat or problem.calculus.piecewise else 2
            removable = point.gaps + point.shrinkage**order * np.abs(best.objective)
            excess = best.gap - tolerance.allowed(best.counted)
            if all_true((excess <= 0) | (excess > removable)):
                break
        slopes = problem.penalty.nearest_slopes(slopes + system.stiffness * step)
        residual, earlier = slopes + pulls, residual
        # The share of the last step that came to nothing, as its rows' slopes were moved back.
        lost = problem.dot(step, residual) / (problem.dot(step, earlier) - 1e-300)
        step = -system.solve(residual)
        # Go on only while each correction removes most of the error that is left.
        before, remaining = remaining, -problem.dot(step, residual)
        if not (attempts_left and (remaining < before / 4).any()):
            break
        step /= 1 - clip(lost, 0, MOST_LOST)[:, None]  # the secant method
        shards.sum(_correct_duals, step)
    if best is not None and judged:
        return best
    point = _balanced_point(problem, shards, params, pulls, point)
    return _lower(best, _certificate(problem, shards, params, point))


def _lower(first: Certificate | None, second: Certificate) -> Certificate:
    if first is None:
        return second
    gap, tilts = np.minimum(first.gap, second.gap), np.fmax(first.tilts, second.tilts)
    return second._replace(gap=gap, tilts=tilts)


class DualPoint(NamedTuple):
    """The shards' `duals`, shrunk as far as it takes for the penalty to have a tangent. That is
    always allowed: a loss with a lower bound has a tangent of slope zero."""

    balance: Array | None  # the share of each group of rows, for the intercept
    share: Array  # of each block's slopes, for the other weights
    gaps: Array  # the penalty's height above its tangent
    shrinkage: Array  # the most that any slope was shrunk by, as a share of it
    tilts: Array | float  # as in `Certificate`


def _dual_point(problem: Problem, shards: Shards[LinearShard], params: Array) -> DualPoint:
    balance = _balance(problem, shards.sum(_group_sums)) if problem.model.constant else None
    return _tangent(problem, shards, params, shards.sum(_correlations, balance), balance)


def _balanced_point(
    problem: Problem, shards: Shards[LinearShard], params: Array, pulls: Array, point: DualPoint
) -> DualPoint:
    """`point`, which has no balance, if its slopes sum to zero as they are."""
    if not problem.model.constant:
        return point
    sizes = problem.by_block(shards.sum(_total_sizes)) * (problem.n_blocks / problem.n_outputs)
    if all_true(np.abs(pulls[:, -1]) <= ROUNDING * problem.model.constant * sizes):
        return point
    return _dual_point(problem, shards, params)


def _tangent(
    problem: Problem,
    shards: Shards[LinearShard],
    params: Array,
    pulls: Array,
    balance: Array | None,
) -> DualPoint:
    """For `pulls` = X' u, after the `balance`. It proves nothing unless the slopes sum to zero."""
    slopes = -pulls
    slopes[:, -1] = 0  # the intercept's
    (share, gaps), tilts = penalty_gap(problem, params, slopes), 0.0
    if problem.rounding_matters:
        errors = _rounding_errors(problem, shards)
        wanted = problem.penalty.nearest_subgradient(params, slopes)
        moved = np.clip(wanted, slopes - errors, slopes + errors)
        share, gaps = penalty_gap(problem, params, moved)
        tilts = np.abs(moved + pulls) + errors * (EPSILON / ROUNDING)  # a sum's usual rounding
    least = share if balance is None else share * balance.min(axis=0)
    return DualPoint(balance, share, gaps, 1 - least, tilts)


def _certificate(
    problem: Problem, shards: Shards[LinearShard], params: Array, point: DualPoint
) -> Certificate:
    losses, counted, gaps = shards.sum(_loss_gaps, params, point.balance, point.share)
    penalties = problem.by_block(problem.penalty.value(params))
    objective = losses + penalties
    # A gap below zero shows an error of that size, so it proves no more than one above zero.
    # A loss of several scores is a difference of terms of order 1, and has their rounding.
    rounding = EPSILON * (np.abs(objective) + problem.calculus.coupled * problem.n_outputs)
    gap = np.fmin(np.abs(gaps + point.gaps) + rounding, np.inf)  # NaN proves nothing
    return Certificate(objective, counted + penalties, gap, point.tilts)


def penalty_gap(problem: Problem, params: Array, slopes: Array) -> tuple[Array, Array]:
    """The largest share of these slopes that the penalty can have, and its gap at that share."""
    penalty, share = problem.penalty, np.ones(problem.n_blocks)
    nearest = slopes if problem.takes_any_slopes else penalty.nearest_slopes(slopes)
    if nearest is not slopes and (beyond := nearest != slopes).any():
        shares = np.divide(nearest, slopes, np.ones(slopes.shape), where=beyond)
        share = shares.reshape(problem.n_blocks, -1).min(axis=1)
        nearest = penalty.nearest_slopes(share[:, None] * slopes)
    return share, problem.by_block(penalty.conjugate_gap(params, nearest))


def _rounding_errors(problem: Problem, shards: Shards[LinearShard]) -> Array:
    """How far off each entry of X' u may be, from the sum and from the last digit of each cell."""
    scaler = problem.model.scaler
    magnitudes, total = shards.sum(_sizes)
    offsets = np.append(np.abs(scaler.centre * scaler.factor), 0)
    spreads = problem.by_block(total)[:, None]  # the same sum, with each cell one scale from zero
    return ROUNDING * (magnitudes + spreads) + EPSILON * total[:, None] * offsets


def _balance(problem: Problem, sums: Array) -> Array:
    """A share for each group of rows, such that each output's slopes sum to zero, as those of an
    intercept with no penalty must. `sums` has a row for each group and a column for each output."""
    if not problem.calculus.coupled:
        sizes = np.abs(sums)
        return sizes.min(axis=0) / (sizes + 1e-300)
    sizes, errors = np.abs(sums).sum(axis=0), sums.sum(axis=0)
    if not np.isfinite(sizes).all():
        return np.zeros(len(sums))
    if (np.abs(errors) <= ROUNDING * sizes.max()).all():
        return np.ones(len(sums))
    # The shares nearest to 1 for which shares @ sums = 0. Zero slopes balance if those do not.
    shares = np.maximum(1 - np.linalg.lstsq(sums.T, errors, rcond=1e-13)[0], 0)
    balanced = (np.abs(shares @ sums) <= ROUNDING * len(sums) * sizes.max()).all()
    return shares / max(shares.max(), 1) * balanced


# What follows runs beside each partition.


def _counted_at_zero(shard: LinearShard) -> Array:
    calculus = shard.calculus
    scores = np.zeros(shard.shape, order="F") if shard.offset is None else shard.offset
    return shard.total(
        lambda rows: calculus.counted(calculus.value(shard.targets[rows], scores[rows]))
    )


def _set_duals(shard: LinearShard, slopes: Array) -> int:
    nearest = shard.calculus.nearest_slopes
    shard.state.duals = shard.joined(lambda rows: nearest(shard.targets[rows], slopes[rows]))
    return 0


def _start_duals(shard: LinearShard, step: Array | None) -> int:
    """The solver's slopes, corrected by a step if there is one."""
    state = shard.state
    if step is None:
        return _set_duals(shard, state.slopes)
    state.duals = state.slopes
    return _correct_duals(shard, step)


def _correct_duals(shard: LinearShard, step: Array) -> int:
    assert shard.state.curvature is not None
    changes = shard.state.curvature.times(shard.forward(step))
    changes += shard.state.duals
    return _set_duals(shard, changes)


def _group_sums(shard: LinearShard) -> Array:
    """The weighted slopes of each group: the rows that pull an output up, and those that pull it
    down or, where outputs are coupled, the rows that pull each class up the most."""
    duals = shard.state.duals
    if not shard.calculus.coupled:
        return np.array([shard.weights @ clip(duals, high=0), shard.weights @ clip(duals, low=0)])
    shard.state.groups, k = duals.argmin(axis=1), duals.shape[1]
    return np.array([np.bincount(shard.state.groups, own * shard.weights, k) for own in duals.T]).T


def _balanced(shard: LinearShard, balance: Array | None, rows: slice) -> Array:
    duals = shard.state.duals[rows]
    if balance is None:
        return duals
    if shard.calculus.coupled:
        return duals * balance.take(shard.state.groups[rows])[:, None]
    return balance[0] * clip(duals, high=0) + balance[1] * clip(duals, low=0)


def _correlations(shard: LinearShard, balance: Array | None) -> Array:
    if balance is None:
        return shard.backward(shard.state.duals)
    return shard.backward(shard.joined(lambda rows: _balanced(shard, balance, rows)))


def _total_sizes(shard: LinearShard) -> Array:
    return shard.total(lambda rows: np.abs(shard.state.duals[rows]))


def _sizes(shard: LinearShard) -> tuple[Array, Array]:
    sizes = np.abs(shard.state.duals) * shard.weights[:, None]
    return shard.features.design.magnitudes(sizes), sizes.sum(axis=0)


def _loss_gaps(shard: LinearShard, params: Array, balance: Array | None, share: Array) -> Array:
    """The loss, the part of it that counts for `tol`, and its gap, from scores computed afresh."""
    calculus, scores = shard.calculus, shard.scores(params)

    def terms(rows: slice) -> Array:
        duals = share * _balanced(shard, balance, rows)
        values, gaps = calculus.conjugate_gap(shard.targets[rows], scores[rows], duals)
        return np.array([values, calculus.counted(values), gaps])

    return shard.total(terms)
