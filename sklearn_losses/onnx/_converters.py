"""The estimators as skl2onnx sees them: their inputs, outputs and options.

skl2onnx calls three functions for a model. Its parser declares the outputs, its shape calculator
gives their types, and its converter adds the nodes.
"""

from __future__ import annotations

import copy
from typing import Any, NoReturn

import numpy as np
from skl2onnx import update_registered_converter
from skl2onnx._parse import _parse_sklearn, _parse_sklearn_classifier
from skl2onnx.common._container import ModelComponentContainer
from skl2onnx.common._topology import Operator, Scope, Variable
from skl2onnx.common.data_types import (
    DoubleTensorType,
    FloatTensorType,
    Int64TensorType,
    StringTensorType,
)

from .._estimators.classifier import Classifier
from .._typing import Array
from ..embedding import MetricEmbedder
from ..linear import LinearLossClassifier, LinearLossRegressor
from ..mlp import MLPLossClassifier, MLPLossRegressor
from ..search import LossSearchCV
from ._graph import Graph, Tensor
from ._predictor import forward, n_scores, response

CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [True, False],
    "output_class_labels": [True, False],
    "raw_scores": [True, False],
}
REAL_TYPES = {np.dtype(np.float32): FloatTensorType, np.dtype(np.float64): DoubleTensorType}


def register() -> None:
    for kind in LinearLossClassifier, MLPLossClassifier:
        _register(kind, _classifier_shapes, _convert_classifier, _parse_classifier)
    for other in LinearLossRegressor, MLPLossRegressor, MetricEmbedder:
        _register(other, _response_shape, _convert_response)
    _register(LossSearchCV, _refuse_shapes, _refuse_conversion, _parse_search)


def _register(kind: type, shapes: Any, convert: Any, parser: Any = None) -> None:
    alias, options = f"SklearnLosses{kind.__name__}", CLASSIFIER_OPTIONS if parser else None
    update_registered_converter(kind, alias, shapes, convert, parser=parser, options=options)


# From the inputs to the scores.


def _features(operator: Operator) -> list[Variable]:
    """The inputs in the order of the model's columns. A DataFrame gives one for each."""
    model, inputs = operator.raw_operator, list(operator.inputs)
    name = type(model).__name__
    for variable in inputs:
        if isinstance(variable.type, StringTensorType):
            raise ValueError(
                f"{name} takes numbers, but the input {variable.raw_name!r} is text. Encode it in "
                "a Pipeline, and export that."
            )
    widths = [v.type.shape[1] if len(v.type.shape or ()) == 2 else 0 for v in inputs]
    if all(widths) and sum(widths) != model.n_features_in_:
        raise ValueError(
            f"{name} was fitted on {model.n_features_in_} columns, but its inputs have "
            f"{sum(widths)}. Export it with a row of the X that it was fitted on."
        )
    by_name, columns = {v.raw_name: v for v in inputs}, getattr(model, "feature_names_in_", ())
    return [by_name[column] for column in columns] if set(columns) == set(by_name) else inputs


def _output_dtype(operator: Operator) -> np.dtype:
    double = any(isinstance(variable.type, DoubleTensorType) for variable in operator.inputs)
    return np.dtype(np.float64 if double else np.float32)


def _scores(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> tuple[Graph, Tensor]:
    """The scores, and a graph that goes on in their precision.

    As in `predict`, layers run in float32 only if both X and the weights are float32. Rounded
    weights could lose all their digits beside a column's offset, as with dates.
    """
    model = operator.raw_operator
    predictor, inputs = model._predictor(), _features(operator)
    single = all(isinstance(variable.type, FloatTensorType) for variable in inputs)
    dtype = predictor.layers[0][0].dtype if single else np.dtype(np.float64)
    graph = Graph(scope, container, dtype)
    X = graph("Concat", *(graph.cast(variable.full_name, dtype) for variable in inputs), axis=1)
    scores = graph.cast(forward(graph, predictor, X), _output_dtype(operator))
    if model._fitted_with_offset:  # an input of the whole graph, which no transformer sees
        offset = scope.declare_local_variable("offset", _real_matrix(operator, n_scores(predictor)))
        container.add_input(offset)
        scores = graph("Add", scores, offset.full_name)
    return Graph(scope, container, _output_dtype(operator)), scores


def _real_matrix(operator: Operator, width: int) -> Any:
    return REAL_TYPES[_output_dtype(operator)]([operator.inputs[0].get_first_dimension(), width])


# Regressors and the embedder.


def _response_shape(operator: Operator) -> None:
    operator.outputs[0].type = _real_matrix(operator, n_scores(operator.raw_operator._predictor()))


def _convert_response(scope: Scope, operator: Operator, container: ModelComponentContainer) -> None:
    graph, scores = _scores(scope, operator, container)
    predicted = response(graph, operator.raw_operator._predictor(), scores)
    graph.store(predicted, operator.outputs[0].full_name)


# Classifiers.


def _labels(model: Classifier) -> Array:
    """The classes as int64 or text, which are the kinds that skl2onnx's labels may have."""
    classes = model.classes_
    if classes.dtype.kind not in "mM":
        if all(isinstance(label, str) for label in classes):
            return classes.astype(str)
        if all(isinstance(x, int | float) and abs(x) < 2**63 for x in classes.tolist()):
            return classes.astype(np.int64)  # `fit` refuses fractions
    raise ValueError(
        f"The classes of this {type(model).__name__}, such as {classes[-1]!r}, cannot be exported: "
        "labels in ONNX are 64-bit integers or text. With options={'nocl': True}, the graph gives "
        "positions in classes_ instead."
    )


def _parse_classifier(
    scope: Scope, model: Classifier, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    """skl2onnx's own outputs for a classifier, of a copy that has the classes to be exported."""
    model._require_fitted()
    options, exported = scope.get_options(model, {"nocl": False}), copy.copy(model)
    exported.classes_ = np.arange(len(model.classes_)) if options["nocl"] else _labels(model)
    scope.add_options(id(exported), options)
    return _parse_sklearn_classifier(scope, exported, inputs, custom_parsers)


def _classifier_shapes(operator: Operator) -> None:
    model, (labels, probabilities) = operator.raw_operator, operator.outputs
    probabilities.type = _real_matrix(operator, len(model.classes_))
    if model.multilabel_:
        labels.type = Int64TensorType(probabilities.type.shape)
    else:
        kind = StringTensorType if _labels(model).dtype.kind == "U" else Int64TensorType
        labels.type = kind(probabilities.type.shape[:1])


def _convert_classifier(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    model = operator.raw_operator
    graph, scores = _scores(scope, operator, container)
    predictor, decisions = model._predictor(), scores
    if model.multilabel_:
        labels = graph.cast(graph("Greater", scores, 0.0), np.int64)
    else:
        if len(model.classes_) == 2:  # skl2onnx gives `decision_function` beside its negative
            if n_scores(predictor) == 2:
                decisions = graph("Sub", graph.column(scores, 1), graph.column(scores, 0))
            decisions = graph("Concat", graph("Neg", decisions), decisions, axis=1)
        labels = graph("Gather", _labels(model), graph("ArgMax", decisions, axis=1, keepdims=0))
    raw = scope.get_options(model, {"raw_scores": False})["raw_scores"]
    graph.store(labels, operator.outputs[0].full_name)
    values = decisions if raw else response(graph, predictor, scores)
    graph.store(values, operator.outputs[1].full_name)


# A search is parsed as its best estimator, and so leaves no operator of its own.


def _parse_search(
    scope: Scope, model: LossSearchCV, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    if not model.refit:
        raise ValueError(
            "A LossSearchCV with refit=False has no model to export. Fit one with best_params_."
        )
    best = model._best()
    scope.add_options(id(best), scope.get_options(model) or None)
    return _parse_sklearn(scope, best, inputs, custom_parsers)


def _refuse_shapes(operator: Operator) -> NoReturn:
    raise ValueError(
        "A LossSearchCV can be exported alone or in a Pipeline. In another meta-estimator, use a "
        "model with its best_params_."
    )


def _refuse_conversion(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> NoReturn:
    _refuse_shapes(operator)
