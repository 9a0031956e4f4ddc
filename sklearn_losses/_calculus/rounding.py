"""How many digits a formula's values have, as measured (Moré and Wild, 2011).

That cannot be told from their size. sqrt(1 + r^2) - 1 is a difference of terms near 1 however small
r is, so the unit of y decides how much of it is rounding error.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._typing import Array

EPSILON = float(np.finfo(float).eps)
ROUNDING = 1e-13  # the error allowed for in a value, relative to the terms that make it up
# Over this share of its argument's scale, a smooth loss is a cubic to the last digit.
SPAN = 2e-4
_CLUSTER = np.sqrt(np.arange(12) / 11)  # uneven, so that rounding errors do not repeat
_OFFSETS = np.concatenate([_CLUSTER - 2, _CLUSTER, _CLUSTER + 2])
_LESS_A_CUBIC = np.eye(len(_CLUSTER)) - (_V := np.vander(_CLUSTER, 4)) @ np.linalg.pinv(_V)


def rounding_error(value: Callable[[Array], Array], at: Array, scale: Array | float) -> Array:
    """The scatter of the values about a cubic, near each point of the vector `at`. `value` gets a
    row of arguments for each. Of three clusters the middle result counts: one may hold a kink."""
    offsets = np.multiply.outer(SPAN * scale, _OFFSETS)
    points = at[:, None] + offsets
    values = value(points).reshape(len(at), 3, -1)
    rises = values - values[:, :, :1]
    # Take off what comes of the points' own rounding, which is no error of the formula.
    slips = ((points - at[:, None] - offsets) / np.reshape(SPAN * scale, (-1, 1))).reshape(
        rises.shape
    )
    scatter = np.abs((rises - slips * rises[:, :, -1:]) @ _LESS_A_CUBIC).max(axis=2)
    return np.where((middle := np.sort(scatter)[:, 1]) < np.inf, middle, 0.0)


def precision(relative_errors: Array) -> float:
    """The median of these errors, but no less than the rounding of one number. A central difference
    is best over its cube root, and a second difference over its fourth root."""
    return max(float(np.sort(relative_errors)[len(relative_errors) // 2]), EPSILON / 2)


def difference(function: Callable[[Array], Array], at: Array, step: float) -> Array:
    """The slope by central differences, divided by their width as it is once rounded."""
    at = at.astype(float, copy=False)
    width = step * (1 + np.abs(at))
    above, below = at + width, at - width
    width = above - below
    return (function(above) - function(below)) / width
