"""The targets and scores that a user gives to a loss, and the range that targets may lie in."""

from __future__ import annotations

import math
import re

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array


def as_columns(values: ArrayLike) -> Array:
    """Floats of shape (n, k), float32 if they were."""
    array = np.asarray(values)
    array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    return array.reshape(len(array), -1) if array.ndim else array.reshape(1, 1)


def indicators(y: ArrayLike, scores: Array) -> Array:
    """Class indices as a one-hot matrix shaped like `scores`. A matrix stays as it is."""
    y = np.asarray(y)
    if y.ndim == 2 and y.shape == scores.shape:
        return y
    n_classes = max(scores.shape[1], 2)
    if y.shape != scores.shape[:1] or not np.isin(y, np.arange(n_classes)).all():
        raise ValueError(
            f"y must hold a class index from 0 to {n_classes - 1} for each of the {len(scores)} "
            f"rows of scores; got shape {y.shape} with values such as {np.unique(y)[:5]}."
        )
    return y[:, None] == np.arange(n_classes)[-scores.shape[1] :]


def closed_ends(interval: str) -> tuple[float, float]:
    """The least and the greatest float in an interval such as "(0, 1]"."""
    number = r"\s*([-+]?(?:inf|\d*\.?\d+(?:e[-+]?\d+)?))\s*"
    if not (found := re.fullmatch(rf"([(\[]){number},{number}([)\]])", str(interval))):
        raise ValueError(f"y_range must be a string such as '[0, inf)'; got {interval!r}.")
    low, high = float(found[2]), float(found[3])
    return (
        math.nextafter(low, high) if found[1] == "(" else low,
        math.nextafter(high, low) if found[4] == ")" else high,
    )
