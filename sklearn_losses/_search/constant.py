"""The score of a model that ignores X, against which a search's gains are measured."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from .._typing import Array
from .._warn import warn
from ..linear import LinearLossClassifier, LinearLossRegressor
from .folds import Split, length
from .quiet import quiet
from .ranges import ONE_STEP
from .scoring import SINGLE, neg_loss
from .wrappers import find_model, reach_model, with_target_transforms


def constant_scores(estimator: Any, losses: list[Any], splits: Sequence[Split], name: str) -> Array:
    """The best constant model's score on each fold; NaN if the metric can score none."""
    best = np.full(len(splits), np.nan)
    if getattr(find_model(estimator)[0], "offset_column", None) is not None:
        offsets = _whole_offset(estimator, losses, splits[0])
        if offsets is None:
            return best
        splits = [replace(split, offsets=offsets) for split in splits]
    for model in _constant_models(estimator, losses, splits[0], name):
        try:
            with quiet():  # of warnings, such as of a class never predicted
                scores = np.array([_score(model, split, name) for split in splits])
        except Exception:  # a user's scorer may ask for what only the real estimator has
            continue
        if np.isnan(best.mean()) or scores.mean() > best.mean():
            best = scores
    return best


def _whole_offset(estimator: Any, losses: list[Any], split: Split) -> Array | None:
    """Each row's `offset_column` as it reaches the model, plus any other offset: a model that
    ignores X still has those. None if the estimator cannot be fitted."""
    prefix = find_model(estimator)[1]
    for loss in losses:
        settings = {prefix + name: value for name, value in (ONE_STEP | {"loss": loss}).items()}
        with suppress(Exception), quiet():  # the real fits have reported it
            fitted = clone(estimator).set_params(**settings).fit(split.X, split.y, **split.params)
            model, X, _ = reach_model(fitted, split.X)
            offset_of = partial(model._offset_column().through, lambda _, offset: offset)
            return model._map_rows(offset_of, X, split.offsets)
    return None


def _constant_models(estimator: Any, losses: list[Any], split: Split, name: str) -> list[Any]:
    """Which constant is best depends on the metric: the mean, say, or a loss's median."""
    plain = split.offsets is None  # scikit-learn's dummies take no offset
    if split.metrics[_key(split, name)].scorer is neg_loss:
        # That loss is in the units that the model sees, so y must be transformed alike.
        kind = LinearLossClassifier if is_classifier(estimator) else LinearLossRegressor
        return [with_target_transforms(estimator, kind(loss)) for loss in losses]
    if not is_classifier(estimator):
        models = [DummyRegressor(), *map(LinearLossRegressor, losses)]
        return models if plain else [with_target_transforms(estimator, m) for m in models[1:]]
    y = np.asarray(split.y)
    is_soft = y.ndim == 2 and y.dtype.kind == "f" and (y % 1).any()
    if is_soft:
        return [LinearLossClassifier("cross_entropy")]
    return [DummyClassifier()] if plain else [*map(LinearLossClassifier, losses)]


def _key(split: Split, name: str) -> str:
    return name if name in split.metrics else SINGLE  # one scorer may return a dict of metrics


def _blank(X: Any) -> Array:
    return np.zeros((length(X) or 0, 1))


def _score(model: Any, split: Split, name: str) -> float:
    key = _key(split, name)
    metric = split.metrics_on(split.test)[key]
    weights = split.cut(split.metrics[key].params, split.train).get("sample_weight")
    params = {} if (offset := split.offset(split.train)) is None else {"offset": offset}
    model = clone(model).fit(
        _blank(split.train), split.targets(split.train), sample_weight=weights, **params
    )
    X = _blank(split.test)
    if not metric.only_predicts:
        model, X = make_pipeline(FunctionTransformer(_blank), model), split.features(split.test)
    found = metric(model, X, split.targets(split.test))
    return float(found[name] if isinstance(found, dict) else found)


def warn_if_uninformative(
    search: Any, name: str, best: float, constant: float, error: Array
) -> None:
    """Warn if the metric `name` could choose no candidate, or if the `best` score is within a
    standard `error` of the `constant` model's."""
    if np.isnan(best):
        message = (
            f"Every candidate's mean test {name} is NaN, so the choice is arbitrary. "
            "Check that each fold has enough rows, and every class, for the scorer."
        )
    elif best - constant <= np.nan_to_num(error) + 1e-13 * abs(best):
        message = (
            f"Nothing beat the constant model by more than chance: the best {name} is "
            f"{best:.4g}, and a model that ignores X gets {constant:.4g}. "
        )
        if is_classifier(search) and name == "accuracy":
            message += (
                "If a class is rare, accuracy hides what a model learns of it: use "
                "scoring='neg_log_loss' or 'roc_auc' ('roc_auc_ovr' for many classes)."
            )
        else:
            message += (
                "X may say little about y to this model, or alphas may be too strong. If the rows "
                "are sorted, as by site or country, pass a cv that shuffles them."
            )
    else:
        return
    warn(message)
