"""Column statistics that a few wild cells, such as a mistyped 99999, cannot move."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import all_true
from .._typing import Array
from .matrix import Matrix, Sparse, row_blocks
from .moments import Moments
from .samples import Samples
from .wild_screen import FENCE, INFLATION, bulk_share, suspects

Columns = tuple[Array, Array, Array]  # their indices, and their cells and weights in a row for each


class ColumnMoments(NamedTuple):
    """The moments of all the cells, and those of the cells that are not wild."""

    overall: Moments
    typical: Moments

    def each(self, change: Callable[[Moments], Moments]) -> ColumnMoments:
        """Both changed alike. Where no cell is wild they are one object, and stay so."""
        overall = change(self.overall)
        return ColumnMoments(
            overall, overall if self.typical is self.overall else change(self.typical)
        )


def column_moments(samples: Samples) -> ColumnMoments:
    """Of one partition. Those of several add up element by element."""
    matrix, weights = samples.matrix, samples.weights
    if isinstance(matrix, Sparse) and matrix.without_empty_columns:
        used, narrow = matrix.without_empty_columns
        return _moments(narrow, weights).each(lambda own: own.widened(used, matrix.shape[1]))
    return _moments(matrix, weights)


def _moments(matrix: Matrix, weights: Array) -> ColumnMoments:
    overall = matrix.moments(weights)
    # Values that are not finite are refused later.
    judged = overall.weight and math.isfinite(overall.variance.sum())
    if not (judged and len(chosen := suspects(matrix, weights, overall))):
        return ColumnMoments(overall, overall)
    mean, variance = overall.mean.copy(), overall.variance.copy()
    read = _sparse_columns if isinstance(matrix, Sparse) else _dense_columns
    for columns, cells, own in read(matrix.X, weights / weights.max(), chosen):
        tame_mean, tame_variance = _tame_moments(cells.astype(float, copy=False), own)
        wild = (tame_variance > 0) & (INFLATION**2 * tame_variance < variance[columns])
        mean[columns[wild]], variance[columns[wild]] = tame_mean[wild], tame_variance[wild]
    return ColumnMoments(overall, Moments(overall.weight, mean, variance))


def _dense_columns(X: Array, weights: Array, chosen: Array) -> Iterator[Columns]:
    kept = slice(None) if all_true(weights > 0) else weights > 0
    for some in row_blocks(len(chosen), len(weights), least=1):
        cells = X.T[chosen[some]][:, kept]
        yield chosen[some], cells, np.broadcast_to(weights[kept], cells.shape)


def _sparse_columns(X: Any, weights: Array, chosen: Array) -> Iterator[Columns]:
    """Those with about as many entries come together. One cell stands for a column's zeros, and
    any places that are left over repeat another cell, with no weight."""
    by_column, weights = X[:, chosen][weights > 0].tocsc(), weights[weights > 0]
    counts = np.diff(by_column.indptr)
    widths = 2 ** np.frexp(counts)[1]  # the next power of two above
    for width in np.unique(widths[counts > 0]):
        some = np.flatnonzero(widths == width)
        places, count = np.arange(width), counts[some, None]
        entries = by_column.indptr[some, None] + np.minimum(places, count - 1)
        cells, own = by_column.data[entries], weights[by_column.indices[entries]] * (places < count)
        has_zeros = counts[some] < len(weights)
        cells[has_zeros, -1] = 0
        own[:, -1] = has_zeros * np.maximum(weights.sum() - own.sum(axis=1), 0)
        yield chosen[some], cells, own


def _tame_moments(cells: Array, weights: Array) -> tuple[Array, Array]:
    """The mean and variance of the cells that are not wild, along the last axis."""
    cells, weights = _in_order(cells, weights)
    distances = np.abs(cells - _quantiles(cells, weights, 0.5))
    ordered, shares = _in_order(distances, weights)
    distinct = np.count_nonzero(np.diff(ordered, prepend=0), axis=1, keepdims=True)
    bulk = _quantiles(ordered, shares * (ordered > 0), bulk_share(np.maximum(distinct, 1)))
    weights = weights * (distances <= FENCE * bulk)
    mean = np.vecdot(weights, cells) / (total := weights.sum(axis=1))
    return mean, np.vecdot(weights, (cells - mean[:, None]) ** 2) / total


def _in_order(values: Array, weights: Array) -> tuple[Array, Array]:
    if all_true(weights == 1):  # several times as quick
        return np.sort(values), weights
    order = np.argsort(values)
    return np.take_along_axis(values, order, 1), np.take_along_axis(weights, order, 1)


def _quantiles(ordered: Array, weights: Array, share: Array | float) -> Array:
    """The least value up to which the values have this share of the weight. Where they have just
    that share, rounding must not decide."""
    running = weights.cumsum(axis=1)
    reached = running >= share * (1 - 1e-12) * running[:, -1:]
    return np.take_along_axis(ordered, reached.argmax(axis=1, keepdims=True), 1)
