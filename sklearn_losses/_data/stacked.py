"""X several times over, with a few columns that tell the copies apart, and no copy in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array
from .matrix import Matrix, as_matrix
from .moments import Moments


class Stacked:
    """A `Matrix` whose row j * n + i is row i of `base`, and then row j of `codes`.

    Indexing it by rows gives an array of those rows, and by columns another such matrix.
    """

    def __init__(self, base: Matrix, codes: Array) -> None:
        self.base, self.codes, self.sparse, self.dtype = base, codes, base.sparse, base.dtype
        n, d = base.shape
        self.shape = len(codes) * n, d + codes.shape[1]
        self.stored = len(codes) * base.stored + n * (
            int(np.count_nonzero(codes)) if base.sparse else codes.size
        )

    @property
    def X(self) -> Stacked:
        return self

    def __getitem__(self, key: Any) -> Any:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        chosen = self
        if not isinstance(columns, slice):
            own, coded = self.split(columns)
            chosen = Stacked(as_matrix(self.base.X[:, own]), self.codes[:, coded])
        return chosen if isinstance(rows, slice) and rows == slice(None) else chosen.take(rows)

    def split(self, columns: Array | slice) -> tuple[Array | slice, Array | slice]:
        """Sorted columns, or all, as those of the base and those of the codes."""
        if isinstance(columns, slice):
            return columns, columns
        d = self.base.shape[1]
        return columns[columns < d], columns[columns >= d] - d

    def _origins(self, rows: Array | slice) -> tuple[Array, Array]:
        """The copy that each row is in, and its row of the base."""
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        return np.divmod(rows, max(self.base.shape[0], 1))

    def take(self, rows: Array | slice) -> Any:
        copies, own = self._origins(rows)
        cells, codes = self.base.take(own), self.codes.astype(self.dtype)
        if self.sparse:
            return sp.hstack([sp.csr_array(cells), sp.csr_array(codes)[copies]], format="csr")
        return np.hstack([cells, codes[copies]])

    def dense_cells(self, rows: Array | slice, columns: Array | slice) -> Array:
        (copies, own), (own_columns, coded) = self._origins(rows), self.split(columns)
        return np.hstack([self.base.dense_cells(own, own_columns), self.codes[:, coded][copies]])

    def columns(self, chosen: Array, centre: Array) -> tuple[Any, Array]:
        """Some sorted columns as CSC, and what is left of their `centre` to take off."""
        own, coded = self.split(chosen)
        count = np.count_nonzero(chosen < self.base.shape[1])
        block, left = self.base.columns(np.asarray(own), centre[:count])
        codes = sp.csr_array(self.codes[:, coded])[self._origins(slice(None))[0]]
        parts = sp.vstack([block] * len(self.codes), format="csc"), codes.tocsc()
        return sp.hstack(parts, format="csc"), np.concatenate([left, centre[count:]])

    def moments(self, weights: Array) -> Moments:
        weights = weights.reshape(len(self.codes), -1)
        return with_codes(self.base.moments(weights.sum(axis=0)), self.codes, weights.sum(axis=1))

    def squared_norms(self, centre: Array, factor: Array) -> Array:
        """Each row's squared length after (x - centre) * factor."""
        d = self.base.shape[1]
        coded = (((self.codes - centre[d:]) * factor[d:]) ** 2).sum(axis=1)
        return np.add.outer(coded, self.base.squared_norms(centre[:d], factor[:d])).ravel()


def with_codes(moments: Moments, codes: Array, weights: Array | None = None) -> Moments:
    """The moments of a `Stacked` matrix, from those of its base and the copies' weights."""
    mean = np.average(codes, 0, weights) if codes.size else np.zeros(0)
    variance = np.average((codes - mean) ** 2, 0, weights) if codes.size else mean
    return Moments(
        moments.weight, np.append(moments.mean, mean), np.append(moments.variance, variance)
    )
