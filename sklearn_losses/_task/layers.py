"""The form that every fitted model has: layers of weights, with an activation between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from .._data.moments import Scaler
from .._typing import Array

Layers = list[tuple[Array, Array]]  # weights (outputs, inputs) and intercepts, in the units of X


class Model(Protocol):
    """A model as its solvers see it: one array of parameters, on scaled columns."""

    @property
    def scaler(self) -> Scaler: ...

    def export(self, params: Array) -> Layers: ...

    def load(self, layers: Layers) -> Array: ...


def _logistic(x: Array) -> None:
    x *= 0.5
    np.tanh(x, out=x)
    x += 1
    x *= 0.5


def _relu(x: Array) -> None:
    # NumPy vectorises the maximum of two arrays, but not that of an array and a number.
    np.maximum(x, np.zeros(x.shape[-1], x.dtype), out=x)


# The function, in place, and its derivative in terms of its output.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Any], Callable[[Array], Any]]] = {
    "relu": (_relu, lambda a: a > 0),
    "tanh": (lambda x: np.tanh(x, out=x), lambda a: 1 - a * a),
    "logistic": (_logistic, lambda a: a * (1 - a)),
    "identity": (lambda x: None, lambda a: 1),
}
