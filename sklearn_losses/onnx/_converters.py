"""The estimators as skl2onnx sees them: their inputs, outputs and options.

skl2onnx calls three functions for a model. Its parser declares the outputs, its shape calculator
gives their types, and its converter adds the nodes.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from skl2onnx import get_model_alias, update_registered_converter
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes
from skl2onnx.operator_converters.one_vs_rest_classifier import convert_one_vs_rest_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.validation import check_is_fitted

from .._typing import Array
from ..embedding import MetricEmbedder
from ..linear import LinearLossClassifier, LinearLossRegressor
from ..mlp import MLPLossClassifier, MLPLossRegressor
from ..search import LossSearchCV
from . import _ensembles
from ._graph import REAL_TYPES, Graph, Tensor
from ._inputs import declare_offset, features, named_apart, precision
from ._ordering import class_scores
from ._parsers import parse
from ._predictor import forward, n_scores, response

if TYPE_CHECKING:
    from skl2onnx.common._container import ModelComponentContainer
    from skl2onnx.common._topology import Operator, Scope, Variable

CLASSIFIER_OPTIONS = {
    "zipmap": [True, False, "columns"],
    "nocl": [True, False],
    "output_class_labels": [True, False],
    "raw_scores": [True, False],
}


def register() -> None:
    for kind in LinearLossClassifier, MLPLossClassifier:
        _register(kind, _classifier_shapes, _convert_classifier, _parse_classifier)
    for other in LinearLossRegressor, MLPLossRegressor, MetricEmbedder:
        _register(other, _response_shape, _convert_response, _parse_response, options=None)
    _register(LossSearchCV, _refuse_shapes, _refuse_conversion, _parse_search)
    update_registered_converter(
        OneVsRestClassifier,
        get_model_alias(OneVsRestClassifier),
        _one_vs_rest_shapes,
        _convert_one_vs_rest,
        parser=_parse_one_vs_rest,
        options=CLASSIFIER_OPTIONS,
    )


def _register(
    kind: type, shapes: Any, convert: Any, parser: Any, options: Any = CLASSIFIER_OPTIONS
) -> None:
    alias = f"SklearnLosses{kind.__name__}"
    update_registered_converter(kind, alias, shapes, convert, parser=parser, options=options)


# From the inputs to the scores.


def _scores(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> tuple[Graph, Tensor]:
    """The scores, and a graph that goes on in their precision.

    As in `predict`, layers run in float32 only if both X and the weights are float32. Rounded
    weights could lose all their digits beside a column's offset, as with dates.
    """
    model = operator.raw_operator
    predictor, inputs = model._predictor(), features(operator)
    single = all(isinstance(variable.type, FloatTensorType) for variable in inputs)
    dtype = predictor.layers[0][0].dtype if single else np.dtype(np.float64)
    graph = Graph(scope, container, dtype)
    X = graph("Concat", *(graph.cast(variable.full_name, dtype) for variable in inputs), axis=1)
    if (position := model._offset_position) is None:
        scores = forward(graph, predictor, X)
    else:
        others = model._of_inputs(np.arange(model.n_features_in_, dtype=np.int64))
        scores = forward(graph, predictor, graph("Gather", X, others, axis=1))
        scores = graph("Add", scores, graph.column(X, position))
    scores = graph.cast(scores, precision(inputs))
    if model._fitted_with_offset:
        offset = declare_offset(scope, _real_matrix(operator, predictor.n_offsets))
        scores = graph("Add", scores, offset.full_name)
    return Graph(scope, container, precision(inputs)), scores


def _real_matrix(operator: Operator, width: int) -> Any:
    return REAL_TYPES[precision(operator.inputs)]([operator.inputs[0].get_first_dimension(), width])


# Regressors and the embedder.


def _parse_response(
    scope: Scope, model: Any, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    operator = scope.declare_local_operator(get_model_alias(type(model)), model)
    operator.inputs = inputs
    output = scope.declare_local_variable("variable", REAL_TYPES[precision(inputs)]())
    operator.outputs.append(output)
    return named_apart(scope, [output])


def _response_shape(operator: Operator) -> None:
    predictor = operator.raw_operator._predictor()
    width = 1 if predictor.first_only else n_scores(predictor)
    operator.outputs[0].type = _real_matrix(operator, width)


def _convert_response(scope: Scope, operator: Operator, container: ModelComponentContainer) -> None:
    graph, scores = _scores(scope, operator, container)
    predicted = response(graph, operator.raw_operator._predictor(), scores)
    graph.store(predicted, operator.outputs[0].full_name)


# Classifiers.


def _labels(model: Any) -> Array:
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


def _options(scope: Scope, model: Any) -> dict[str, Any]:
    raw_scores = _ensembles.casts_a_hard_vote(scope, model)
    return scope.get_options(model, {"zipmap": True, "nocl": False, "raw_scores": raw_scores})


def _parse_classifier(
    scope: Scope, model: Any, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    """skl2onnx's own outputs for a classifier, of a copy that has the classes to be exported."""
    check_is_fitted(model)
    options, exported = _options(scope, model), copy.copy(model)
    exported.classes_ = np.arange(len(model.classes_)) if options["nocl"] else _labels(model)
    scope.add_options(id(exported), options)
    outputs = parse(scope, exported, inputs, custom_parsers, as_classifier=True)
    return named_apart(scope, outputs)


def _classifier_shapes(operator: Operator) -> None:
    model, (labels, probabilities) = operator.raw_operator, operator.outputs
    probabilities.type = _real_matrix(operator, len(model.classes_))
    if operator.scope_inst.get_options(model).get("zipmap") is True:  # ZipMap takes only float32
        probabilities.type = FloatTensorType(probabilities.type.shape)
    if model.multilabel_:
        labels.type = Int64TensorType(probabilities.type.shape)
    else:
        kind = StringTensorType if _labels(model).dtype.kind == "U" else Int64TensorType
        labels.type = kind(probabilities.type.shape[:1])


def _convert_classifier(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    graph, scores = _scores(scope, operator, container)
    predictor = operator.raw_operator._predictor()
    if (ranks := predictor.ranks) is None:
        decisions = _store_labels(graph, operator, scores, n_scores(predictor))
    else:
        decisions = _store_labels(graph, operator, class_scores(graph, ranks, scores), len(ranks))
    if _options(scope, operator.raw_operator)["raw_scores"]:
        _store_values(graph, operator, decisions)
    else:
        _store_probabilities(graph, operator, response(graph, predictor, scores))


def _store_values(graph: Graph, operator: Operator, values: Tensor) -> None:
    graph.store(graph.cast(values, precision(operator.outputs)), operator.outputs[1].full_name)


def _store_probabilities(graph: Graph, operator: Operator, probabilities: Tensor) -> None:
    if (dtype := precision(operator.outputs)) != graph.dtype:  # rounding must not give 0 or 1
        least, most = np.finfo(dtype).tiny, 1 - np.finfo(dtype).epsneg
        probabilities = graph("Min", graph("Max", probabilities, least), most)
    _store_values(graph, operator, probabilities)


def _store_labels(
    graph: Graph, operator: Operator, scores: Tensor, width: int, threshold: float = 0.0
) -> Tensor:
    """Take the labels from the scores, as `predict` does: probabilities need not agree with them.

    Returns `decision_function`. With two classes, skl2onnx gives it beside its negative.
    """
    model = operator.raw_operator
    if model.multilabel_:
        labels = graph.cast(graph("Greater", scores, threshold), np.int64)
    else:
        if len(model.classes_) == 2:
            if width == 2:
                scores = graph("Sub", graph.column(scores, 1), graph.column(scores, 0))
            scores = graph("Concat", graph("Neg", scores), scores, axis=1)
        labels = graph("Gather", _labels(model), graph("ArgMax", scores, axis=1, keepdims=0))
    graph.store(labels, operator.outputs[0].full_name)
    return scores


# One against the rest. Around any other estimator, it is left to skl2onnx's own three functions.


def _parse_one_vs_rest(
    scope: Scope, model: Any, inputs: list[Variable], custom_parsers: Any = None
) -> list[Variable]:
    if _ensembles.has_our_members(model):
        return _parse_classifier(scope, model, inputs, custom_parsers)
    return parse(scope, model, inputs, custom_parsers, as_classifier=True)


def _one_vs_rest_shapes(operator: Operator) -> None:
    ours = _ensembles.has_our_members(operator.raw_operator)
    (_classifier_shapes if ours else calculate_linear_classifier_output_shapes)(operator)


def _convert_one_vs_rest(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> None:
    model = operator.raw_operator
    if not _ensembles.has_our_members(model):
        convert_one_vs_rest_classifier(scope, operator, container)
        return
    graph = Graph(scope, container, precision(operator.inputs))
    scores, probabilities = _ensembles.scores_and_probabilities(graph, model, operator.inputs)
    threshold = _ensembles.threshold(model)
    decisions = _store_labels(graph, operator, scores, len(model.estimators_), threshold)
    if _options(scope, model)["raw_scores"]:
        _store_values(graph, operator, decisions)
    else:
        _store_probabilities(graph, operator, probabilities)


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
    return parse(scope, best, inputs, custom_parsers)


def _refuse_shapes(operator: Operator) -> NoReturn:
    raise ValueError(
        "A LossSearchCV can be exported alone or in a Pipeline. In another meta-estimator, use a "
        "model with its best_params_."
    )


def _refuse_conversion(
    scope: Scope, operator: Operator, container: ModelComponentContainer
) -> NoReturn:
    _refuse_shapes(operator)
