"""Ordered classes: from one score and its thresholds to class scores and probabilities.

`margins` are the score less each threshold, of shape (rows, thresholds). `ranks` are the classes'
places in their order, for the classes as they are sorted.
"""

from __future__ import annotations

import numpy as np

from .._typing import Array
from .layers import Layers, curves_of, with_curves


def with_thresholds(layers: Layers, thresholds: Array) -> Layers:
    """The layers whose outputs are the margins. Those are what training and `Predictor` see."""
    weights, intercept = layers[-1]
    last = weights.repeat(len(thresholds), axis=0), intercept - thresholds
    return with_curves([*layers[:-1], last], curves_of(layers))


def without_thresholds(layers: Layers) -> tuple[Layers, Array]:
    """The layers of the one score, which has no intercept, and the thresholds."""
    weights, intercept = layers[-1]
    last = weights[:1].copy(), np.zeros(1, intercept.dtype)
    return with_curves([*layers[:-1], last], curves_of(layers)), -intercept


def lies_above(ranks: Array, n_thresholds: int) -> Array:
    """A mask of shape (thresholds, ranks)."""
    return np.arange(n_thresholds)[:, None] < ranks


def class_scores(ranks: Array, margins: Array) -> Array:
    """For each class, minus the summed distances to the thresholds that part the score from it.
    That is 0 for the median class, and less for the others."""
    above = lies_above(ranks, margins.shape[1]).astype(margins.dtype)
    return np.minimum(margins, 0) @ above - np.maximum(margins, 0) @ (1 - above)


def class_probabilities(ranks: Array, log_odds: Array) -> Array:
    """From the falling log-odds of lying above each threshold. For a class between a and b,

    sigmoid(a) - sigmoid(b) = sigmoid(a) * sigmoid(-b) * (1 - exp(b - a)),

    in which nothing cancels.
    """
    info, z = np.finfo(log_odds.dtype), log_odds.T
    chances = np.ones((len(ranks), len(log_odds)), z.dtype)
    chances[1:] /= 1 + np.exp(-z)
    chances[:-1] /= 1 + np.exp(z)
    chances[1:-1] *= -np.expm1(np.minimum(z[1:] - z[:-1], 0))
    return chances.clip(info.tiny, 1 - info.epsneg)[ranks].T
