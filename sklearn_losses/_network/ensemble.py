"""The network for tables: members of one shape, with learnt scales and curves for the columns.

A member's first layer takes each scaled column times a learnt scale (Holzmüller et al., 2024), and
its own curves of the columns that have many values. The penalty on a scale and on the weights that
it multiplies is a group lasso, so a member can drop a column.

The members see the same batches, and each pays its own loss (Gorishniy et al., 2025). The fitted
model is their mean: one wider network, whose layers are block-diagonal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .._data.matrix import Matrix
from .._data.moments import Scaler
from .._task.layers import Layers, curves_of, with_curves
from .._typing import Array
from .curves import PER_COLUMN, Bins, CurveLayer
from .model import activated, first_layers, input_of

FIRST_INCREMENTS = 0.3  # their standard deviation
LEAST_SCALE = 0.1  # at a warm start: with scale and weights both 0, a column could not come back


class Parts(NamedTuple):
    """Views of a flat array of parameters. `units` are those of one member's first layer."""

    scales: Array  # (columns, members, 1)
    increments: Array  # (curved columns, bins, members * PER_COLUMN)
    on_curves: Array  # (members, units, curved columns * PER_COLUMN)
    weights: list[Array]  # of each later layer: (members, outputs, inputs)
    first: Array  # (columns + 1, members, units), with the intercepts last
    intercepts: list[Array]  # of each later layer: (members, outputs, 1), but the last is shared


@dataclass
class Ensemble:
    scaler: Scaler
    sizes: tuple[int, ...]  # one member's columns of X, hidden layers and outputs
    activation: str
    dtype: np.dtype
    members: int
    bins: Bins

    def __post_init__(self) -> None:
        self.shapes = self._shapes()
        self.bounds = [0, *accumulate(map(math.prod, self.shapes))]
        # Every weight comes before every intercept.
        parts = self.layers(np.empty(self.size, bool))
        intercepts = sum(each.size for each in (parts.first[-1], *parts.intercepts))
        self.spans = np.array([[0, self.size - intercepts, self.size]])

    def _shapes(self) -> list[tuple[int, ...]]:
        """Of the `Parts`, in their order."""
        (d, units, *_), members = self.sizes, self.members
        curved, n_bins = self.bins.gains.shape
        later = [(members, outputs, inputs) for inputs, outputs in pairwise(self.sizes[1:])]
        # The mean of the members has one intercept for each output, and `load` needs them back.
        intercepts = [(members, size, 1) for size in self.sizes[2:-1]] + [(1, self.sizes[-1], 1)]
        return [
            (d, members, 1),
            (curved, n_bins, members * PER_COLUMN),
            (members, units, curved * PER_COLUMN),
            *later,
            (d + 1, members, units),
            *intercepts[: len(later)],
        ]

    @property
    def size(self) -> int:
        return self.bounds[-1]

    @property
    def widest_input(self) -> int:
        return max([self.sizes[0] + len(self.bins.columns) * PER_COLUMN, *self.sizes[1:-1]])

    @property
    def activations(self) -> int:
        """How many a pass holds for each row."""
        return self.members * (len(self.bins.columns) * PER_COLUMN + sum(self.sizes[1:]))

    @property
    def exported_sizes(self) -> tuple[int, ...]:
        curves = len(self.bins.columns) * PER_COLUMN * self.members
        hidden = (self.members * size for size in self.sizes[1:-1])
        return self.sizes[0] + curves, *hidden, self.sizes[-1]

    def layers(self, flat: Array) -> Parts:
        spans = zip(pairwise(self.bounds), self.shapes)
        views = [flat[start:stop].reshape(shape) for (start, stop), shape in spans]
        scales, increments, on_curves, *rest = views
        depth = len(self.sizes) - 2
        return Parts(scales, increments, on_curves, rest[:depth], rest[depth], rest[depth + 1 :])

    def last_weights(self, parts: Parts) -> Array:
        if parts.weights:
            return parts.weights[-1]
        return np.concatenate([parts.first[:-1], parts.on_curves], axis=None)

    def passes(self, matrix: Matrix, dropout: float = 0.0) -> EnsemblePasses:
        return EnsemblePasses(self, matrix, dropout)

    def initial(self, rng: np.random.Generator) -> Array:
        parts, d = self.layers(params := np.zeros(self.size, self.dtype)), self.sizes[0]
        sizes = d + parts.on_curves.shape[2], *self.sizes[1:]
        for k in range(self.members):
            first, *later = first_layers(sizes, self.activation, rng)
            parts.first[:-1, k] = first[:d] * (self.scaler.factor[:, None] > 0)
            parts.on_curves[k], parts.first[-1, k] = first[d:-1].T, first[-1]
            for layer, weights, intercepts in zip(later, parts.weights, parts.intercepts):
                weights[k], intercepts[k % len(intercepts), :, 0] = layer[:-1].T, layer[-1]
        parts.scales[:] = 1
        parts.increments[:] = rng.normal(0, FIRST_INCREMENTS, parts.increments.shape)
        parts.increments[self.bins.gains == 0] = 0
        return params

    def export(self, params: Array) -> Layers:
        parts, members, units = self.layers(params.astype(float)), self.members, self.sizes[1]
        scaled = (parts.first[:-1] * parts.scales).reshape(self.sizes[0], -1).T
        on_columns, intercept = self.scaler.to_raw(scaled, parts.first[-1].ravel())
        on_curves = np.zeros((members, units, len(self.bins.columns), members, PER_COLUMN))
        for k, own in enumerate(parts.on_curves):
            on_curves[k, :, :, k] = own.reshape(units, -1, PER_COLUMN)
        layers = [(np.hstack([on_columns, on_curves.reshape(members * units, -1)]), intercept)]
        for weights, intercepts in zip(parts.weights, parts.intercepts):
            last = weights is parts.weights[-1]
            joined = np.hstack(list(weights)) / members if last else block_diag(*weights)
            layers.append((joined, intercepts.ravel()))
        return with_curves(layers, self.bins.curves(parts.increments))

    def load(self, layers: Layers) -> Array:
        """The inverse of `export`, with the scales for which the penalty is least."""
        parts = self.layers(params := np.zeros(self.size))
        (d, units, *_), members, each = self.sizes, self.members, np.arange(self.members)
        (first, intercept), *later = layers
        curves = curves_of(layers)
        assert curves is not None
        parts.increments[:] = self.bins.increments(curves)
        # The curves are centred anew, on the new rows.
        shifts = curves.heights[:, 0] - self.bins.curves(parts.increments).heights[:, 0]
        intercept = intercept + first[:, d:] @ shifts.ravel()
        scaled, intercept = self.scaler.from_raw(first[:, :d], intercept)
        scaled = scaled.T.reshape(d, members, units)
        lengths = np.linalg.norm(scaled, axis=2, keepdims=True)
        parts.scales[:] = np.maximum(np.sqrt(lengths), LEAST_SCALE)
        parts.first[:-1], parts.first[-1] = scaled / parts.scales, intercept.reshape(members, -1)
        on_curves = first[:, d:].reshape(members, units, -1, members, PER_COLUMN)
        parts.on_curves[:] = on_curves[each, :, :, each].reshape(parts.on_curves.shape)
        for (joined, intercept), weights, intercepts in zip(later, parts.weights, parts.intercepts):
            if weights is parts.weights[-1]:
                joined = np.tile(members * joined, (members, 1))
            weights[:] = joined.reshape(members, weights.shape[1], members, -1)[each, :, each]
            intercepts[:] = intercept.reshape(intercepts.shape)
        return params.astype(self.dtype)


class EnsemblePasses:
    """Forward and backward passes. Activations are stored as (members, units, rows)."""

    def __init__(self, network: Ensemble, matrix: Matrix, dropout: float) -> None:
        self.network, self.dropout = network, dropout
        self.input = input_of(matrix, network.scaler, network.dtype)
        self.curves = CurveLayer(network.bins, matrix, network.members, network.dtype)
        self._rows: Array | None = None

    def forward(self, layers: Parts, rows: Array, rng: np.random.Generator | None = None) -> Array:
        """The outputs as (members * rows, outputs). With `rng`, units drop out."""
        if rows is not self._rows:
            self.input.select(rows)
            self.curves.select(rows)
            self._rows = rows
        scaled = layers.first.copy()
        scaled[:-1] *= layers.scales
        units = np.empty((*scaled.shape[1:], len(rows)), scaled.dtype)
        self.input.forward(scaled.reshape(len(scaled), -1), units.reshape(-1, len(rows)))
        self.values = self.curves.forward(layers.increments)
        units += layers.on_curves @ self.values
        self.hidden = []
        for weights, intercepts in zip(layers.weights, layers.intercepts):
            gate = activated(units, self.network.activation, self.dropout, rng)
            self.hidden.append((units, gate))
            units = weights @ units
            units += intercepts
        return units.swapaxes(0, 1).reshape(units.shape[1], -1).T

    def backward(self, layers: Parts, slopes: Array, gradients: Parts) -> None:
        """Write the gradient of the last forward pass, from its gradient in the outputs."""
        slopes = slopes.T.reshape(slopes.shape[1], self.network.members, -1).swapaxes(0, 1)
        slopes = np.ascontiguousarray(slopes, layers.first.dtype)
        ones = np.ones((slopes.shape[2], 1), slopes.dtype)  # a product sums faster than `sum`
        for i, (units, gate) in reversed(list(enumerate(self.hidden))):
            np.matmul(slopes, units.mT, out=gradients.weights[i])
            sums = slopes @ ones
            gradients.intercepts[i][:] = sums if i + 1 < len(self.hidden) else sums.sum(axis=0)
            # BLAS does not serve a product over a single term.
            product = np.multiply if slopes.shape[1] == 1 else np.matmul
            slopes = product(layers.weights[i].mT, slopes)
            slopes *= gate
        np.matmul(slopes, self.values.mT, out=gradients.on_curves)
        self.curves.backward(layers.on_curves.mT @ slopes, gradients.increments)
        first = gradients.first
        self.input.backward(slopes.reshape(-1, len(ones)), first.reshape(len(first), -1))
        np.einsum("jku,jku->jk", first[:-1], layers.first[:-1], out=gradients.scales[..., 0])
        first[:-1] *= layers.scales
