"""The scale on which a network sees its inputs, and what it does about cells far off that scale."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data.matrix import as_matrix, row_blocks
from .._data.moments import Moments, Scaler, coarse
from .._data.samples import Dataset, Samples
from .._data.wild import ColumnMoments
from .._task.task import Task, normalised
from .._typing import Array

# Mostly-zero columns whose entries are within this factor of the median column's are taken to be
# in one unit, as words and categories are. Inverse document frequencies vary about so much.
SAME_UNIT = 5.0
REACH = 20.0  # standard deviations, which is about where a cell starts to count as wild


def nonzero_weights(samples: Samples) -> Array:
    """For each column, the weight of the rows in which it is not zero."""
    X, weights = samples.matrix.X, samples.weights
    if not isinstance(X, np.ndarray):
        entries = np.repeat(weights, np.diff(X.indptr)) * (X.data != 0)
        return np.bincount(X.indices, entries, X.shape[1]).astype(float)
    found = np.zeros(X.shape[1])
    for rows in row_blocks(*X.shape):
        nonzero = X[rows] != 0
        found += weights[rows].sum() if nonzero.all() else weights[rows] @ nonzero
    return found


def input_scaler(moments: Moments, nonzero: Array | None) -> Scaler:
    """Standardise the columns, but do not magnify one for being rarely other than zero.

    `nonzero` is each column's share p of cells that are not zero. Entries of size s give a column
    the variance s^2 p (1 - p). Standardising would turn them into 1 / sqrt(p), and so free the
    rarest words and categories of the penalty, for a network to memorise rows by. Instead, a
    column with p < 1/2 is divided by s / 2, its standard deviation at p = 1/2.
    """
    scaler = Scaler.standardising(moments, centred=True)
    if nonzero is None:
        return scaler.coarse()
    share = coarse(nonzero)
    rare = np.flatnonzero((share > 0) & (share < 0.5) & (scaler.factor > 0))
    if len(rare):
        sizes = np.sqrt(moments.variance[rare] / (share[rare] * (1 - share[rare])))
        # One size for columns in one unit keeps the weights that tf-idf, say, gave them.
        common = np.sort(sizes)[len(sizes) // 2]
        ratio = coarse(sizes / common)
        alike = (ratio < SAME_UNIT) & (SAME_UNIT * ratio > 1)
        scaler.factor[rare] = 2 / np.where(alike, common, sizes)
    return scaler.coarse()


def without_leverage(task: Task, scaler: Scaler) -> Dataset:
    """The task's data, with less weight on rows that hold wild cells.

    The scale ignores those cells, so they can lie a million units out, and a row's pull on the
    weights grows with the square of that. Mallows's weights bound the pull.
    """
    overall, typical = task.columns
    # A stream does not record which columns have held wild cells.
    wild = (overall.variance > typical.variance) | (task.stream is not None)
    if not wild.any():
        return task.data
    limit = REACH**2 + 2 * np.count_nonzero(wild)  # an ordinary cell adds 1 to a squared length
    data = task.data.map(_bounded, Scaler(scaler.centre, scaler.factor * wild), limit)
    return data.map(normalised, data.total(Samples.weight))


def _bounded(samples: Samples, scaler: Scaler, limit: float) -> Samples:
    squares = samples.matrix.squared_norms(scaler.centre, scaler.factor)
    return samples.reweighted(coarse(limit / np.maximum(squares, limit)))


def clipped(samples: Samples, columns: ColumnMoments) -> Samples:
    """The samples with wild cells moved to within reach, for training that takes no weights.

    X is copied only if it has such cells.
    """
    overall, typical = columns
    wild = overall.variance > typical.variance
    if not wild.any():
        return samples
    centre = Scaler.standardising(typical, centred=True).coarse().centre
    reach = np.where(wild, REACH * coarse(np.sqrt(typical.variance)), np.inf)
    low, high, X = centre - reach, centre + reach, samples.matrix.X.astype(samples.dtype)
    if isinstance(X, np.ndarray):
        np.clip(X, low, high, out=X)
    else:
        np.clip(X.data, low[X.indices], high[X.indices], out=X.data)
    return replace(samples, matrix=as_matrix(X))
