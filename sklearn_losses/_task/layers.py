"""The form that every fitted model has: layers of weights, with an activation between them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._data.matrix import as_matrix
from .._data.moments import Scaler
from .._typing import Array

Layers = list[tuple[Array, Array]]  # weights (outputs, inputs) and intercepts, in the units of X


class Curves(NamedTuple):
    """Piecewise-linear functions of single columns of X, flat beyond their outer knots."""

    columns: Array
    knots: Array  # (columns, knots), rising. A column with fewer repeats its last
    heights: Array  # (columns, knots, curves of one column)

    @property
    def n_values(self) -> int:
        return self.heights.shape[0] * self.heights.shape[2]

    def at(self, X: Any) -> Array:
        """The values of the first column's curves, then of the second's, and so on."""
        cells = as_matrix(X).dense_cells(slice(None), self.columns)
        n_columns, n_knots, n_curves = self.heights.shape
        numbers, places = np.arange(float(n_knots)), np.empty(cells.shape)
        for j, knots in enumerate(self.knots):
            places[:, j] = np.interp(cells[:, j], knots, numbers)
        bins = np.fmin(places, n_knots - 2).astype(np.intp)  # a NaN stays in `places`
        table, rows = self.heights.reshape(-1, n_curves), bins + n_knots * np.arange(n_columns)
        values, rises = table.take(rows, axis=0), table.take(rows + 1, axis=0)
        rises -= values
        rises *= (places - bins)[..., None]
        values += rises
        return values.reshape(len(cells), self.n_values)


class _CurvedLayer(tuple[Array, Array]):
    """A first layer whose inputs are the columns of X, followed by its curves."""

    curves: Curves


def curves_of(layers: Layers) -> Curves | None:
    return layers[0].curves if isinstance(layers[0], _CurvedLayer) else None


def with_curves(layers: Layers, curves: Curves | None) -> Layers:
    if curves is None:
        return layers
    first = _CurvedLayer(layers[0])
    first.curves = curves
    return [first, *layers[1:]]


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
