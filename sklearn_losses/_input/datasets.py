"""X, y and weights together, as a `Dataset` in memory or on a cluster."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._data.matrix import as_matrix
from .._data.samples import Dataset, Samples
from .._data.wild import ColumnMoments, column_moments
from .._memory import require_memory
from .._typing import Array
from .features import is_dask, read_features, require_finite
from .offsets import read_offset
from .targets import read_targets, read_weights


def read_dataset(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    weights: Any,
    *,
    reset: bool,
    ordered: bool,
    suffix: str = "",
    offset: Any = None,
) -> Dataset:
    """Partitions for a Dask collection, and otherwise as `read_samples`."""
    if y is not None and is_dask(X):
        from .cluster import read_partitions

        return read_partitions(estimator, X, y, weights, offset, reset, ordered, suffix)
    return read_samples(
        estimator, X, y, weights, reset=reset, ordered=ordered, suffix=suffix, offset=offset
    )


def read_samples(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    weights: Any,
    *,
    reset: bool,
    ordered: bool,
    suffix: str = "",
    offset: Any = None,
) -> Samples:
    """Data in memory. `reset` records X's columns on the estimator instead of checking them,
    `ordered` sorts the entries of sparse rows, and `suffix` ends the names in error messages."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y{suffix} to be passed, but the target "
            f"y{suffix} is None."
        )
    X = read_features(estimator, X, reset, ordered)
    if is_dask(y) or is_dask(weights) or is_dask(offset):
        raise ValueError(
            "y, sample_weight or offset is a Dask collection but X is not. Compute them first."
        )
    y = read_targets(y, X.shape[0], "y" + suffix)
    weights = read_weights(weights, len(y), "sample_weight" + suffix)
    offset = None if offset is None else read_offset(offset, len(y), "offset" + suffix)
    return Samples(as_matrix(X), y, weights, offset)


def checked_moments(data: Dataset, names: Array | None) -> ColumnMoments:
    """The columns' statistics, which is also where values that are not finite show."""
    if (d := data.shape[1]) > 2**20:  # a sparse X may be far smaller than its statistics
        require_memory(64.0 * d, f"Standardising {d:,} columns", "Use fewer features.")
    moments = ColumnMoments(*data.total(column_moments))
    overall = moments.overall
    if not math.isfinite(overall.variance.sum() + overall.mean @ overall.mean):
        data.total(_require_finite, names)
        raise ValueError("X holds values too large to compute with. Rescale them.")
    return moments


def _require_finite(samples: Samples, names: Array | None) -> int:
    require_finite(samples.matrix.X, names)
    return 0


def target_layout(data: Dataset) -> tuple[tuple[int, ...], np.dtype]:
    """The shape of one row of y, and its type."""
    return data.total(_layouts)[0]


def _layouts(samples: Samples) -> list[tuple[tuple[int, ...], np.dtype]]:
    return [(samples.targets.shape[1:], samples.targets.dtype)]
