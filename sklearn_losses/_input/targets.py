"""y and sample weights as arrays, and a regressor's y as real numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._data.samples import Dataset, Samples
from .._typing import Array
from ..losses import MultiScoreLoss, PointwiseLoss
from .offsets import for_outputs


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
    return Samples(
        samples.matrix, y[:, None] if y.ndim == 1 else y, samples.weights, samples.offset
    )


def less_offset(samples: Samples) -> Samples:
    """Real targets with the offset taken off, which leaves every residual as it was."""
    samples = as_real(samples)
    if samples.offset is None:
        return samples
    y, offset = samples.targets, samples.offset
    offset = offset if y.shape[1] == 1 else for_outputs(offset, y.shape[1])
    return Samples(samples.matrix, y - offset, samples.weights)


def with_outputs(samples: Samples, n_outputs: int, repeated: bool) -> Samples:
    """Real targets and an offset with a column for each output. If `repeated`, all have one y."""
    y, offset = as_real(samples).targets, samples.offset
    if y.shape[1] != (expected := 1 if repeated else n_outputs):
        takes = "a loss with a list of levels takes" if repeated else "the model has"
        raise ValueError(f"y has {y.shape[1]} outputs; {takes} {expected}.")
    offset = None if offset is None else for_outputs(offset, n_outputs)
    return Samples(
        samples.matrix, y.repeat(n_outputs, 1) if repeated else y, samples.weights, offset
    )


def standardised(samples: Samples, centre: Array, scale: Array | float, repeated: bool) -> Samples:
    """Real targets as (y - offset - centre) / scale, and as 0 in rows that weigh nothing."""
    samples = with_outputs(samples, len(centre), repeated)
    y = samples.targets if samples.offset is None else samples.targets - samples.offset
    targets = np.asfortranarray((y - centre) / scale)
    targets[samples.weights == 0] = 0
    return Samples(samples.matrix, targets, samples.weights)


def as_given(samples: Samples, fillers: Array, scale: Array | float, repeated: bool) -> Samples:
    """Real targets, with `fillers` in rows that weigh nothing; and the offset over `scale`."""
    samples = with_outputs(samples, len(fillers), repeated)
    targets, ignored = np.array(samples.targets, order="F"), samples.weights == 0
    targets[ignored] = fillers
    offset = None if samples.offset is None else samples.offset * (~ignored[:, None] / scale)
    return Samples(samples.matrix, targets, samples.weights, offset)


def require_in_range(data: Dataset, loss: PointwiseLoss | MultiScoreLoss, name: str = "y") -> None:
    """Refuse a target that the loss does not accept, unless its row weighs nothing."""
    if loss.y_range == PointwiseLoss.y_range:
        return
    first_row = 0
    for n_rows, row, value in data.total(_first_outside, loss):
        if row is not None:
            raise ValueError(
                f"loss {loss!r} needs {name} in {loss.y_range}, but row {first_row + row} has "
                f"{value:g}. Correct or drop such rows, or choose another loss."
            )
        first_row += n_rows


def _first_outside(
    samples: Samples, loss: PointwiseLoss | MultiScoreLoss
) -> list[tuple[int, int | None, float]]:
    y = as_real(samples).targets[:, : 1 if isinstance(loss, MultiScoreLoss) else None]
    rows, columns = np.nonzero(~loss.accepts(y) & (samples.weights > 0)[:, None])
    return [(len(y), int(rows[0]), y[rows[0], columns[0]]) if len(rows) else (len(y), None, 0.0)]
