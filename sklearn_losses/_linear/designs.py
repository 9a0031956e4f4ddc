"""The three kinds of `Design`: of a small dense X, a large dense one, and a sparse one."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._data.matrix import Matrix, Sparse
from .._data.moments import Scaler
from .._data.products import combined_columns, combined_rows, swept
from .._data.stacked import Stacked
from .._typing import Array
from .design import ALL, GRAM_CELLS, Design, Rows, Visit, score_blocks
from .stacked_design import StackedDesign

STORED_CELLS = 2**19  # up to here, a standardised copy costs less than standardising on the way
FAR_CENTRE = 3.0  # in scales. Taking a further one off a product would lose digits
SPARSE_GRAM = 0.15  # the share of stored cells below which a loop over them beats BLAS


class StoredDesign(Design):
    """A small dense matrix, standardised once."""

    cells_are_copies = False

    def __init__(self, matrix: Matrix, scaler: Scaler, constant: float) -> None:
        super().__init__(matrix, scaler, constant)
        self.stored = super().cells(ALL)

    def forward(self, params: Array) -> Array:
        return combined_columns(params, self.stored.T).T

    def backward(self, slopes: Array) -> Array:
        return combined_rows(slopes.T, self.stored.T)

    def cells(self, rows: Rows, columns: Array | None = None) -> Array:
        stored = self.stored if columns is None else self.stored[columns]
        if isinstance(rows, slice):
            return stored[:, rows]
        return stored.T.take(rows, axis=0).T if stored.flags.f_contiguous else stored.take(rows, 1)

    def grams(self, weights: Array, columns: Array | None = None) -> Array:
        if columns is not None or self.stored.size * weights.shape[1] > GRAM_CELLS:
            return super().grams(weights, columns)
        scaled = np.sqrt(weights.T)[:, None, :] * self.stored  # all at once, in the fewest calls
        return scaled @ scaled.mT

    def squared_lengths(self) -> Array:
        return np.einsum("ij,ij->j", self.stored, self.stored)


class ImplicitDesign(Design):
    """A large dense matrix that is used as it is. Centre and scale are applied to weights and
    gradients."""

    def _raw_scores(self, weights: Array) -> Array:
        return combined_columns(weights, self.matrix.X).T

    def _raw_gradient(self, slopes: Array) -> Array:
        return combined_rows(slopes.T, self.matrix.X)

    def forward(self, params: Array) -> Array:
        weights, intercept = self.scaler.to_raw(params[:, :-1], self.constant * params[:, -1])
        scores = self._raw_scores(weights)
        if self.constant:
            scores += intercept
        return scores

    def backward(self, slopes: Array) -> Array:
        products = self._raw_gradient(slopes)
        return self._standardised(products, slopes.sum(axis=0), self.scaler.centre)

    def sweep(self, params: Array, visit: Visit) -> tuple[Array, Array]:
        weights, intercept = self.scaler.to_raw(params[:, :-1], self.constant * params[:, -1])

        def visit_raw(rows: slice, scores: Array) -> tuple[Array, Array]:
            scores += intercept[:, None]
            sums, slopes = visit(rows, scores.T)
            return sums, slopes.T

        most_rows = score_blocks(self.n_rows, len(params))[0].stop
        sums, products, totals = swept(self.matrix.X, weights, most_rows, visit_raw)
        return sums, self._standardised(products, totals, self.scaler.centre)

    def _standardised(self, products: Array, totals: Array, centre: Array) -> Array:
        """From slopes.T @ X and the `totals` of the slopes."""
        gradient = np.zeros((len(totals), self.width))
        if self.constant:  # else there is no centre either
            products -= totals[:, None] * centre
            gradient[:, -1] = self.constant * totals
        np.multiply(products, self.scaler.factor, out=gradient[:, :-1])
        return gradient


class SparseDesign(ImplicitDesign):
    """A CSR matrix, which stays sparse.

    A column that lies far from zero is dense anyway. It has its centre taken off in a copy, since
    taking it off the products would lose the digits of a timestamp.
    """

    matrix: Sparse
    sweep = Design.sweep  # its products have threads of their own

    def __init__(self, matrix: Matrix, scaler: Scaler, constant: float) -> None:
        far = np.flatnonzero(np.abs(scaler.centre * scaler.factor) > FAR_CENTRE)
        if len(far) or matrix.dtype != float:
            n, centre = matrix.shape[0], scaler.centre.copy()
            parts = np.tile(centre[far], n), np.tile(far, n), np.arange(n + 1) * len(far)
            matrix, centre[far] = Sparse(matrix.X - sp.csr_array(parts, matrix.shape)), 0
            scaler = Scaler(centre, scaler.factor)
        super().__init__(matrix, scaler, constant)

    def _raw_scores(self, weights: Array) -> Array:
        return self.matrix.dot(weights)

    def _raw_gradient(self, slopes: Array) -> Array:
        return self.matrix.transposed_dot(slopes)

    def gram(self, rows: Rows, roots: Array, columns: Array | None = None) -> Array:
        from .._data.kernels import standardise_gram

        chosen = ALL if columns is None else columns[:-1]
        matrix, weights = self.matrix, np.zeros(self.n_rows)
        weights[rows] = roots[:, 0] ** 2
        if columns is not None:
            matrix, weights = Sparse(matrix.sparse_cells(rows, chosen)), weights[rows]
        n, d = matrix.shape
        if roots.shape[1] > 1 or matrix.stored >= SPARSE_GRAM * n * d:
            return super().gram(rows, roots, columns)
        pairs = matrix.stored * len(roots) / max(n, 1) ** 2  # for each entry, over the sample
        gram = matrix.by_bands("sparse_gram", weights, sums=(d + 1, d + 1), per_cell=pairs)
        centre, factor = self.scaler.centre[chosen], self.scaler.factor[chosen]
        standardise_gram(gram, np.append(centre, 0), np.append(factor, self.constant))
        return gram

    def row_gram(self, scales: Array) -> Array:
        X = sp.csr_array(self.matrix.X) * (factors := self.scaler.factor * scales)
        shift = self.scaler.centre * factors
        overlaps = X @ shift - shift @ shift / 2
        return (X.tocsr() @ X.T).toarray() - overlaps - overlaps[:, None]

    @cached_property
    def _squares(self) -> Sparse:
        X = self.matrix.X
        return Sparse(sp.csr_array((X.data**2, X.indices, X.indptr), X.shape))

    def diagonals(self, weights: Array) -> Array:
        """The diagonal of each of `grams`."""
        centre, factor = self.scaler.centre, self.scaler.factor
        # The sum of w (x - c)^2 is that of w x^2, less 2 c times that of w x, plus c^2 that of w.
        squares = self._squares.transposed_dot(weights)
        if self.constant:
            squares -= 2 * centre * self.matrix.transposed_dot(weights)
        totals = weights.sum(axis=0)
        return np.abs(self._standardised(squares * factor, totals, -(centre**2) * factor))

    def magnitudes(self, sizes: Array) -> Array:
        X = self.matrix.X
        absolute = Sparse(sp.csr_array((np.abs(X.data), X.indices, X.indptr), X.shape))
        products = absolute.transposed_dot(sizes)
        return self._standardised(products, sizes.sum(axis=0), -np.abs(self.scaler.centre))


def make_design(matrix: Matrix, scaler: Scaler, constant: float) -> Design:
    if isinstance(matrix, Stacked):
        return StackedDesign(matrix, scaler, constant, make_design)
    if isinstance(matrix, Sparse):
        return SparseDesign(matrix, scaler, constant)
    small = matrix.stored <= STORED_CELLS
    return (StoredDesign if small else ImplicitDesign)(matrix, scaler, constant)
