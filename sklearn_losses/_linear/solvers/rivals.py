"""Under a multi-class hinge, only the few classes that tie for a row's top score have slopes.

Among many classes, dual ascent looks at a row's nearest rivals alone between its full sweeps
(Keerthi, Sundararajan, Chang, Hsieh and Lin, 2008).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..._typing import Array

RIVALS = 20  # with fewer, other classes overtake them before the next full sweep


class Rivals(NamedTuple):
    """For each row, some classes, and the terms of the loss's maximum link in those alone."""

    classes: Array
    terms: Array

    @classmethod
    def blank(cls, n_rows: int) -> Rivals:
        return cls(np.zeros((n_rows, RIVALS), np.intp), np.zeros((n_rows, 2 * RIVALS)))

    @classmethod
    def of(cls, terms: Array, scores: Array, slopes: Array, offset: Array | None) -> Rivals:
        """The true class, those with a slope, and those that come nearest to having one."""
        t, margins = np.hsplit(terms, 2)
        ranks = np.where((slopes != 0) | (t > 0), -np.inf, -scores - margins)
        classes = np.argpartition(ranks, RIVALS, axis=1)[:, :RIVALS]
        margins = margins if offset is None else margins + offset
        return cls(classes, np.hstack([np.take_along_axis(a, classes, 1) for a in (t, margins)]))

    def take(self, rows: Array) -> Rivals:
        return Rivals(self.classes.take(rows, axis=0), self.terms.take(rows, axis=0))
