"""The proximal point method (Rockafellar, 1976) around dual ascent.

Dual ascent is slow if all the rows point one way, since each step then undoes the last. They do so
beside an intercept, which no penalty holds, and beside a few columns that are far larger than the
rest, such as ages beside words. So such a weight w is also held to a centre c, by a proximal term:

    a large column   alpha / 2 * (w^2 + (1 / f^2 - 1) * (w - c)^2)
    the intercept    alpha / 2 * (1 / f^2) * (w - c)^2

To dual ascent, each is the usual penalty on v = w / f, the weight of a column f times as large. The
slopes imply v only up to share * c / f, where the proximal term's share of the curvature is 1 - f^2
or 1. After each sweep the centres move to the weights, which leaves the optimum where it was.
"""

from __future__ import annotations

import math

import numpy as np

from ...._data.matrix import Matrix, Sparse, as_matrix
from ...._data.moments import Scaler, coarse
from ...._typing import Array
from ...model import LinearModel
from ...problem import Problem
from .dual_sweeps import Sweeps, Swept

SAMPLE = 512  # rows, from which the factors f are chosen
CONSTANT_SHARE = 0.03  # of a typical row's squared length, to which a constant column is scaled
DOMINANT = 5.0  # times the share to which it would be scaled, from which a column is too large


class ProximalPoint(Sweeps):
    """The `inner` sweeps, each followed by a move of the centres. These begin at the weights."""

    def __init__(self, inner: Sweeps, model: LinearModel) -> None:
        self.inner, self.params, self.duals, self.rng = inner, inner.params, inner.duals, inner.rng
        shares = np.append(1 - model.scaler.factor**2, bool(model.constant))
        self.columns = np.flatnonzero(shares)
        self.shares, self.centres = shares[self.columns], self.params[:, self.columns]

    def sweep(self, order: Array) -> Swept:
        swept = self.inner.sweep(order)
        weights = self.params[:, self.columns]
        self.params[:, self.columns] = weights + self.shares * (weights - self.centres)
        self.centres = weights
        return swept


def proximal_model(problem: Problem, alpha: float, rows: Array, weights: Array) -> LinearModel:
    """The factor f of each column, which is 1 for most, and the intercept's as its constant.

    `rows` are the distinct ones in a random order, and `weights` theirs. The factors are rounded,
    so that the order of the data does not show in them.
    """
    matrix, (overall, typical) = problem.samples.matrix, problem.moments
    intercept, varies = bool(problem.model.constant), typical.variance > 0
    centre = Scaler.standardising(typical, intercept).coarse().centre
    if isinstance(matrix, Sparse):  # columns that are not full stay sparse
        centre = centre * matrix.full(overall.variance < centre**2)

    sample, step = as_matrix(matrix.take(rows[:SAMPLE])), float(weights.mean() / alpha)
    factor, lengths = column_factors(sample, weights[:SAMPLE], Scaler(centre, 1.0 * varies), step)
    if overall.variance @ factor**2 > 2 * (median := _median(lengths)):
        # A rare large column hardly shows in a sample, but makes its own rows all point one way.
        long = np.flatnonzero(matrix.squared_norms(centre, factor)[rows] > 100 * median)[:SAMPLE]
        if len(long) > 1:
            long_rows = as_matrix(matrix.take(rows[long]))
            factor = column_factors(long_rows, weights[long], Scaler(centre, factor), step)[0]
            lengths = sample.squared_norms(centre, factor)

    # The typical length is a geometric mean, which a few long rows do not outweigh. However short
    # the rows, the loss must curve more in the intercept than its proximal term does.
    logs = np.log2(lengths + 1e-2 * (typical.variance @ factor**2) + 1e-200)
    log_square = np.average(logs, weights=weights[:SAMPLE]) + math.log2(CONSTANT_SHARE)
    constant = math.sqrt(2.0 ** round(max(log_square, math.log2(50 * alpha))))
    # X's own constant columns are scaled down to the same, as a number that float32 holds.
    still = np.flatnonzero(~varies)
    levels = np.abs(overall.mean[still] - centre[still]) * (overall.variance[still] == 0)
    factor[still] = 1 / np.maximum(coarse(levels) / coarse(constant), 1)
    return LinearModel(Scaler(centre, factor), intercept * constant)


def column_factors(
    rows: Matrix, weights: Array, scaler: Scaler, step: float
) -> tuple[Array, Array]:
    """Halve each column's factor until it no longer dominates these rows. Also returns their
    squared lengths. A row counts by its weight, whatever its length; `step` is a typical row's."""
    centre, factors, weights = scaler.centre, scaler.factor.copy(), weights / weights.sum()
    # The share of the squared lengths to aim at: one row's worth but at most 4%, or else twice the
    # mean column's.
    aim = max(min(1 / len(weights), 0.04), 2 / len(centre))
    lengths = rows.squared_norms(centre, factors)
    for _ in range(30):  # each round uncovers the columns that those of the last one hid
        if not step * (median := _median(lengths)) > 2:  # steps so short do not undo each other
            break
        # A row with no words lies along the large column, however far that is scaled down.
        moments = rows.moments(weights / np.maximum(lengths, median))
        shares = moments.weight * (moments.variance + (moments.mean - centre) ** 2) * factors**2
        if not shares.max() > DOMINANT * aim:
            break
        large = np.flatnonzero(shares > 2 * aim)
        odds = shares[large] / np.maximum(1 - shares[large], 1e-6)
        factors[large] *= 0.5 ** np.rint(np.log2(odds / aim) / 2)
        lengths = rows.squared_norms(centre, factors)
    return factors, lengths


def _median(values: Array) -> float:
    return float(np.sort(values)[len(values) // 2])
