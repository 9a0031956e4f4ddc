"""The rows of an ordinal model, which is one of two classes on a copy of X for each threshold.

A row's copies are one observation. Its slopes at the thresholds count together, as those of a
multi-class loss do, and so does its leverage.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._data.samples import Samples
from .._linear.inverse_hessian import Block
from .._linear.thresholds import stacked
from .._typing import Array
from .rows import BlockRows, Observations, Rows, Terms


class ThresholdRows(BlockRows):
    def __init__(self, count: int, *about: Any) -> None:
        *others, observations = about
        tiled = Observations(*(a if a is None else np.tile(a, count) for a in observations))
        super().__init__(*others, tiled)  # type: ignore[call-arg]
        self.observed_shape = self.shape[0] // count, count

    def terms(self, rows: slice, inverse: Block, window: float | None) -> Terms:
        n, count = self.observed_shape
        start, stop, _ = rows.indices(n)
        terms = super().terms
        each = [terms(slice(j * n + start, j * n + stop), inverse, window) for j in range(count)]
        cells, curvature, slopes = (np.concatenate(own, axis=1) for own in zip(*each))
        return Terms(cells, curvature * np.eye(count), slopes)


def on_stacked(
    make: Callable[[Samples, Observations], Rows],
    codes: Array,
    samples: Samples,
    observations: Observations,
) -> Rows:
    return make(stacked(samples, codes), observations)
