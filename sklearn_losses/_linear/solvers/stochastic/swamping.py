"""Dual ascent beside a few columns that are far larger than the rest, such as ages beside words.

Such a column makes all the rows point one way, so each step undoes the last. Its weight w is
therefore held to a centre c as well, by a penalty l2 * (1 / f^2 - 1) / 2 * (w - c)^2. That is the
plain problem on a column f times as large. The centre follows w after each sweep, which is a
proximal point method (Rockafellar, 1976) and leaves the optimum where it was.
"""

from __future__ import annotations

import numpy as np

from ...._data.matrix import Matrix, as_matrix
from ...._data.moments import Scaler
from ...._typing import Array
from ...problem import Problem

SAMPLE = 512  # rows, which tell the columns that swamp the others
# A large column is scaled down to one row's worth of the sample's squared lengths, or to this many
# times the mean column's share if that is more.
OVER_MEAN = 2.0
LARGEST_AIM = 0.04  # of those lengths, however few the rows
SWAMPING = 5.0  # times that share, from which a column swamps the others
LONG = 100.0  # times the typical row's squared length
# Nothing is gained where a row's step moves its own score by less than this times its slope.
SHORT_REACH = 2.0
MOST_ROUNDS = 30  # each uncovers the columns that those of the last one swamped


def tamed(problem: Problem, scaler: Scaler, rows: Array, weights: Array) -> Scaler:
    """The `scaler`, with factors that keep any column from swamping the typical row or a long one.

    `rows` are the distinct ones in a random order, and `weights` theirs.
    """
    matrix, step = problem.samples.matrix, float(weights.mean() / problem.raw_penalty.l2[0])
    some = as_matrix(matrix.take(rows[:SAMPLE]))
    scaler, typical = tamed_in(some, weights[:SAMPLE], scaler, step)
    if problem.moments.overall.variance @ scaler.factor**2 > 2 * typical:
        # A rare column hardly shows in a sample, but makes its own rows all point one way.
        lengths = matrix.squared_norms(scaler.centre, scaler.factor)[rows]
        if len(long := np.flatnonzero(lengths > LONG * typical)[:SAMPLE]) > 1:
            return tamed_in(as_matrix(matrix.take(rows[long])), weights[long], scaler, step)[0]
    return scaler


def tamed_in(rows: Matrix, weights: Array, scaler: Scaler, step: float) -> tuple[Scaler, float]:
    """Halve each column's factor until it no longer swamps these rows. Also returns their median
    squared length. A row counts by its weight, whatever its length; `step` is a typical row's."""
    centre, factors, weights = scaler.centre, scaler.factor.copy(), weights / weights.sum()
    aim = max(min(1 / len(weights), LARGEST_AIM), OVER_MEAN / len(centre))
    for _ in range(MOST_ROUNDS):
        lengths = rows.squared_norms(centre, factors)
        typical = float(np.sort(lengths)[len(lengths) // 2])
        if not step * typical > SHORT_REACH:
            break
        # A row with no words lies along the swamping column, however far that is scaled down.
        moments = rows.moments(weights / np.maximum(lengths, typical))
        shares = moments.weight * (moments.variance + (moments.mean - centre) ** 2) * factors**2
        if not shares.max() > SWAMPING * aim:
            break
        large = np.flatnonzero(shares > 2 * aim)
        odds = shares[large] / np.maximum(1 - shares[large], 1e-6)
        factors[large] *= 0.5 ** np.rint(np.log2(odds / aim) / 2)
    return Scaler(centre, factors), typical


class Anchor:
    """The centres of some outputs' weights on the `columns` that have these `factors`."""

    def __init__(self, columns: Array, factors: Array, n_outputs: int) -> None:
        self.columns, self.hold = columns, 1 - factors**2
        self.centres = np.zeros((n_outputs, len(columns)))

    def follow(self, params: Array) -> None:
        """Move the centres to the weights. The same slopes then imply weights further on."""
        weights = params[:, self.columns]
        params[:, self.columns] = weights + self.hold * (weights - self.centres)
        self.centres = weights
