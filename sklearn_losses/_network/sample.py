"""A sample of the distinct rows that neither their order, copies nor partitions change.

It holds those with the smallest hashes (a bottom-k sketch; Bar-Yossef et al., 2002). The samples of
several partitions combine with `+`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.distinct import row_hashes, runs_of_equal_keys
from .._data.samples import Dataset, Samples
from .._typing import Array

SIZE = 2**14  # a count of more rows is off by about 1 / sqrt(SIZE), which is under 1%
MOST_CELLS = 2**22  # of X that a sample copies


@dataclass(frozen=True)
class RowSample:
    size: int  # the most rows that it holds
    hashes: Array  # rising
    weights: Array  # of all the copies of each row
    X: Any  # None, if only the hashes are wanted

    @classmethod
    def of(cls, samples: Samples, size: int, with_cells: bool) -> RowSample:
        hashes = row_hashes(samples)
        rows, weights = _first_distinct(hashes, samples.weights, size)
        return cls(size, hashes[rows], weights, samples.matrix.take(rows) if with_cells else None)

    def __add__(self, other: RowSample) -> RowSample:
        hashes = np.append(self.hashes, other.hashes)
        rows, weights = _first_distinct(hashes, np.append(self.weights, other.weights), self.size)
        if self.X is None:
            return RowSample(self.size, hashes[rows], weights, None)
        stack = sp.vstack if sp.issparse(self.X) else np.vstack
        return RowSample(self.size, hashes[rows], weights, stack([self.X, other.X])[rows])


def _first_distinct(hashes: Array, weights: Array, size: int) -> tuple[Array, Array]:
    rows, starts = runs_of_equal_keys(hashes, weights)
    return rows[starts[:size]], np.add.reduceat(weights[rows], starts)[:size]


def sample_rows(data: Dataset) -> RowSample:
    return data.total(RowSample.of, int(np.clip(MOST_CELLS // data.shape[1], 1000, SIZE)), True)


def count_distinct(data: Dataset) -> int:
    """The distinct rows that weigh something. Beyond SIZE, it follows from the hashes' density."""
    hashes = data.total(RowSample.of, SIZE, False).hashes
    return len(hashes) if len(hashes) < SIZE else round((SIZE - 1) * 2.0**64 / float(hashes[-1]))
