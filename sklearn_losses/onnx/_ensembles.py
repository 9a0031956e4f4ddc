"""`OneVsRestClassifier` and a hard vote, around classifiers of this package.

Their `predict` goes by the members' scores, but skl2onnx's graphs go by their probabilities. Each
member calibrates its own, so the two can rank the classes differently.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

from skl2onnx import get_model_alias
from skl2onnx.common.data_types import Int64TensorType
from sklearn.base import is_classifier
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import Pipeline

from .._estimators.classifier import Classifier
from ._graph import Graph, Tensor
from ._parsers import parse

if TYPE_CHECKING:
    from skl2onnx.common._topology import Scope, Variable


def has_our_members(model: Any) -> bool:
    members = getattr(model, "estimators_", ())
    return any(isinstance(_steps(member)[-1], Classifier) for member in members)


def casts_a_hard_vote(scope: Scope, model: Any) -> bool:
    """Whether the graph takes this model's largest output for its vote."""
    ensembles = (operator.raw_operator for operator in scope.operators.values())
    return any(
        _steps(member)[-1] is model
        for ensemble in ensembles
        if isinstance(ensemble, VotingClassifier) and ensemble.voting == "hard"
        for member in ensemble.estimators_
    )


def _steps(model: Any) -> list[Any]:
    """The transformers and the last model that a pipeline or a search predicts with."""
    if isinstance(model, Pipeline):
        return [inner for _, step in model.steps for inner in _steps(step)]
    return _steps(model.best_estimator_) if hasattr(model, "best_estimator_") else [model]


def scores_and_probabilities(
    graph: Graph, model: Any, inputs: list[Variable]
) -> tuple[Tensor, Tensor]:
    """A column of scores for each member of a `OneVsRestClassifier`, and `predict_proba`."""
    scores, chances = [], []
    for member in model.estimators_:
        *transformers, last = _steps(member)
        features = inputs
        for transformer in transformers:
            features = parse(graph.scope, transformer, features)
        chances.append(_second_class(graph, last, features, raw_scores=False))
        # A label that every row has, or none, gets a constant member. Its score is its chance.
        scores.append(_second_class(graph, last, features, raw_scores=is_classifier(last)))
    if len(chances) == 1:
        chances.insert(0, graph("Sub", 1.0, chances[0]))
    probabilities = graph("Concat", *chances, axis=1)
    if not model.multilabel_:
        probabilities = graph("Div", probabilities, graph.by_row("ReduceSum", probabilities))
    return graph("Concat", *scores, axis=1), probabilities


def threshold(model: Any) -> float:
    """The score above which `predict` gives a label. scikit-learn goes by the first member."""
    return 0.0 if is_classifier(model.estimators_[0]) else 0.5


def _second_class(graph: Graph, model: Any, inputs: list[Variable], raw_scores: bool) -> Tensor:
    scope, model = graph.scope, copy.copy(model)  # options belong to an object
    if is_classifier(model):
        scope.add_options(id(model), {"raw_scores": raw_scores, "zipmap": False})
    operator = scope.declare_local_operator(get_model_alias(type(model)), model)
    operator.inputs = inputs
    operator.outputs.append(scope.declare_local_variable("member_label", Int64TensorType()))
    operator.outputs.append(values := scope.declare_local_variable("member", graph.real_type()))
    return graph.column(graph.cast(values.full_name, graph.dtype), 1)
