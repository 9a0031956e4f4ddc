"""A search's metrics: their scorers, their parameters and their names."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.metrics import accuracy_score, check_scoring
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from ..linear import LinearLossClassifier
from .unseen_classes import WithClasses
from .wrappers import Params, reach_model, tail_of, with_offset

Scorer = Callable[..., Any]
SINGLE = "score"  # what `cv_results_` calls a metric that is the only one
OWN_LOSS = "neg_loss"


def is_several(scoring: Any) -> bool:
    return isinstance(scoring, list | tuple | set | dict)


def by_metric(scoring: Any) -> dict[str, Any]:
    """What `scoring` gives for each metric, by its name in `cv_results_`."""
    if not is_several(scoring):
        return {SINGLE: scoring}
    return scoring if isinstance(scoring, dict) else {name: name for name in scoring}


def is_own_loss(scoring: Any) -> bool:
    return scoring is neg_loss or (isinstance(scoring, str) and scoring == OWN_LOSS)


def routing_scorer(estimator: Any, scoring: Any) -> Any:
    """scikit-learn's scorer for all the metrics, which checks them and routes their metadata. In
    it, `score` stands for the model's own loss, which takes the weights that `score` requests."""
    given = scoring.values() if isinstance(scoring, dict) else scoring
    if not any(map(is_own_loss, given if is_several(scoring) else [scoring])):
        return check_scoring(estimator, scoring)
    own = check_scoring(estimator)
    named = {name: own if is_own_loss(each) else each for name, each in by_metric(scoring).items()}
    return check_scoring(estimator, named) if is_several(scoring) else own


def read_scorers(estimator: Any, scoring: Any) -> dict[str, Scorer]:
    """A scorer for each metric, by its name in `cv_results_`."""
    routing_scorer(estimator, scoring)
    return {
        name: neg_loss if is_own_loss(each) else check_scoring(estimator, each)
        for name, each in by_metric(scoring).items()
    }


def neg_loss(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean of the model's own loss."""
    model, X, y = reach_model(estimator, X, y)
    return -float(np.average(model.loss_samples(X, y), weights=sample_weight))


def accuracy(model: Any, X: Any, y: Any) -> float:
    """`accuracy_score` less its checks of labels, which make a small search 1.6 times slower."""
    predicted, labels = model.predict(X), np.asarray(y)
    if labels.ndim != 1 or labels.dtype != predicted.dtype:
        return accuracy_score(y, predicted)
    return np.count_nonzero(predicted == labels) / len(labels)


def takes_weights(scorer: Scorer) -> bool:
    if hasattr(scorer, "set_score_request"):  # from `make_scorer`: the metric decides
        return "sample_weight" in get_routing_for_object(scorer).score.requests
    found = inspect.signature(scorer).parameters
    return "sample_weight" in found or any(p.kind is p.VAR_KEYWORD for p in found.values())


def describe(scorer: Scorer) -> tuple[str, bool]:
    """The name of a scorer's function, and whether the score is an error with its sign changed.

    For labels only: scikit-learn shows a scorer's function nowhere but in its `repr`.
    """
    if made := re.match(r"make_scorer\((\w*)", text := repr(scorer)):
        negated = "greater_is_better=False" in text
        return "neg_" * negated + (made[1] or SINGLE), negated
    name = getattr(scorer, "__name__", "")
    return name if name.isidentifier() else SINGLE, name.startswith("neg_")


def single_name(estimator: Any, scoring: Any, scorer: Scorer) -> str:
    """What a reader would call the only metric."""
    if isinstance(scoring, str):
        return scoring
    if scoring is None and scorer is not neg_loss:
        return "accuracy" if is_classifier(estimator) else "r2"
    return describe(scorer)[0]


class _AskedError(Exception):
    """Carries the name of the method that a scorer has called."""


class _Listener(ClassifierMixin, BaseEstimator):
    """A classifier that ends a scorer's work at its first question."""

    def __init__(self, classes: Any) -> None:
        self.classes = self.classes_ = classes

    def predict(self, X: Any) -> NoReturn:
        raise _AskedError("predict")

    def decision_function(self, X: Any) -> NoReturn:
        raise _AskedError("decision_function")

    def predict_proba(self, X: Any) -> NoReturn:
        raise _AskedError("predict_proba")

    predict_log_proba = predict_proba


def _response_method(scorer: Scorer, y: Any) -> str | None:
    """The one method that a scorer from `make_scorer` asks a classifier for, if it can be told."""
    try:
        scorer(_Listener(np.unique(y)), None, y)
    except _AskedError as asked:
        return str(asked)
    except Exception:  # it asks for another method, or fails; then the real scoring reports that
        pass
    return None


@dataclass(frozen=True)
class Metric:
    """A scorer, with the parameters that go to it."""

    scorer: Scorer
    params: Params = field(default_factory=dict)
    only_predicts: bool = True  # if so, it need not see the pipeline or the raw rows
    method: str | None = None  # the only one of a classifier's that it calls, if that is known
    offset: Any = None  # of the rows that it scores

    @property
    def wants_probabilities(self) -> bool:
        return self.method not in ("predict", "decision_function", "loss_samples")

    @property
    def wants_only_labels(self) -> bool:
        return self.method == "predict"

    @classmethod
    def of(cls, estimator: Any, scoring: Any, scorer: Scorer, params: Params, y: Any) -> Metric:
        """The quickest way to the score of `scorer`, which was made from `scoring`."""
        if scorer is neg_loss:
            return cls(scorer, params, method="loss_samples")
        if scoring is None:
            plain = type(tail_of(estimator)).score is LinearLossClassifier.score
            scorer = accuracy if plain and not params else scorer
            # A pipeline's `score` routes its parameters.
            direct = not params or hasattr(scorer, "set_score_request")
            return cls(scorer, params, direct, "predict" if plain else None)
        if scoring == "accuracy" and not params:
            return cls(accuracy, method="predict")
        if hasattr(scorer, "set_score_request"):
            method = _response_method(scorer, y) if is_classifier(estimator) else "predict"
            return cls(scorer, params, method=method)
        return cls(scorer, params, only_predicts=False)  # a user's scorer may look at anything

    def __call__(self, estimator: Any, X: Any, y: Any) -> Any:
        try:
            return self.scorer(with_offset(estimator, self.offset), X, y, **self.params)
        except ValueError:
            if not (is_classifier(estimator) and np.ndim(y) == 1 and takes_weights(self.scorer)):
                raise
            absent, unseen = (
                np.setdiff1d(estimator.classes_, y),
                np.setdiff1d(y, estimator.classes_),
            )
            if not (len(absent) or len(unseen)):
                raise
        # Metrics of probabilities, such as log loss, count the classes in y. A row of no weight
        # for each class that these rows lack tells them of it, and adds nothing to the score.
        weights = np.append(self.params.get("sample_weight", np.ones(len(y))), [0] * len(absent))
        rows = np.append(np.arange(len(y)), np.zeros(len(absent), int))
        offset = np.asarray(self.offset)[rows] if np.ndim(self.offset) else self.offset
        estimator, X = with_offset(estimator, offset), _safe_indexing(X, rows)
        if len(unseen) and self.method in ("predict_proba", "decision_function"):
            estimator = WithClasses(estimator, y)
        params = self.params | {"sample_weight": weights}
        return self.scorer(estimator, X, np.append(y, absent), **params)
