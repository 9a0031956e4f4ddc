"""A search's folds, and the way of its metadata to the estimator, the scorers and the splitter."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from .._typing import Array
from .._warn import warn
from . import leave_one_out
from .folds import Split
from .scoring import (
    SINGLE,
    Metric,
    Scorer,
    by_metric,
    is_own_loss,
    is_several,
    routing_scorer,
    takes_weights,
)
from .wrappers import Params, find_model, names_of, value_in


def make_splits(
    search: Any, X: Any, y: Any, scoring: Any, scorers: dict[str, Scorer], params: Params
) -> list[Split]:
    """The folds, each with the parameters of the estimator's `fit` and of the scorers."""
    if routing_enabled():
        routed = process_routing(search, "fit", **params)
        fit_params, split_params = dict(routed.estimator.fit), routed.splitter.split
        score_params = divide_among_scorers(search.estimator, scoring, routed.scorer.score)
        offset = value_in(fit_params, names_of("offset", search.estimator, "fit"))
    else:
        fit_params, split_params = params, {"groups": params.pop("groups", None)}
        score_params = {name: {} for name in scorers}
        if "offset" in fit_params:
            fit_params[f"{find_model(search.estimator)[2]}offset"] = fit_params.pop("offset")
        offset = value_in(fit_params, {"offset"})
        if (weights := fit_params.pop("sample_weight", None)) is not None:
            fit_params[f"{find_model(search.estimator)[2]}sample_weight"] = weights
            score_params = _weigh_scorers(scoring, scorers, weights)
    metrics = {
        name: Metric.of(search.estimator, each, scorers[name], score_params[name], y)
        for name, each in by_metric(scoring).items()
    }
    pairwise = get_tags(search.estimator).input_tags.pairwise
    if pairwise and np.shape(X) != (np.shape(y)[0],) * 2:
        raise ValueError(
            "The estimator takes a precomputed kernel, so X must be a square matrix; got shape "
            f"{np.shape(X)}."
        )
    if leave_one_out.is_asked_for(search.cv):
        rows = np.arange(np.shape(y)[0])
        return [Split(X, y, fit_params, offset, metrics, rows, rows, pairwise)]
    cv = check_cv(search.cv, y, classifier=is_classifier(search.estimator))
    splits = [
        Split(X, y, fit_params, offset, metrics, _indices(train), _indices(test), pairwise)
        for train, test in cv.split(X, y, **split_params)
    ]
    if not splits:
        raise ValueError(f"cv={search.cv!r} gave no splits. Pass a number, splitter or list.")
    return splits


def divide_among_scorers(estimator: Any, scoring: Any, params: Params) -> dict[str, Params]:
    """Under metadata routing, what each metric's scorer requests."""
    divided = {SINGLE: dict(params)}
    if is_several(scoring):
        routed = process_routing(routing_scorer(estimator, scoring), "score", **params)
        divided = {name: dict(routed[name].score) for name in scoring}
    for name, each in by_metric(scoring).items():
        if is_own_loss(each):
            weights = value_in(divided[name], names_of("sample_weight", estimator, "score"))
            divided[name] = {} if weights is None else {"sample_weight": weights}
        elif each is None:  # `with_offset` brings the offset to the model
            for key in names_of("offset", estimator, "score"):
                divided[name].pop(key, None)
    return divided


def _weigh_scorers(scoring: Any, scorers: dict[str, Scorer], weights: Any) -> dict[str, Params]:
    params: dict[str, Params] = {name: {} for name in scorers}
    for name, scorer in scorers.items():
        if takes_weights(scorer):
            params[name]["sample_weight"] = weights
        else:
            warn(
                f"The scoring {by_metric(scoring)[name]!r} takes no sample_weight, so the fits "
                "are weighted and its scores are not. Use a scorer that takes it."
            )
    return params


def _indices(rows: Any) -> Array:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows


def routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]
