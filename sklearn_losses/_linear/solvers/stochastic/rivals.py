"""Under a multi-class hinge, only the few classes that tie for a row's top score have slopes.

Among many classes, dual ascent looks at a row's nearest rivals alone between its full sweeps
(Keerthi, Sundararajan, Chang, Hsieh and Lin, 2008).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._typing import Array

# With fewer rivals, or fewer beyond those that tie in any row, other classes overtake them before
# the next full sweep.
FEWEST_RIVALS, SPARE_RIVALS = 20, 6


class Rivals(NamedTuple):
    """For each row, some classes, and the terms of the loss's maximum link in those alone."""

    classes: Array
    terms: Array

    @classmethod
    def blank(cls, slopes: Array) -> Rivals:
        """With room for as many as these slopes call for, up to half the classes."""
        (n_rows, k), most_ties = slopes.shape, np.count_nonzero(slopes, axis=1).max()
        count = min(max(most_ties + SPARE_RIVALS, FEWEST_RIVALS), k // 2)
        return cls(np.zeros((n_rows, count), np.intp), np.zeros((n_rows, 2 * count)))

    @property
    def number(self) -> int:
        return self.classes.shape[1]

    def choose(
        self, rows: Array, terms: Array, scores: Array, slopes: Array, offset: Array | None
    ) -> None:
        """For these rows: the true class, those with a slope, and those nearest to having one."""
        t, margins = np.hsplit(terms, 2)
        ranks = np.where((slopes != 0) | (t > 0), -np.inf, -scores - margins)
        self.classes[rows] = classes = np.argpartition(ranks, self.number, axis=1)[:, : self.number]
        margins = margins if offset is None else margins + offset
        self.terms[rows] = np.hstack([np.take_along_axis(a, classes, 1) for a in (t, margins)])

    def take(self, rows: Array) -> Rivals:
        return Rivals(self.classes.take(rows, axis=0), self.terms.take(rows, axis=0))
