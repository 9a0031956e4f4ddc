"""Row loops with a class in each lane of a SIMD vector: SGD on short dense rows, and dual ascent on
sparse ones.

The steps are those of `row_kernels`. On a short row, its loops spend their time on starting once
for each class, and on branches that no CPU can foresee. Here there are neither.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...._runtime import kernel
from ...._simd import (
    LANES,
    Vector,
    helper,
    if_below,
    lane_max,
    lane_sum,
    load,
    prefetch,
    store,
    vectors,
)
from ...._typing import Array
from .row_kernels import AHEAD, LEAST_CHANGE, OVER_RELAXATION, STEP, entries_of

GROUP = 32  # rows that are fetched together, and after which the penalty is applied
LEAST_LOG = -30.0  # a class this far behind the likeliest has probability 0
SPARE_SCORE = -1e100  # of a lane that holds no class


@helper
def _ramps_envelope(ramps: Array, points: Vector, smoothing: float) -> tuple[Vector, Vector]:
    """`Ramps.envelope`, less the loss's least value."""
    values = slopes = points * 0.0
    for j in range(len(ramps)):
        distances, give = points - (ramps[j, 0] + smoothing * ramps[j, 4]), ramps[j, 1] + smoothing
        climbs = _clip(distances * (1 / (give + 1e-200)), ramps[j, 2], ramps[j, 3])
        values, slopes = values + climbs * (distances - climbs * (give / 2)), slopes + climbs
    return values, slopes


@helper
def _exp(logs: Vector) -> Vector:
    """exp(x / 256)^256, by Taylor's series to degree 6, for x <= 0. Its error is below 1e-13."""
    x = logs * (1 / 256)
    result = x * (1 / 720)
    for coefficient in 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0:
        result = (result + coefficient) * x
    result = result + 1.0
    for _ in range(8):
        result = result * result
    return if_below(logs, LEAST_LOG, 0.0, result)


@helper
def _softmax_slopes(scores: Array, targets: Array, at: int, reach: float) -> tuple[float, float]:
    """Replace the vectors of one row's `scores` by softmax(scores) - targets[at:].

    Returns the share of that which is a step, and log(sum(exp(scores))). The step is one of
    Newton's on the implicit equation, bounded where the curvature is about to grow.
    """
    top, total = -np.inf, 0.0
    for b in range(len(scores)):
        top = max(top, lane_max(load(scores, b)))
    for b in range(len(scores)):
        odds = _exp(load(scores, b) - top)
        total += lane_sum(odds)
        store(scores, b, odds)
    mean, square, length, least = 0.0, 0.0, 1e-300, 0.0
    for b in range(len(scores)):
        probabilities = load(scores, b) * (1 / total)
        slopes = probabilities - load(targets, at + b)
        mean += lane_sum(probabilities * slopes)
        square += lane_sum(probabilities * slopes * slopes)
        length += lane_sum(slopes * slopes)
        least = max(least, lane_max(if_below(slopes, 0.0, slopes * -1.0, slopes)) / 2)
        store(scores, b, slopes)
    return 1 / (1 + reach * max((square - mean * mean) / length, least)), top + np.log(total)


@helper
def _penalise(weights: Array, penalty: Array, step: float) -> None:
    """The proximal step of L1, L2 and the bounds. It also flushes what would become denormal."""
    for j in range(penalty.shape[1]):
        weight, threshold = load(weights, j), step * penalty[1, j] + 1e-30
        weight = weight - _clip(weight, -threshold, threshold)
        weight = weight * (1 / (1 + step * penalty[0, j]))
        if len(penalty) > 3:
            weight = _clip(weight, penalty[3, j], penalty[4, j])
        store(weights, j, weight)


@helper
def _clip(values: Vector, low: float, high: float) -> Vector:
    return if_below(values, low, low, if_below(values, high, values, high))


@kernel
def sweep_lanes(
    X: Array, rows: Array, steps: Array, ramps: Array | None, targets: Array, scores: Array,
    params: Array, constant: float, scaling: Array, penalty: Array,
) -> None:  # fmt: skip
    """`sweep_dense` for a margin loss made of `ramps`, or with none for the softmax."""
    n_outputs, d = len(params), X.shape[1]
    weights, inputs = vectors(d + 1), np.zeros((GROUP, d + 1))
    wanted, offsets, met, slopes = vectors(GROUP), vectors(GROUP), vectors(GROUP), vectors(1)
    for k in range(n_outputs):
        for j in range(d + 1):
            weights[j, k] = params[k, j]
    # A spare lane has no slope: its sign is zero, and its score is far behind.
    for i in range(GROUP):
        inputs[i, d] = constant
        for k in range(n_outputs, LANES):
            offsets[i, k] = SPARE_SCORE
    for start in range(0, len(rows), GROUP):
        count, pending = min(GROUP, len(rows) - start), 0.0
        for i in range(count):
            source, at = np.uintp(rows[start + i]), np.uintp(start + i)
            for j in range(d):
                inputs[i, j] = (X[source, j] - scaling[0, j]) * scaling[1, j]
            for k in range(n_outputs):
                wanted[i, k], offsets[i, k] = targets[at, k], scores[at, k]
        for i in range(count):
            if start + GROUP + i < len(rows):  # the next group's rows arrive meanwhile
                for j in range(0, d + 7, 8):
                    prefetch(X, rows[start + GROUP + i] * d + j)
            step, score, length = steps[start + i], load(offsets, i), 0.0
            for j in range(d + 1):
                score = score + load(weights, j) * inputs[i, j]
                length += inputs[i, j] * inputs[i, j]
            store(met, i, score)
            if ramps is None:
                store(slopes, 0, score)
                share = _softmax_slopes(slopes, wanted, i, step * length)[0]
                move = load(slopes, 0) * (share * step)
            else:
                signs = load(wanted, i)
                move = signs * step * _ramps_envelope(ramps, signs * score, step * length)[1]
            for j in range(d + 1):
                store(weights, j, load(weights, j) - move * inputs[i, j])
            pending += step
        _penalise(weights, penalty, pending)
        for i in range(count):
            for k in range(n_outputs):
                scores[np.uintp(start + i), k] = met[i, k]
    for k in range(n_outputs):
        for j in range(d + 1):
            params[k, j] = weights[j, k]


# Dual ascent. Its arguments are those of `row_kernels.ascend_sparse`. A row's targets and then its
# slopes lie together in `labels`, and the last vectors of `weights` are the biases.


@helper
def _prefetch_labels(labels: Array, order: Array, i: int, count: int) -> None:
    if i + AHEAD < len(order):
        for j in range(0, count * LANES, 8):
            prefetch(labels, order[i + AHEAD] * count * LANES + j)


@helper
def _product(
    values: Array, columns: Array, first: Any, last: Any, weights: Array, stride: int, start: Vector
) -> tuple[Vector, float]:
    """`start` plus a row times weights[::stride], and the row's squared length."""
    total, length = start, 0.0
    for e in range(first, last):
        value = np.float64(values[e])
        total = total + load(weights, np.intp(columns[e]) * stride) * value
        length += value * value
    return total, length


@helper
def _descend(
    values: Array, columns: Array, first: Any, last: Any, weights: Array, stride: int, move: Vector
) -> None:
    for e in range(first, last):
        at = np.intp(columns[e]) * stride
        store(weights, at, load(weights, at) - move * np.float64(values[e]))


@kernel
def ascend_ramps(
    values: Array, columns: Array, records: Array, order: Array, residual: bool, ramps: Array,
    labels: Array, weights: Array, constant: float, pull: float, changes: Array, sums: Array,
) -> None:  # fmt: skip
    """For up to LANES outputs under a loss of ramps. The first row of `sums` gains step * loss, and
    the second step * change^2. The third is 1 in the lanes that hold an output, and else 0."""
    bias = load(weights, len(weights) - 1)
    losses, squares, used = load(sums, 0), load(sums, 1), load(sums, 2)
    for i in range(len(order)):
        first, last = entries_of(values, columns, records, order, i)
        _prefetch_labels(labels, order, i, 2)
        row, step = order[i], records[np.uintp(order[i]), STEP]
        scores, length = _product(values, columns, first, last, weights, 1, bias * constant)
        targets, old = load(labels, 2 * row), load(labels, 2 * row + 1)
        signs = used * -1.0 if residual else targets
        arguments = signs * scores + targets if residual else signs * scores
        reach = step * (length + constant * pull) / OVER_RELAXATION
        losses = losses + _ramps_envelope(ramps, arguments, 0.0)[0] * step
        change = signs * _ramps_envelope(ramps, arguments + signs * old * reach, reach)[1] - old
        if lane_max(change * change) * (1 + reach) ** 2 > LEAST_CHANGE**2:
            move = change * step
            store(labels, 2 * row + 1, old + change)
            changes[i], squares = lane_sum(move * change), squares + move * change
            bias = bias - move * pull
            _descend(values, columns, first, last, weights, 1, move)
    store(weights, len(weights) - 1, bias)
    store(sums, 0, losses)
    store(sums, 1, squares)


@kernel
def ascend_softmax(
    values: Array, columns: Array, records: Array, order: Array, spare: Array, labels: Array,
    weights: Array, constant: float, pull: float, changes: Array,
) -> float:  # fmt: skip
    """For any number of classes. `spare` is added to the scores, and has a row for each vector.
    Returns the sum of step * (log(sum(exp(scores))) - t * scores)."""
    count, losses = len(spare), 0.0
    slopes, aims, biases = vectors(count), vectors(count), len(weights) - count
    for i in range(len(order)):
        first, last = entries_of(values, columns, records, order, i)
        _prefetch_labels(labels, order, i, 2 * count)
        at, step, length = 2 * count * order[i], records[np.uintp(order[i]), STEP], 0.0
        for b in range(count):
            bias, targets = load(weights, biases + b) * constant, load(labels, at + b)
            scores, length = _product(values, columns, first, last, weights[b:], count, bias)
            losses -= step * lane_sum(targets * scores)
            store(slopes, b, scores + load(spare, b))
            store(aims, b, targets + load(labels, at + count + b))
        share, log_total = _softmax_slopes(slopes, aims, 0, step * (length + constant * pull))
        losses += step * log_total
        for b in range(count):
            change = load(slopes, b) * share
            changes[i] += step * lane_sum(change * change)
            store(labels, at + count + b, load(labels, at + count + b) + change)
            store(weights, biases + b, load(weights, biases + b) - change * (step * pull))
            _descend(values, columns, first, last, weights[b:], count, change * step)
    return losses
