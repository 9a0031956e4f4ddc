"""Losses of the margin, m = y * f(x) for y = -1 or +1."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from .._arrays import clip
from .._typing import Array
from .base import MarginLoss
from .multiclass import CrossEntropy


class Hinge(MarginLoss):
    """max(0, 1 - m), the support vector machine's loss.

    Examples
    --------
    >>> Hinge()([1, 1, 0], [2.0, 0.5, 0.5])
    array([0. , 0.5, 1.5])
    """

    @staticmethod
    def value(margin: Array) -> Array:
        return clip(1 - margin, low=0)

    @staticmethod
    def breakpoints() -> list[float]:
        return [1]

    @staticmethod
    def derivative(margin: Array) -> Array:
        return -(margin < 1).astype(margin.dtype)

    @staticmethod
    def prox(margin: Array, step: float) -> Array:
        return np.maximum(margin, np.minimum(margin + step, 1))


class SquaredHinge(MarginLoss):
    """max(0, 1 - m)^2, the default loss of `LinearSVC`."""

    @staticmethod
    def value(margin: Array) -> Array:
        return Hinge.value(margin) ** 2

    @staticmethod
    def breakpoints() -> list[float]:
        return [1]

    @staticmethod
    def derivative(margin: Array) -> Array:
        return -2 * Hinge.value(margin)

    @staticmethod
    def curvature(margin: Array) -> Array:
        return 2.0 * (margin < 1)


class ModifiedHuber(MarginLoss):
    """max(0, 1 - m)^2 for m >= -1, else -4m: a squared hinge with less slope at outliers."""

    @staticmethod
    def value(margin: Array) -> Array:
        return np.where(margin >= -1, SquaredHinge.value(clip(margin, low=-1)), -4 * margin)

    @staticmethod
    def breakpoints() -> list[float]:
        return [-1, 1]

    @staticmethod
    def derivative(margin: Array) -> Array:
        return SquaredHinge.derivative(clip(margin, low=-1))

    @staticmethod
    def curvature(margin: Array) -> Array:
        return 2.0 * (np.abs(margin) < 1)


def _miss_probability(margin: Array) -> Array:
    """sigmoid(-m). The cap keeps exp finite in float32."""
    return 1 / (1 + np.exp(clip(margin, high=80)))


class Logistic(MarginLoss):
    """log(1 + exp(-m)). With three or more classes it is the softmax model, `CrossEntropy`."""

    log_likelihood = True
    multiclass = CrossEntropy

    @staticmethod
    def value(margin: Array) -> Array:
        # Equal to logaddexp(0, -m), which NumPy does not vectorise.
        return np.log1p(np.exp(-np.abs(margin))) - clip(margin, high=0)

    @staticmethod
    def breakpoints() -> list[float]:
        return []

    @staticmethod
    def derivative(margin: Array) -> Array:
        return -_miss_probability(margin)

    @staticmethod
    def curvature(margin: Array) -> Array:
        miss = _miss_probability(margin)
        return miss * (1 - miss)

    @staticmethod
    def conjugate(slope: Array) -> Array:
        miss = clip(-slope, 1e-300, 1 - 1e-16)
        return miss * np.log(miss) + (1 - miss) * np.log1p(-miss)


class Exponential(MarginLoss):
    """exp(-m), AdaBoost's loss. Close to overflow it follows its tangent, and stays finite."""

    @staticmethod
    def value(margin: Array) -> Array:
        lowest = 25 - np.log(np.finfo(margin.dtype).max)
        return np.exp(-np.maximum(margin, lowest)) * np.clip(1 + lowest - margin, 1, 1e9)

    @staticmethod
    def breakpoints() -> list[float]:
        return []

    @staticmethod
    def derivative(margin: Array) -> Array:
        return -Exponential.value(margin)

    curvature = value


class Focal(MarginLoss):
    """(1 - p)^gamma * -log(p) with p = sigmoid(m): logistic loss with easy rows played down.

    Parameters
    ----------
    gamma : float, default=2.0
        How strongly easy rows are played down; 0 gives the logistic loss.
    """

    ranges: ClassVar = {"gamma": (0, np.inf)}

    def __init__(self, gamma: float = 2.0) -> None:
        self.gamma = gamma

    @staticmethod
    def value(margin: Array, gamma: float) -> Array:
        return _miss_probability(margin) ** gamma * Logistic.value(margin)

    @staticmethod
    def derivative(margin: Array, gamma: float) -> Array:
        miss = _miss_probability(margin)
        return -(miss**gamma) * (miss + gamma * (1 - miss) * Logistic.value(margin))


class ZeroOne(MarginLoss):
    """1 where m <= 0, else 0: the error rate, to evaluate and plot only."""

    untrainable = (
        "it is flat on both sides of its step, so no slope leads to a better model. Fit a "
        "surrogate such as 'hinge' or 'logistic', and score with accuracy"
    )

    @staticmethod
    def value(margin: Array) -> Array:
        return (margin <= 0).astype(margin.dtype)
