"""The compiled row loop of linear SGD and dual coordinate ascent.

Each row takes a proximal step: its slope is the one at the scores after the step, so no rate can
make it overshoot. The loss enters as a table of slopes, so nothing here is compiled per loss.
With `duals`, a row first takes back the slope it left last time, and that is SDCA (Shalev-Shwartz
and Zhang, 2013). Arguments that are None are compiled away.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._runtime import kernel
from ...._simd import add_scaled, dot, helper, prefetch
from ...._typing import Array

# What `targets` holds: signs; real values; the t of a slope softmax(scores) - t; the t and the
# offsets of a loss max(scores + offsets) - t * scores, side by side; the slopes themselves; the a
# and b of slopes a + b * scores, side by side.
MARGIN, RESIDUAL, SOFTMAX, MAXIMUM, GIVEN, PARABOLA = range(6)
# Dual ascent steps as if a row were this many times shorter. Below 2 every step still gains, and as
# in successive over-relaxation the ascent takes fewer sweeps: a quarter fewer on text.
OVER_RELAXATION = 1.4
AHEAD = 4  # rows between a prefetch and its use
# What dual ascent keeps of a sparse row, in one cache line: where its entries begin and end, its
# step, and for one output its target, offset, slope, last score and squared length, once known.
RECORD = 8
FIRST, LAST, STEP, TARGET, OFFSET, DUAL, SCORE, LENGTH = range(RECORD)
LEAST_CHANGE = 1e-12  # of a slope or a score: any less is rounding


@helper
def _passed(table: Array, knot: Any, point: float, reach: float) -> Any:
    return np.uintp(table[knot, 0] + reach * table[knot, 1] <= point)


@helper
def _table_slope(table: Array, point: float, reach: float) -> float:
    """The slope at the p that solves p + reach * slope(p) = point."""
    one = np.uintp(1)  # unsigned indices spare Numba its check for negative ones
    low, span = np.uintp(0), np.uintp(len(table) - 1)
    while span > 3:  # the three comparisons of a round run side by side
        quarter = span >> np.uintp(2)
        first, second, third = low + quarter, low + quarter + quarter, low + np.uintp(3) * quarter
        passed = _passed(table, first, point, reach) + _passed(table, second, point, reach)
        low += quarter * (passed + _passed(table, third, point, reach))
        span -= np.uintp(3) * quarter
    while span > 1:
        half = span >> one
        low += half * _passed(table, low + half, point, reach)
        span -= half
    rise = table[low + one, 1] - table[low, 1]
    run = table[low + one, 0] - table[low, 0] + reach * rise
    # From the end with the smaller slope: under a weak penalty, a tiny one needs all its digits.
    low += np.uintp(abs(table[low + one, 1]) < abs(table[low, 1]))
    slope = table[low, 1]
    return slope + rise * (point - table[low, 0] - reach * slope) / run if run > 0 else slope


@helper
def _scalar_slope(rule: int, table: Array, target: float, score: float, reach: float) -> float:
    """`_table_slope` of a margin or a residual, as a slope in the score."""
    sign, origin = (target, 0.0) if rule == MARGIN else (-1.0, target)
    return sign * _table_slope(table, origin + sign * score, reach)


@helper
def _slopes(
    rule: int,
    table: Array,
    i: int,
    reach: float,
    targets: Array,
    scores: Array,
    old: Array,
    out: Array,
) -> None:
    """How much row i's slopes exceed `old`, after a step that moves scores by -reach * that."""
    if rule == GIVEN:
        for k in range(len(out)):
            out[k] = targets[i, k]
    elif rule == PARABOLA:
        for k in range(len(out)):
            curvature = targets[i, len(out) + k]
            out[k] = (targets[i, k] + curvature * scores[i, k]) / (1 + reach * curvature)
    elif rule == MAXIMUM:
        # The slope plus t is a projection on the simplex, whose level rises to its place. t is
        # kept apart, as it would round away a tiny slope.
        top, level, count, inverse = -np.inf, -np.inf, len(out) + 1, 1 / (reach + 1e-100)
        for k in range(len(out)):
            out[k] = (scores[i, k] + targets[i, len(out) + k]) * inverse + old[k]
            top = out[k] if out[k] > top else top
        for k in range(len(out)):
            out[k] -= top
            least = out[k] if targets[i, k] == 1 else out[k] + targets[i, k] - 1
            level = least if least > level else level
        while True:
            total, above = 0.0, 0
            for k in range(len(out)):
                if out[k] - level > -targets[i, k]:
                    total, above = total + out[k], above + 1
                else:
                    total -= targets[i, k]
            if not 0 < above < count:
                break
            level, count = total / above, above
        for k in range(len(out)):
            slope = out[k] - level
            out[k] = (slope if slope > -targets[i, k] else -targets[i, k]) - old[k]
    elif rule == SOFTMAX:
        top, total, mean, square, length, largest = scores[i, 0], 0.0, 0.0, 0.0, 1e-300, 0.0
        for k in range(len(out)):
            top = scores[i, k] if scores[i, k] > top else top
        for k in range(len(out)):
            out[k] = np.exp(scores[i, k] - top) if scores[i, k] > top - 30 else 0.0
            total += out[k]
        for k in range(len(out)):
            probability = out[k] / total
            change = out[k] = probability - targets[i, k] - old[k]
            mean += probability * change
            square += probability * change * change
            length += change * change
            largest = abs(change) if abs(change) > largest else largest
        # One Newton step on the implicit equation, bounded where the curvature is about to grow.
        curvature = (square - mean * mean) / length
        damping = 1 + reach * (curvature if curvature > largest / 2 else largest / 2)
        for k in range(len(out)):
            out[k] /= damping
    else:
        for k in range(len(out)):
            score = scores[i, k] + reach * old[k]
            out[k] = _scalar_slope(rule, table, targets[i, k], score, reach) - old[k]


@helper
def _matters(change: float, reach: float) -> bool:
    """Whether a change of slope is more than rounding, in itself or in the score that it moves."""
    return abs(change) * (1 + reach) > LEAST_CHANGE


@helper
def _shrunk(weight: float, threshold: float) -> float:
    """The proximal step of L1. It also flushes weights that would become denormal."""
    threshold += 1e-30
    below = weight if weight < threshold else threshold
    return weight - (below if below > -threshold else -threshold)


@kernel
def sweep_dense(
    X: Array, rows: Array, steps: Array, rule: int, table: Array, targets: Array, scores: Array,
    duals: Array | None, params: Array, constant: float, scaling: Array, penalty: Array | None,
    chosen: Array | None, order: Array,
) -> None:  # fmt: skip
    """Step `params` (k, d + 1) on `rows[order]`, and add to `scores` what each one met.

    `scaling` holds the centres and factors of the columns, `penalty` their L2 and L1 strengths
    and, in a fourth and fifth row if there are any, their bounds. If only some outputs are `chosen`
    for each row, its targets, scores and duals are theirs.
    """
    n_outputs, d = scores.shape[1], X.shape[1]
    flat, work = params.reshape(params.size), np.zeros((2, n_outputs))
    old, change, row = work[0], work[1], np.zeros((1, d + 1))[0]
    row[d], pending = constant, 0.0
    for visit in range(len(order)):
        if visit + AHEAD < len(order):
            later = order[visit + AHEAD]
            for j in range(0, d + 7 if d < 128 else 128, 8):
                prefetch(X, rows[later] * d + j)
            if chosen is not None and duals is not None:
                for j in range(later * n_outputs, (later + 1) * n_outputs, 8):
                    prefetch(chosen, j)
                    prefetch(duals, j)
                    prefetch(targets, 2 * j)
                    prefetch(targets, 2 * j + 8)
        i = order[visit]
        source = rows[i]
        for j in range(d):
            row[j] = (X[source, j] - scaling[0, j]) * scaling[1, j]
        length = dot(row, 0, row, d + 1)
        for k in range(n_outputs):
            output = k if chosen is None else chosen[i, k]
            scores[i, k] += dot(flat, output * (d + 1), row, d + 1)
            if duals is not None:
                old[k] = duals[i, k]
        reach = steps[i] * length
        if duals is not None and rule != SOFTMAX:  # whose step is not exact
            reach /= OVER_RELAXATION
        _slopes(rule, table, i, reach, targets, scores, old, change)
        for k in range(n_outputs):
            if _matters(change[k], reach):
                output = k if chosen is None else chosen[i, k]
                add_scaled(params, output * (d + 1), -steps[i] * change[k], row, 0, d + 1)
                if duals is not None:
                    duals[i, k] += change[k]
        if penalty is not None:
            pending += steps[i]
            if visit % 32 == 31 or visit == len(order) - 1:
                for j in range(d):
                    row[j] = 1 / (1 + pending * penalty[0, j])
                for k in range(n_outputs):
                    for j in range(d):
                        params[k, j] = _shrunk(params[k, j], pending * penalty[1, j]) * row[j]
                    for j in range(d if len(penalty) > 3 else 0):
                        params[k, j] = min(max(params[k, j], penalty[3, j]), penalty[4, j])
                pending = 0.0


@helper
def _settle(flat: Array, penalty: Array, pending: float, lag: Array, lean: Array) -> None:
    """Fold the lag into the weights, apply the penalty that is pending, and renew `lean`."""
    l2, l1, centre, n = penalty[0], penalty[1], penalty[2], len(lag)
    bounded = len(penalty) > 3
    if n == 1:  # vectorised along the columns; below, along the outputs
        behind = lag[0]
        for j in range(len(l2)):
            flat[j] = _shrunk(flat[j] + behind * centre[j], pending * l1[j]) / (1 + pending * l2[j])
        for j in range(len(l2) if bounded else 0):
            flat[j] = min(max(flat[j], penalty[3, j]), penalty[4, j])
        lean[0], lag[0] = dot(flat, 0, centre, len(centre)), 0.0
        return
    for k in range(n):
        lean[k] = 0.0
    for j in range(len(l2)):
        add_scaled(flat, j * n, centre[j], lag, 0, n)
        if l1[j]:
            for k in range(j * n, j * n + n):
                flat[k] = _shrunk(flat[k], pending * l1[j])
        add_scaled(flat, j * n, 1 / (1 + pending * l2[j]) - 1, flat, j * n, n)
        for k in range(j * n, j * n + n if bounded else 0):
            flat[k] = min(max(flat[k], penalty[3, j]), penalty[4, j])
        add_scaled(lean, 0, centre[j], flat, j * n, n)
    for k in range(n):
        lag[k] = 0.0


@kernel
def sweep_sparse(
    values: Array, columns: Array, starts: Array, pull: float, rows: Array, steps: Array,
    rule: int, table: Array, targets: Array, scores: Array, duals: Array | None, params: Array,
    constant: float, overlaps: Any, penalty: Array | None,
) -> None:  # fmt: skip
    """`sweep_dense` for CSR rows that are already scaled, with `params` as (d + 1, k). The
    intercept counts `constant` times in a score, and moves as if its column held `pull`.

    The third row of `penalty` holds the scaled centre c, and `overlaps` each row's product with
    it. Centring would touch every weight, so the true weights are `params + lag * c`, and `lean`
    is their product with c. The penalty is applied, and the lag folded in, once the rows have
    cost as much as that and enough of it is pending to matter.
    """
    d, n_outputs = len(params) - 1, params.shape[1]
    flat, work = params.reshape(params.size), np.zeros((5, n_outputs))
    old, change, sums, lag, lean = work[0], work[1], work[2], work[3], work[4]
    pending, seen, spread, overlap, stiffness = 0.0, 0, 0.0, 0.0, 0.0
    if penalty is not None:
        for j in range(d):
            spread += penalty[2, j] * penalty[2, j]
            stiffness += (penalty[0, j] + penalty[1, j]) / d
        stiffness += 1e100 * (len(penalty) > 3)  # a bound always matters
        _settle(flat, penalty, 0.0, lag, lean)
    for i in range(len(rows)):
        if i + AHEAD < len(rows):
            prefetch(starts, rows[i + AHEAD])
            ahead = np.intp(starts[rows[i + 2]])
            for j in range(ahead, min(np.intp(starts[rows[i + 2] + 1]), ahead + 256), 16):
                prefetch(values, j)
                prefetch(values, j + 8)
                prefetch(columns, j)
        first, last = starts[rows[i]], starts[rows[i] + 1]
        entries, where = values[first:last], columns[first:last]
        length, score = 0.0, 0.0
        for e in range(len(where)):
            value = np.float64(entries[e])
            length += value * value
            if n_outputs == 1:
                score += value * flat[where[e]]
        if penalty is not None:
            overlap = overlaps[rows[i]]
        for k in range(n_outputs):
            sums[k] = score + constant * params[d, k] + lag[k] * overlap - lean[k]
        if n_outputs > 1:
            for e in range(len(where)):
                at = np.intp(where[e]) * n_outputs
                add_scaled(sums, 0, np.float64(entries[e]), flat, at, n_outputs)
        for k in range(n_outputs):
            scores[i, k] += sums[k]
            if duals is not None:
                old[k] = duals[i, k]
        reach = steps[i] * (abs(length - 2 * overlap + spread) + constant * pull)
        if duals is not None and rule != SOFTMAX:
            reach /= OVER_RELAXATION
        _slopes(rule, table, i, reach, targets, scores, old, change)

        moving, last_moving = 0, 0
        for k in range(n_outputs):
            change[k] = change[k] if _matters(change[k], reach) else 0.0
            if change[k] != 0:
                moving, last_moving = moving + 1, k
            if duals is not None:
                duals[i, k] += change[k]
            change[k] *= steps[i]
            params[d, k] -= change[k] * pull
            lag[k] += change[k]
            lean[k] -= change[k] * (overlap - spread)
        if moving > 1:
            for e in range(len(where)):
                at = np.intp(where[e]) * n_outputs
                add_scaled(flat, at, -np.float64(entries[e]), change, 0, n_outputs)
        elif moving:
            move = change[last_moving]
            for e in range(len(where)):
                params[where[e], last_moving] -= move * entries[e]

        if penalty is not None:
            pending, seen = pending + steps[i], seen + len(where) + 8
            if (seen > 4 * d and pending * stiffness > 0.04) or i == len(rows) - 1:
                # As much again is paid ahead, so that the weights are right on average.
                ahead_by = min(pending, steps[i + 1 :].sum() / 2) if pending > 0 else 0.0
                pending = max(pending, 0.0) + ahead_by
                _settle(flat, penalty, pending, lag, lean)
                pending, seen = -ahead_by, 0


@helper
def entries_of(values: Array, columns: Array, records: Array, order: Array, i: int) -> Any:
    """Where the entries of the i-th row in this order begin and end. It prefetches later rows."""
    if i + 2 * AHEAD < len(order):
        prefetch(records, order[i + 2 * AHEAD] * RECORD)
        later = np.uintp(order[i + AHEAD])
        first, last = np.intp(records[later, FIRST]), np.intp(records[later, LAST])
        for j in range(first, first + 32, 8):  # most short rows end here, with no branch to miss
            prefetch(values, j)
            prefetch(columns, j)
        for j in range(first + 32, min(last + 8, first + 256), 8):
            prefetch(values, j)
            prefetch(columns, j)
    row = np.uintp(order[i])
    return np.uintp(records[row, FIRST]), np.uintp(records[row, LAST])


@helper
def _ramp_slope(ramps: Array, point: float, reach: float) -> float:
    """`_table_slope` with no search, as `Ramps.envelope` has it."""
    slope = 0.0
    for j in range(len(ramps)):
        climb = (point - ramps[j, 0] - reach * ramps[j, 4]) * (1 / (ramps[j, 1] + reach + 1e-300))
        slope += min(max(climb, ramps[j, 2]), ramps[j, 3])
    return slope


@kernel
def ascend_sparse(
    values: Array, columns: Array, records: Array, order: Array, rule: int, table: Array,
    ramps: Array, weights: Array, constant: float, pull: float, changes: Array,
) -> None:  # fmt: skip
    """`sweep_sparse` for dual ascent on one output, in half the time on short rows. It takes the
    loss's `ramps` if it has any. Each visit's step * (change of the slope)^2 goes to `changes`."""
    one, bias = np.uintp(1), weights[-1]
    for i in range(len(order)):
        first, last = entries_of(values, columns, records, order, i)
        row, even, odd, e = np.uintp(order[i]), 0.0, 0.0, first
        while e + one < last:  # by hand, since a vectorised gather is slower
            even += values[e] * weights[columns[e]]
            odd += values[e + one] * weights[columns[e + one]]
            e += one + one
        if first < last:
            even += values[last - one] * weights[columns[last - one]] * (e < last)
        length = records[row, LENGTH]
        if length == 0:
            for e in range(first, last):
                length += np.float64(values[e]) ** 2
            records[row, LENGTH] = length
        score = records[row, SCORE] = even + odd + records[row, OFFSET] + constant * bias
        step, target, old = records[row, STEP], records[row, TARGET], records[row, DUAL]
        reach = step * (length + constant * pull) / OVER_RELAXATION
        sign, origin = (target, 0.0) if rule == MARGIN else (-1.0, target)
        point = origin + sign * (score + reach * old)
        new = _ramp_slope(ramps, point, reach) if len(ramps) else _table_slope(table, point, reach)
        change = sign * new - old
        if _matters(change, reach):
            records[row, DUAL], move = old + change, change * step
            changes[i] = move * change
            bias -= move * pull
            for e in range(first, last):
                weights[columns[e]] -= move * values[e]
    weights[-1] = bias
