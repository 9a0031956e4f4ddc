"""Dense and CSR matrices behind one interface. Neither copies or changes the array it wraps.

Outputs of shape (n, k) are column-major, so that sums over the few columns run along long rows.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._runtime import in_threads, thread_limit
from .._typing import Array
from .moments import Moments

BLOCK = 2**16  # elements that stay in a core's cache


def row_blocks(n_rows: int, width: int, size: int = BLOCK, least: int = 16) -> list[slice]:
    """Consecutive slices of about `size` elements each."""
    step = max(size // max(width, 1), least)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def is_mapped(array: Any) -> bool:
    """Whether the array is a view of a file, and so may be larger than memory."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


class Dense:
    """A 2-D array of numbers, in any memory order."""

    sparse = False

    def __init__(self, X: Array) -> None:
        self.X, self.shape, self.stored = X, X.shape, X.size
        self.dtype = np.dtype(np.float32 if X.dtype == np.float32 else float)
        # NumPy would copy any other array whole before calling BLAS.
        self._direct = X.dtype == self.dtype and X.itemsize in X.strides and min(X.strides) >= 0

    def _tiles(self) -> Iterator[tuple[slice, slice]]:
        """Cache-sized rectangles that are long in the direction in which X is contiguous."""
        n, d = self.shape
        width = d if self.X.strides[0] > self.X.strides[1] else max(min(d, 16), BLOCK // max(n, 1))
        for rows in row_blocks(n, min(width, d), least=1):
            for start in range(0, d, width):
                yield rows, slice(start, start + width)

    def dot(self, weights: Array) -> Array:
        """X @ weights.T, for weights of shape (k, d)."""
        weights = weights.astype(self.dtype, copy=False)
        if self._direct:
            return (weights @ self.X.T).T
        blocks = row_blocks(*self.shape)
        return np.hstack([weights @ self.X[rows].astype(self.dtype).T for rows in blocks]).T

    def transposed_dot(self, slopes: Array) -> Array:
        """slopes.T @ X, of shape (k, d)."""
        slopes = slopes.astype(self.dtype, copy=False)
        if self._direct:
            return slopes.T @ self.X
        parts = (
            slopes[rows].T @ self.X[rows].astype(self.dtype) for rows in row_blocks(*self.shape)
        )
        return sum(parts, np.zeros((slopes.shape[1], self.shape[1])))

    def take(self, rows: Array | slice) -> Array:
        return self.X[rows]

    def dense_rows(self, rows: Array | slice) -> Array:
        if isinstance(rows, np.ndarray) and self.X.flags.f_contiguous:
            return self.X.T.take(rows, axis=1).T
        return self.X[rows]

    def moments(self, weights: Array) -> Moments:
        # Deviations from one row keep their digits beside a large offset, and are exactly zero
        # in a constant column.
        origin = self.X[weights.argmax()].astype(float)
        first, second = np.zeros((2, self.shape[1]))
        for rows, columns in self._tiles():
            tile = self.X[rows, columns] - origin[columns]
            first[columns] += weights[rows] @ tile
            tile *= tile
            second[columns] += weights[rows] @ tile
        return Moments.from_sums(weights.sum(), origin, first, second)

    def squared_norms(self, centre: Array, factor: Array) -> Array:
        """Each row's squared length after (x - centre) * factor."""
        norms, factor = np.zeros(self.shape[0]), factor**2
        for rows, columns in self._tiles():
            tile = self.X[rows, columns] - centre[columns]
            tile *= tile
            norms[rows] += tile @ factor[columns]
        return norms


class Sparse:
    """A CSR matrix of floats with no duplicate entries."""

    sparse = True

    def __init__(self, X: Any) -> None:
        self.X, self.shape, self.stored, self.dtype = X, X.shape, X.nnz, X.dtype

    @cached_property
    def _bands(self) -> list[tuple[slice, Any, Any]]:
        """Views of X and of its transpose, one for each thread."""
        X, count = self.X, thread_limit() if self.stored > 400_000 else 1
        cuts = [0, *np.searchsorted(X.indptr, np.arange(1, count) * X.nnz // count), X.shape[0]]
        bands = []
        for rows in map(slice, cuts, cuts[1:]):
            # Filled in by hand, as the constructors copy a small view of a large array.
            band = sp.csr_array((rows.stop - rows.start, X.shape[1]), dtype=X.dtype)
            flipped = sp.csc_array(band.shape[::-1], dtype=X.dtype)
            entries = slice(X.indptr[rows.start], X.indptr[rows.stop])
            for view in band, flipped:
                view.data, view.indices = X.data[entries], X.indices[entries]
                view.indptr = X.indptr[rows.start : rows.stop + 1] - X.indptr[rows.start]
            bands.append((rows, band, flipped))
        return bands

    def dot(self, weights: Array) -> Array:
        """X @ weights.T, for weights of shape (k, d)."""
        columns = np.ascontiguousarray(weights.T, dtype=self.dtype)
        scores = np.empty((self.shape[0], len(weights)), self.dtype, order="F")

        def fill(band: tuple[slice, Any, Any]) -> None:
            scores[band[0]] = band[1] @ columns

        in_threads(fill, self._bands)
        return scores

    def transposed_dot(self, slopes: Array) -> Array:
        """slopes.T @ X, of shape (k, d)."""
        slopes = np.ascontiguousarray(slopes, dtype=self.dtype)
        first, *others = in_threads(lambda band: band[2] @ slopes[band[0]], self._bands)
        return sum(others, first).T

    def take(self, rows: Array | slice) -> Any:
        return self.X[rows]

    def dense_rows(self, rows: Array | slice) -> Array:
        return self.X[rows].toarray()

    def full(self, candidates: Array) -> Array:
        """Which of the columns in this mask have an entry in every row."""
        if not candidates.any():
            return candidates
        return candidates & (np.bincount(self.X.indices, minlength=self.shape[1]) == self.shape[0])

    def _with_entries(self, entries: Array) -> Any:
        return sp.csr_array((entries, self.X.indices, self.X.indptr), shape=self.shape)

    def moments(self, weights: Array) -> Moments:
        total = weights.sum()
        squares = self._with_entries(np.square(self.X.data, dtype=float))
        moments = Moments.from_sums(total, 0.0, self.X.T @ weights, squares.T @ weights)
        # A column far from zero is all but full, and has lost its variance's digits above.
        offset = np.flatnonzero(moments.variance < 1e-4 * moments.mean**2)
        if len(offset):
            exact = Dense(self.X[:, offset].toarray()).moments(weights)
            moments.mean[offset], moments.variance[offset] = exact.mean, exact.variance
        return moments

    def squared_norms(self, centre: Array, factor: Array) -> Array:
        """Each row's squared length after (x - centre) * factor."""
        shift = centre * factor**2
        norms = self._with_entries(np.square(self.X.data, dtype=float)) @ factor**2
        return np.maximum(norms - 2 * (self.X @ shift) + centre @ shift, 0)


Matrix = Dense | Sparse


def as_matrix(X: Any) -> Matrix:
    return Dense(X) if isinstance(X, np.ndarray) else Sparse(X)
