"""Which columns may hold wild cells, at far less cost than sorting each to find out.

`wild.py` decides, from all of a column's cells. This only spares it the columns that it would leave
as they are, with a margin so wide that the order of the rows does not show.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .._threads import in_threads
from .._typing import Array
from .matrix import Dense, Matrix, Sparse, row_blocks
from .median import drawn_rows
from .moments import Moments
from .products import STREAMED

# A cell is wild if it lies FENCE times as far from its column's median as the bulk of the cells
# that differ from that median. So a rare category is not wild, nor is a code in many rows.
FENCE = 10.0
LEAST_BULK, MOST_BULK = 0.75, 0.95
# Leaving wild cells out is worth a break from the ordinary scale once it shrinks it this much.
INFLATION = 10.0
# How many rows are drawn at random, and how many of their cells must differ from the median to
# speak for those that do. Half of 32 fall outside MOST_BULK with a chance of 4e-13.
LEAST_DRAWS, LEAST_DIFFERING = 128, 32
TINY = np.finfo(float).tiny


def bulk_share(distinct: Array | int) -> Array:
    """Among a few `distinct` distances, MOST_BULK would take in even the furthest one."""
    return np.minimum(np.maximum(1 - 1.5 / distinct, LEAST_BULK), MOST_BULK)


def suspects(matrix: Matrix, weights: Array, moments: Moments) -> Array:
    """The indices of the columns that need a closer look."""
    mean, variance = moments.mean, moments.variance
    # Constants and columns of 0 and 1 have nothing to leave out. In the latter, E[x^2] = E[x].
    varied = (variance > 0) & (np.abs(variance - mean * (1 - mean)) > 1e-9 * variance)
    if not varied.any():
        return varied.nonzero()[0]
    if isinstance(matrix, Sparse):
        return _screen_sparse(matrix, weights, variance, varied).nonzero()[0]
    return _screen_dense(matrix, weights, moments, varied).nonzero()[0]


def _screen_dense(matrix: Dense, weights: Array, moments: Moments, varied: Array) -> Array:
    rows, (n, d), mean, variance = _drawn(weights), matrix.shape, moments.mean, moments.variance
    cuts = row_blocks(d, len(rows))
    parts = in_threads(lambda some: _from_sample(matrix.X[rows, some], variance[some]), cuts)
    medians, rare, found = map(np.concatenate, zip(*parts))
    if not (rare := rare & varied).any():
        return found & varied
    weights = weights / weights.sum()

    def summed(terms: Callable[[Array], Array]) -> Array:
        parts = in_threads(
            lambda some: weights[some].dot(terms(matrix.X[some])),
            row_blocks(n, d),
            STREAMED * n * d,
        )
        return np.add.reduce(parts)

    # If the cells that differ from the median are of about one size, as in a scaled category,
    # then (their mean)^2 is near their mean square. With wild ones it is under 0.4 of that.
    shares, bias = summed(lambda X: medians != X), (mean - medians) ** 2
    if len(left := np.flatnonzero(rare & (2 * bias < shares * (variance + bias)))):
        caps = _caps(variance[left], shares[left])
        capped = summed(lambda X: np.minimum((X[:, left] - medians[left]) ** 2, caps) / caps)
        found[left] = _may_be_inflated(capped, shares[left])
    return found & varied


def _screen_sparse(matrix: Sparse, weights: Array, variance: Array, varied: Array) -> Array:
    capped = partial(matrix.by_bands, "capped_squares", weights / weights.sum(), sums=varied.shape)
    shares = capped(np.full(len(varied), TINY))
    found = _may_be_inflated(capped(_caps(variance, shares)), shares)
    if len(full := np.flatnonzero(varied & (shares >= 0.5))):  # their median need not be 0
        _, rare, narrow = _from_sample(matrix.dense_cells(_drawn(weights), full), variance[full])
        found[full] = rare | narrow
    return found & varied


def _drawn(weights: Array) -> Array:
    """So many rows that sorting their cells costs a small part of a pass."""
    return drawn_rows(weights, max(len(weights) // 256, LEAST_DRAWS))


def _from_sample(cells: Array, variance: Array) -> tuple[Array, Array, Array]:
    """Each column's median; whether too few cells differ from it to judge by; and otherwise whether
    its tame cells seem to hold under 1 / INFLATION of the variance. To matter they must hold under
    1 / INFLATION^2, and the rest is a margin for the sample's error."""
    distances, draws = cells.T.astype(float, order="C"), len(cells)
    distances.sort()
    medians = distances[:, draws // 2].copy()
    distances -= medians[:, None]
    np.abs(distances, out=distances).sort()
    differing = np.count_nonzero(distances, axis=1)
    beyond = differing // 2  # of the cells, those further out than the bulk is sure to reach
    if draws > LEAST_DRAWS:
        # From the whole column's median, two of these distances may be one.
        distinct = np.count_nonzero(np.diff(distances), axis=1) / 2 + 1e-9
        outside = (1 - bulk_share(distinct)) * differing
        beyond = np.minimum(beyond, outside + 7 * np.sqrt(outside)).astype(int)  # standard errors
    bulk = distances[np.arange(len(distances)), draws - 1 - beyond]
    tame = distances * (distances <= FENCE * bulk[:, None])
    rare = differing < LEAST_DIFFERING
    return medians, rare, ~rare & (np.vecdot(tame, tame) < draws / INFLATION * variance)


def _caps(variance: Array, shares: Array) -> Array:
    """For columns of variance v, in which a share q < 1/2 of the weight is at some d != 0 from the
    median.

    If wild cells have inflated v, the tame cells' weighted d^2 sum to under
    t = v / (INFLATION^2 (1 - q)), and the wild ones weigh under (1 - LEAST_BULK) q. So for any cap
    c, min(d^2 / c, 1) has a mean under t / c + (1 - LEAST_BULK) q. These caps make the two terms
    equal.
    """
    product = (1 - shares) * (1 - LEAST_BULK) * shares
    return variance / (INFLATION**2 * np.maximum(product, np.finfo(float).eps)) + TINY


def _may_be_inflated(capped: Array, shares: Array) -> Array:
    """From the mean of min(d^2 / c, 1), with the `_caps` for c."""
    return capped < 2 * (1 - LEAST_BULK) * shares
