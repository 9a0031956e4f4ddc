"""y and sample weights as arrays, and a regressor's y as real numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.samples import Samples
from .._typing import Array


def read_targets(y: Any, n_rows: int, name: str = "y") -> Array:
    """A 1-D or 2-D array of any type, with a row for each row of X."""
    if sp.issparse(y):
        y = y.toarray()
    elif isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, object)  # NumPy would turn the numbers into text
    elif np.ma.is_masked(y):
        raise ValueError(f"{name} has masked (missing) values. Drop those rows.")
    array = np.asarray(y)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is complex.")
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{name} should be a 1d array or a 2d array; got shape {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, {name} has {len(array)}."
        )
    return array


def read_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> Array:
    if weights is None:
        return np.ones(n_rows)
    if np.ma.is_masked(weights):
        raise ValueError(f"{name} has masked (missing) values. Give those rows a weight of 0.")
    try:
        array = np.asarray(weights, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers, with none missing: {error}.") from None
    array = np.full(n_rows, array) if array.ndim == 0 else array
    if array.shape != (n_rows,):
        raise ValueError(f"{name} has shape {array.shape}; expected ({n_rows},), one for each row.")
    if not np.isfinite(array.sum()):
        raise ValueError(f"{name} contains NaN or infinity; weights must be finite.")
    if array.min(initial=0) < 0:
        raise ValueError(
            f"{name} contains a negative value, {array.min():g}; weights must be >= 0."
        )
    return array


def as_real(samples: Samples) -> Samples:
    """Targets as finite floats of shape (n, outputs)."""
    y = samples.targets
    try:
        if y.dtype.kind in "USMmc" or (
            y.dtype.kind == "O" and any(isinstance(v, str) for v in y.flat)
        ):
            raise TypeError(f"got values such as {y.flat[0]!r}")
        y = y.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A regressor's y must hold real numbers, with none missing: {error}. For class "
            "labels, use a classifier."
        ) from None
    if not np.abs(y).max(initial=0) < 1e150:
        fault = "NaN (a missing value)" if np.isnan(y).any() else "infinity or a value too large"
        raise ValueError(f"Input y contains {fault}. Drop those rows.")
    return Samples(samples.matrix, y[:, None] if y.ndim == 1 else y, samples.weights)


def standardised(samples: Samples, centre: Array, scale: Array | float) -> Samples:
    """Real targets as (y - centre) / scale, and as 0 in rows that weigh nothing."""
    y = as_real(samples).targets
    if y.shape[1] != len(centre):
        raise ValueError(f"y has {y.shape[1]} outputs; the model has {len(centre)}.")
    targets = np.asfortranarray((y - centre) / scale)
    targets[samples.weights == 0] = 0
    return Samples(samples.matrix, targets, samples.weights)
