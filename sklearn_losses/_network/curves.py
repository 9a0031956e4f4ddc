"""Learnt piecewise-linear functions of single columns (Gorishniy et al., 2022).

A curve's parameters are its increments from knot to knot, so an L2 penalty keeps it smooth. It is
flat beyond the outer knots, and has mean zero over the training rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.matrix import Matrix, as_matrix
from .._data.moments import coarse
from .._task.layers import Curves
from .._typing import Array
from .knots import quantile_knots
from .sample import RowSample

PER_COLUMN = 2  # curves of one member
SPREAD = 2.0  # of a curve's total rise under increments of N(0, 1), however many bins it has


@dataclass(frozen=True)
class Bins:
    """The part of the curves that is not learnt."""

    columns: Array
    knots: Array  # (columns, bins + 1). A column with fewer bins repeats its last
    above: Array  # (columns, bins): the mean share of each bin that a row's value has passed

    @classmethod
    def of(cls, sample: RowSample, columns: Array, knots: Array | None = None) -> Bins:
        """Between the sample's quantiles, unless a fitted model's knots are given."""
        from .curve_kernels import locate

        cells = np.ascontiguousarray(as_matrix(sample.X).dense_cells(slice(None), columns), float)
        shares = coarse(sample.weights / sample.weights.sum())
        knots = quantile_knots(cells, shares) if knots is None else np.array(knots)
        bins, fractions = np.empty(cells.shape[::-1], np.uint32), np.empty(cells.shape[::-1])
        locate(cells, knots, bins, fractions)
        above = np.empty((len(columns), knots.shape[1] - 1))
        for own, where, along in zip(above, bins, fractions):
            within = np.bincount(where, shares, len(own))
            own[:] = np.bincount(where, shares * along, len(own)) + within.sum() - within.cumsum()
        return cls(columns, knots, above)

    @cached_property
    def gains(self) -> Array:
        """The rise along each bin for an increment of 1, which is 0 for a bin of no width."""
        used = np.diff(self.knots) > 0
        return SPREAD * used / np.sqrt(used.sum(axis=1, keepdims=True))

    def curves(self, increments: Array) -> Curves:
        """From increments of shape (columns, bins, curves)."""
        rises = increments * self.gains[..., None]
        first = -(rises * self.above[..., None]).sum(axis=1, keepdims=True)
        return Curves(self.columns, self.knots, np.hstack([first, rises]).cumsum(axis=1))

    def increments(self, curves: Curves) -> Array:
        """The inverse of `curves`, but for a constant in each."""
        gains = np.where(self.gains > 0, self.gains, np.inf)
        return np.diff(curves.heights, axis=1) / gains[..., None]


class CurveLayer:
    """Forward and backward passes through the curves, for batches of one matrix."""

    def __init__(self, bins: Bins, matrix: Matrix, members: int, dtype: np.dtype) -> None:
        from . import curve_kernels

        self.kernels, self.bins, self.matrix, self.members = curve_kernels, bins, matrix, members
        self.gains = bins.gains[..., None].repeat(members * PER_COLUMN, axis=2).astype(dtype)
        self.above = bins.above.astype(dtype)

    def select(self, rows: Array) -> None:
        cells = np.ascontiguousarray(self.matrix.dense_cells(rows, self.bins.columns), float)
        shape = cells.shape[::-1]
        self.places = np.empty(shape, np.uint32), np.empty(shape, self.gains.dtype)
        self.kernels.locate(cells, self.bins.knots, *self.places)
        self.shape = self.members, len(self.bins.columns), PER_COLUMN, len(rows)

    def forward(self, increments: Array) -> Array:
        """The curves' values, as (members, curves of one member, rows)."""
        values = np.empty(self.shape, increments.dtype)
        self.kernels.evaluate(*self.places, increments * self.gains, self.above, values)
        return values.reshape(self.members, -1, self.shape[-1])

    def backward(self, slopes: Array, out: Array) -> None:
        """Write the gradient in the increments, from that in the values."""
        self.kernels.differentiate(*self.places, slopes.reshape(self.shape), self.above, out)
        out *= self.gains
