"""The linear model, on standardised columns and one constant column.

Parameters have shape (outputs, d + 1); the last of each row is the intercept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.moments import Scaler
from .._task.layers import Layers
from .._typing import Array


@dataclass(frozen=True)
class LinearModel:
    scaler: Scaler
    constant: float  # the value of the last column: 0 without an intercept

    def export(self, params: Array) -> Layers:
        return [self.scaler.to_raw(params[:, :-1], self.constant * params[:, -1])]

    def load(self, layers: Layers) -> Array:
        weights, intercept = self.scaler.from_raw(*layers[0])
        return np.concatenate([weights, intercept[:, None] / (self.constant or np.inf)], axis=1)


def rounded_inwards(lower: Array, upper: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The least and the greatest numbers of this type that are within the bounds."""
    low, high = lower.astype(dtype), upper.astype(dtype)
    low = np.where(low < lower, np.nextafter(low, np.inf), low)
    return low, np.where(high > upper, np.nextafter(high, -np.inf), high)


def exactly_within(weights: Array, lower: Array, upper: Array) -> Array:
    """Weights that are within bounds but for rounding, with that rounding undone. One that a change
    of units has moved just off its bound is put back on it."""
    low, high = rounded_inwards(lower, upper, weights.dtype)
    slack = 4 * np.finfo(float).eps * np.abs(weights)
    return np.where(weights - slack <= low, low, np.where(weights + slack >= high, high, weights))
