"""A `Predictor` as ONNX nodes, step for step as in `_task/predictor.py`."""

from __future__ import annotations

import numpy as np

from .._task.layers import Curves, curves_of
from .._task.predictor import LEAST_MULTIPLIER, Calibration, Link, Predictor, least_log_odds
from ._graph import Graph, Tensor
from ._ordering import class_probabilities

ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def n_scores(predictor: Predictor) -> int:
    return len(predictor.layers[-1][0])


def forward(graph: Graph, predictor: Predictor, X: Tensor) -> Tensor:
    units = X
    if (curves := curves_of(predictor.layers)) and curves.n_values:
        units = graph("Concat", X, _curves(graph, curves, X), axis=1)
    for depth, (weights, intercept) in enumerate(predictor.layers):
        if depth:
            units = graph(ACTIVATIONS[predictor.activation], units)
        units = graph("Add", graph("MatMul", units, weights.T), intercept)
    return units


def _curves(graph: Graph, curves: Curves, X: Tensor) -> Tensor:
    """ONNX has no binary search. So each bin adds its rise, times the share passed."""
    cells = graph("Transpose", graph("Gather", X, curves.columns.astype(np.int64), axis=1))
    cells = graph("Reshape", cells, np.array([len(curves.columns), -1, 1], np.int64))
    knots = curves.knots[:, None]
    low, high, widths = knots[..., :-1], knots[..., 1:], np.diff(knots)
    passed = graph("Sub", graph("Min", graph("Max", cells, low), high), low)
    shares = graph("Div", passed, np.where(widths > 0, widths, 1))
    risen = graph("MatMul", shares, np.diff(curves.heights, axis=1))  # (columns, rows, curves)
    values = graph("Transpose", graph("Add", risen, curves.heights[:, :1]), perm=[1, 0, 2])
    return graph("Reshape", values, np.array([-1, curves.n_values], np.int64))


def response(graph: Graph, predictor: Predictor, scores: Tensor) -> Tensor:
    if predictor.first_only:
        scores = graph.column(scores, 0)
    if predictor.rising:
        scores = graph("TopK", scores, np.array([n_scores(predictor)], np.int64), largest=0)
    if predictor.link is Link.IDENTITY:
        return scores
    if predictor.link is Link.EXP:
        return graph("Exp", scores)
    if predictor.link is Link.UNIT_LENGTH:
        return _unit_rows(graph, scores)
    if predictor.ranks is not None:
        log_odds = _cumulative_log_odds(graph, predictor, scores)
        return class_probabilities(graph, predictor.ranks, log_odds)
    free, held = predictor.calibration_stages()
    if free is not None:
        multiplier, offset = (np.asarray(part, float) for part in free)
        scores = graph("Add", graph("Mul", scores, multiplier), offset)
    if predictor.link is Link.SOFTMAX and n_scores(predictor) > 1:
        return _softmax(graph, scores, held)
    positive = graph("Greater", scores, 0.0)
    lower, upper = _sigmoid_pair(graph, scores, positive, held)
    chance = graph("Where", positive, upper, lower)
    if predictor.link is Link.SIGMOID:
        return chance
    return graph("Concat", graph("Where", positive, lower, upper), chance, axis=1)


def _cumulative_log_odds(graph: Graph, predictor: Predictor, margins: Tensor) -> Tensor:
    multiplier, offset = (np.asarray(part, float) for part in predictor.calibration)
    log_odds = graph("Add", graph("Mul", margins, multiplier), offset)
    if not np.all(predictor.agrees):
        return log_odds
    least, above = graph("Mul", margins, LEAST_MULTIPLIER), graph("Greater", margins, 0.0)
    return graph("Where", above, graph("Max", log_odds, least), graph("Min", log_odds, least))


def _unit_rows(graph: Graph, points: Tensor) -> Tensor:
    """A row is first divided by its largest entry, so that its squares cannot overflow. Its length
    is then at least 1, unless it is a row of zeros, which stays one."""
    largest = graph.by_row("ReduceMax", graph("Abs", points))
    points = graph("Div", points, graph("Max", largest, np.finfo(graph.dtype).tiny))
    lengths = graph("Sqrt", graph.by_row("ReduceSum", graph("Mul", points, points)))
    return graph("Div", points, graph("Max", lengths, 1.0))


def _below_the_largest(graph: Graph, scores: Tensor) -> Tensor:
    return graph("Sub", scores, graph.by_row("ReduceMax", scores))


def _softmax(graph: Graph, scores: Tensor, calibration: Calibration) -> Tensor:
    info = np.finfo(graph.dtype)
    multiplier, offset = (np.asarray(part, float) for part in calibration)
    gaps = _below_the_largest(graph, scores)
    if multiplier.ndim:
        calibrated = graph("Add", graph("Mul", scores, multiplier), offset)
        limit = graph("Mul", gaps, LEAST_MULTIPLIER)
        logs = graph("Min", _below_the_largest(graph, calibrated), limit)
    else:
        logs = graph("Mul", gaps, multiplier)
    logs = graph("Min", graph("Max", logs, least_log_odds(info)), -8 * info.eps)
    odds = graph("Exp", graph("Where", graph("Less", gaps, 0.0), logs, 0.0))
    return graph("Mul", odds, graph("Div", 1 - info.eps, graph.by_row("ReduceSum", odds)))


def _sigmoid_pair(
    graph: Graph, scores: Tensor, positive: Tensor, calibration: Calibration
) -> tuple[Tensor, Tensor]:
    info = np.finfo(graph.dtype)
    multiplier, offset = (np.asarray(part, float) for part in calibration)
    distances = graph("Abs", scores)
    logs = graph("Mul", distances, -multiplier)
    if offset.any():
        logs = graph("Sub", logs, graph("Where", positive, offset, -offset))
        logs = graph("Min", logs, graph("Mul", distances, -LEAST_MULTIPLIER))
    odds = graph("Exp", graph("Max", logs, least_log_odds(info)))
    lower = graph("Min", graph("Div", odds, graph("Add", odds, 1.0)), 0.5 - info.eps)
    return lower, graph("Min", graph("Sub", 1.0, lower), 1 - info.epsneg)
