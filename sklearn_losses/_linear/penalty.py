"""What the solvers and the duality gap ask of a penalty g on the weights.

To add one, subclass `Penalty`, and make it in `training.parts_of`. That has the two shares of
alpha, each column's `penalty_factor` and the user's bounds; a further strength would be a field of
`LinearTask`. L-BFGS fits any penalty, and the gap proves it. The other solvers are written for
`ElasticNet`, and refuse the rest. Calibration (`LinearFit`) and a search's default alphas estimate
from the elastic net's two shares, whatever the penalty.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._typing import Array


class Penalty(ABC):
    """A convex function g >= 0 of one output's weights, which is least where they are nearest zero.

    Weights x and slopes v have shape (outputs, columns). Each output is penalised on its own.
    x is in the units of X, and of y over its scale; `_task/units.py` converts the strengths.
    Every method is of the whole of g, with its L2 part and its bounds.

    Attributes
    ----------
    l2 : for each column, the multiple of x^2 / 2 that solvers may take out of g and treat exactly.
        It is zero unless a subclass sets it and overrides `without_l2`.
    steepness : for each column, a typical slope of the rest of g: for L1, its strength. It sets
        the solvers' scales, so its order of magnitude is enough. It must be above zero wherever
        the rest is not zero, even if that has no slope at the origin.
    quadratic : whether the L2 part is all of g.
    """

    quadratic = False

    def __init__(self, steepness: Array) -> None:
        self.l2: Array = np.zeros(steepness.shape)
        self.steepness = steepness

    @abstractmethod
    def value(self, x: Array) -> Array:
        """g(x), for each output."""

    @abstractmethod
    def prox(self, x: Array, step: Array | float) -> Array:
        """The z that minimises g(z) + sum((z - x)^2 / (2 * step)). Each weight has its own step."""

    @abstractmethod
    def conjugate_gap(self, x: Array, slopes: Array) -> Array:
        """g(x) + g*(v) - v . x for each output: the height of g above its tangent of slope v.

        The slopes have been through `nearest_slopes`, so the conjugate g* is finite.
        """

    @abstractmethod
    def nearest_slopes(self, slopes: Array) -> Array:
        """The nearest slopes at which the conjugate is finite. Those that need no move come back
        exactly. It must stay finite if any of them is then moved towards zero."""

    @abstractmethod
    def nearest_subgradient(self, x: Array, slopes: Array) -> Array:
        """The gradient at x or, at a kink, the subgradient that is nearest to `slopes`."""

    @abstractmethod
    def curvature(self, x: Array) -> Array:
        """The diagonal of the Hessian. It is infinite for a weight at a kink or a bound."""

    @abstractmethod
    def times(self, multiple: float) -> Penalty:
        """multiple * g."""

    def within_bounds(self, x: Array) -> Array:
        """The nearest weights at which g is finite."""
        return x

    def without_l2(self) -> Penalty:
        """The rest of g."""
        if self.l2.any():
            raise NotImplementedError(f"{type(self).__name__} sets l2, so it needs without_l2.")
        return self

    def on_parameters(self, factor: Array) -> Penalty:
        """The same penalty on weights / factor, and none on an intercept that follows them."""
        return _OnParameters(self, factor)

    @property
    def strength(self) -> Array:
        """Both parts on one scale: that of the variance of a column which they would hold back."""
        return self.l2 if self.quadratic else self.l2 + self.steepness**2

    @property
    def bounded(self) -> Array:
        """Which columns have a bound."""
        far = np.full((1, len(self.steepness)), np.inf)
        return (np.isfinite(self.within_bounds(-far)) | np.isfinite(self.within_bounds(far)))[0]

    def is_free(self, x: Array) -> Array:
        """Which weights are at no kink and no bound."""
        return np.isfinite(self.curvature(x))


class _OnParameters(Penalty):
    """g(factor * x), by the chain rule. It ignores the intercept and columns whose factor is 0."""

    def __init__(self, raw: Penalty, factor: Array) -> None:
        self.raw, self.factor = raw, factor
        self.inverse = np.divide(1, factor, np.zeros(len(factor)), where=factor > 0)
        self.l2 = np.append(raw.l2 * factor**2, 0)
        self.steepness = np.append(raw.steepness * factor, 0)

    def _weights(self, x: Array) -> Array:
        return x[:, :-1] * self.factor

    def _slopes(self, slopes: Array) -> Array:
        return slopes[:, :-1] * self.inverse

    def _moved_to(self, weights: Array, x: Array) -> Array:
        return np.hstack([np.where(self.factor > 0, weights * self.inverse, x[:, :-1]), x[:, -1:]])

    def _chain_rule(self, derivatives: Array, order: int = 1) -> Array:
        scaled = np.where(self.factor > 0, derivatives, 0) * self.factor**order
        return np.hstack([scaled, np.zeros((len(scaled), 1))])

    def value(self, x: Array) -> Array:
        return self.raw.value(self._weights(x))

    def prox(self, x: Array, step: Array | float) -> Array:
        steps = np.broadcast_to(step, x.shape)[:, :-1] * np.where(self.factor, self.factor, 1) ** 2
        return self._moved_to(self.raw.prox(self._weights(x), steps), x)

    def conjugate_gap(self, x: Array, slopes: Array) -> Array:
        return self.raw.conjugate_gap(self._weights(x), self._slopes(slopes))

    def nearest_slopes(self, slopes: Array) -> Array:
        return self._chain_rule(self.raw.nearest_slopes(self._slopes(slopes)))

    def nearest_subgradient(self, x: Array, slopes: Array) -> Array:
        nearest = self.raw.nearest_subgradient(self._weights(x), self._slopes(slopes))
        return self._chain_rule(nearest)

    def curvature(self, x: Array) -> Array:
        return self._chain_rule(self.raw.curvature(self._weights(x)), order=2)

    def times(self, multiple: float) -> Penalty:
        return _OnParameters(self.raw.times(multiple), self.factor)

    def within_bounds(self, x: Array) -> Array:
        if not self.raw.bounded.any():
            return x
        return self._moved_to(self.raw.within_bounds(self._weights(x)), x)

    def without_l2(self) -> Penalty:
        return _OnParameters(self.raw.without_l2(), self.factor)


@dataclass(frozen=True)
class SmoothPenalty:
    """What a gradient method minimises of a penalty: its L2 part, and with a `smoothing` s and
    `multipliers` m the augmented Lagrangian of the rest h,

        min over z of  h(z) + m . (x - z) + (x - z)^2 / (2 * s).
    """

    penalty: Penalty
    smoothing: Array | None = None
    multipliers: Array | float = 0.0

    def nearest_point(self, x: Array) -> Array:
        """That z. It has exact zeros, and keeps the bounds."""
        if self.smoothing is None:
            return x
        return self.penalty.without_l2().prox(x + self.smoothing * self.multipliers, self.smoothing)

    def next_multipliers(self, x: Array) -> Array:
        return self.multipliers + (x - self.nearest_point(x)) / self.smoothing

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        """With no smoothing, h counts in the value but not in the gradient."""
        gradient = self.penalty.l2 * x
        values = np.vecdot(gradient, x) / 2
        if self.smoothing is None and self.penalty.quadratic:
            return values, gradient
        point = self.nearest_point(x)
        values += self.penalty.without_l2().value(point)
        if self.smoothing is None:
            return values, gradient
        slopes = (x - point) / self.smoothing
        values += np.vecdot(self.multipliers + slopes / 2, x - point)
        return values, gradient + self.multipliers + slopes

    def curvature(self, x: Array, damping: Array | float = 0.0) -> Array:
        """The second derivative, plus that of a barrier of height `damping` at a kink at zero."""
        if self.smoothing is None:
            return self.penalty.l2 + np.zeros(x.shape)
        point, rest = self.nearest_point(x), self.penalty.without_l2()
        smoothed = 1 / (self.smoothing + 1 / (rest.curvature(point) + 1e-300))
        reach = np.abs(point) + self.smoothing * rest.steepness + 1e-300
        return self.penalty.l2 + smoothed + np.minimum(damping / reach, rest.steepness) / reach
