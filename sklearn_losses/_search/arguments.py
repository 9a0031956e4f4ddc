"""The checks of a search's own parameters."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from ..linear import LinearLossClassifier, LinearLossRegressor
from ..mlp import MLPLossClassifier, MLPLossRegressor
from .scoring import is_several

MODELS = (LinearLossClassifier, LinearLossRegressor, MLPLossClassifier, MLPLossRegressor)


def check_arguments(search: Any, model: Any, X: Any, y: Any) -> None:
    flag = bool | np.bool_
    rules = {
        "estimator": (
            isinstance(model, MODELS),
            f"one of {', '.join(m.__name__ for m in MODELS)}, or a TransformedTargetRegressor "
            "or Pipeline that ends in one",
        ),
        "n_jobs": (isinstance(search.n_jobs, Integral | None), "None or an integer"),
        "refit": (
            isinstance(search.refit, flag | str) or callable(search.refit),
            "True, False, a metric's name or a function",
        ),
        "error_score": (
            isinstance(search.error_score, Real) or str(search.error_score) == "raise",
            "a number or 'raise'",
        ),
        "return_train_score": (isinstance(search.return_train_score, flag), "True or False"),
        "verbose": (
            isinstance(search.verbose, Integral | flag) and int(search.verbose) >= 0,
            "0 or 1",
        ),
    }
    for name, (valid, expected) in rules.items():
        if not valid:
            raise ValueError(
                f"The {name!r} parameter of LossSearchCV must be {expected}; "
                f"got {getattr(search, name)!r}."
            )
    if is_several(search.scoring):
        deciding_metric(search.refit, list(search.scoring))
    if y is None:
        raise ValueError("LossSearchCV requires y to be passed, but the target y is None.")
    if hasattr(X, "__dask_graph__") or hasattr(y, "__dask_graph__"):
        raise ValueError(
            "LossSearchCV does not split a Dask collection. Search on rows in memory; under "
            "joblib.parallel_config(backend='dask') the cluster then shares the fits."
        )


def deciding_metric(refit: Any, metrics: list[str]) -> str:
    """The one that ranks the candidates."""
    if isinstance(refit, str) and refit in metrics:
        return refit
    if len(metrics) == 1 or (metrics and (not refit or callable(refit))):
        return metrics[0]
    raise ValueError(
        f"With several metrics, refit must be one of {metrics}, False or a function; got {refit!r}."
    )
