"""The design of a `Stacked` matrix. Each product takes one pass over X, however many the copies."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

import numpy as np

from .._data.matrix import Matrix
from .._data.moments import Scaler
from .._data.stacked import Stacked
from .._typing import Array
from .design import ALL, Design, Rows


class StackedDesign(Design):
    """Its columns are those of the base, then the codes, and last the constant."""

    def __init__(
        self,
        matrix: Stacked,
        scaler: Scaler,
        constant: float,
        make: Callable[[Matrix, Scaler, float], Design],
    ) -> None:
        self.n_base_rows, d = matrix.base.shape
        self.base = base = make(matrix.base, Scaler(scaler.centre[:d], scaler.factor[:d]), constant)
        self.codes = (matrix.codes - scaler.centre[d:]) * scaler.factor[d:]
        self.own, self.coded = np.append(np.arange(d), matrix.shape[1]), slice(d, -1)
        # The base may have taken some centres off its matrix.
        self.stacked = Stacked(base.matrix, matrix.codes)
        centre = np.concatenate([base.scaler.centre, scaler.centre[d:]])
        super().__init__(cast(Matrix, self.stacked), Scaler(centre, scaler.factor), constant)

    def forward(self, params: Array) -> Array:
        shared = self.base.forward(params[:, self.own]).T
        levels = params[:, self.coded] @ self.codes.T
        return (shared[:, None, :] + levels[:, :, None]).reshape(len(params), self.n_rows).T

    def _by_column(self, terms: Array, of_base: Callable[[Array], Array], codes: Array) -> Array:
        """A sum over the rows for each column, where each row's part is linear in its term."""
        by_copy = terms.T.reshape(terms.shape[1], len(codes), self.n_base_rows)
        sums = np.empty((len(by_copy), self.width))
        sums[:, self.own] = of_base(by_copy.sum(axis=1).T)
        sums[:, self.coded] = by_copy.sum(axis=2) @ codes
        return sums

    def backward(self, slopes: Array) -> Array:
        return self._by_column(slopes, self.base.backward, self.codes)

    def magnitudes(self, sizes: Array) -> Array:
        return self._by_column(sizes, self.base.magnitudes, np.abs(self.codes))

    def diagonals(self, weights: Array) -> Array:
        return self._by_column(weights, self.base.diagonals, self.codes**2)

    def gram(self, rows: Rows, roots: Array, columns: Array | None = None) -> Array:
        if roots.shape[1] > 1:
            return super().gram(rows, roots, columns)
        weights = np.zeros((len(self.codes), self.n_base_rows))
        weights.ravel()[rows] = roots[:, 0] ** 2
        own, coded = self.stacked.split(ALL if columns is None else columns[:-1])
        chosen = None if isinstance(own, slice) else np.append(own, self.base.width - 1)
        codes = self.codes[:, coded]
        (base,) = self.base.grams(weights.sum(axis=0)[:, None], chosen)
        cross = codes.T @ self.base.backward(weights.T)[:, ALL if chosen is None else chosen]

        gram = np.empty((side := len(base) + len(cross), side))
        outer, inner = np.append(np.arange(len(base) - 1), side - 1), slice(len(base) - 1, -1)
        gram[outer[:, None], outer] = base
        gram[inner, outer], gram[outer, inner] = cross, cross.T
        gram[inner, inner] = codes.T * weights.sum(axis=1) @ codes
        return gram

    def row_gram(self, scales: Array) -> Array:
        d, n = self.base.width - 1, self.n_base_rows
        codes = (self.codes * scales[d:]).repeat(n, axis=0)
        return np.tile(self.base.row_gram(scales[:d]), (len(self.codes),) * 2) + codes @ codes.T

    def squared_lengths(self) -> Array:
        return np.add.outer((self.codes**2).sum(axis=1), self.base.squared_lengths()).ravel()
