"""The model and targets that a plot is about."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._search.wrappers import reach_model
from .._typing import Array


def final_model(estimator: Any, X: Any = None, y: Any = None) -> tuple[Any, Any, Any]:
    """The model inside searches and pipelines, and X and y as they reach that model."""
    check_is_fitted(estimator)
    model, X, y = reach_model(estimator, X, y)
    if hasattr(model, "best_estimator_"):
        return final_model(model.best_estimator_, X, y)
    if not hasattr(model, "raw_predict"):
        raise ValueError(
            "estimator must be a model of sklearn_losses, or a pipeline or refitted search that "
            f"holds one; got {type(model).__name__}."
        )
    return model, X, y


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
