"""Dense and CSR matrices behind one interface. Neither copies or changes the array it wraps.

Outputs of shape (n, k) are column-major, so that sums over the few columns run along long rows.
"""

from __future__ import annotations

import math
import mmap
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._arrays import clip, in_columns
from .._threads import bands, in_threads, threads_for
from .._typing import Array
from .moments import Moments
from .products import STREAMED, blas_takes, copied_blocks, deviations

BLOCK = 2**16  # elements that stay in a core's cache
SPARSE_ENTRY = 20.0  # the work of reading an entry
SPARSE_PRODUCT = 8.0  # and of each product with it
# It pays to look for empty columns from this many columns for each entry, and to leave them out
# from this many in all.
COLUMNS_PER_ENTRY, FEWEST_EMPTY = 0.1, 2**14
MOST_USED = 0.5  # of the columns. With more, leaving out the others does not repay the copies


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
        self.direct = X.dtype == self.dtype and blas_takes(X)

    def bands(self) -> list[slice]:
        """One band of rows for each thread, for a pass that does more than a product does."""
        block_and_sums = 8 * (max(BLOCK, 16 * self.shape[1]) + 3 * self.shape[1])
        return bands(self.shape[0], 2 * STREAMED * self.stored, bytes_each=block_and_sums)

    def dot(self, weights: Array) -> Array:
        """X @ weights.T, for weights of shape (k, d)."""
        weights = weights.astype(self.dtype, copy=False)
        if self.direct:
            return (weights @ self.X.T).T
        scores = np.empty((len(weights), self.shape[0]), self.dtype)
        for rows, block in copied_blocks(self.X, slice(0, self.shape[0]), self.dtype):
            np.matmul(weights, block.T, out=scores[:, rows])
        return scores.T

    def take(self, rows: Array | slice) -> Array:
        # `np.take` is the faster on short rows, but would first copy any other X whole.
        if isinstance(rows, np.ndarray) and self.X.flags.c_contiguous and self.X.flags.aligned:
            return self.X.take(rows, axis=0)
        return self.X[rows]

    def dense_cells(self, rows: Array | slice, columns: Array | slice) -> Array:
        if isinstance(rows, slice):
            return self.X[rows, columns]
        if isinstance(columns, np.ndarray):
            return self.X[np.ix_(rows, columns)]
        return self.take(rows)

    def columns(self, chosen: Array, centre: Array) -> tuple[Any, Array]:
        """Some columns as CSC, and what is left of their `centre` to take off: nothing."""
        lines, n = self.X.T[chosen] - centre[:, None], self.shape[0]
        rows, starts = np.tile(np.arange(n), len(chosen)), np.arange(len(chosen) + 1) * n
        return sp.csc_array((lines.ravel(), rows, starts), (n, len(chosen))), 0 * centre

    def moments(self, weights: Array) -> Moments:
        # Deviations from one row keep their digits beside a large offset, and are exactly zero
        # in a constant column.
        origin = self.X[weights.argmax()].astype(float)
        if self.stored <= BLOCK:  # one block
            block = self.X - origin
            return Moments.from_sums(
                weights.sum(), origin, weights @ block, weights @ (block * block)
            )

        def sums(band: slice) -> Array:
            first, second = both = np.zeros((2, self.shape[1]))
            for rows, block in deviations(self.X, band, origin, BLOCK):
                first += weights[rows].dot(block)
                block *= block
                second += weights[rows].dot(block)
            return both

        first, second = np.add.reduce(in_threads(sums, self.bands()))
        return Moments.from_sums(weights.sum(), origin, first, second)

    def squared_norms(self, centre: Array, factor: Array) -> Array:
        """Each row's squared length after (x - centre) * factor."""
        norms, factor = np.empty(self.shape[0]), factor**2

        def add(band: slice) -> None:
            for rows, block in deviations(self.X, band, centre, BLOCK):
                block *= block
                np.dot(block, factor, out=norms[rows])

        in_threads(add, self.bands())
        return norms


class Sparse:
    """A CSR matrix of floats with no duplicate entries."""

    sparse = True

    def __init__(self, X: Any) -> None:
        self.X, self.shape, self.stored, self.dtype = X, X.shape, X.nnz, X.dtype

    def by_bands(
        self, name: str, *args: Any, sums: tuple[int, ...] | None = None, per_cell: float = 1
    ) -> Any:
        """Run a kernel on one band of rows in each thread. With the shape of its `sums`, each band
        gets an array of its own to add to, and their total is returned. `per_cell` is the
        kernel's number of multiply-adds for each stored cell."""
        from . import kernels

        values, columns, starts = kernels.csr_parts(self.X)
        work = self.stored * (SPARSE_ENTRY + SPARSE_PRODUCT * per_cell)
        count = threads_for(work, bytes_each=8 * math.prod(sums) if sums else 0)
        inner = np.searchsorted(self.X.indptr, np.arange(1, count) * self.stored // count)

        def run(band: tuple[int, int]) -> Any:
            own = () if sums is None else (np.zeros(sums),)
            getattr(kernels, name)(values, columns, starts, *band, *args, *own)
            return own[0] if own else 0

        first, *others = in_threads(run, list(pairwise([0, *inner.tolist(), self.shape[0]])))
        for other in others:
            first += other
        return first

    def dot(self, weights: Array) -> Array:
        """X @ weights.T, for weights of shape (k, d)."""
        if "_by_column" in vars(self):  # under L1, few columns have a weight
            used = np.flatnonzero(weights.any(axis=0))
            if self._quicker_by_column(used):
                some = weights[:, used].T.astype(self.dtype, copy=False)
                return np.asfortranarray(self._by_column[:, used] @ some)
        if self.stored < MOST_USED * self.shape[1] and weights.size > BLOCK:
            # A few rows of many columns. Give each entry its own weights, and copy no others.
            X, entries = self.X, np.arange(self.stored, dtype=self.X.indices.dtype)
            apart = sp.csr_array((X.data, entries, X.indptr), (self.shape[0], self.stored))
            own = in_columns(weights, X.indices).T.astype(self.dtype, copy=False)
            return np.asfortranarray(apart @ own)
        if self.stored * len(weights) < 2**21:  # too quick to repay loading compiled code
            return np.asfortranarray(self.X @ weights.T.astype(self.dtype, copy=False))
        scores = np.empty((len(weights), self.shape[0]), self.dtype)
        lines = np.require(weights.T, float, ["C", "W"])
        self.by_bands("sparse_dot", lines, scores, per_cell=len(weights))
        return scores.T

    def transposed_dot(self, slopes: Array) -> Array:
        """slopes.T @ X, of shape (k, d)."""
        lines, shape = np.require(slopes.T, float, ["C", "W"]), (self.shape[1], slopes.shape[1])
        return self.by_bands("sparse_transposed_dot", lines, sums=shape, per_cell=shape[1]).T

    def take(self, rows: Array | slice) -> Any:
        return self.X[rows]

    def sparse_cells(self, rows: Array | slice, columns: Array | slice) -> Any:
        if isinstance(columns, slice):
            return sp.csr_array(self.X[rows])
        if self._quicker_by_column(columns, rows):
            return sp.csr_array(self._by_column[:, columns].tocsr()[rows])
        return sp.csr_array(self.X[rows][:, columns])

    def dense_cells(self, rows: Array | slice, columns: Array | slice) -> Array:
        return self.sparse_cells(rows, columns).toarray()

    @cached_property
    def _by_column(self) -> Any:
        return self.X.tocsc()

    def _quicker_by_column(self, columns: Array, rows: Array | slice = slice(None)) -> bool:
        """Whether the CSC copy has been made, and these columns hold far less than these rows."""
        if "_by_column" not in vars(self):
            return False
        in_columns, in_rows = np.diff(self._by_column.indptr)[columns], np.diff(self.X.indptr)[rows]
        return bool(2 * in_columns.sum() < in_rows.sum())

    def columns(self, chosen: Array, centre: Array) -> tuple[Any, Array]:
        """Some columns as CSC, and what is left of their `centre` to take off: all of it."""
        return self._by_column[:, chosen].astype(float, copy=False), centre

    def full(self, candidates: Array) -> Array:
        """Which of the columns in this mask have an entry in every row."""
        if not candidates.any():
            return candidates
        # The shortest row rules out nearly all that do not, with no pass over X.
        start = self.X.indptr[shortest := np.diff(self.X.indptr).argmin()]
        in_shortest = np.zeros(self.shape[1], bool)
        in_shortest[self.X.indices[start : self.X.indptr[shortest + 1]]] = True
        candidates = candidates & in_shortest
        return candidates & self._full if candidates.any() else candidates

    @cached_property
    def _full(self) -> Array:
        return np.bincount(self.X.indices, minlength=self.shape[1]) == self.shape[0]

    @cached_property
    def without_empty_columns(self) -> tuple[Array, Sparse] | None:
        """`narrowed` to the columns that hold an entry."""
        d = self.shape[1]
        if d < max(FEWEST_EMPTY, COLUMNS_PER_ENTRY * self.stored):
            return None
        return self.narrowed(np.zeros(d, bool))

    def narrowed(self, wanted: Array) -> tuple[Array, Sparse] | None:
        """The columns that hold an entry or are in this mask, and a matrix of them that shares X's
        entries. None unless most columns are left out, as under hashing."""
        from .kernels import mark_columns, renumber_columns

        X, (n, d), kept = self.X, self.shape, wanted.copy()
        mark_columns(X.indices, kept)
        if not 0 < np.count_nonzero(kept) <= min(d * MOST_USED, d - FEWEST_EMPTY):
            return None
        used, places = np.flatnonzero(kept), np.empty(d, X.indices.dtype)
        places[used] = np.arange(len(used))
        columns = renumber_columns(X.indices, places)
        return used, Sparse(sp.csr_array((X.data, columns, X.indptr), (n, len(used))))

    def moments(self, weights: Array) -> Moments:
        # Deviations from the heaviest row keep their digits, and are zero in a constant column.
        origin = np.zeros(self.shape[1])
        entries = slice(*self.X.indptr[(row := weights.argmax()) : row + 2])
        origin[self.X.indices[entries]] = self.X.data[entries]
        weights, total = np.require(weights, float, ["C", "W"]), weights.sum()
        sums = self.by_bands("column_sums", weights, origin, sums=(len(origin), 3), per_cell=2)
        first, second, present = sums.T
        absent = (total - present) * (total - present > 1e-11 * total)
        return Moments.from_sums(
            total, origin, first - absent * origin, second + absent * origin**2
        )

    def squared_norms(self, centre: Array, factor: Array) -> Array:
        """Each row's squared length after (x - centre) * factor."""
        norms, shift = np.empty(self.shape[0]), centre * factor
        self.by_bands("squared_norms", np.column_stack([factor, 2 * shift]), norms)
        return clip(norms + shift @ shift, low=0)


Matrix = Dense | Sparse


def as_matrix(X: Any) -> Matrix:
    if isinstance(X, np.ndarray):
        return Dense(X)
    return Sparse(X) if sp.issparse(X) else X  # a `Stacked` matrix is its own X
