"""Many Gram matrices of a few columns, as one matrix product.

Entry (a, b) of X' diag(w) X is w times the product of columns a and b. So once each pair of columns
has been multiplied, one product with all the w gives all the matrices. BLAS does that far faster
than a small matrix for each w.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from .._typing import Array

# The work of forming a pair's product, and of using it for one w, beside that of a multiply-add in
# a Gram matrix of its own.
FORMED, USED = 18.0, 0.75


def n_pairs(side: int) -> int:
    return side * (side // 2 + 1)


def pairs_work(count: int, side: int) -> float:
    """Of one row's part in `count` matrices."""
    return n_pairs(side) * (FORMED + USED * count)


def products_of_pairs(lines: Array) -> Array:
    """Each line times itself, times the next, and so on half way round a ring of the lines."""
    side, length = lines.shape
    ring = np.empty((side + side // 2, length))
    ring[:side], ring[side:] = lines, lines[: side // 2]
    along, within = ring.strides
    shifted = np.ndarray((side // 2 + 1, side, length), float, ring, 0, (along, along, within))
    return (shifted * ring[:side]).reshape(-1, length)


@lru_cache(maxsize=16)
def places_of_pairs(side: int) -> Array:
    """Entry (a, b) is where `products_of_pairs` puts the product of lines a and b."""
    a, b = np.indices((side, side))
    ahead, behind = (b - a) % side, (a - b) % side
    return np.minimum(ahead * side + a, behind * side + b)


@lru_cache(maxsize=16)
def distinct_pairs(count: int) -> tuple[Array, ...]:
    """Each j < k."""
    return np.triu_indices(count, 1)
