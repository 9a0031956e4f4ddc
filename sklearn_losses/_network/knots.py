"""Which columns get curves, and where their pieces meet."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._typing import Array

BINS = 48  # as in Gorishniy et al. (2022)


def many_valued(X: Any) -> Array:
    """The columns with more than two values. On two, every curve is a line."""
    if isinstance(X, np.ndarray):
        low, high = X.min(axis=0), X.max(axis=0)
        return np.flatnonzero(((low < X) & (high > X)).any(axis=0))
    low, high = (extreme(axis=0).toarray().ravel() for extreme in (X.min, X.max))
    between = (X.data > low[X.indices]) & (X.data < high[X.indices])
    unstored = np.bincount(X.indices, minlength=X.shape[1]) < X.shape[0]
    return np.union1d(X.indices[between], np.flatnonzero(unstored & (low < 0) & (high > 0)))


def quantile_knots(cells: Array, weights: Array) -> Array:
    """(columns, BINS + 1) rising values. A column with fewer bins repeats its last."""
    knots = np.empty((cells.shape[1], BINS + 1))
    for own, column in zip(knots, cells.T):
        found = _quantiles(column, weights)
        own[: len(found)], own[len(found) :] = found, found[-1]
    return knots


def _quantiles(cells: Array, weights: Array) -> Array:
    """Distinct values, from the least to the greatest, with about equal weight between them."""
    values, places = np.unique(cells, return_inverse=True)
    if len(values) <= BINS + 1:
        return values
    # A tied value, such as the zero of a column that is mostly zero, weighs at most one bin. If
    # the k heaviest do, the others share BINS - k bins: the cap is the least such share.
    masses = np.bincount(places, weights)
    lighter = np.sort(masses).cumsum()[::-1][:BINS]
    running = np.minimum(masses, (lighter / np.arange(BINS, 0, -1)).min()).cumsum()
    levels = np.arange(1, BINS) / BINS * (1 - 1e-6)  # where a level is just met, not by rounding
    return values[np.union1d(running.searchsorted(levels * running[-1]), [0, len(values) - 1])]
