"""The type of a linear model's weights, and what rounding them to it may not break."""

from __future__ import annotations

import numpy as np

from .._task.layers import Layers
from .._task.task import Task
from .._typing import Array
from .model import LinearModel

# Rounding a model to float32 may move a typical score by this much. Beyond it, float64 is kept.
FLOAT32_ERROR = 1e-3

Bounds = tuple[Array, Array]


def weights_dtype(task: Task, model: LinearModel, params: Array, bounds: Bounds | None) -> np.dtype:
    """X's own, unless it is float32 and scores are small differences of large terms, as beside a
    column of dates."""
    if task.data.dtype != np.float32:
        return task.data.dtype
    if bounds and np.greater(*_rounded_inwards(*bounds, task.data.dtype)).any():
        return np.dtype(float)  # no float32 lies between some column's bounds
    moments, ((weights, _),) = task.columns.typical, model.export(params)
    terms = np.abs(weights) @ (np.abs(moments.mean) + np.sqrt(moments.variance))
    return np.dtype(np.float32 if terms.max() * np.finfo(np.float32).eps < FLOAT32_ERROR else float)


def through_float32(task: Task, layers: Layers, bounds: Bounds | None) -> Layers:
    """The model as it will be once it is stored as float32, in the units of y."""
    ((weights, intercept),) = task.units.restored(layers)
    weights, intercept = weights.astype(np.float32), intercept.astype(np.float32)
    if bounds:
        weights = np.clip(weights, *_rounded_inwards(*bounds, weights.dtype))
    return task.units.standardised([(weights.astype(float), intercept.astype(float))])


def _rounded_inwards(lower: Array, upper: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The least and the greatest numbers of this type that are within the bounds."""
    low, high = lower.astype(dtype), upper.astype(dtype)
    low = np.where(low < lower, np.nextafter(low, np.inf), low)
    return low, np.where(high > upper, np.nextafter(high, -np.inf), high)


def exactly_within(weights: Array, lower: Array, upper: Array) -> Array:
    """Weights that are within bounds but for rounding, with that rounding undone. One that a change
    of units has moved just off its bound is put back on it."""
    low, high = _rounded_inwards(lower, upper, weights.dtype)
    slack = 4 * np.finfo(float).eps * np.abs(weights)
    return np.where(weights - slack <= low, low, np.where(weights + slack >= high, high, weights))
