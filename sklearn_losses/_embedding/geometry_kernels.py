"""Compiled passes over a matrix of distances."""

from __future__ import annotations

import numpy as np

from .._runtime import kernel
from .._typing import Array


@kernel
def products_to_distances(matrix: Array, left: Array, right: Array, numbers: Array) -> None:
    """In place, from the squared lengths of both sides. `numbers` are the relative noise and 0."""
    noise, zero = numbers[0], numbers[1]
    for i in range(len(matrix)):
        row, length = matrix[i], left[i]
        for j in range(len(row)):
            both = length + right[j]
            square = both - (row[j] + row[j])
            row[j] = np.sqrt(zero if square < noise * both else square)


@kernel
def divide_and_sum(
    slopes: Array, distances: Array, out: Array, by_row: Array, by_column: Array
) -> None:
    """out = slopes / distances, or 0 at no distance. Its sums go to arrays that start at zero."""
    for i in range(len(out)):
        above, below, row = slopes[i], distances[i], out[i]
        total = zero = by_row[i]
        for j in range(len(row)):
            ratio = above[j] / below[j]
            ratio = ratio if below[j] > zero else zero
            row[j] = ratio
            by_column[j] += ratio
        for j in range(len(row)):
            total += row[j]
        by_row[i] = total
