"""The targets that a plot is about."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._typing import Array


def read_targets(y: Any, n_rows: int) -> Array:
    y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
    if y.shape[:1] != (n_rows,):
        raise ValueError(f"y has shape {y.shape}; expected one target for each of {n_rows} rows.")
    return y[:, 0] if y.shape[1:] == (1,) else y


def class_indices(classes: Array, y: Array) -> Array:
    index = {label: k for k, label in enumerate(classes.tolist())}
    if y.ndim != 1 or not index.keys() >= set(y.tolist()):
        unknown = next(label for label in y.tolist() if y.ndim != 1 or label not in index)
        raise ValueError(f"y holds {unknown!r}, which is not one of the classes {list(index)}.")
    return np.array([index[label] for label in y.tolist()])
