"""The multi-layer perceptron, on standardised inputs, with its parameters in one flat array.

A layer is a (inputs + 1, outputs) matrix whose last row is the intercept. Activations are stored
as (units + 1, rows) with a last row of ones, so that each layer is one product each way.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from .._data.matrix import Matrix
from .._data.moments import Scaler
from .._data.products import multiply_in_pieces
from .._task.layers import ACTIVATIONS, Layers, Model
from .._typing import Array


class AnyNetwork(Model, Protocol):
    """What the solvers need of a `Network`, or of an `Ensemble` of several members."""

    sizes: tuple[int, ...]  # one member's columns of X, hidden layers and outputs
    dtype: np.dtype
    members: int
    spans: Array  # the start, first intercept and end of each stretch of the parameters

    @property
    def size(self) -> int:
        """The number of parameters."""

    @property
    def widest_input(self) -> int:
        """The most inputs of any unit."""

    @property
    def activations(self) -> int:
        """How many a pass holds for each row."""

    @property
    def exported_sizes(self) -> tuple[int, ...]:
        """The inputs, hidden layers and outputs of what `export` gives."""

    def layers(self, flat: Array) -> Any:
        """Views of a flat array of parameters or their gradient, for the passes."""

    def last_weights(self, layers: Any) -> Array: ...

    def passes(self, matrix: Matrix, dropout: float = 0.0) -> AnyPasses: ...

    def initial(self, rng: np.random.Generator) -> Array: ...


class AnyPasses(Protocol):
    dropout: float

    @property
    def network(self) -> AnyNetwork: ...

    def forward(
        self, layers: Any, rows: Array, rng: np.random.Generator | None = None
    ) -> Array: ...

    def backward(self, layers: Any, slopes: Array, gradients: Any) -> None: ...


@dataclass
class Network:
    scaler: Scaler
    sizes: tuple[int, ...]  # inputs, hidden layers, outputs
    activation: str
    dtype: np.dtype
    members = 1

    def __post_init__(self) -> None:
        self.bounds = [0, *accumulate((a + 1) * b for a, b in pairwise(self.sizes))]
        spans = zip(pairwise(self.bounds), self.sizes[1:])
        self.spans = np.array([(start, stop - width, stop) for (start, stop), width in spans])
        self.size, self.exported_sizes = self.bounds[-1], self.sizes
        self.widest_input, self.activations = max(self.sizes[:-1]), sum(self.sizes[1:])

    def layers(self, flat: Array) -> list[Array]:
        """Views of a flat array, one for each layer."""
        spans = zip(pairwise(self.bounds), self.sizes[1:])
        return [flat.ravel()[start:stop].reshape(-1, width) for (start, stop), width in spans]

    def last_weights(self, layers: list[Array]) -> Array:
        return layers[-1][:-1]

    def as_applied(self, layers: list[Array]) -> list[Array]:
        """The layers with any weights that several outputs share written out for each."""
        return layers

    def gather_gradients(self, gradients: list[Array]) -> None:
        """In place, from the gradient in the layers `as_applied` to that in the parameters."""

    def passes(self, matrix: Matrix, dropout: float = 0.0) -> Passes:
        return Passes(self, matrix, dropout)

    def initial(self, rng: np.random.Generator) -> Array:
        layers = first_layers(self.sizes, self.activation, rng)
        layers[0][:-1] *= self.scaler.factor[:, None] > 0
        return np.concatenate(layers, axis=None, dtype=self.dtype)

    def export(self, params: Array) -> Layers:
        layers = self.layers(params.astype(float, copy=False))
        first, *rest = [(layer[:-1].T, layer[-1]) for layer in layers]
        return [self.scaler.to_raw(*first), *rest]

    def load(self, layers: Layers) -> Array:
        scaled = [self.scaler.from_raw(*layers[0]), *layers[1:]]
        pieces = [piece for weights, intercept in scaled for piece in (weights.T, intercept)]
        return np.concatenate(pieces, axis=None, dtype=self.dtype)


def first_layers(sizes: tuple[int, ...], activation: str, rng: np.random.Generator) -> list[Array]:
    """Orthogonal weights. Hidden units come in mirrored pairs, so none starts out dead."""
    *hidden, last = (np.zeros((inputs + 1, units)) for inputs, units in pairwise(sizes))
    gain = {"relu": 1.4, "logistic": 3.0}.get(activation, 1.0)
    for layer in hidden:
        inputs, units = len(layer) - 1, layer.shape[1]
        half = _orthogonal(rng, inputs, (units + 1) // 2)
        layer[:-1] = gain * np.hstack([half, -half])[:, :units]
        # With few inputs, units that all bend at the centre would repeat one another.
        layer[-1] = rng.normal(0, 0.5 if units > 2 * inputs else 0.05, units)
    last[:-1] = 0.1 * _orthogonal(rng, len(last) - 1, last.shape[1])
    return [*hidden, last]


def _orthogonal(rng: np.random.Generator, inputs: int, outputs: int) -> Array:
    """Columns of unit length on average, as far from one another as they can be."""
    weights = rng.standard_normal((max(inputs, outputs), min(inputs, outputs)))
    if min(inputs, outputs) <= 16:  # longer random vectors are nearly orthogonal already
        weights = np.linalg.qr(weights)[0] * np.sqrt(len(weights))
    return (weights if inputs >= outputs else weights.T) / np.sqrt(inputs)


class DenseInput:
    """Standardised rows of a dense matrix."""

    def __init__(self, matrix: Matrix, scaler: Scaler, dtype: np.dtype) -> None:
        from .._data import kernels

        self.X, self.scaler, self.dtype = kernels.read_only(matrix.X), scaler, dtype
        self.gather, self.batch = kernels.gather_scaled, np.empty((0, 0))

    def select(self, rows: Array) -> None:
        if len(self.batch) != len(rows):
            self.batch = np.ones((len(rows), self.X.shape[1] + 1), self.dtype)
        self.gather(self.X, rows, self.scaler.centre, self.scaler.factor, self.batch)

    def forward(self, layer: Array, out: Array) -> None:
        multiply_in_pieces(layer.T, self.batch.T, out)

    def backward(self, slopes: Array, out: Array) -> None:
        multiply_in_pieces(self.batch.T, slopes.T, out)


class SparseInput:
    """Scaled rows of a sparse matrix. Their centring is applied to the products."""

    def __init__(self, matrix: Matrix, scaler: Scaler, dtype: np.dtype) -> None:
        self.X, self.scaler, self.dtype = matrix.X, scaler, dtype
        self.shift = (self.scaler.centre * self.scaler.factor).astype(self.dtype)

    def select(self, rows: Array) -> None:
        raw: Any = self.X[rows]
        values = (raw.data * self.scaler.factor[raw.indices]).astype(self.dtype)
        self.batch = sp.csr_array((values, raw.indices, raw.indptr), shape=raw.shape)

    def forward(self, layer: Array, out: Array) -> None:
        out[:] = (self.batch @ layer[:-1] + (layer[-1] - self.shift @ layer[:-1])).T

    def backward(self, slopes: Array, out: Array) -> None:
        slopes.sum(axis=1, out=out[-1])
        np.multiply(self.shift[:, None], -out[-1], out=out[:-1])
        out[:-1] += self.batch.T @ slopes.T


def input_of(matrix: Matrix, scaler: Scaler, dtype: np.dtype) -> DenseInput | SparseInput:
    return (SparseInput if matrix.sparse else DenseInput)(matrix, scaler, dtype)


def activated(units: Array, name: str, dropout: float, rng: np.random.Generator | None) -> Array:
    """Apply the activation in place, and with `rng` the dropout. Returns their derivative."""
    function, derivative = ACTIVATIONS[name]
    function(units)
    gate = derivative(units)
    if not (dropout and rng):
        return gate
    kept = (rng.random(units.shape, np.float32) >= dropout) * units.dtype.type(1 / (1 - dropout))
    units *= kept
    return gate * kept


class Passes:
    """Forward and backward passes over batches of one matrix, in buffers that are reused."""

    def __init__(self, network: Network, matrix: Matrix, dropout: float = 0.0) -> None:
        self.network, self.dropout = network, dropout
        self.input = input_of(matrix, network.scaler, network.dtype)
        self._buffers: dict[int, list[tuple[Array, Array]]] = {}
        self._rows: Array | None = None

    def forward(
        self, layers: list[Array], rows: Array, rng: np.random.Generator | None = None
    ) -> Array:
        """The outputs for these rows, as (rows, outputs). With `rng`, units drop out."""
        if rows is not self._rows:
            self.input.select(rows)
            self._rows = rows
        if len(rows) not in self._buffers:
            if len(self._buffers) > 1:  # keep the full batch, and one other
                self._buffers.popitem()
            self._buffers[len(rows)] = [
                (
                    np.ones((units + 1, len(rows)), layers[0].dtype),
                    np.empty((units, len(rows)), layers[0].dtype),
                )
                for units in self.network.sizes[1:]
            ]
        self.buffers = self._buffers[len(rows)]
        self.gates, layers = [], self.network.as_applied(layers)
        self.input.forward(layers[0], self.buffers[0][0][:-1])
        for layer, ((below, _), (above, _)) in zip(layers[1:], pairwise(self.buffers)):
            self.gates.append(activated(below[:-1], self.network.activation, self.dropout, rng))
            multiply_in_pieces(layer.T, below, above[:-1])
        return self.buffers[-1][0][:-1].T

    def backward(self, layers: list[Array], slopes: Array, gradients: list[Array]) -> None:
        """Write the gradient of the last forward pass, from its gradient in the outputs."""
        slopes = slopes.T.astype(layers[0].dtype, copy=False)
        layers = self.network.as_applied(layers)
        for i in range(len(layers) - 1, 0, -1):
            activations, below = self.buffers[i - 1]
            multiply_in_pieces(activations, slopes.T, gradients[i])
            # BLAS does not serve a product over a single term.
            product = np.multiply if len(slopes) == 1 else multiply_in_pieces
            product(layers[i][:-1], slopes, below)
            slopes = below
            slopes *= self.gates[i - 1]
        self.input.backward(slopes, gradients[0])
        self.network.gather_gradients(gradients)
