"""Products of a dense X in float64, whatever it holds, shared out among threads.

BLAS takes a float64 array as it lies. Any other is converted a block at a time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from .._threads import THREAD_WORK, bands, even_slices, in_threads
from .._typing import Array

STREAMED = 6.0  # the work of reading one cell from memory
CONVERTED_CELLS = 2**18  # smaller blocks would have the threads queue for the GIL
# OpenBLAS copies the operands of a product of more multiply-adds than this. With few outputs, that
# takes as long as the product. So X goes in as a stack of pieces, if these can have enough rows.
UNCOPIED_WORK, FEWEST_ROWS = 10**6, 256
# Where X lies row by row, so do the scores that BLAS gives the fastest. Turning them round pays if
# there are this many columns for each output.
COLUMNS_PER_OUTPUT = 4
# OpenBLAS's symmetric product always copies its operand. With so few lines, and so long, that costs
# more than the symmetry saves.
FEW_LINES, LONG_LINE = 16, 1000
PIECE_SIDE = 96  # of a piece of a result. A thinner one spends its time on copying an operand
SMALL_RESULT = 2**10  # `@` may keep the GIL for a result of up to this size


def blas_takes(X: Array) -> bool:
    """Whether its layout suits BLAS. NumPy would copy any other array whole."""
    return X.itemsize in X.strides and min(X.strides) >= 0


def _converted_rows(X: Array) -> int:
    """The rows in a block that is converted to float64, or 0 if BLAS takes X as it lies."""
    return 0 if X.dtype == float and blas_takes(X) else max(CONVERTED_CELLS // X.shape[1], 16)


def _bands(X: Array, n_outputs: int, summed_rows: int = 0) -> list[slice]:
    """Each thread holds a converted block, and `summed_rows` as long as those of X."""
    own_bytes = 8 * X.shape[1] * (_converted_rows(X) + summed_rows)
    return bands(len(X), X.size * (STREAMED + n_outputs), own_bytes)


def _float64_blocks(X: Array, band: slice) -> Iterator[tuple[slice, Array]]:
    if not (step := _converted_rows(X)):
        yield band, X[band]
        return
    # Each block overwrites the last: a new array would fault its pages in anew.
    buffer = np.empty_like(X[band][:step], dtype=float)
    for start in range(band.start, band.stop, step):
        rows = slice(start, min(start + step, band.stop))
        block = buffer[: rows.stop - start]
        block[...] = X[rows]
        yield rows, block


def _rows_per_piece(n_outputs: int, n_columns: int) -> int:
    """0 where pieces would gain nothing."""
    rows = UNCOPIED_WORK // (n_outputs * n_columns)
    return rows if n_outputs > 1 and rows >= FEWEST_ROWS else 0


def _stacked(lines: Array, cells: Array, piece: int) -> Iterator[tuple[Array, Array]]:
    """Views of `lines` (k, n) and `cells` (n, d) as stacks of pieces: (count, k, piece) and
    (count, piece, d). The rows that are left over come last, as a stack of one."""
    count, left = divmod(len(cells), piece)
    if count:
        whole = count * piece
        stack = lines[:, :whole].reshape(-1, count, piece).swapaxes(0, 1)
        yield stack, cells[:whole].reshape(count, piece, -1)
    if left:
        yield lines[None, :, -left:], cells[None, -left:]


def _product(left: Array, right: Array) -> Array:
    # `dot` never keeps the GIL, but copies an array that has gaps.
    return np.dot(left, right) if right.flags.forc else left @ right


def _fill_with_scores(weights: Array, cells: Array, scores: Array) -> None:
    k, d = weights.shape
    if piece := _rows_per_piece(k, d):
        turned = cells.strides[1] < cells.strides[0] and COLUMNS_PER_OUTPUT * k <= d
        for own, stack in _stacked(scores, cells, piece):
            if turned:
                own[...] = (stack @ weights.T.copy()).mT
            else:
                np.matmul(weights, stack.mT, out=own)
    elif scores.size > SMALL_RESULT:
        np.matmul(weights, cells.T, out=scores)
    else:
        scores[...] = _product(weights, cells.T)


def _sum_of_rows(shares: Array, cells: Array) -> Array:
    if not (piece := _rows_per_piece(len(shares), cells.shape[1])):
        return _product(shares, cells)
    first, *others = (np.add.reduce(own @ stack) for own, stack in _stacked(shares, cells, piece))
    return sum(others, first)


def _is_small(X: Array, n_outputs: int) -> bool:
    """Whether one plain call to BLAS is the quickest."""
    work = X.size * (STREAMED + 1) if n_outputs == 1 else X.size * n_outputs
    return X.dtype == float and work < (THREAD_WORK if n_outputs == 1 else UNCOPIED_WORK / 2)


def combined_columns(weights: Array, X: Array) -> Array:
    """weights @ X.T, for weights of shape (k, d)."""
    if _is_small(X, len(weights)):
        return weights.dot(X.T)
    result = np.empty((len(weights), len(X)))

    def fill(band: slice) -> None:
        for rows, cells in _float64_blocks(X, band):
            _fill_with_scores(weights, cells, result[:, rows])

    in_threads(fill, _bands(X, len(weights)))
    return result


def combined_rows(shares: Array, X: Array) -> Array:
    """shares @ X, for shares of shape (k, n)."""
    if _is_small(X, len(shares)):
        return shares.dot(X)
    by_column = X.flags.f_contiguous and X.dtype == float
    if by_column and not _rows_per_piece(len(shares), X.shape[1]):
        return combined_columns(shares, X.T)  # a band of columns has no gaps

    def total(band: slice) -> Array:
        parts = (_sum_of_rows(shares[:, rows], cells) for rows, cells in _float64_blocks(X, band))
        return sum(parts, np.zeros((len(shares), X.shape[1])))

    first, *others = in_threads(total, _bands(X, len(shares), summed_rows=3 * len(shares)))
    return sum(others, first)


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


def inner_products(lines: Array) -> Array:
    """lines @ lines.T."""
    if not (1 < len(lines) <= FEW_LINES and lines.shape[1] >= LONG_LINE):
        return np.dot(lines, lines.T)
    # Without its first line, NumPy does not see the symmetry, and takes the general product.
    found = np.empty((len(lines), len(lines)))
    found[1:] = _sum_of_rows(lines[1:], lines.T)
    found[0, 1:], found[0, 0] = found[1:, 0], lines[0] @ lines[0]
    return found
