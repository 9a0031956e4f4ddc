"""The model and targets that a plot is about."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._typing import Array


def final_model(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """The model inside searches and pipelines, and X as it reaches that model."""
    check_is_fitted(estimator)
    if hasattr(estimator, "best_estimator_"):
        return final_model(estimator.best_estimator_, X)
    if isinstance(estimator, Pipeline):
        if X is not None and len(estimator) > 1:
            X = estimator[:-1].transform(X)
        return final_model(estimator[-1], X)
    if not hasattr(estimator, "raw_predict"):
        raise ValueError(
            "estimator must be a model of sklearn_losses, or a pipeline or refitted search that "
            f"holds one; got {type(estimator).__name__}."
        )
    return estimator, X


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
