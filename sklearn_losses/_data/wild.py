"""Column statistics that a few wild cells, such as a mistyped 99999, cannot move."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .matrix import Matrix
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


def column_moments(samples: Samples) -> ColumnMoments:
    """Of one partition. Those of several add up element by element."""
    overall = samples.matrix.moments(samples.weights)
    suspects = _suspects(samples.matrix, samples.weights, overall.variance)
    if not len(suspects):
        return ColumnMoments(overall, overall)
    mean, variance, kept = overall.mean.copy(), overall.variance.copy(), samples.weights > 0
    weights = samples.weights[kept]
    for j in suspects:
        tame = _tame_moments(samples.matrix.column(j)[kept].astype(float), weights)
        if 0 < INFLATION**2 * tame[1] < variance[j]:
            mean[j], variance[j] = tame
    return ColumnMoments(overall, Moments(overall.weight, mean, variance))


def _suspects(matrix: Matrix, weights: Array, variance: Array) -> Array:
    """The columns in which most pairs of cells differ by far less than the variance implies."""
    rows = (weights > 0).nonzero()[0]
    half = len(rows) // 2
    step = -(-half // PAIRS) or 1
    squares = matrix.take(rows[:half:step]).astype(float) - matrix.take(
        rows[half : 2 * half : step]
    )
    # Without wild cells, about one difference in seven is this small; with them, nearly all are.
    limits = variance * (2.5 / INFLATION) ** 2
    if matrix.sparse:
        votes = np.sign(limits[squares.indices] - squares.data**2) * (squares.data != 0)
        return np.flatnonzero(np.bincount(squares.indices, votes, len(limits)) > 0)
    squares *= squares
    return (np.vecdot(np.sign(limits - squares).T, np.sign(squares).T) > 0).nonzero()[0]


def _tame_moments(cells: Array, weights: Array) -> tuple[float, float]:
    distances = np.abs(cells - _quantile(cells, weights, 0.5))
    differs = distances > 0
    if not differs.any():
        return 0.0, 0.0
    # Among a few distinct cells, the bulk would take in even the furthest one.
    ordered = np.sort(distances[differs])
    bulk = min(max(1 - 1.5 / (1 + np.count_nonzero(ordered[1:] != ordered[:-1])), 0.5), BULK)
    tame = distances <= FENCE * _quantile(distances[differs], weights[differs], bulk)
    cells, weights = cells[tame], weights[tame] / weights[tame].sum()
    mean = float(weights @ cells)
    return mean, float(weights @ (cells - mean) ** 2)


def _quantile(values: Array, weights: Array, share: float) -> float:
    if weights.min() < weights.max():
        return float(np.quantile(values, share, method="inverted_cdf", weights=weights))
    rank = math.ceil(share * len(values)) - 1  # the same, with no sort and in a fifth of the time
    return float(np.partition(values, rank)[rank])
