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
from .wild_screen import FENCE, INFLATION, bulk_share, suspects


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
    if isinstance(matrix, Sparse):
        columns = _sparse_columns(matrix, weights, chosen)
    else:
        kept = slice(None) if all_true(weights > 0) else weights > 0
        columns = ((j, matrix.X[kept, j], weights[kept]) for j in chosen)
    for j, cells, own in columns:
        tame = _tame_moments(cells.astype(float), own)
        if 0 < INFLATION**2 * tame[1] < variance[j]:
            mean[j], variance[j] = tame
    return ColumnMoments(overall, Moments(overall.weight, mean, variance))


def _sparse_columns(
    matrix: Sparse, weights: Array, chosen: Array
) -> Iterator[tuple[int, Array, Array]]:
    """The index, cells and weights of these columns. One cell stands for a column's zeros."""
    by_column, total, n_rows = matrix.X[:, chosen].tocsc(), weights.sum(), np.count_nonzero(weights)
    for j, (start, stop) in zip(chosen, pairwise(by_column.indptr)):
        own = weights[by_column.indices[start:stop]]
        cells, own = by_column.data[start:stop][own > 0], own[own > 0]
        if len(own) < n_rows:
            cells, own = np.append(cells, 0), np.append(own, max(total - own.sum(), 0))
        yield j, cells, own


def _tame_moments(cells: Array, weights: Array) -> tuple[float, float]:
    even = all_true(weights == weights[0])
    cells, weights = _in_order(cells, weights, even)
    distances = np.abs(cells - _quantile(cells, weights, 0.5, even))
    if not (differs := distances > 0).any():
        return 0.0, 0.0
    ordered, shares = _in_order(distances[differs], weights[differs], even)
    bulk = float(bulk_share(1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))))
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
    share *= 1 - 1e-12  # where they have just that share, rounding must not decide
    if even:
        return float(ordered[math.ceil(share * len(ordered)) - 1])
    running = weights.cumsum()
    return float(ordered[running.searchsorted(share * running[-1])])
