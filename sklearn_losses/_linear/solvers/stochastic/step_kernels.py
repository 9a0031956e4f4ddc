"""The formulas of one row's step, for every compiled row loop.

The step is implicit (Toulis and Airoldi, 2017): it follows the slope at the scores where it ends,
so no rate can make it overshoot. A step of size `step` along a row x moves that row's scores by
-reach * slopes, where reach = step * |x|^2. So its slopes solve

    slopes = loss'(scores - reach * slopes)

which makes them those of the loss's Moreau envelope. The loss enters as data, so code is compiled
for three kinds of loss, and not for each loss.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...._simd import helper, strict_helper
from ...._typing import Array

SOFTMAX, MAXIMUM, GIVEN, PARABOLA = range(4)


class RowLoss(NamedTuple):
    """Two of the first three fields are None, and a kernel is compiled without their code.

    With `ramps` or a `table`, the loss is of a margin, with signs for targets, or a `residual`.
    Otherwise the `rule` says what a row's targets are:

    ========  ================================================================
    SOFTMAX   the t of slopes softmax(scores) - t
    MAXIMUM   the t, and then the m, of a loss max(scores + m) - t . scores
    GIVEN     the slopes themselves
    PARABOLA  the a, and then the b, of slopes a + b * scores
    ========  ================================================================
    """

    ramps: Array | None = None  # a row for each `Ramp`
    table: Array | None = None  # a row for each knot: the argument, and the slope there
    rule: int | None = None
    residual: bool = False


class Prox(NamedTuple):
    """The penalty on each column. `lower` and `upper` are read only if it is `bounded`."""

    l2: Array
    l1: Array
    bounded: bool
    lower: Array
    upper: Array


@helper
def prox_of_column(prox: Prox, j: int, step: float) -> tuple[float, float, float, float]:
    """The threshold, factor and bounds of a proximal step of this size. The least threshold flushes
    weights that would become denormal, and so slow."""
    lower, upper = (prox.lower[j], prox.upper[j]) if prox.bounded else (-np.inf, np.inf)
    return step * prox.l1[j] + 1e-30, 1 / (1 + step * prox.l2[j]), lower, upper


@strict_helper
def prox_step(weight: float, column: tuple[float, float, float, float]) -> float:
    """L1's soft threshold, then L2's shrinkage, then the bounds."""
    threshold, factor, lower, upper = column
    return _clip((weight - _clip(weight, -threshold, threshold)) * factor, lower, upper)


@helper
def _clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@helper
def _ramp(ramps: Array, j: int, reach: float) -> tuple[float, float, float, float]:
    """Ramp j of `Ramps.envelope`: where its slope is zero, its curvature, and its slope's range."""
    position, compliance, low, high = ramps[j, 0], ramps[j, 1], ramps[j, 2], ramps[j, 3]
    return position + reach * ramps[j, 4], 1 / (compliance + reach + 1e-300), low, high


@strict_helper
def _ramp_slope(ramp: tuple[float, float, float, float], argument: float) -> float:
    position, curvature, low, high = ramp
    return _clip((argument - position) * curvature, low, high)


@helper
def _passed(table: Array, knot: Any, argument: float, reach: float) -> Any:
    return np.uintp(table[knot, 0] + reach * table[knot, 1] <= argument)


@helper
def _table_slope(table: Array, argument: float, reach: float) -> float:
    """The slope at the p that solves p + reach * slope(p) = argument."""
    one = np.uintp(1)  # unsigned indices spare Numba its check for negative ones
    low, span = np.uintp(0), np.uintp(len(table) - 1)
    while span > 7:  # a search by eighths, whose seven comparisons run side by side
        eighth, passed = span >> np.uintp(3), np.uintp(0)
        for j in range(1, 8):
            passed += _passed(table, low + np.uintp(j) * eighth, argument, reach)
        low += eighth * passed
        span -= np.uintp(7) * eighth
    while span > 1:
        half = span >> one
        low += half * _passed(table, low + half, argument, reach)
        span -= half
    rise = table[low + one, 1] - table[low, 1]
    run = table[low + one, 0] - table[low, 0] + reach * rise
    # From the end with the smaller slope: under a weak penalty, a tiny one needs all its digits.
    low += np.uintp(abs(table[low + one, 1]) < abs(table[low, 1]))
    slope = table[low, 1]
    return slope + rise * (argument - table[low, 0] - reach * slope) / run if run > 0 else slope


@strict_helper
def _argument(residual: bool, target: float, score: float) -> tuple[float, float]:
    """The margin or the residual, and its derivative in the score."""
    return (target - score, -1.0) if residual else (target * score, target)


@helper
def _slope(ramps: Array | None, table: Array | None, argument: float, reach: float) -> float:
    slope = 0.0
    if ramps is not None:
        for j in range(len(ramps)):
            slope += _ramp_slope(_ramp(ramps, j, reach), argument)
    if table is not None:
        slope = _table_slope(table, argument, reach)
    return slope


@helper
def scalar_slope(loss: RowLoss, target: float, score: float, reach: float) -> float:
    """The slope in the score that a step follows, for a loss of a margin or a residual."""
    argument, sign = _argument(loss.residual, target, score)
    return sign * _slope(loss.ramps, loss.table, argument, reach)


@helper
def _softmax_step(t: Array, scores: Array, reach: float, old: Array, change: Array) -> None:
    """One step of Newton's method on the implicit equation, along softmax(scores) - t - old."""
    top, total = scores[0], 0.0
    for k in range(len(change)):
        top = scores[k] if scores[k] > top else top
    for k in range(len(change)):
        change[k] = np.exp(scores[k] - top) if scores[k] > top - 30 else 0.0  # else under 1e-13
        total += change[k]
    mean, square, length, largest = 0.0, 0.0, 1e-300, 0.0
    for k in range(len(change)):
        probability = change[k] / total
        direction = change[k] = probability - t[k] - old[k]
        mean += probability * direction
        square += probability * direction * direction
        length += direction * direction
        largest = abs(direction) if abs(direction) > largest else largest
    # Where a confident row is wrong the curvature is near zero, but grows along the step.
    curvature = (square - mean * mean) / length
    damping = 1 + reach * (curvature if curvature > largest / 2 else largest / 2)
    for k in range(len(change)):
        change[k] /= damping


@helper
def _simplex_level(point: Array, t: Array) -> float:
    """The level at which max(point - level, -t) sums to zero, so that t plus that is on the
    simplex (Michelot, 1986). t is kept apart, as it would round away a tiny slope."""
    level, count = -np.inf, len(point) + 1
    for k in range(len(point)):  # no probability exceeds 1, which bounds the level from below
        least = point[k] if t[k] == 1 else point[k] + t[k] - 1
        level = least if least > level else level
    while True:
        total, above = 0.0, 0
        for k in range(len(point)):
            if point[k] - level > -t[k]:
                total, above = total + point[k], above + 1
            else:
                total -= t[k]
        if not 0 < above < count:
            return level
        level, count = total / above, above


@helper
def _maximum_step(targets: Array, scores: Array, reach: float, old: Array, change: Array) -> None:
    """The slopes plus t are the projection of (scores + m) / reach + old + t on the simplex."""
    n, top, inverse = len(change), -np.inf, 1 / (reach + 1e-100)
    for k in range(n):
        change[k] = (scores[k] + targets[n + k]) * inverse + old[k]
        top = change[k] if change[k] > top else top
    for k in range(n):
        change[k] -= top
    level = _simplex_level(change, targets)
    for k in range(n):
        slope = change[k] - level
        change[k] = (slope if slope > -targets[k] else -targets[k]) - old[k]


@helper
def _rule_step(
    rule: int, targets: Array, scores: Array, reach: float, old: Array, change: Array
) -> None:
    n = len(change)
    if rule == SOFTMAX:
        _softmax_step(targets, scores, reach, old, change)
    elif rule == MAXIMUM:
        _maximum_step(targets, scores, reach, old, change)
    elif rule == GIVEN:
        for k in range(n):
            change[k] = targets[k]
    else:
        for k in range(n):
            change[k] = (targets[k] + targets[n + k] * scores[k]) / (1 + reach * targets[n + k])


@strict_helper
def row_step(
    ramps: Array | None, table: Array | None, rule: int | None, residual: bool, targets: Array,
    scores: Array, reach: float, old: Array, change: Array,
) -> None:  # fmt: skip
    """Solve old + change = loss'(scores - reach * change) for one row's `change`.

    A `RowLoss` comes field by field, as Numba drops the code for a None only if it is an argument.
    In dual ascent `old` holds the slopes that the row left last time. In SGD it is zero, and only
    SGD has the rules GIVEN and PARABOLA.
    """
    if ramps is not None:
        for k in range(len(change)):
            change[k] = -old[k]
        for j in range(len(ramps)):
            ramp = _ramp(ramps, j, reach)
            for k in range(len(change)):  # innermost, where it is vectorised
                argument, sign = _argument(residual, targets[k], scores[k] + reach * old[k])
                change[k] += sign * _ramp_slope(ramp, argument)
    if table is not None:
        for k in range(len(change)):
            argument, sign = _argument(residual, targets[k], scores[k] + reach * old[k])
            change[k] = sign * _table_slope(table, argument, reach) - old[k]
    if rule is not None:
        _rule_step(rule, targets, scores, reach, old, change)


@helper
def beyond_rounding(change: float, reach: float) -> float:
    """A change of slope, or zero if it is only rounding, in itself and in the score it moves."""
    return change if abs(change) * (1 + reach) > 1e-12 else 0.0
