"""The linear model, on standardised columns and one constant column, without a copy of X.

Parameters have shape (outputs, d + 1); the last of each row is the intercept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.matrix import Matrix
from .._data.moments import Scaler
from .._typing import Array

Layers = list[tuple[Array, Array]]  # weights (outputs, inputs) and intercepts, in the units of X


@dataclass
class LinearModel:
    scaler: Scaler
    n_outputs: int
    constant: float  # the value of the last column: 0 without an intercept

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_outputs, len(self.scaler.factor) + 1

    @property
    def sizes(self) -> tuple[int, ...]:
        return len(self.scaler.factor), self.n_outputs

    def penalty_factor(self) -> Array:
        """What turns each parameter into the weight that is penalised: 0 for the intercept."""
        return np.concatenate([self.scaler.factor, [0.0]])

    def export(self, params: Array) -> Layers:
        params = params.reshape(self.shape)
        return [self.scaler.to_raw(params[:, :-1], self.constant * params[:, -1])]

    def load(self, layers: Layers) -> Array:
        weights, intercept = self.scaler.from_raw(*layers[0])
        return np.concatenate([weights, intercept[:, None] / (self.constant or np.inf)], axis=1)

    def design(self, matrix: Matrix) -> Design:
        small = not matrix.sparse and matrix.stored <= 2**17
        return (StoredDesign if small else Design)(self, matrix)


class Design:
    """The standardised matrix, applied through the raw one."""

    def __init__(self, model: LinearModel, matrix: Matrix) -> None:
        self.model, self.matrix, self.dtype = model, matrix, matrix.dtype

    def forward(self, params: Array) -> Array:
        """Scores of shape (n, outputs), for any number of outputs."""
        model = self.model
        weights, intercept = model.scaler.to_raw(params[:, :-1], model.constant * params[:, -1])
        scores = self.matrix.dot(weights)
        scores += intercept
        return scores

    def backward(self, slopes: Array) -> Array:
        """The gradient in the parameters, from that in the scores."""
        scaler, totals = self.model.scaler, slopes.sum(axis=0, dtype=float)
        gradient = np.empty((len(totals), self.model.shape[1]))
        gradient[:, :-1] = self.matrix.transposed_dot(slopes) - totals[:, None] * scaler.centre
        gradient[:, :-1] *= scaler.factor
        gradient[:, -1] = self.model.constant * totals
        return gradient

    def columns(self, rows: Array | slice) -> Array:
        """Some rows, written out as the columns of a (d + 1, rows) array."""
        raw, scaler = self.matrix.dense_rows(rows).T, self.model.scaler
        order = "F" if len(raw) > 32 and not raw.flags.c_contiguous else "C"
        block = np.empty((len(raw) + 1, raw.shape[1]), order=order)  # type: ignore[call-overload]
        np.subtract(raw, scaler.centre[:, None], out=block[:-1])
        block[:-1] *= scaler.factor[:, None]
        block[-1] = self.model.constant
        return block


class StoredDesign(Design):
    """A small matrix, standardised once, in float64."""

    def __init__(self, model: LinearModel, matrix: Matrix) -> None:
        super().__init__(model, matrix)
        self.stored, self.dtype = super().columns(slice(None)), np.dtype(float)

    def forward(self, params: Array) -> Array:
        return (params @ self.stored).T

    def backward(self, slopes: Array) -> Array:
        return slopes.T @ self.stored.T

    def columns(self, rows: Array | slice) -> Array:
        return self.stored[:, rows]
