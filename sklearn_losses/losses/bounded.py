"""Classification losses with a ceiling, on which a far, mislabelled row has no slope.

None is convex. Each has a form for two classes, and one that couples three or more.
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from .._typing import Array
from ._loss import Loss
from .base import MarginLoss, MulticlassLoss
from .margin import Hinge, Logistic
from .multiclass import MulticlassHinge, softmax

RAMP_HEIGHT = 2  # at which ramp(m) + ramp(-m) is constant, as random wrong labels call for


class _SoftmaxPower(MulticlassLoss):
    """(1 - p^q) / q, where p is the softmax probability of the true class."""

    def __init__(self, q: float = 1.0) -> None:
        self.q = q

    @staticmethod
    def _terms(y: Array, scores: Array, q: float) -> tuple[Array, Array, Array]:
        """All the probabilities, a mask of the true class, and q * log(p) as a column."""
        probabilities, logs = softmax(scores)
        true = (np.arange(scores.shape[1])[:, None] == y).T
        return probabilities, true, q * (logs * true).sum(axis=1, keepdims=True)

    @staticmethod
    def value_and_derivative(y: Array, scores: Array, q: float) -> tuple[Array, Array]:
        probabilities, true, log_power = _SoftmaxPower._terms(y, scores, q)
        return -np.expm1(log_power[:, 0]) / q, np.exp(log_power) * (probabilities - true)

    @staticmethod
    def value(y: Array, scores: Array, q: float) -> Array:
        return -np.expm1(_SoftmaxPower._terms(y, scores, q)[2][:, 0]) / q

    @staticmethod
    def derivative(y: Array, scores: Array, q: float) -> Array:
        return _SoftmaxPower.value_and_derivative(y, scores, q)[1]

    # The loss is a concave function of cross-entropy. These are the convex part of its Hessian,
    # p^q times that of cross-entropy, which is the Hessian of a bound above the loss.

    @staticmethod
    def curvature(y: Array, scores: Array, q: float) -> Array:
        probabilities, _, log_power = _SoftmaxPower._terms(y, scores, q)
        return np.exp(log_power) * probabilities * (1 - probabilities)

    @staticmethod
    def coupling(y: Array, scores: Array, q: float) -> Array:
        probabilities, _, log_power = _SoftmaxPower._terms(y, scores, q)
        return np.exp(log_power / 2) * probabilities


class GeneralizedCrossEntropy(MarginLoss):
    """(1 - p^q) / q, where p is the probability of the true class (Zhang and Sabuncu, 2018).

    p is sigmoid(m) or, with three or more classes, the softmax of the scores.

    Parameters
    ----------
    q : float, default=0.7
        Near 0 it is the logistic loss, and at 1 the sigmoid loss. A larger q ignores more of the
        rows that look mislabelled.

    References
    ----------
    Zhang, Z. and Sabuncu, M. (2018). "Generalized cross entropy loss for training deep neural
    networks with noisy labels."

    Examples
    --------
    >>> GeneralizedCrossEntropy(q=0.5)([1, 1], [0.0, -50.0]).round(3)
    array([0.586, 2.   ])
    """

    multiclass = _SoftmaxPower
    ranges: ClassVar = {"q": (1e-6, 1)}

    def __init__(self, q: float = 0.7) -> None:
        self.q = q

    def for_classes(self, n_classes: int) -> Loss:
        loss = super().for_classes(n_classes)
        return loss if loss is self else loss.set_params(q=self.resolved().q)

    @staticmethod
    def value(margin: Array, q: float) -> Array:
        return -np.expm1(-q * Logistic.value(margin)) / q

    @staticmethod
    def derivative(margin: Array, q: float) -> Array:
        return np.exp(-q * Logistic.value(margin)) * Logistic.derivative(margin)


class Sigmoid(MarginLoss):
    """1 - p, a smooth error rate: p is sigmoid(m), or the softmax probability of the true class."""

    multiclass = _SoftmaxPower

    @staticmethod
    def value(margin: Array) -> Array:
        return -Logistic.derivative(margin)

    @staticmethod
    def derivative(margin: Array) -> Array:
        return -Logistic.curvature(margin)


class _MulticlassRamp(MulticlassLoss):
    """min(2, the multi-class hinge)."""

    @staticmethod
    def value(y: Array, scores: Array) -> Array:
        return np.minimum(MulticlassHinge.value(y, scores), RAMP_HEIGHT)

    @staticmethod
    def derivative(y: Array, scores: Array) -> Array:
        below = MulticlassHinge.value(y, scores) < RAMP_HEIGHT
        return MulticlassHinge.derivative(y, scores) * below[:, None]

    @staticmethod
    def prox(y: Array, scores: Array, step: float) -> Array:
        # The better of the hinge's point and the ceiling's, which is to stay.
        points = MulticlassHinge.prox(y, scores, step)
        cost = MulticlassHinge.value(y, points) + ((points - scores) ** 2).sum(axis=1) / (2 * step)
        return np.where(cost[:, None] < RAMP_HEIGHT, points, scores)


class Ramp(MarginLoss):
    """min(2, max(0, 1 - m)): a hinge that gives up on a row beyond the other class's margin.

    With three or more classes, m is the true class's score less the best other score.

    Examples
    --------
    >>> Ramp()([1, 1, 1], [2.0, 0.5, -9.0])
    array([0. , 0.5, 2. ])
    """

    multiclass = _MulticlassRamp

    @staticmethod
    def value(margin: Array) -> Array:
        return np.minimum(Hinge.value(margin), RAMP_HEIGHT)

    @staticmethod
    def derivative(margin: Array) -> Array:
        return Hinge.derivative(margin) * (margin > 1 - RAMP_HEIGHT)
