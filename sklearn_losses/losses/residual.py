"""Losses of the residual, r = y - f(x)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from .._arrays import clip
from .._typing import Array
from .base import ResidualLoss


class SquaredError(ResidualLoss):
    """r^2 / 2, which predicts the mean. RMSE has the same minimiser."""

    @staticmethod
    def value(residual: Array) -> Array:
        return residual**2 / 2

    @staticmethod
    def breakpoints() -> list[float]:
        return []

    @staticmethod
    def derivative(residual: Array) -> Array:
        return residual

    @staticmethod
    def curvature(residual: Array) -> Array:
        return np.ones_like(residual)


class AbsoluteError(ResidualLoss):
    """|r|, which predicts the median."""

    @staticmethod
    def value(residual: Array) -> Array:
        return np.abs(residual)

    @staticmethod
    def breakpoints() -> list[float]:
        return [0]

    @staticmethod
    def derivative(residual: Array) -> Array:
        return np.sign(residual)

    @staticmethod
    def prox(residual: Array, step: float) -> Array:
        return residual - clip(residual, -step, step)


class Huber(ResidualLoss):
    """r^2 / 2 up to delta, then delta * (|r| - delta / 2).

    Parameters
    ----------
    delta : float, default=None
        Where the loss turns linear, in y's unit. `None` is the scale of y in a regressor, and 1
        in a classifier or a direct call.

    Examples
    --------
    >>> Huber()([0.5, 3.0], [0.0, 0.0])
    array([0.125, 2.5  ])
    """

    ranges: ClassVar = {"delta": (1e-300, np.inf)}
    relative_defaults: ClassVar = {"delta": 1.0}

    def __init__(self, delta: float | None = None) -> None:
        self.delta = delta

    @staticmethod
    def value(residual: Array, delta: float) -> Array:
        slope = Huber.derivative(residual, delta)
        return slope * (residual - slope / 2)

    @staticmethod
    def breakpoints(delta: float) -> list[float]:
        return [-delta, delta]

    @staticmethod
    def derivative(residual: Array, delta: float) -> Array:
        return clip(residual, -delta, delta)

    @staticmethod
    def curvature(residual: Array, delta: float) -> Array:
        return 1.0 * (np.abs(residual) <= delta)

    @staticmethod
    def prox(residual: Array, step: float, delta: float) -> Array:
        return residual - step * Huber.derivative(residual / (1 + step), delta)


class LogCosh(ResidualLoss):
    """delta^2 * log(cosh(r / delta)), a Huber loss with no corner in its slope.

    Parameters
    ----------
    delta : float, default=None
        About where the loss turns linear, in y's unit. `None` is the scale of y in a regressor, and
        1 in a classifier or a direct call.
    """

    ranges: ClassVar = {"delta": (1e-300, np.inf)}
    relative_defaults: ClassVar = {"delta": 1.0}

    def __init__(self, delta: float | None = None) -> None:
        self.delta = delta

    @staticmethod
    def value(residual: Array, delta: float) -> Array:
        size = np.abs(residual) / delta  # cosh itself would overflow
        return delta**2 * (size + np.log1p(np.expm1(-2 * size) / 2))

    @staticmethod
    def derivative(residual: Array, delta: float) -> Array:
        return delta * np.tanh(residual / delta)

    @staticmethod
    def curvature(residual: Array, delta: float) -> Array:
        return 1 - np.tanh(residual / delta) ** 2


class Expectile(ResidualLoss):
    """e * r^2 for r > 0 and (1 - e) * r^2 for r < 0.

    An expectile is to the mean as a quantile is to the median.

    Parameters
    ----------
    expectile : float or list of float, default=0.5
        The level e, strictly between 0 and 1. 0.5 is squared error. With a rising list, a regressor
        predicts a column for each, and the columns never cross.
    """

    ranges: ClassVar = {"expectile": (1e-6, 1 - 1e-6)}
    levels_parameter = "expectile"

    def __init__(self, expectile: float | Sequence[float] = 0.5) -> None:
        self.expectile = expectile

    @staticmethod
    def value(residual: Array, expectile: float) -> Array:
        return Expectile.derivative(residual, expectile) * residual / 2

    @staticmethod
    def breakpoints() -> list[float]:
        return [0]

    @staticmethod
    def derivative(residual: Array, expectile: float) -> Array:
        return Expectile.curvature(residual, expectile) * residual

    @staticmethod
    def curvature(residual: Array, expectile: float) -> Array:
        return 2 * np.abs(expectile - (residual < 0).astype(residual.dtype))


class Quantile(ResidualLoss):
    """max(q * r, (q - 1) * r), the pinball loss, which predicts the q-th quantile.

    Parameters
    ----------
    quantile : float or list of float, default=0.5
        The level q, strictly between 0 and 1. With a rising list, a regressor predicts a column for
        each, and the columns never cross.
    """

    ranges: ClassVar = {"quantile": (1e-6, 1 - 1e-6)}
    levels_parameter = "quantile"

    def __init__(self, quantile: float | Sequence[float] = 0.5) -> None:
        self.quantile = quantile

    @staticmethod
    def value(residual: Array, quantile: float) -> Array:
        return np.maximum(quantile * residual, (quantile - 1) * residual)

    @staticmethod
    def breakpoints() -> list[float]:
        return [0]

    @staticmethod
    def derivative(residual: Array, quantile: float) -> Array:
        return quantile - (residual < 0).astype(residual.dtype)

    @staticmethod
    def prox(residual: Array, step: float, quantile: float) -> Array:
        return residual - clip(residual, (quantile - 1) * step, quantile * step)


class EpsilonInsensitive(ResidualLoss):
    """max(0, |r| - epsilon), the loss of support vector regression.

    Parameters
    ----------
    epsilon : float, default=None
        The largest error that costs nothing, in y's unit. `None` is a tenth of the scale of y in
        a regressor, and 0.1 in a classifier or a direct call.
    """

    ranges: ClassVar = {"epsilon": (0, np.inf)}
    relative_defaults: ClassVar = {"epsilon": 0.1}

    def __init__(self, epsilon: float | None = None) -> None:
        self.epsilon = epsilon

    @staticmethod
    def value(residual: Array, epsilon: float) -> Array:
        return clip(np.abs(residual) - epsilon, low=0)

    @staticmethod
    def breakpoints(epsilon: float) -> list[float]:
        return [-epsilon, epsilon]

    @staticmethod
    def derivative(residual: Array, epsilon: float) -> Array:
        return np.sign(residual) * (np.abs(residual) > epsilon)

    @staticmethod
    def prox(residual: Array, step: float, epsilon: float) -> Array:
        return residual - clip(residual - clip(residual, -epsilon, epsilon), -step, step)


class SquaredEpsilonInsensitive(ResidualLoss):
    """max(0, |r| - epsilon)^2.

    Parameters
    ----------
    epsilon : float, default=None
        The largest error that costs nothing, in y's unit. `None` is a tenth of the scale of y in
        a regressor, and 0.1 in a classifier or a direct call.
    """

    ranges: ClassVar = {"epsilon": (0, np.inf)}
    relative_defaults: ClassVar = {"epsilon": 0.1}

    def __init__(self, epsilon: float | None = None) -> None:
        self.epsilon = epsilon

    @staticmethod
    def value(residual: Array, epsilon: float) -> Array:
        return EpsilonInsensitive.value(residual, epsilon) ** 2

    @staticmethod
    def breakpoints(epsilon: float) -> list[float]:
        return [-epsilon, epsilon]

    @staticmethod
    def derivative(residual: Array, epsilon: float) -> Array:
        return 2 * (residual - clip(residual, -epsilon, epsilon))

    @staticmethod
    def curvature(residual: Array, epsilon: float) -> Array:
        return 2.0 * (np.abs(residual) >= epsilon)


class MeanError(ResidualLoss):
    """r itself: the bias of a model, to evaluate and plot only."""

    untrainable = (
        "errors of opposite sign cancel and it falls without limit as predictions grow. Fit "
        "'squared_error', which makes the mean error zero, or 'absolute_error'"
    )

    @staticmethod
    def value(residual: Array) -> Array:
        return residual
