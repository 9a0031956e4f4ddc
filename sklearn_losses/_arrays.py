"""Small functions of arrays, in forms that are quick on small and large ones alike."""

from __future__ import annotations

import math

import numpy as np

from ._typing import Array


def clip(values: Array, low: Array | float = -math.inf, high: Array | float = math.inf) -> Array:
    """`np.clip` has a fixed cost that small fits notice, and `np.maximum` of an array and a number
    is not vectorised."""
    return np.asarray(values).clip(low, high)


def all_true(mask: Array) -> bool:
    """`mask.all()` in a third of the time."""
    return np.count_nonzero(mask) == mask.size


def in_columns(values: Array, columns: Array) -> Array:
    """values[..., columns], twice as quickly where they lie column by column."""
    return values.T.take(columns, 0).T if values.flags.f_contiguous else values[..., columns]


def widened(values: Array, columns: Array, width: int) -> Array:
    """These values in these `columns` of an array that is otherwise zero. It lies column by column,
    as a sparse X reads its weights."""
    whole = np.zeros((*values.shape[:-1], width), values.dtype, order="F")
    whole.T[columns] = values.T
    return whole
