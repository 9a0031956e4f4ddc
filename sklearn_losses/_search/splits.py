"""A search's folds, and the way of its metadata to the estimator, the scorers and the splitter."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing

from .._typing import Array
from . import leave_one_out
from .folds import Split
from .scoring import SINGLE, Metric, Scorer, is_several, takes_weights
from .wrappers import Params, find_model


def make_splits(
    search: Any, X: Any, y: Any, scorers: dict[str, Scorer], params: Params
) -> list[Split]:
    """The folds, each with the parameters of the estimator's `fit` and of the scorers."""
    if routing_enabled():
        routed = process_routing(search, "fit", **params)
        fit_params, split_params = dict(routed.estimator.fit), routed.splitter.split
        score_params = divide_among_scorers(search, routed.scorer.score)
    else:
        fit_params, split_params = params, {"groups": params.pop("groups", None)}
        score_params = {name: {} for name in scorers}
        if "offset" in fit_params:
            fit_params[f"{find_model(search.estimator)[2]}offset"] = fit_params.pop("offset")
        if (weights := fit_params.pop("sample_weight", None)) is not None:
            fit_params[f"{find_model(search.estimator)[2]}sample_weight"] = weights
            score_params = _weigh_scorers(search, scorers, weights)
    metrics = {
        name: Metric.of(search.estimator, _scoring_of(search, name), scorer, score_params[name])
        for name, scorer in scorers.items()
    }
    pairwise = get_tags(search.estimator).input_tags.pairwise
    if pairwise and np.shape(X) != (np.shape(y)[0],) * 2:
        raise ValueError(
            "The estimator takes a precomputed kernel, so X must be a square matrix; got shape "
            f"{np.shape(X)}."
        )
    if leave_one_out.is_asked_for(search.cv):
        rows = np.arange(np.shape(y)[0])
        return [Split(X, y, fit_params, metrics, rows, rows, pairwise)]
    cv = check_cv(search.cv, y, classifier=is_classifier(search.estimator))
    splits = [
        Split(X, y, fit_params, metrics, _indices(train), _indices(test), pairwise)
        for train, test in cv.split(X, y, **split_params)
    ]
    if not splits:
        raise ValueError(f"cv={search.cv!r} gave no splits. Pass a number, splitter or list.")
    return splits


def _scoring_of(search: Any, metric: str) -> Any:
    if isinstance(search.scoring, dict):
        return search.scoring[metric]
    return metric if is_several(search.scoring) else search.scoring


def divide_among_scorers(search: Any, params: Params) -> dict[str, Params]:
    """Under metadata routing, what each metric's scorer requests."""
    if search.scoring is None:  # `with_offset` brings the offset, whoever requests it
        params = {name: value for name, value in params.items() if name != "offset"}
    if not is_several(search.scoring):
        return {SINGLE: dict(params)}
    routed = process_routing(check_scoring(search.estimator, search.scoring), "score", **params)
    return {name: dict(routed[name].score) for name in search.scoring}


def _weigh_scorers(search: Any, scorers: dict[str, Scorer], weights: Any) -> dict[str, Params]:
    params: dict[str, Params] = {name: {} for name in scorers}
    for name, scorer in scorers.items():
        if takes_weights(scorer):
            params[name]["sample_weight"] = weights
        else:
            warnings.warn(
                f"The scoring {_scoring_of(search, name)!r} takes no sample_weight, so the fits "
                "are weighted and its scores are not. Use a scorer that takes it.",
                UserWarning,
                stacklevel=6,
            )
    return params


def _indices(rows: Any) -> Array:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows


def routing_enabled() -> bool:
    return get_config()["enable_metadata_routing"]
