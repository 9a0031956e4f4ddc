"""Which rows stand for all the others in a Hessian.

A row is drawn with a chance in proportion to its squared length, since a uniform sample would miss
the few rows that hold a rare column, and to the root of its curvature: a row with little may still
be all that such a column has. It then counts 1 / chance times.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data.distinct import runs_of_equal_keys
from .._typing import Array
from .design import Design

SORTED_ROWS = 2**17  # with more rows than this, sorting costs as much as several iterations
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, are spread more evenly than random numbers
SAME_KEY = 1e-11  # copies' keys differ by rounding. A false match only changes a chance


class RowSampler(NamedTuple):
    """The draw depends on the rows' contents alone, so neither their order nor copies show."""

    tickets: Array  # a row is drawn if this number from 0 to 1 is below its chance
    importance: Array  # its squared length, times the weight of all its copies
    shares: Array  # its share of that weight
    n_distinct: int

    @classmethod
    def of(cls, design: Design, weights: Array) -> RowSampler:
        n, lengths = design.n_rows, design.squared_lengths() + 1
        if n > SORTED_ROWS:
            return cls(_tickets(n), weights * np.where(weights > 0, lengths, 0), np.ones(n), n)
        keys = design.forward(np.sin(np.arange(1.0, design.width + 1) ** 2)[None])[:, 0]
        rows, starts = runs_of_equal_keys(keys, weights, SAME_KEY)
        copies = np.diff(starts, append=len(rows))
        totals = np.repeat(np.add.reduceat(weights[rows], starts), copies)
        tickets, importance, shares = np.zeros((3, n))
        tickets[rows] = np.repeat(_tickets(len(starts)), copies)
        importance[rows], shares[rows] = totals * lengths[rows], weights[rows] / totals
        return cls(tickets, importance, shares, len(starts))

    def counts(self, curvature: Array, size: int) -> Array:
        """For each column of `curvature`, how many times each row counts in a sample of about
        `size` rows: 0 if it is left out."""
        importance = np.sqrt(curvature.T)
        importance *= self.importance
        certain = certain_from(importance, self.shares, size)
        drawn = np.flatnonzero(importance > certain * self.tickets)
        counts, n = np.zeros(importance.size), len(self.tickets)
        counts[drawn] = np.maximum(certain[drawn // n, 0] / importance.ravel()[drawn], 1)
        return counts.reshape(importance.shape).T


def certain_from(importance: Array, shares: Array, size: float) -> Array:
    """For each line of `importance`, that at which a row's chance reaches 1 in a sample of `size`.
    No chance is above 1, so a few dominant rows leave the rest of the sample to the others."""
    certain = (importance @ shares)[:, None] / size
    for _ in range(8):
        if (importance.max(axis=1, keepdims=True) <= certain).all():
            break
        before, certain = certain, (np.minimum(importance, certain) @ shares)[:, None] / size
        if (certain >= 0.7 * before).all():
            break
    return certain


def _tickets(count: int) -> Array:
    multiples = np.arange(1, count + 1) * GOLDEN
    return (multiples - np.floor(multiples)).astype(np.float32)
