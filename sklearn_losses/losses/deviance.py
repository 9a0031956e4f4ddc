"""Half the deviances of generalised linear models, with a log link: the mean is exp(score).

Each is zero where the mean equals y (McCullagh and Nelder, 1989, section 2.3).
"""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from .._typing import Array
from .base import PointwiseLoss

_TINY = 1e-300  # keeps y * log(y) at 0 for y = 0


class Poisson(PointwiseLoss):
    """y * log(y / mean) - y + mean, for counts and other targets whose variance is their mean.

    Examples
    --------
    >>> Poisson()([0, 1], [0.0, 0.0])
    array([1., 0.])
    """

    link = "log"
    y_range = "[0, inf)"

    @staticmethod
    def value(y: Array, score: Array) -> Array:
        return Poisson.value_and_derivative(y, score)[0]

    @staticmethod
    def derivative(y: Array, score: Array) -> Array:
        return np.exp(score) - y

    @staticmethod
    def value_and_derivative(y: Array, score: Array) -> tuple[Array, Array]:
        excess = np.exp(score) - y
        return y * (np.log(y + _TINY) - score) + excess, excess

    @staticmethod
    def curvature(y: Array, score: Array) -> Array:
        return np.exp(score)


class Gamma(PointwiseLoss):
    """y / mean - log(y / mean) - 1, for prices and other targets whose errors are relative."""

    link = "log"
    y_range = "(0, inf)"

    @staticmethod
    def value(y: Array, score: Array) -> Array:
        return Gamma.value_and_derivative(y, score)[0]

    @staticmethod
    def derivative(y: Array, score: Array) -> Array:
        return 1 - y * np.exp(-score)

    @staticmethod
    def value_and_derivative(y: Array, score: Array) -> tuple[Array, Array]:
        slope = Gamma.derivative(y, score)
        return score - np.log(y) - slope, slope

    @staticmethod
    def curvature(y: Array, score: Array) -> Array:
        return y * np.exp(-score)


class Tweedie(PointwiseLoss):
    """For targets whose variance grows as mean^p, such as claims that are often exactly zero.

    The loss is

        y^(2 - p) / ((1 - p) * (2 - p)) - y * mean^(1 - p) / (1 - p) + mean^(2 - p) / (2 - p).

    Parameters
    ----------
    power : float, default=1.5
        The power p, at least 1. 1 is `Poisson` and 2 is `Gamma`. From 2, y must be positive; above
        2, the loss is not convex.
    """

    link = "log"
    ranges: ClassVar = {"power": (1, np.inf)}

    def __init__(self, power: float = 1.5) -> None:
        self.power = power

    @property
    def y_range(self) -> str:  # type: ignore[override]
        return Poisson.y_range if self.power < 2 else Gamma.y_range

    @staticmethod
    def value(y: Array, score: Array, power: float) -> Array:
        # The terms above grow without limit and cancel as p nears 1 or 2. In mean / y they do not.
        positive = y > 0
        y = np.where(positive, y, 1.0)
        log_ratio = (score - np.log(y)) * positive
        values = y ** (2 - power) * (
            _box_cox(log_ratio, 2 - power) - _box_cox(log_ratio, 1 - power)
        )
        if power >= 2 or positive.all():
            return values
        return np.where(positive, values, np.exp((2 - power) * score) / (2 - power))

    @staticmethod
    def derivative(y: Array, score: Array, power: float) -> Array:
        falling, rising = _tweedie_terms(y, score, power)
        return rising - falling

    @staticmethod
    def curvature(y: Array, score: Array, power: float) -> Array:
        falling, rising = _tweedie_terms(y, score, power)
        return (2 - power) * rising - (1 - power) * falling


def _box_cox(logarithm: Array, exponent: float) -> Array:
    """(x^exponent - 1) / exponent, from log(x), which is also its limit at an exponent of 0."""
    return np.expm1(exponent * logarithm) / exponent if exponent else logarithm


def _tweedie_terms(y: Array, score: Array, power: float) -> tuple[Array, Array]:
    """y * mean^(1 - p) and mean^(2 - p). The first is 0 for y = 0, however small the mean."""
    return y * np.exp((1 - power) * score * (y > 0)), np.exp((2 - power) * score)
