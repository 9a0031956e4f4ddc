"""The linear model, on standardised columns and one constant column.

Parameters have shape (outputs, d + 1); the last of each row is the intercept.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.moments import Scaler
from .._task.layers import Layers
from .._typing import Array


@dataclass(frozen=True)
class LinearModel:
    scaler: Scaler
    constant: float  # the value of the last column: 0 without an intercept

    def export(self, params: Array) -> Layers:
        return [self.scaler.to_raw(params[:, :-1], self.constant * params[:, -1])]

    def load(self, layers: Layers) -> Array:
        weights, intercept = self.scaler.from_raw(*layers[0])
        return np.concatenate([weights, intercept[:, None] / (self.constant or np.inf)], axis=1)
