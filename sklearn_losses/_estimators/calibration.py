"""From scores to probabilities, by one temperature, so that they never contradict `predict`."""

from __future__ import annotations

import numpy as np

from .._data.matrix import Dense, row_blocks
from .._data.samples import Dataset, Samples
from .._models.linear import Layers
from .._models.predict import outputs
from .._typing import Array
from ..losses.multiclass import softmax

MAX_ROWS = 2**17  # of a partition; more would not change a fit of one number
WIDE_CAP = 3.5  # where there are as many parameters as rows, training scores flatter the model


def probabilities(scores: Array, multiplier: float, multilabel: bool) -> Array:
    """Strictly between 0 and 1, and in the order of the scores even where those nearly tie."""
    info = np.finfo(scores.dtype)
    if multilabel or scores.shape[1] == 1:
        odds = np.exp(np.maximum(np.abs(scores) * -multiplier, 0.9 * np.log(info.tiny)))
        lower = np.minimum(odds / (1 + odds), 0.5 - info.eps)
        upper, chosen = np.minimum(1 - lower, 1 - info.epsneg), scores > 0
        if multilabel:
            return np.where(chosen, upper, lower)
        return np.where(chosen.T == [[False], [True]], upper.T, lower.T).T
    logs = scores - scores.max(axis=1, keepdims=True)
    logs = logs * multiplier - (logs < 0) * (8 * info.eps)
    odds = np.exp(np.maximum(logs, 0.9 * np.log(info.tiny)))
    odds /= odds.sum(axis=1, keepdims=True)
    return np.minimum(odds, 1 - info.epsneg)


def scored(samples: Samples, layers: Layers, activation: str) -> Samples:
    """The samples with the model's scores in the place of X, and targets as a 0/1 matrix."""
    if (n := samples.shape[0]) > MAX_ROWS:
        samples = samples.take(np.arange(0, n, step := n // 2**14 | 1)).reweighted(step)
    scores = outputs(layers, activation, samples.matrix.X).astype(float, copy=False)
    scores[samples.weights == 0] = 0
    targets = samples.targets
    if targets.ndim == 1:
        targets = (np.arange(scores.shape[1])[:, None] == targets).T
    return Samples(Dense(scores), np.maximum(targets, 0.0), samples.weights)


def _totals(samples: Samples) -> tuple[Array, Array, Array, float]:
    """By output: the positives' weight, their scores, all scores; and the scores' mean size."""
    scores, weights = samples.matrix.X, samples.weights
    size = (weights @ np.abs(scores)).mean()
    return weights @ samples.targets, weights @ (samples.targets * scores), weights @ scores, size


def _expected(samples: Samples, multiplier: float, exclusive: bool) -> tuple[float, float]:
    """The weighted mean and variance of the true class's score, as the probabilities have it."""
    mean = variance = 0.0
    for rows in row_blocks(*samples.shape, 2**14, least=512):
        scores, weights = samples.matrix.X[rows], samples.weights[rows]
        if exclusive:
            shares = softmax(multiplier * scores)[0] * scores
            first = shares.sum(axis=1, keepdims=True)
        else:
            first = shares = scores / (1 + np.exp(np.minimum(-multiplier * scores, 600)))
        mean += (weights @ first).sum()
        variance += (weights @ (shares * scores)).sum() - (weights @ (first * first)).sum()
    return mean, variance


def fit_multiplier(
    data: Dataset,
    multilabel: bool,
    n_rows: float,
    n_parameters: float,
    start: float = 1.0,
    share: float | None = None,
) -> float:
    """The multiplier of the scores with the least log loss or, with the `share` that a batch has
    of a stream, one step towards it from `start`.

    `data` comes from `scored`, and its weights sum to 1. Targets are smoothed as in Platt (1999).
    """
    shares, hits, sums, size = data.total(_totals)
    exclusive = len(shares) > 1 and not multilabel
    doubt = 1 / (n_rows * shares + 2)
    if exclusive:
        target = ((1 - doubt) * hits).sum() + (doubt @ shares) * (sums - hits).sum() / (
            len(shares) - 1
        )
    else:
        target = (
            (1 - doubt) * hits + (sums - hits) / (n_rows * np.maximum(1 - shares, 0) + 2)
        ).sum()
    cap = WIDE_CAP * max(1, n_rows / (5 * n_parameters)) / min(max(size, 1e-6), 1)
    multiplier = start
    for _ in range(1 if share else 30):
        mean, curvature = data.total(_expected, multiplier, exclusive)
        # One batch says too little about the curvature, which is near 0.1 / multiplier^2.
        previous = multiplier
        step = (target - mean) / (
            max(curvature, 0.1 / previous**2) / share if share else max(curvature, 1e-300)
        )
        multiplier = min(max(previous + step, previous / 2, 1e-3), 4 * previous, cap)
        if abs(multiplier - previous) < 0.02 * previous:
            break
    return float(multiplier)
