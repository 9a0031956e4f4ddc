"""Compiled passes over X."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from .._runtime import JIT_OPTIONS, kernel
from .._simd import add_scaled
from .._typing import Array

OUTPUTS_PER_SCALAR = 16  # vector instructions add to about this many in the time of one alone


def read_only(array: Array) -> Array:
    """A read-only view: Numba would compile once more for an array that is writeable."""
    view = array.view()
    view.flags.writeable = False
    return view


def csr_parts(X: Any) -> tuple[Array, Array, Array]:
    """Values, columns and row starts. Unsigned indices spare Numba its check for negative ones."""
    columns, starts = (
        np.ascontiguousarray(a).view(f"u{a.itemsize}") for a in (X.indices, X.indptr)
    )
    return read_only(np.ascontiguousarray(X.data)), read_only(columns), read_only(starts)


@numba.njit(inline="always", **JIT_OPTIONS)
def _hash(value: float, column: Any) -> Any:
    """Zero for a zero, so that a row's sum is the same whether it is stored dense or sparse."""
    bits = np.float64(value).view(np.uint64) + np.uint64(column) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(32)) if value != 0 else np.uint64(0)


@kernel
def _hash_lines(lines: Array, by_row: bool, first_column: int, hashes: Array) -> None:
    for a in range(lines.shape[0]):
        if by_row:
            total = np.uint64(0)
            for b in range(lines.shape[1]):
                total += _hash(lines[a, b], first_column + b)
            hashes[a] += total
        else:
            for b in range(lines.shape[1]):
                hashes[b] += _hash(lines[a, b], first_column + a)


def hash_dense(X: Array, first_column: int, hashes: Array) -> None:
    """Add each row's hash to `hashes`, reading X in the order in which it is stored."""
    by_row = X.strides[0] >= X.strides[1]
    _hash_lines(read_only(X if by_row else X.T), by_row, first_column, hashes)


# The sparse kernels take a CSR matrix's parts and a band of its rows, from `low` to `high`.


@kernel
def hash_sparse(
    values: Array, columns: Array, starts: Array, low: int, high: int, hashes: Array
) -> None:
    for i in range(low, high):
        total = np.uint64(0)
        for entry in range(starts[i], starts[i + 1]):
            total += _hash(values[entry], columns[entry])
        hashes[i] += total


@kernel
def sparse_dot(
    values: Array, columns: Array, starts: Array, low: int, high: int, weights: Array, out: Array
) -> None:
    """out = (X @ weights).T."""
    sums, flat = np.zeros(len(out)), weights.reshape(weights.size)
    for i in range(low, high):
        if len(out) == 1:
            total = 0.0
            for entry in range(starts[i], starts[i + 1]):
                total += values[entry] * flat[columns[entry]]
            out[0, i] = total
            continue
        for entry in range(starts[i], starts[i + 1]):
            at = np.intp(columns[entry]) * len(sums)
            add_scaled(sums, 0, np.float64(values[entry]), flat, at, len(sums))
        for k in range(len(sums)):
            out[k, i], sums[k] = sums[k], 0.0


@kernel
def sparse_transposed_dot(
    values: Array, columns: Array, starts: Array, low: int, high: int, slopes: Array, out: Array
) -> None:
    """out += X.T @ slopes.T. Slopes of zero cost nothing."""
    own, flat = np.zeros(len(slopes)), out.reshape(out.size)
    for i in range(low, high):
        count = 0
        for k in range(len(own)):
            own[k] = slopes[k, i]
            count += own[k] != 0
        if count > 1 + len(own) // OUTPUTS_PER_SCALAR:
            for entry in range(starts[i], starts[i + 1]):
                at = np.intp(columns[entry]) * len(own)
                add_scaled(flat, at, np.float64(values[entry]), own, 0, len(own))
            continue
        for k in range(len(own)):
            slope = own[k]
            if slope != 0:
                for entry in range(starts[i], starts[i + 1]):
                    out[columns[entry], k] += values[entry] * slope


@kernel
def sparse_gram(
    values: Array, columns: Array, starts: Array, low: int, high: int, weights: Array, out: Array
) -> None:
    """out + out.T += X' diag(weights) X, for X with a last column of ones. Each pair of entries is
    added on one side only."""
    ones = out[-1]
    for i in range(low, high):
        if weights[i] == 0:
            continue
        ones[-1] += weights[i] / 2
        for entry in range(starts[i], starts[i + 1]):
            line, scaled = out[columns[entry]], weights[i] * values[entry]
            line[columns[entry]] += scaled * values[entry] / 2
            ones[columns[entry]] += scaled
            for other in range(starts[i], entry):
                line[columns[other]] += scaled * values[other]


@kernel
def standardise_gram(gram: Array, centre: Array, factor: Array) -> None:
    """From the half that `sparse_gram` gives to the whole Gram matrix of (x - centre) * factor."""
    sums = gram[-1] + gram[:, -1]
    sums -= sums[-1] / 2 * centre
    for first in range(0, len(gram), 8):  # eight rows at a time meet whole cache lines of columns
        for j in range(min(first + 8, len(gram))):
            for i in range(max(first, j), min(first + 8, len(gram))):
                centred = gram[i, j] + gram[j, i] - centre[i] * sums[j] - centre[j] * sums[i]
                gram[i, j] = gram[j, i] = centred * factor[i] * factor[j]


@kernel
def column_sums(
    values: Array, columns: Array, starts: Array, low: int, high: int, weights: Array,
    origin: Array, out: Array,
) -> None:  # fmt: skip
    """Over each column's entries, the weighted sums of x - origin, of its square, and of 1."""
    for i in range(low, high):
        weight = weights[i]
        for entry in range(starts[i], starts[i + 1]):
            column = columns[entry]
            deviation = values[entry] - origin[column]
            out[column, 0] += weight * deviation
            out[column, 1] += weight * deviation * deviation
            out[column, 2] += weight


@kernel
def capped_squares(
    values: Array, columns: Array, starts: Array, low: int, high: int, weights: Array,
    caps: Array, out: Array,
) -> None:  # fmt: skip
    """Over each column's entries, the weighted sum of min(x^2 / its cap, 1)."""
    for i in range(low, high):
        for entry in range(starts[i], starts[i + 1]):
            column, square = columns[entry], float(values[entry]) ** 2
            out[column] += weights[i] * min(square / caps[column], 1.0)


@kernel
def squared_norms(
    values: Array, columns: Array, starts: Array, low: int, high: int, scaling: Array, out: Array
) -> None:
    """Over each row's entries, the sum of z * (z - b) for z = a * x, with (a, b) in `scaling`."""
    for i in range(low, high):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            scaled = values[entry] * scaling[columns[entry], 0]
            total += scaled * (scaled - scaling[columns[entry], 1])
        out[i] = total


@kernel
def scale_entries(
    values: Array, columns: Array, starts: Array, low: int, high: int, scaling: Array, out: Array,
    overlaps: Array,
) -> None:  # fmt: skip
    """out = (x - a) * b, and each row's sum of out * c, with (a, b, c) in `scaling`."""
    for i in range(low, high):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            column = columns[entry]
            out[entry] = (values[entry] - scaling[column, 0]) * scaling[column, 1]
            total += out[entry] * scaling[column, 2]
        overlaps[i] = total


@kernel
def gather_scaled(X: Array, rows: Array, centre: Array, factor: Array, out: Array) -> None:
    """out[:, :d] = (X[rows] - centre) * factor."""
    for i in range(len(rows)):
        source, target = X[rows[i]], out[i]
        for j in range(len(source)):
            target[j] = (source[j] - centre[j]) * factor[j]


@kernel
def mark_columns(columns: Array, marks: Array) -> None:
    """marks[columns] = True, without NumPy's copy of 32-bit indices."""
    for entry in range(len(columns)):
        marks[np.uintp(columns[entry])] = True


@kernel
def renumber_columns(columns: Array, places: Array) -> Array:
    """places[columns], likewise."""
    found = np.empty(len(columns), places.dtype)
    for entry in range(len(columns)):
        found[entry] = places[np.uintp(columns[entry])]
    return found


@kernel
def has_duplicates(values: Array, columns: Array, starts: Array, last_row: Array) -> bool:
    """Whether any row holds a column twice. `last_row` starts at -1 for each column."""
    for i in range(len(starts) - 1):
        for entry in range(starts[i], starts[i + 1]):
            if last_row[columns[entry]] == i:
                return True
            last_row[columns[entry]] = i
    return False
