"""The design matrix: X's standardised columns, then one constant column for the intercept.

Weights on it have shape (outputs, width), and scores (rows, outputs), stored column by column.
All products are in float64, whatever X holds: a proof needs the digits. X is never changed.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from .._data.matrix import BLOCK, Dense, Matrix
from .._data.moments import Scaler
from .._data.products import deviations
from .._threads import bands, blas_threads_for, even_slices, in_threads
from .._typing import Array

Rows = Array | slice  # indices, or ALL
ALL = slice(None)
# From some rows and their scores, which it may overwrite, to sums over them and their slopes.
Visit = Callable[[slice, Array], tuple[Array, Array]]
# A loss is evaluated on this many scores at a time. Its temporaries then stay in the cache, and are
# small enough for the allocator to reuse, with no page faults.
CACHED_SCORES = 2**14
LEAST_ROWS = 256  # of such a block, as NumPy is slow on short columns
GRAM_CELLS = 2**17  # of a block of rows that goes into a Gram matrix: it stays in the cache
GATHERED = 25.0  # the work of picking out a cell and scaling it
LARGE_SIDE = 1024  # of a Gram matrix, of which each thread cannot have a copy


def score_blocks(n_rows: int, n_outputs: int) -> list[slice]:
    """Of about one size, since a small last block would take as many calls as a whole one."""
    count = min(round(n_rows * n_outputs / CACHED_SCORES), n_rows // LEAST_ROWS)
    return even_slices(n_rows, max(count, 1))


def gram_work(side: int) -> float:
    """Of one row's part in a Gram matrix."""
    return side * (side / 2 + GATHERED)


def gram_rows(side: int) -> int:
    """In a block that goes into a Gram matrix."""
    return max(GRAM_CELLS // side, 512)


def gram_bytes(side: int) -> int:
    """Of one thread: its sum and the next term, and a block of rows before and after scaling."""
    return 16 * side * (side + gram_rows(side))


def class_pairs_work(n_classes: int, side: int) -> float:
    """Of one row's part in a Gram matrix for each pair of classes."""
    return n_classes * (n_classes - 1) // 2 * (GATHERED + gram_work(side))


class Design(ABC):
    """`constant` is the value of the last column: 0 without an intercept."""

    cells_are_copies = True  # so that a caller may write into them

    def __init__(self, matrix: Matrix, scaler: Scaler, constant: float) -> None:
        self.matrix, self.scaler, self.constant = matrix, scaler, constant
        self.n_rows, self.width = matrix.shape[0], matrix.shape[1] + 1

    @abstractmethod
    def forward(self, params: Array) -> Array:
        """The scores."""

    @abstractmethod
    def backward(self, slopes: Array) -> Array:
        """The gradient in the weights, from that in the scores."""

    def sweep(self, params: Array, visit: Visit) -> tuple[Array, Array]:
        """`forward`, `visit` and `backward`: the total of the visits' sums, and the gradient.
        Blocks of rows may be visited in several threads at once."""
        scores, sums = self.forward(params), np.zeros(1)
        for rows in score_blocks(*scores.shape):
            own, scores[rows] = visit(rows, scores[rows])
            sums = sums + own
        return sums, self.backward(scores)

    def cells(self, rows: Rows, columns: Array | None = None) -> Array:
        """A dense array of shape (columns, rows). `columns` are sorted, and end in the constant."""
        chosen = ALL if columns is None else columns[:-1]
        raw = self.matrix.dense_cells(rows, chosen).T
        shape = len(raw) + 1, raw.shape[1]
        # Follow X's order in memory, unless its rows are too short to loop along.
        block = np.empty(shape, order="F" if len(raw) > 32 and raw.flags.f_contiguous else "C")
        if self.constant:  # else there is no centre either
            raw = np.subtract(raw, self.scaler.centre[chosen, None], out=block[:-1])
        np.multiply(raw, self.scaler.factor[chosen, None], out=block[:-1])
        block[-1] = self.constant
        return block

    def gram(self, rows: Rows, roots: Array, columns: Array | None = None) -> Array:
        """The sum over `rows` of v v', where v is the row times each of its `roots` in turn."""
        side = roots.shape[1] * (self.width if columns is None else len(columns))
        step, work = gram_rows(side), len(roots) * gram_work(side)

        def summed(band: slice) -> Array:
            total = np.zeros((side, side))
            for start in range(band.start, band.stop, step):
                cut = slice(start, min(start + step, band.stop))
                own = cut if isinstance(rows, slice) else rows[cut]
                scaled = _times_each(self.cells(own, columns), roots[cut], self.cells_are_copies)
                total += np.dot(scaled, scaled.T)
            return total

        if side > LARGE_SIDE:
            with blas_threads_for(work):
                return summed(slice(0, len(roots)))
        first, *others = in_threads(summed, bands(len(roots), work, gram_bytes(side)))
        return sum(others, first)

    def grams(self, weights: Array, columns: Array | None = None) -> Array:
        """X' diag(w) X for each column w of `weights`. Rows that weigh zero cost nothing."""
        if weights.shape[1] > 1 and all(np.array_equal(own, weights[:, 0]) for own in weights.T):
            return self.grams(weights[:, :1], columns).repeat(weights.shape[1], axis=0)
        side, weighs = self.width if columns is None else len(columns), weights.T > 0
        found = np.empty((len(weighs), side, side))

        def fill(j: int) -> None:
            weighing, own = weighs[j].nonzero()[0], weights[:, j]
            rows: Rows = ALL if 3 * len(weighing) > 2 * len(own) else weighing
            found[j] = self.gram(rows, np.sqrt(own[rows])[:, None], columns)

        work = int(np.count_nonzero(weighs)) * gram_work(side) if side <= LARGE_SIDE else 0
        in_threads(fill, range(len(found)), work, gram_bytes(side))
        return found

    def row_gram(self, scales: Array) -> Array:
        """X diag(scales^2) X', of shape (rows, rows), without the constant column."""
        scaled = self.matrix.X - self.scaler.centre
        scaled *= self.scaler.factor * scales
        with blas_threads_for(len(scaled) * scaled.size / 2):
            return scaled @ scaled.T

    def diagonals(self, weights: Array) -> Array:
        """The diagonal of each of `grams`. Only the design of a sparse matrix is asked for it."""
        raise NotImplementedError

    def squared_lengths(self) -> Array:
        return self.matrix.squared_norms(self.scaler.centre, self.scaler.factor) + self.constant**2

    def magnitudes(self, sizes: Array) -> Array:
        """`backward` with the size of each cell in its place, or a bound above that."""

        def total(band: slice) -> Array:
            blocks = deviations(self.matrix.X, band, self.scaler.centre, BLOCK)
            parts = (np.dot(sizes[rows].T, np.abs(block, out=block)) for rows, block in blocks)
            return sum(parts, np.zeros((sizes.shape[1], self.width - 1)))

        assert isinstance(self.matrix, Dense)
        products = np.add.reduce(in_threads(total, self.matrix.bands())) * self.scaler.factor
        return np.column_stack([products, self.constant * sizes.sum(axis=0)])


def _times_each(cells: Array, roots: Array, overwrite: bool) -> Array:
    """The `cells` times each column of `roots` in turn, one below another."""
    if roots.shape[1] == 1:
        return np.multiply(cells, roots[:, 0], out=cells if overwrite else None)
    shares, cells = np.ascontiguousarray(roots.T), np.ascontiguousarray(cells)
    return (shares[:, None, :] * cells).reshape(-1, len(roots))
