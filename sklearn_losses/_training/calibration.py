"""Fitting the one temperature that makes a classifier's scores log-odds."""

from __future__ import annotations

import numpy as np

from .._data.matrix import Dense, row_blocks
from .._data.samples import Dataset, Samples
from .._models.predictor import Calibration, Link, Predictor
from .._typing import Array
from ..losses.multiclass import softmax
from .task import Task

MAX_ROWS = 2**17  # of a partition; more would not change a fit of one number
WIDE_CAP = 3.5  # where there are as many parameters as rows, training scores flatter the model


def calibrate(task: Task, predictor: Predictor) -> Calibration:
    """The calibration of a newly trained predictor. In a stream, it goes on from the one it has."""
    if task.calculus.loss.log_likelihood:
        return Calibration()
    data, multilabel = task.data.map(_scored, predictor), predictor.link is Link.SIGMOID
    n_parameters = sum(weights.size for weights, _ in predictor.layers) / task.n_outputs
    if task.stream is None:
        n_rows = max(task.weight, task.data.total(_count_rows))
        return Calibration(_fit_multiplier(data, multilabel, n_rows, n_parameters))
    # Each batch has a say in proportion to its rows, and old rows fade.
    old, new = task.stream.n_rows, data.shape[0]
    start, share = predictor.calibration.multiplier, new / (new + min(old / 4, 1000))
    return Calibration(_fit_multiplier(data, multilabel, old + new, n_parameters, start, share))


def _count_rows(samples: Samples) -> int:
    return int(np.count_nonzero(samples.weights))


def _scored(samples: Samples, predictor: Predictor) -> Samples:
    """The samples with the model's scores in the place of X, and targets as a 0/1 matrix."""
    if (n := samples.shape[0]) > MAX_ROWS:
        samples = samples.take(np.arange(0, n, step := n // 2**14 | 1)).reweighted(step)
    scores = predictor.scores(samples.matrix.X).astype(float, copy=False)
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


def _fit_multiplier(
    data: Dataset,
    multilabel: bool,
    n_rows: float,
    n_parameters: float,
    start: float = 1.0,
    share: float | None = None,
) -> float:
    """The multiplier of the scores with the least log loss or, with the `share` that a batch has
    of a stream, one step towards it from `start`.

    `data` comes from `_scored`, and its weights sum to 1. Targets are smoothed as in Platt (1999).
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
