"""A regressor's targets, and the robust centre and scale that its defaults follow."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.samples import Dataset, Samples
from .._typing import Array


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


def standardised(samples: Samples, offset: Array, scale: float) -> Samples:
    targets = np.asfortranarray((samples.targets - offset) / scale)
    if targets.shape != samples.targets.shape or targets.shape[1:] != offset.shape:
        raise ValueError(f"y has {samples.targets.shape[1]} outputs; the model has {len(offset)}.")
    targets[samples.weights == 0] = 0
    return Samples(samples.matrix, targets, samples.weights)


def centre_and_scale(data: Dataset, n_outputs: int) -> tuple[Array, float]:
    """Each output's weighted median, and the median distance from those of the targets that differ
    from them. With no such targets the scale is 1."""
    centre = np.array([_median(data, _column, j) for j in range(n_outputs)])
    return centre, _median(data, _distances, centre) or 1.0


def _column(samples: Samples, j: int) -> tuple[Array, Array]:
    kept = samples.weights > 0
    return samples.targets[kept, j], samples.weights[kept]


def _distances(samples: Samples, centre: Array) -> tuple[Array, Array]:
    distances = np.abs(samples.targets - centre)
    kept = (distances > 1e-12 * np.abs(centre)) & (samples.weights > 0)[:, None]
    return distances[kept], np.broadcast_to(samples.weights[:, None], kept.shape)[kept]


def _median(data: Dataset, select: Any, argument: Any) -> float:
    """The weighted median of each partition's weighted median: exact for one partition, and
    between the quartiles for any number, which is all that a scale needs."""
    medians, weights = np.array(data.total(_partial_median, select, argument)).T
    return _weighted_median(medians, weights)


def _partial_median(samples: Samples, select: Any, argument: Any) -> list[tuple[float, float]]:
    values, weights = select(samples, argument)
    return [(_weighted_median(values, weights), weights.sum())]


def _weighted_median(values: Array, weights: Array) -> float:
    if not weights.any():
        return 0.0
    if weights.min() == weights.max():
        middle = [(len(values) - 1) // 2, len(values) // 2]
        return float(np.partition(values, middle)[middle].mean())
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    middle = np.searchsorted(running, running[-1] * (0.5 + np.array([-1e-12, 1e-12])))
    return float(values[order[middle]].mean())
