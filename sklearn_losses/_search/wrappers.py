"""The pipelines and target transforms around a model: finding the model, and what reaches it."""

from __future__ import annotations

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted

Params = dict[str, Any]


def find_model(estimator: Any) -> tuple[Any, str, str]:
    """The innermost estimator, and the prefixes that address it in `set_params` and in `fit`."""
    if isinstance(estimator, Pipeline) and estimator.steps:
        name, last = estimator.steps[-1]
        model, prefix, fit_prefix = find_model(last)
        return model, f"{name}__{prefix}", f"{name}__{fit_prefix}"
    if isinstance(estimator, TransformedTargetRegressor):
        model, prefix, fit_prefix = find_model(estimator.regressor)
        return model, f"regressor__{prefix}", fit_prefix
    return estimator, "", ""


def is_plain_pipeline(estimator: Any) -> bool:
    """Whether the last step is known to get the same rows whatever that step is, and to give the
    pipeline's predictions. A subclass promises neither: imbalanced-learn's, for one, resamples."""
    return type(estimator) is Pipeline


def transform(pipeline: Pipeline, X: Any) -> Any:
    """X as it reaches a fitted pipeline's last step in `predict`, where samplers are passed by."""
    for _, step in pipeline.steps[:-1]:
        is_sampler = hasattr(step, "fit_resample") and not is_plain_pipeline(pipeline)
        if step not in (None, "passthrough") and not is_sampler:
            X = step.transform(X)
    return X


def reach_model(fitted: Any, X: Any = None, y: Any = None) -> tuple[Any, Any, Any]:
    """The model in a fitted estimator, and X and y as that model sees them."""
    if isinstance(fitted, Pipeline):
        return reach_model(fitted[-1], None if X is None else transform(fitted, X), y)
    if isinstance(fitted, TransformedTargetRegressor):
        if y is not None:
            y = np.asarray(y, float)
            columns = np.asarray(fitted.transformer_.transform(y.reshape(len(y), -1)))
            y = columns.ravel() if columns.size == len(y) else columns
        return reach_model(fitted.regressor_, X, y)
    return fitted, X, y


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


def with_target_transforms(estimator: Any, model: Any) -> Any:
    """`model` behind the estimator's transforms of y, without those of X."""
    if isinstance(estimator, Pipeline):
        return with_target_transforms(estimator[-1], model)
    if isinstance(estimator, TransformedTargetRegressor):
        inner = with_target_transforms(estimator.regressor, model)
        return clone(estimator).set_params(regressor=inner)
    return model


def names_of(param: str, estimator: Any, method: str) -> set[str]:
    """The names that a parameter may have on its way to this method of the model. Under metadata
    routing, the model can request it under an alias."""
    # The model's own requests: from scikit-learn 1.10, it also routes to its callbacks.
    requests = BaseEstimator.get_metadata_routing(find_model(estimator)[0])
    alias = getattr(requests, method).requests.get(param)
    return {param, alias} if isinstance(alias, str) else {param}


def value_in(params: Params, names: set[str]) -> Any:
    """The parameter that has one of these names, under whatever prefix; None if there is none."""
    return next((v for key, v in params.items() if key.rpartition("__")[2] in names), None)


def with_offset(fitted: Any, offset: Any) -> Any:
    """A view of a fitted estimator whose model takes this offset where it is given none. That is
    the only way through scikit-learn's scorers, which pass nothing on to `predict`."""
    if offset is None:
        return fitted
    view = copy(fitted)
    if isinstance(view, Pipeline):
        view.steps = [*view.steps[:-1], (view.steps[-1][0], with_offset(view[-1], offset))]
    elif isinstance(view, TransformedTargetRegressor):
        view.regressor_ = with_offset(view.regressor_, offset)
    else:
        view._default_offset = offset
    return view


def tail_of(estimator: Any) -> Any:
    """What follows the steps that candidates can share: the model, or a wrapper to fit whole."""
    return tail_of(estimator[-1]) if is_plain_pipeline(estimator) else estimator


def with_tail(estimator: Any, tail: Any) -> Any:
    """The estimator with another tail. The steps before it are shared, not copied."""
    if not is_plain_pipeline(estimator):
        return tail
    name, last = estimator.steps[-1]
    steps = [*estimator.steps[:-1], (name, with_tail(last, tail))]
    return Pipeline(**estimator.get_params(deep=False) | {"steps": steps})


def to_tail(fitted: Any, X: Any) -> Any:
    """X as it reaches the tail."""
    return to_tail(fitted[-1], transform(fitted, X)) if is_plain_pipeline(fitted) else X


class Recorder(BaseEstimator):
    """Takes the place of `tail` in a pipeline, and keeps what the pipeline would fit it on."""

    def __init__(self, tail: Any) -> None:
        self.tail = tail

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.arguments_ = X, y, params
        return self

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.tail)
