"""Products of a dense X in float64, whatever it holds, shared out among threads.

BLAS takes a float64 array as it lies. Any other is converted a block at a time.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from .._threads import THREAD_WORK, bands, in_threads
from .._typing import Array

STREAMED = 6.0  # the work of reading one cell from memory
CONVERTED_CELLS = 2**18  # smaller blocks would have the threads queue for the GIL


def blas_takes(X: Array) -> bool:
    """Whether its layout suits BLAS. NumPy would copy any other array whole."""
    return X.itemsize in X.strides and min(X.strides) >= 0


def _float64_blocks(X: Array, band: slice) -> Iterator[tuple[slice, Array]]:
    if X.dtype == float and blas_takes(X):
        yield band, X[band]
        return
    step = max(CONVERTED_CELLS // X.shape[1], 16)
    # Each block overwrites the last: on a Dask worker, a new array would fault its pages in anew.
    buffer = np.empty_like(X[band][:step], dtype=float)
    for start in range(band.start, band.stop, step):
        rows = slice(start, min(start + step, band.stop))
        block = buffer[: rows.stop - start]
        block[...] = X[rows]
        yield rows, block


def _product(left: Array, right: Array) -> Array:
    # `@` keeps the GIL if its result is small, and `dot` copies an array that has gaps.
    return np.dot(left, right) if right.flags.forc else left @ right


def combined_columns(weights: Array, X: Array) -> Array:
    """weights @ X.T, for weights of shape (k, d)."""
    work = X.size * (STREAMED + len(weights))
    if work < THREAD_WORK and X.dtype == float:
        return weights @ X.T
    result = np.empty((len(weights), len(X)))

    def fill(band: slice) -> None:
        for rows, cells in _float64_blocks(X, band):
            if len(weights) * len(cells) > 2**10:
                np.matmul(weights, cells.T, out=result[:, rows])
            else:
                result[:, rows] = _product(weights, cells.T)

    in_threads(fill, bands(len(X), work))
    return result


def combined_rows(shares: Array, X: Array) -> Array:
    """shares @ X, for shares of shape (k, n)."""
    work = X.size * (STREAMED + len(shares))
    if work < THREAD_WORK and X.dtype == float:
        return shares @ X
    if X.flags.f_contiguous and X.dtype == float:  # a band of columns then has no gaps
        return combined_columns(shares, X.T)

    def total(band: slice) -> Array:
        parts = (_product(shares[:, rows], cells) for rows, cells in _float64_blocks(X, band))
        return sum(parts, np.zeros((len(shares), X.shape[1])))

    first, *others = in_threads(total, bands(len(X), work))
    return sum(others, first)
