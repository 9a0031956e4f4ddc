"""The compiled loops that step on one row after another.

With a `prox` they are proximal SGD. With `duals` a row first takes back the slopes that it left
last time, and that is SDCA. Code for an argument that is None is compiled away.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...._runtime import kernel
from ...._simd import add_product, add_scaled, dot, helper, prefetch, strict_helper
from ...._typing import Array
from .step_kernels import (
    Prox,
    RowLoss,
    beyond_rounding,
    prox_of_column,
    prox_step,
    row_step,
    scalar_slope,
)

# Dual ascent steps as if a row were this many times shorter. Below 2 every step still gains, and as
# in successive over-relaxation the ascent takes fewer sweeps: a quarter fewer on text.
OVER_RELAXATION = 1.4
AHEAD = 4  # rows between a prefetch and its use
SHARED_STEP = 32  # dense rows that share one step of the penalty, which costs more than a row does


class DenseRows(NamedTuple):
    """The rows (X - centre) * factor, each followed by `constant` for the intercept."""

    X: Array
    centre: Array
    factor: Array
    constant: float


class SparseRows(NamedTuple):
    """The rows of a CSR matrix that is already scaled, each followed by `constant`."""

    values: Array
    columns: Array
    starts: Array
    constant: float


class Centring(NamedTuple):
    """A centre c, which cannot be taken off sparse rows without filling them."""

    centre: Array
    products: Array  # x . c, for each row x


class Batch(NamedTuple):
    """An entry for each visit to a row, in their order."""

    rows: Array
    steps: Array
    targets: Array  # as `RowLoss` defines them. With `Duals`, they lie as its slopes do
    scores: Array  # the offsets, to which a loop adds the model's scores as it meets them


class Duals(NamedTuple):
    """The variables of dual ascent, and two sums of step * (a slope's change)^2."""

    slopes: Array  # (distinct rows, outputs)
    places: Array  # of each visit's row in `slopes`
    relaxation: float  # OVER_RELAXATION, or 1 where a step is not exact
    by_visit: Array
    by_output: Array


@kernel
def shuffle(values: Array, uniforms: Array) -> None:
    """Fisher and Yates's, from draws in [0, 1). NumPy's own takes as long as a short row's step."""
    for i in range(len(values)):
        j = np.uintp(uniforms[i] * (i + 1))
        values[i], values[j] = values[j], values[i]


@helper
def _visit(
    loss: RowLoss, batch: Batch, duals: Duals | None, i: int, length: float, old: Array,
    change: Array,
) -> None:  # fmt: skip
    """Find the `change` of slopes at visit i, to a row of this squared length, and note it in any
    `duals`. Without them, `old` is zero."""
    step, n, own = batch.steps[i], len(change), i
    reach = step * length
    if duals is not None:
        own, later = duals.places[i], duals.places[min(i + AHEAD, len(duals.places) - 1)]
        for k in range(0, n + 7, 8):
            prefetch(duals.slopes, later * n + k)
        for k in range(0, batch.targets.shape[1] + 7, 8):
            prefetch(batch.targets, later * batch.targets.shape[1] + k)
        old = duals.slopes[own]
        reach /= duals.relaxation
    targets, scores = batch.targets[own], batch.scores[i]
    row_step(loss.ramps, loss.table, loss.rule, loss.residual, targets, scores, reach, old, change)
    for k in range(n):
        change[k] = beyond_rounding(change[k], reach)
    if duals is not None:
        add_scaled(old, 0, 1.0, change, 0, n)
        duals.by_visit[i] = step * dot(change, 0, change, n)
        for k in range(n):
            duals.by_output[k] += step * change[k] * change[k]


@helper
def _load_row(rows: DenseRows, index: int, out: Array) -> None:
    source = np.uintp(index)
    for j in range(rows.X.shape[1]):
        out[j] = (rows.X[source, j] - rows.centre[j]) * rows.factor[j]


@helper
def _penalise_dense(params: Array, prox: Prox, step: float) -> None:
    for k in range(len(params)):
        for j in range(params.shape[1] - 1):
            params[k, j] = prox_step(params[k, j], prox_of_column(prox, j, step))


@helper
def _step_on_group(
    rows: DenseRows, batch: Batch, loss: RowLoss, flat: Array, duals: Duals | None, first: int,
    group: Array, old: Array, change: Array,
) -> None:  # fmt: skip
    """From visit `first`. The rows are all loaded beforehand, so that no step waits for one."""
    count, width = min(len(group), len(batch.rows) - first), group.shape[1]
    for r in range(count):
        _load_row(rows, batch.rows[first + r], group[r])
    for r in range(count):
        i, row = first + r, group[r]
        later = batch.rows[min(i + max(len(group), AHEAD), len(batch.rows) - 1)]
        for j in range(0, min(width + 6, 128), 8):
            prefetch(rows.X, later * (width - 1) + j)
        for k in range(len(change)):
            batch.scores[i, k] += dot(flat, k * width, row, width)
        _visit(loss, batch, duals, i, dot(row, 0, row, width), old, change)
        for k in range(len(change)):
            if change[k] != 0:
                add_scaled(flat, k * width, -batch.steps[i] * change[k], row, 0, width)


@kernel
def sweep_dense(
    rows: DenseRows, batch: Batch, loss: RowLoss, params: Array, prox: Prox | None,
    duals: Duals | None,
) -> None:  # fmt: skip
    """Step `params` (outputs, d + 1) on each row of the batch."""
    n_outputs, width = params.shape
    size = SHARED_STEP if width <= 64 else 1  # a group must stay in the nearest cache
    flat, group = params.reshape(params.size), np.full((size, width), rows.constant)
    old, change = np.zeros(n_outputs), np.zeros(n_outputs)
    for start in range(0, len(batch.rows), SHARED_STEP):
        stop, pending = min(start + SHARED_STEP, len(batch.rows)), 0.0
        for first in range(start, stop, size):
            _step_on_group(rows, batch, loss, flat, duals, first, group, old, change)
        if prox is not None:
            for i in range(start, stop):
                pending += batch.steps[i]
            _penalise_dense(params, prox, pending)


@helper
def _prefetch_entries(rows: SparseRows, first: int, last: int) -> None:
    for e in range(first, first + 32, 8):  # most short rows end here, with no branch to miss
        prefetch(rows.values, e)
        prefetch(rows.columns, e)
    for e in range(first + 32, min(last + 8, first + 256), 8):
        prefetch(rows.values, e)
        prefetch(rows.columns, e)


@helper
def _entries(rows: SparseRows, order: Array, i: int) -> tuple[Any, Any]:
    """Where the entries of row `order[i]` begin and end. It prefetches later rows."""
    if i + 2 * AHEAD < len(order):
        prefetch(rows.starts, order[i + 2 * AHEAD])
        later = order[i + AHEAD]
        _prefetch_entries(rows, np.intp(rows.starts[later]), np.intp(rows.starts[later + 1]))
    return np.uintp(rows.starts[order[i]]), np.uintp(rows.starts[order[i] + 1])


@helper
def _add_scores(rows: SparseRows, first: Any, last: Any, flat: Array, scores: Array) -> float:
    """Add a row's product with the flat (d + 1, outputs) parameters. Returns its squared length."""
    n, length = len(scores), rows.constant**2
    add_scaled(scores, 0, rows.constant, flat, len(flat) - n, n)
    add_product(scores, rows.values[first:last], rows.columns[first:last], flat)
    for e in range(first, last):
        length += np.float64(rows.values[e]) ** 2
    return length


@helper
def _descend(
    rows: SparseRows, first: Any, last: Any, flat: Array, step: float, slopes: Array
) -> None:
    """Subtract step * (a row's outer product with its slopes)."""
    n = len(slopes)
    if dot(slopes, 0, slopes, n) != 0:
        add_scaled(flat, len(flat) - n, -step * rows.constant, slopes, 0, n)
        for e in range(first, last):
            add_scaled(flat, np.intp(rows.columns[e]) * n, -step * rows.values[e], slopes, 0, n)


@strict_helper
def _penalise_sparse(
    flat: Array, prox: Prox, step: float, centre: Array, shift: Array, at_centre: Array
) -> None:
    """Fold `shift` into the weights, take a proximal step, and renew `at_centre`."""
    n = len(shift)
    if n == 1:  # vectorised along the columns; below, along the outputs
        only = shift[0]
        for j in range(len(centre)):
            flat[j] = prox_step(flat[j] + only * centre[j], prox_of_column(prox, j, step))
        at_centre[0], shift[0] = dot(flat, 0, centre, len(centre)), 0.0
        return
    for k in range(n):
        at_centre[k] = 0.0
    for j in range(len(centre)):
        weights, column, own = flat[j * n :], prox_of_column(prox, j, step), centre[j]
        for k in range(n):
            weights[k] = prox_step(weights[k] + shift[k] * own, column)
        add_scaled(at_centre, 0, own, weights, 0, n)
    for k in range(n):
        shift[k] = 0.0


@kernel
def sgd_sparse(
    rows: SparseRows, centring: Centring, batch: Batch, loss: RowLoss, params: Array, prox: Prox
) -> None:
    """Step `params` (d + 1, outputs) on each row x of the batch, less the centre c.

    A step along x - c would touch every weight, and so would the penalty. So the weights are kept
    as w = params + shift * c, beside at_centre = w . c, and then

        (x - c) . w = x . params + shift * (x . c) - at_centre

    The penalty's steps add up, and are taken as one (Langford, Li and Zhang, 2009).
    """
    d, n = len(centring.centre), params.shape[1]
    flat, centre = params.reshape(params.size), centring.centre
    old, change, shift, at_centre = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    centre_length, strength, pending, work, remaining = dot(centre, 0, centre, d), 0.0, 0.0, 0, 0.0
    for j in range(d):
        strength += (prox.l2[j] + prox.l1[j]) / d
    for step in batch.steps:
        remaining += step
    _penalise_sparse(flat, prox, 0.0, centre, shift, at_centre)
    for i in range(len(batch.rows)):
        first, last = _entries(rows, batch.rows, i)
        step, scores, product = batch.steps[i], batch.scores[i], centring.products[batch.rows[i]]
        length = _add_scores(rows, first, last, flat, scores) - 2 * product + centre_length
        for k in range(n):
            scores[k] += shift[k] * product - at_centre[k]
        _visit(loss, batch, None, i, abs(length), old, change)
        _descend(rows, first, last, flat, step, change)
        add_scaled(shift, 0, step, change, 0, n)
        add_scaled(at_centre, 0, step * (centre_length - product), change, 0, n)

        # The penalty waits until the rows have cost more than it does, and it would move the
        # weights by 4%. Then as much again is taken ahead, so that they are right on average.
        pending, remaining, work = pending + step, remaining - step, work + int(last - first) + 8
        if i == len(batch.rows) - 1:
            _penalise_sparse(flat, prox, max(pending, 0.0), centre, shift, at_centre)
        elif work > 4 * d and (prox.bounded or pending * strength > 0.04):
            pending = max(pending, 0.0)
            ahead = min(pending, max(remaining, 0.0) / 2)
            _penalise_sparse(flat, prox, pending + ahead, centre, shift, at_centre)
            pending, work = -ahead, 0


@kernel
def sdca_sparse(rows: SparseRows, batch: Batch, loss: RowLoss, params: Array, duals: Duals) -> None:
    """Step `params` (d + 1, outputs) on each row of the batch."""
    flat, change = params.reshape(params.size), np.zeros(params.shape[1])
    for i in range(len(batch.rows)):
        first, last = _entries(rows, batch.rows, i)
        length = _add_scores(rows, first, last, flat, batch.scores[i])
        _visit(loss, batch, duals, i, length, change, change)
        _descend(rows, first, last, flat, batch.steps[i], change)


# All that `sdca_one_output` needs of a row, in one cache line. SCORE is the one that it last met,
# and the squared LENGTH is zero until the first visit.
RECORD = 8
FIRST, LAST, STEP, TARGET, OFFSET, SLOPE, SCORE, LENGTH = range(RECORD)


@helper
def _product(rows: SparseRows, first: Any, last: Any, weights: Array) -> float:
    """Unrolled by hand, since the vectorised gather that LLVM would choose is slower."""
    values, columns, one = rows.values, rows.columns, np.uintp(1)
    even, odd, e = rows.constant * weights[len(weights) - 1], 0.0, first
    while e + one < last:
        even += values[e] * weights[columns[e]]
        odd += values[e + one] * weights[columns[e + one]]
        e += one + one
    if first < last:
        even += values[last - one] * weights[columns[last - one]] * (e < last)
    return even + odd


@kernel
def sdca_one_output(
    rows: SparseRows, records: Array, order: Array, loss: RowLoss, weights: Array, by_visit: Array
) -> None:
    """`sdca_sparse` for one margin or residual. It saves a fifth of a fit, and compiles sooner."""
    for i in range(len(order)):
        if i + 2 * AHEAD < len(order):
            prefetch(records, order[i + 2 * AHEAD] * RECORD)
            later = np.uintp(order[i + AHEAD])
            _prefetch_entries(rows, np.intp(records[later, FIRST]), np.intp(records[later, LAST]))
        row = np.uintp(order[i])
        first, last = np.uintp(records[row, FIRST]), np.uintp(records[row, LAST])
        step, target, old = records[row, STEP], records[row, TARGET], records[row, SLOPE]
        score = records[row, SCORE] = _product(rows, first, last, weights) + records[row, OFFSET]
        length = records[row, LENGTH]
        if length == 0:
            for e in range(first, last):
                length += np.float64(rows.values[e]) ** 2
            records[row, LENGTH] = length
        reach = step * (length + rows.constant**2) / OVER_RELAXATION
        slope = scalar_slope(loss, target, score + reach * old, reach)
        change = beyond_rounding(slope - old, reach)
        if change != 0:
            records[row, SLOPE], move = slope, step * change
            by_visit[i] = move * change
            weights[len(weights) - 1] -= move * rows.constant
            for e in range(first, last):
                weights[rows.columns[e]] -= move * rows.values[e]
