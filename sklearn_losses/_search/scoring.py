"""A search's metrics: their scorers, their parameters and their names."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, check_scoring
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object

from ..linear import LinearLossClassifier
from .wrappers import Params, reach_model, tail_of, with_offset

Scorer = Callable[..., Any]
SINGLE = "score"  # what `cv_results_` calls a metric that is the only one


def is_several(scoring: Any) -> bool:
    return isinstance(scoring, list | tuple | set | dict)


def read_scorers(estimator: Any, scoring: Any) -> dict[str, Scorer]:
    """A scorer for each metric, by its name in `cv_results_`."""
    scorer = check_scoring(estimator, scoring)
    if not is_several(scoring):
        return {SINGLE: scorer}
    named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
    return {name: check_scoring(estimator, each) for name, each in named.items()}


def neg_loss(estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
    """Minus the mean of the model's own loss."""
    model, X, y = reach_model(estimator, X, y)
    return -float(np.average(model.loss_samples(X, y), weights=sample_weight))


def accuracy(model: Any, X: Any, y: Any) -> float:
    """`accuracy_score` less its checks of the labels, which take as long as a small fit."""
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
    """The name of a scorer's function, and whether the score is an error with its sign changed."""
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


@dataclass(frozen=True)
class Metric:
    """A scorer, with the parameters that go to it."""

    scorer: Scorer
    params: Params = field(default_factory=dict)
    only_predicts: bool = True  # if so, it need not see the pipeline or the raw rows
    offset: Any = None  # of the rows that it scores

    @cached_property
    def wants_probabilities(self) -> bool:
        """False if the scorer is known to ask only for predictions, decisions or losses."""
        if self.scorer in (accuracy, neg_loss):
            return False
        return not re.search(r"response_method=.?'(predict|decision_function)'", repr(self.scorer))

    @property
    def wants_only_labels(self) -> bool:
        """Of a classifier: whether the scorer is known to ask for nothing but its predictions."""
        return self.scorer is accuracy or "response_method='predict'" in repr(self.scorer)

    @classmethod
    def of(cls, estimator: Any, scoring: Any, scorer: Scorer, params: Params) -> Metric:
        """The quickest way to the score of `scorer`, which was made from `scoring`."""
        by_own_score = scoring is None and type(tail_of(estimator)).score
        if not params and (scoring == "accuracy" or by_own_score is LinearLossClassifier.score):
            return cls(accuracy)
        if scorer is neg_loss or hasattr(scorer, "set_score_request"):
            return cls(scorer, params)
        # A user's scorer may look at anything, and a pipeline's `score` routes its parameters.
        return cls(scorer, params, only_predicts=scoring is None and not params)

    def __call__(self, estimator: Any, X: Any, y: Any) -> Any:
        try:
            return self.scorer(with_offset(estimator, self.offset), X, y, **self.params)
        except ValueError:
            if not (is_classifier(estimator) and np.ndim(y) == 1 and takes_weights(self.scorer)):
                raise
            if not len(absent := np.setdiff1d(estimator.classes_, y)):
                raise
        # Metrics of probabilities, such as log loss, count the classes in y. A row of no weight
        # for each class that these rows lack tells them of it, and adds nothing to the score.
        weights = np.append(self.params.get("sample_weight", np.ones(len(y))), [0] * len(absent))
        rows = np.append(np.arange(len(y)), [0] * len(absent))
        offset = np.asarray(self.offset)[rows] if np.ndim(self.offset) else self.offset
        estimator, X = with_offset(estimator, offset), _safe_indexing(X, rows)
        params = self.params | {"sample_weight": weights}
        return self.scorer(estimator, X, np.append(y, absent), **params)
