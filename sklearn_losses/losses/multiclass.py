"""Losses of all the class scores of a row. Scores have shape (n, k)."""

from __future__ import annotations

from typing import ClassVar

import numpy as np
from scipy.special import xlogy

from .._arrays import clip
from .._typing import Array
from .base import MulticlassLoss


def _normalised_exponentials(shifted: Array) -> tuple[Array, Array]:
    """The softmax of scores whose largest in each row is 0, and the logarithm of its divisor."""
    # The floor keeps denormal numbers, which are slow, out of everything downstream.
    probabilities = clip(shifted, low=-60 if shifted.dtype == np.float32 else -600)
    np.exp(probabilities, out=probabilities)
    total = probabilities.sum(axis=1, keepdims=True)
    probabilities *= 1 / total
    return probabilities, np.log(total)


def softmax(scores: Array) -> tuple[Array, Array]:
    """Each row's probabilities and their logarithms."""
    logs = scores - scores.max(axis=1, keepdims=True)
    probabilities, log_total = _normalised_exponentials(logs)
    logs -= log_total
    return probabilities, logs


class CrossEntropy(MulticlassLoss):
    """-sum(t * log(softmax(scores))), with one output per class, also for two classes.

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The share of each target distribution t that is spread evenly over the classes.

    Examples
    --------
    >>> CrossEntropy()([0], [[2.0, 0.0]]).round(4)
    array([0.1269])
    """

    log_likelihood = True
    soft_labels = True
    ranges: ClassVar = {"label_smoothing": (0, 1)}

    def __init__(self, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = label_smoothing

    @staticmethod
    def value_and_derivative(
        y: Array, scores: Array, label_smoothing: float = 0.0
    ) -> tuple[Array, Array]:
        if label_smoothing:
            y = (1 - label_smoothing) * y + label_smoothing / scores.shape[1]
        shifted = scores - scores.max(axis=1, keepdims=True)
        probabilities, log_total = _normalised_exponentials(shifted)
        probabilities -= y
        shifted *= y
        return log_total[:, 0] - shifted.sum(axis=1), probabilities

    @staticmethod
    def value(y: Array, scores: Array, label_smoothing: float = 0.0) -> Array:
        return CrossEntropy.value_and_derivative(y, scores, label_smoothing)[0]

    @staticmethod
    def derivative(y: Array, scores: Array, label_smoothing: float = 0.0) -> Array:
        return CrossEntropy.value_and_derivative(y, scores, label_smoothing)[1]

    @staticmethod
    def curvature(y: Array, scores: Array) -> Array:
        probabilities = softmax(scores)[0]
        return probabilities * (1 - probabilities)

    @staticmethod
    def coupling(y: Array, scores: Array) -> Array:
        return softmax(scores)[0]


class KLDivergence(MulticlassLoss):
    """sum(t * (log(t) - log(softmax(scores)))): cross-entropy less the entropy of the target t."""

    log_likelihood = True
    soft_labels = True

    @staticmethod
    def value(y: Array, scores: Array) -> Array:
        return CrossEntropy.value(y, scores) + xlogy(y, y).sum(axis=1, dtype=scores.dtype)

    derivative = staticmethod(CrossEntropy.derivative)
    curvature = staticmethod(CrossEntropy.curvature)
    coupling = staticmethod(CrossEntropy.coupling)


def _with_margin(y: Array, scores: Array) -> tuple[Array, Array]:
    """The scores with 1 added to every wrong class, and a mask of the true class."""
    true = (np.arange(scores.shape[1])[:, None] == y).T
    return scores + ~true, true


class MulticlassHinge(MulticlassLoss):
    """max(0, 1 + best other score - true score), the loss of Crammer and Singer."""

    @staticmethod
    def pieces(y: Array, scores: Array) -> Array:
        raised, true = _with_margin(y, scores)
        return raised - (scores * true).sum(axis=1, keepdims=True)

    @staticmethod
    def value(y: Array, scores: Array) -> Array:
        return MulticlassHinge.pieces(y, scores).max(axis=1)

    @staticmethod
    def derivative(y: Array, scores: Array) -> Array:
        raised, true = _with_margin(y, scores)
        best = (raised == raised.max(axis=1, keepdims=True)).astype(scores.dtype)
        return best / best.sum(axis=1, keepdims=True) - true

    @staticmethod
    def prox(y: Array, scores: Array, step: float) -> Array:
        # Cut the scores to one level, so that the cuts sum to zero: the true score may rise by
        # `step`, the others only fall. The level reaches its place in k rounds (Michelot, 1986).
        raised, true = _with_margin(y, scores)
        raised -= raised.max(axis=1, keepdims=True)
        least = -step * true
        level = (raised - (least + step)).max(axis=1, keepdims=True)
        for _ in range(scores.shape[1]):
            cuts = np.maximum(raised - level, least)
            surplus = cuts.sum(axis=1, keepdims=True)
            if surplus.max() <= 1e-12 * min(step, 1):
                break
            level += surplus / (cuts > least).sum(axis=1, keepdims=True)
        return scores - cuts
