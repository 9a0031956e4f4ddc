"""The outputs of a fitted model, linear or not, from its layers in the units of X."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.matrix import as_matrix, row_blocks
from .._typing import Array
from .linear import Layers
from .network import ACTIVATIONS


def outputs(layers: Layers, activation: str, X: Any) -> Array:
    """An (n, outputs) array. A row of X that is not finite gives outputs that are not."""
    widest = max(len(weights) for weights, _ in layers)
    if len(layers) > 1 and X.shape[0] * widest > 2**20 and X.shape[0] > 1024:
        blocks = row_blocks(X.shape[0], widest, 2**18, least=1024)
        return np.concatenate([outputs(layers, activation, X[rows]).T for rows in blocks], axis=1).T
    (weights, intercept), *deeper = layers
    scores = as_matrix(X).dot(weights)
    scores += intercept
    if not deeper:
        return scores
    # An activation could turn an infinity into an ordinary number.
    poison, units = 0 * scores[:, 0], scores.T
    for weights, intercept in deeper:
        ACTIVATIONS[activation][0](units)
        units = weights.astype(units.dtype, copy=False) @ units
        units += intercept[:, None]
    units += poison
    return units.T
