"""Products of a dense X in float64, whatever it holds, shared out among threads.

BLAS takes a float64 array as it lies. Any other is converted a block at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from .._threads import THREAD_WORK, bands, even_slices, in_threads
from .._typing import Array

STREAMED = 6.0  # the work of reading one cell from memory
CONVERTED_CELLS = 2**18  # smaller blocks would have the threads queue for the GIL
PIECE_SIDE = 96  # of a piece of a result. A thinner one spends its time on copying an operand


def blas_takes(X: Array) -> bool:
    """Whether its layout suits BLAS. NumPy would copy any other array whole."""
    return X.itemsize in X.strides and min(X.strides) >= 0


def _is_ready(X: Array) -> bool:
    return X.dtype == float and blas_takes(X)


def _block_rows(X: Array, cells: int) -> int:
    return max(cells // X.shape[1], 16)


def _views(X: Array, band: slice, cells: int) -> Iterator[tuple[slice, Array]]:
    """A band of rows in blocks of about so many `cells`."""
    for start in range(band.start, band.stop, step := _block_rows(X, cells)):
        rows = slice(start, min(start + step, band.stop))
        yield rows, X[rows]


def copied_blocks(
    X: Array, band: slice, dtype: DTypeLike = float, cells: int = CONVERTED_CELLS
) -> Iterator[tuple[slice, Array]]:
    """A band of rows in blocks of about so many `cells`, each as a copy of this type.

    Each block overwrites the last: a new array would fault its pages in anew.
    """
    buffer = np.empty_like(X[band][: _block_rows(X, cells)], dtype=dtype)
    for rows, view in _views(X, band, cells):
        block = buffer[: len(view)]
        block[...] = view
        yield rows, block


def deviations(X: Array, band: slice, origin: Array, cells: int) -> Iterator[tuple[slice, Array]]:
    """`copied_blocks` of X - origin, in float64."""
    # NumPy would broadcast one row by a loop for each row, which is slow where they are short.
    buffer, origins = (np.empty_like(X[band][: _block_rows(X, cells)], float) for _ in range(2))
    origins[...] = origin
    for rows, view in _views(X, band, cells):
        yield rows, np.subtract(view, origins[: len(view)], out=buffer[: len(view)])


def _float64_blocks(X: Array, band: slice) -> Iterable[tuple[slice, Array]]:
    return [(band, X[band])] if _is_ready(X) else copied_blocks(X, band)


def _bands(X: Array, n_outputs: int, summed_rows: int = 0) -> list[slice]:
    """Each thread holds a converted block, and `summed_rows` as long as those of X."""
    held_rows = summed_rows + (0 if _is_ready(X) else _block_rows(X, CONVERTED_CELLS))
    return bands(len(X), X.size * (STREAMED + n_outputs), 8 * X.shape[1] * held_rows)


def _product(left: Array, right: Array) -> Array:
    # `@` may keep the GIL. `dot` never does, but copies an array that has gaps.
    return np.dot(left, right) if right.flags.forc else left @ right


def _is_small(X: Array, n_outputs: int) -> bool:
    """Whether it takes neither threads nor blocks."""
    return X.dtype == float and X.size * (STREAMED + n_outputs) < THREAD_WORK


def combined_columns(weights: Array, X: Array) -> Array:
    """weights @ X.T, for weights of shape (k, d)."""
    if _is_small(X, len(weights)):
        return weights.dot(X.T)
    result = np.empty((len(weights), len(X)))

    def fill(band: slice) -> None:
        for rows, cells in _float64_blocks(X, band):
            np.matmul(weights, cells.T, out=result[:, rows])

    in_threads(fill, _bands(X, len(weights)))
    return result


def combined_rows(shares: Array, X: Array) -> Array:
    """shares @ X, for shares of shape (k, n)."""
    if _is_small(X, len(shares)):
        return shares.dot(X)

    def total(band: slice) -> Array:
        parts = (_product(shares[:, rows], cells) for rows, cells in _float64_blocks(X, band))
        return sum(parts, np.zeros((len(shares), X.shape[1])))

    if X.flags.f_contiguous and X.dtype == float:  # a band of columns has no gaps
        cuts = _bands(X.T, len(shares))
        return np.hstack(in_threads(lambda columns: _product(shares, X[:, columns]), cuts))
    first, *others = in_threads(total, _bands(X, len(shares), summed_rows=3 * len(shares)))
    return sum(others, first)


def swept(
    X: Array, weights: Array, most_rows: int, visit: Callable[[slice, Array], tuple[Array, Array]]
) -> list[Array]:
    """`combined_columns` and `combined_rows` from one reading of X.

    From a block's rows and their weights @ X.T, `visit` returns some sums and the rows' shares.
    The block is then still in the cache. Returns the sums, shares @ X and the shares, added up.
    """
    cells = min(CONVERTED_CELLS, most_rows * X.shape[1])

    def total(band: slice) -> tuple[Array, Array, Array]:
        sums, products, totals = np.zeros(1), np.zeros(weights.shape), np.zeros(len(weights))
        for rows, block in (_views if _is_ready(X) else copied_blocks)(X, band, cells=cells):
            own, shares = visit(rows, _product(weights, block.T))
            sums = sums + own
            products += _product(shares, block)
            totals += shares.sum(axis=1)
        return sums, products, totals

    found = in_threads(total, _bands(X, len(weights), summed_rows=3 * len(weights)))
    return [np.add.reduce(parts) for parts in zip(*found)]


def multiply_in_pieces(left: Array, right: Array, out: Array) -> None:
    """out = left @ right, with the same rounding on any number of threads.

    A large result is cut into pieces by its shape alone, and one thread computes each.
    """
    most = min(max(out.shape) // PIECE_SIDE, 2 * out.size * len(right) // THREAD_WORK)
    if most < 2:
        np.matmul(left, right, out=out)
        return
    pieces = even_slices(max(out.shape), 2 ** int(math.log2(most)))  # to share out evenly
    if len(out) >= out.shape[1]:
        in_threads(lambda rows: np.matmul(left[rows], right, out=out[rows]), pieces)
    else:
        in_threads(lambda columns: np.matmul(left, right[:, columns], out=out[:, columns]), pieces)
