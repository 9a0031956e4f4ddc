"""Dual ascent beside a few columns that are far larger than the rest, such as ages beside words.

Such a column makes all the rows point one way, so each step undoes the last. Its weight w is
therefore held to a centre c as well, by a penalty l2 * (1 / f^2 - 1) / 2 * (w - c)^2. That is the
plain problem on a column f times as large. The centre follows w after each sweep, which is a
proximal point method (Rockafellar, 1976) and leaves the optimum where it was.
"""

from __future__ import annotations

import numpy as np

from ..._data.matrix import Matrix
from ..._data.moments import Scaler
from ..._typing import Array

# Large columns are scaled down to this share of the typical row's squared length, or to this many
# times the mean column's share if that is more. One swamps the rest from SWAMPING times as much.
TAMED, OVER_MEAN, SWAMPING = 0.0015, 2.0, 6.0
# Nothing is gained where a row's step moves its own score by less than this times its slope.
SHORT_REACH = 2.0
MOST_ROUNDS = 30  # each uncovers the columns that those of the last one swamped


def taming_factors(rows: Matrix, weights: Array, scaler: Scaler, step: float) -> Array:
    """The `scaler`'s factors, halved for each column until it no longer swamps these `rows`.

    Every row counts alike, so a few long ones do not decide. `step` is a typical row's.
    """
    centre, factors, weights = scaler.centre, scaler.factor.copy(), weights / weights.sum()
    tamed = max(TAMED, OVER_MEAN / len(centre))
    for _ in range(MOST_ROUNDS):
        lengths = rows.squared_norms(centre, factors)
        typical = np.sort(lengths)[len(lengths) // 2]
        if not step * typical > SHORT_REACH:
            break
        # A row with no words lies along the swamping column, however far that is scaled down.
        moments = rows.moments(weights / np.maximum(lengths, typical))
        shares = moments.weight * (moments.variance + (moments.mean - centre) ** 2) * factors**2
        if not shares.max() > SWAMPING * tamed:
            break
        large = np.flatnonzero(shares > 2 * tamed)
        odds = shares[large] / np.maximum(1 - shares[large], 1e-6)
        factors[large] *= 0.5 ** np.rint(np.log2(odds / tamed) / 2)
    return factors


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
