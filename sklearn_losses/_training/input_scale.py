"""The scale on which a network sees its inputs, and so how hard the penalty is on each."""

from __future__ import annotations

import numpy as np

from .._data.matrix import row_blocks
from .._data.moments import Moments, Scaler, coarse
from .._data.samples import Samples
from .._typing import Array

# Mostly-zero columns whose entries are within this factor of the median column's are taken to be
# in one unit, as words and categories are. Inverse document frequencies vary about so much.
SAME_UNIT = 5.0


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
