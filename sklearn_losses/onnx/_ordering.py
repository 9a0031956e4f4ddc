"""Ordered classes as ONNX nodes, step for step as in `_task/ordering.py`."""

from __future__ import annotations

import numpy as np

from .._task.ordering import lies_above
from .._typing import Array
from ._graph import Graph, Tensor


def class_scores(graph: Graph, ranks: Array, margins: Tensor) -> Tensor:
    above = lies_above(ranks, len(ranks) - 1).astype(float)
    short = graph("MatMul", graph("Min", margins, 0.0), above)
    return graph("Sub", short, graph("MatMul", graph("Max", margins, 0.0), 1 - above))


def class_probabilities(graph: Graph, ranks: Array, log_odds: Tensor) -> Tensor:
    """A class at an end of the order lacks two of the three factors."""
    info, last = np.finfo(graph.dtype), len(ranks) - 1
    lower, upper = (
        graph("Gather", log_odds, places.clip(0, last - 1).astype(np.int64), axis=1)
        for places in (ranks - 1, ranks)
    )

    def one_plus(odds: Tensor, present: Array) -> Tensor:
        return graph("Add", graph("Where", present, odds, 0.0), 1.0)

    ratio = graph("Exp", graph("Min", graph("Sub", upper, lower), 0.0))
    chances = one_plus(graph("Neg", ratio), (ranks > 0) & (ranks < last))
    chances = graph("Div", chances, one_plus(graph("Exp", graph("Neg", lower)), ranks > 0))
    chances = graph("Div", chances, one_plus(graph("Exp", upper), ranks < last))
    return graph("Min", graph("Max", chances, info.tiny), 1 - info.epsneg)
