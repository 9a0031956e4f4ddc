"""Column statistics that a few wild cells, such as a mistyped 99999, cannot move."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._arrays import all_true
from .._typing import Array
from .matrix import Matrix, Sparse
from .moments import Moments
from .samples import Samples

# A cell is wild if it lies FENCE times as far from its column's median as the BULK of the cells
# that differ from that median. So a rare category is not wild, nor is a code in many rows.
BULK, FENCE = 0.95, 10.0
# Leaving wild cells out is worth a break from the ordinary scale once it shrinks it this much.
INFLATION = 10.0
PAIRS = 24  # of rows, whose differences show at little cost which columns need a closer look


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
    suspects = _suspects(matrix, weights, overall.variance, PAIRS)
    if not len(suspects):
        return ColumnMoments(overall, overall)
    mean, variance = overall.mean.copy(), overall.variance.copy()
    if isinstance(matrix, Sparse):
        columns = _sparse_columns(matrix, weights, suspects, overall.variance)
    else:
        kept = slice(None) if all_true(weights > 0) else weights > 0
        columns = ((j, matrix.X[kept, j], weights[kept]) for j in suspects)
    for j, cells, own in columns:
        tame = _tame_moments(cells.astype(float), own)
        if 0 < INFLATION**2 * tame[1] < variance[j]:
            mean[j], variance[j] = tame
    return ColumnMoments(overall, Moments(overall.weight, mean, variance))


def _sparse_columns(
    matrix: Sparse, weights: Array, suspects: Array, variance: Array
) -> Iterator[tuple[int, Array, Array]]:
    """The index, cells and weights of the columns that are still suspect once all the rows have
    been paired: a few pairs hold too few entries to go by. One cell stands for a column's zeros."""
    narrow, n_rows = Sparse(matrix.X[:, suspects]), int(np.count_nonzero(weights))
    confirmed = _suspects(narrow, weights, variance[suspects], n_rows)
    by_column, total = narrow.X[:, confirmed].tocsc(), weights.sum()
    for j, (start, stop) in zip(suspects[confirmed], pairwise(by_column.indptr)):
        own = weights[by_column.indices[start:stop]]
        cells, own = by_column.data[start:stop][own > 0], own[own > 0]
        if len(own) < n_rows:
            cells, own = np.append(cells, 0), np.append(own, max(total - own.sum(), 0))
        yield j, cells, own


def _suspects(matrix: Matrix, weights: Array, variance: Array, pairs: int) -> Array:
    """The columns in which most pairs of cells differ by far less than the variance implies."""
    rows = (weights > 0).nonzero()[0]
    half = len(rows) // 2
    step = -(-half // pairs) or 1
    first, second = rows[:half:step], rows[half : 2 * half : step]
    squares = matrix.take(first).astype(float) - matrix.take(second)
    # Without wild cells, about one difference in seven is this small; with them, nearly all are.
    limits = variance * (2.5 / INFLATION) ** 2
    if matrix.sparse:
        votes = np.sign(limits[squares.indices] - squares.data**2) * (squares.data != 0)
        return np.flatnonzero(np.bincount(squares.indices, votes, len(limits)) > 0)
    squares *= squares
    return (np.vecdot(np.sign(limits - squares).T, np.sign(squares).T) > 0).nonzero()[0]


def _tame_moments(cells: Array, weights: Array) -> tuple[float, float]:
    even = all_true(weights == weights[0])
    cells, weights = _in_order(cells, weights, even)
    distances = np.abs(cells - _quantile(cells, weights, 0.5, even))
    if not (differs := distances > 0).any():
        return 0.0, 0.0
    ordered, shares = _in_order(distances[differs], weights[differs], even)
    # Among a few distinct cells, the bulk would take in even the furthest one.
    bulk = min(max(1 - 1.5 / (1 + np.count_nonzero(ordered[1:] != ordered[:-1])), 0.5), BULK)
    tame = distances <= FENCE * _quantile(ordered, shares, bulk, even)
    cells, weights = cells[tame], weights[tame]
    mean = float(weights @ cells / (total := weights.sum()))
    return mean, float(weights @ (cells - mean) ** 2 / total)


def _in_order(values: Array, weights: Array, even: bool) -> tuple[Array, Array]:
    if even:
        return np.sort(values), weights
    order = np.argsort(values)
    return values[order], weights[order]


def _quantile(ordered: Array, weights: Array, share: float, even: bool) -> float:
    """The least value up to which the values have this share of the weight."""
    if even:
        return float(ordered[math.ceil(share * len(ordered)) - 1])
    running = weights.cumsum()
    return float(ordered[running.searchsorted(share * running[-1])])
