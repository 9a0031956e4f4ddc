"""How well a model does on given rows: its loss, and the sums behind `score`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from sklearn.metrics import accuracy_score

from .._calculus.base import Calculus
from .._data.matrix import Dense
from .._data.moments import Moments
from .._data.samples import Dataset, Samples
from .._typing import Array
from .layers import Layers
from .predictor import Predictor
from .units import Units

Predict = Callable[..., Array]  # of a block of X and, if it has one, its offset
Validator = Callable[[Layers], float]


def split(
    samples: Samples, strata: Array | None, fraction: float, seed: int
) -> tuple[Samples, Samples]:
    """Rows to train on, among which the others weigh zero, and rows to validate on."""
    from .._data.distinct import hold_out

    if strata is None:
        strata = np.zeros(samples.shape[0], np.intp)
    held = hold_out(samples, strata, fraction, seed)
    return samples.reweighted(~held), samples.take(np.flatnonzero(held))


def validator(held_out: Dataset, calculus: Calculus, units: Units, activation: str) -> Validator:
    """The mean loss of these encoded rows, as a function of a solver's layers."""
    if not (weight := held_out.total(Samples.weight)):
        raise ValueError(
            "There are no validation rows of any weight. Pass X_val, use more rows, or set "
            "early_stopping=False."
        )

    def mean_loss(layers: Layers) -> float:
        losses = held_out.total(_summed_loss, Predictor(layers, activation), calculus)
        return units.total(losses) / weight

    return mean_loss


def _summed_loss(samples: Samples, predictor: Predictor, calculus: Calculus) -> Array:
    scores = predictor.scores(samples.matrix.X).astype(float, copy=False)
    return samples.weights @ calculus.value(samples.targets, samples.plus_offset(scores))


def row_losses(predict: Predict, calculus: Calculus, units: Units, samples: Samples) -> Array:
    """Each encoded row's loss in the user's units, where `predict` gives scores in those of y."""
    scores = predict(samples.matrix.X)
    standardised = (scores.astype(float) - units.centre) / units.target_scale
    values = calculus.value(samples.targets, samples.plus_offset(standardised))
    return (units.loss_scale * values).sum(axis=1).astype(scores.dtype)


def accuracy(data: Dataset, predict: Predict) -> float:
    right, weight = data.total(_weight_right, predict)
    return right / weight


def _weight_right(samples: Samples, predict: Predict) -> tuple[float, float]:
    if not (weight := samples.weight()):
        return 0.0, 0.0
    labels = predict(samples.matrix.X, samples.offset)
    return weight * accuracy_score(samples.targets, labels, sample_weight=samples.weights), weight


def r2(data: Dataset, predict: Predict) -> float:
    """R^2 averaged over the outputs, as `sklearn.metrics.r2_score` gives it in memory."""
    errors, spread = data.total(_squared_errors, predict)
    total = spread.weight * spread.variance
    return float(1 - np.divide(errors, total, 1.0 * (errors > 0), where=total > 0).mean())


def _squared_errors(samples: Samples, predict: Predict) -> tuple[Array, Moments]:
    y, weights = samples.targets, samples.weights
    return weights @ (y - predict(samples.matrix.X, samples.offset)) ** 2, Dense(y).moments(weights)
