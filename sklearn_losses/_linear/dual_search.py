"""The search for slopes that give a small duality gap. A fault here can only delay a proof.

A solver's own slopes u give a useless bound where the penalty is weak beside a column's scale: the
gap then divides a tiny error in X' u by a tinier strength. The slopes that a Newton step predicts,

    u + curvature * (X @ step),     where  (X' curvature X + penalty's curvature) step = -residual,

have no residual in X' u + v = 0, with v the penalty's slopes. Those that leave the loss's range are
moved back, and the residual which that brings is removed in the same way (iterative refinement).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._arrays import all_true
from .._data.samples import Shards
from .._typing import Array
from .certificate import Certificate, Tolerance, duality_gap, penalty_tangent
from .conjugate_gradients import IterativeSystem
from .duals import Duals, OtherRows
from .elimination import EliminatedSystem
from .newton_system import NewtonSystem
from .problem import Problem
from .shard import LinearShard

CORRECTIONS = 6  # of the slopes in one attempt; each costs two passes or more over X


class Correction(NamedTuple):
    """What it takes to improve on a solver's slopes: its last Newton system, whose rows' curvature
    the shards hold, and the `residual` of X' u + v = 0 at the penalty's own `slopes` v."""

    system: NewtonSystem | IterativeSystem | EliminatedSystem
    slopes: Array
    residual: Array
    values: Array  # the objective, roughly
    others: OtherRows | None = None  # if the shards hold only a sample


def certify(
    problem: Problem,
    shards: Shards[LinearShard],
    params: Array,
    tolerance: Tolerance,
    correction: Correction | None = None,
) -> Certificate:
    """The least gap found at `params`, from the `state.slopes` that the shards hold."""
    if correction is None:
        best = duality_gap(problem, params, Duals.suggested(problem, shards).balanced())
    else:
        best = _best_corrected(problem, shards, params, tolerance, correction)
    # Where the rows are fitted all but exactly, the slopes are mostly rounding. Slopes of zero then
    # prove more: that no objective is below the loss's least value.
    exact = (np.abs(best.objective) <= tolerance.allowed(best.counted)) & ~tolerance.met(best)
    if exact.any() and not (correction and correction.others):
        return _lower(best, duality_gap(problem, params, Duals.zero(problem, shards)))
    return best


def _best_corrected(
    problem: Problem,
    shards: Shards[LinearShard],
    params: Array,
    tolerance: Tolerance,
    correction: Correction,
) -> Certificate:
    negligible, best = tolerance.allowed(correction.values) / 4, None
    for duals in _corrected(problem, shards, correction):
        # The rows' part of the gap costs two passes, so wait until the penalty's part is small.
        tangent, judged = penalty_tangent(problem, params, duals), False
        if all_true((tangent.gap <= negligible) & (1 - tangent.share <= tolerance.tol / 4)):
            best, judged = _lower(best, duality_gap(problem, params, duals)), True
            excess = best.gap - tolerance.allowed(best.counted)
            if all_true(excess <= 0):
                break
            removable = _removable(params, duals, best.objective)
            if all_true((excess <= 0) | ((excess > removable) & (excess < np.inf))):
                break
    if best is not None and judged:
        return best
    return _lower(best, duality_gap(problem, params, duals))


def _corrected(
    problem: Problem, shards: Shards[LinearShard], correction: Correction
) -> Iterator[Duals]:
    """Ever better slopes, for as long as each step removes most of the residual that is left."""
    system, slopes, residual, _, others = correction
    step, size = -system.solve(residual), np.full(1, np.inf)
    yield (duals := Duals.suggested(problem, shards, step, others))
    for _ in range(CORRECTIONS - 1):
        slopes = problem.penalty.nearest_slopes(slopes + system.stiffness * step)
        residual = slopes + duals.correlations
        step = -system.solve(residual)
        before, size = size, -problem.dot(step, residual)  # residual' inv(Hessian) residual
        if not (size < before / 4).any():
            return
        yield (duals := duals.corrected(step))


def _removable(params: Array, duals: Duals, objective: Array) -> Array:
    """About how much of the gap more corrections could take away: the penalty's part, and what
    shrinking the slopes has cost. That is of second order if the loss is curved throughout."""
    problem, feasible = duals.problem, duals.feasible
    share, gap, _ = penalty_tangent(problem, params, feasible)
    if feasible.balance is not None:
        share = share * feasible.balance.min(axis=0)
    order = 1 if problem.calculus.goes_flat or problem.calculus.piecewise else 2
    return gap + (1 - share) ** order * np.abs(objective)


def _lower(first: Certificate | None, second: Certificate) -> Certificate:
    if first is None:
        return second
    gap, tilts = np.minimum(first.gap, second.gap), np.fmax(first.tilts, second.tilts)
    return second._replace(gap=gap, tilts=tilts)
