"""The penalty on the weights. Methods work element by element, on arrays of (outputs, width)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._typing import Array


@dataclass(frozen=True)
class Penalty:
    """l2 / 2 * x^2 + l1 * |x|, for x from `lower` to `upper`, with a strength for each column.

    `l1` is None where there is none, and so are the bounds, which come as a pair. With neither,
    `l2` may have a row for each output.
    """

    l2: Array
    l1: Array | None = None
    bounds: tuple[Array, Array] | None = None

    @property
    def smooth(self) -> bool:
        return self.l1 is None and self.bounds is None

    @property
    def strength(self) -> Array:
        """L2 and L1 on one scale: that of the variance of a column which they would hold back."""
        return self.l2 if self.l1 is None else self.l2 + self.l1**2

    def on_parameters(self, factor: Array) -> Penalty:
        """From a penalty on weights to the same on weights / factor, with none on an intercept."""

        def extended(values: Array, last: float = 0.0) -> Array:
            whole = np.empty((*values.shape[:-1], len(factor) + 1))
            whole[..., :-1], whole[..., -1] = values, last
            return whole

        l1, bounds = None if self.l1 is None else extended(self.l1 * factor), None
        if self.bounds is not None:
            # A column that cannot matter has a weight of 0 whatever its parameter.
            lower, upper = (
                np.divide(bound, factor, np.full(len(factor), none), where=factor > 0)
                for bound, none in zip(self.bounds, (-np.inf, np.inf))
            )
            bounds = extended(lower, -np.inf), extended(upper, np.inf)
        return Penalty(extended(self.l2 * factor * factor), l1, bounds)

    def select(self, columns: Array) -> Penalty:
        l1 = None if self.l1 is None else self.l1[columns]
        bounds = self.bounds and (self.bounds[0][columns], self.bounds[1][columns])
        return Penalty(self.l2[columns], l1, bounds)

    def value(self, x: Array) -> Array:
        """The sum for each output."""
        # `vecdot` is slow across the gaps of weights that lie column by column.
        by_column = self.l2.ndim == 1 and not x.flags.c_contiguous
        smooth = (x * x @ self.l2 if by_column else np.vecdot(x * self.l2, x)) / 2
        return smooth if self.l1 is None else smooth + np.abs(x) @ self.l1

    def within_bounds(self, x: Array) -> Array:
        return x if self.bounds is None else np.clip(x, *self.bounds)

    def shrunk(self, x: Array, step: Array | float) -> Array:
        """The proximal step of all but the L2 part: a soft threshold, then the bounds."""
        if self.l1 is not None:
            x = x - np.minimum(np.maximum(x, -step * self.l1), step * self.l1)
        return self.within_bounds(x)

    def nearest_subgradient(self, x: Array, slopes: Array | float) -> Array:
        """Of the penalty's slopes at x, those nearest to `slopes`. At a kink it has a range."""
        low = high = self.l2 * x
        if self.smooth:
            return low
        if self.l1 is not None:
            low = low + np.where(x > 0, self.l1, -self.l1)
            high = high + np.where(x < 0, -self.l1, self.l1)
        if self.bounds is not None:
            low = np.where(x <= self.bounds[0], -np.inf, low)
            high = np.where(x >= self.bounds[1], np.inf, high)
        return np.minimum(np.maximum(slopes, low), high)

    def is_free(self, x: Array) -> Array:
        """Which weights are at no kink and no bound."""
        return self.nearest_subgradient(x, -np.inf) == self.nearest_subgradient(x, np.inf)

    @cached_property
    def slope_range(self) -> tuple[Array, Array]:
        """The least and the greatest slope that each column's penalty has anywhere."""
        steepest = np.where(self.l2 > 0, np.inf, 0.0 if self.l1 is None else self.l1)
        if self.bounds is None:
            return -steepest, steepest
        lower, upper = map(np.isfinite, self.bounds)
        return np.where(lower, -np.inf, -steepest), np.where(upper, np.inf, steepest)

    def nearest_slopes(self, slopes: Array) -> Array:
        low, high = self.slope_range
        return np.minimum(np.maximum(slopes, low), high)

    @cached_property
    def _compliance(self) -> Array:
        return np.divide(1, self.l2, np.zeros(self.l2.shape), where=self.l2 > 0)

    def conjugate_gap(self, x: Array, slopes: Array) -> Array:
        """penalty(x) + conjugate(v) - v * x >= 0, summed for each output, for v within range.

        It is the height of the penalty above its tangent of slope v, which touches it at `best`.
        """
        if self.smooth:
            errors = slopes - self.l2 * x
            return np.vecdot(errors * self._compliance, errors) / 2
        l1 = 0.0 if self.l1 is None else self.l1
        excess = slopes - np.minimum(np.maximum(slopes, -l1), l1)
        best = excess * self._compliance
        if self.bounds is not None:  # with no L2, a slope beyond L1's touches only at a bound
            unheld = (self.l2 == 0) & (excess != 0)
            best = self.within_bounds(np.where(unheld, np.copysign(np.inf, excess), best))
        rise = self.l2 / 2 * (x + best) - slopes
        return (rise * (x - best) + l1 * (np.abs(x) - np.abs(best))).sum(axis=1)


@dataclass(frozen=True)
class SmoothPenalty:
    """What a gradient method minimises of a penalty: its L2 part, and with a `smoothing` the
    augmented Lagrangian of the rest, as `Calculus.augmented` defines it."""

    penalty: Penalty
    smoothing: Array | None = None
    multipliers: Array | float = 0.0

    def nearest_point(self, x: Array) -> Array:
        """The point that the smoothing stands for. It has exact zeros, and keeps the bounds."""
        if self.smoothing is None:
            return x
        return self.penalty.shrunk(x + self.smoothing * self.multipliers, self.smoothing)

    def next_multipliers(self, x: Array) -> Array:
        return self.multipliers + (x - self.nearest_point(x)) / self.smoothing

    def value_and_gradient(self, x: Array) -> tuple[Array, Array]:
        """With no smoothing, L1 counts in the value but not in the gradient."""
        gradient = self.penalty.l2 * x
        values = np.vecdot(gradient, x) / 2
        if self.smoothing is None:
            l1 = self.penalty.l1
            return values if l1 is None else values + np.abs(x) @ l1, gradient
        point = self.nearest_point(x)
        pull = (x - point) / self.smoothing
        values += np.vecdot(self.multipliers + pull / 2, x - point)
        if self.penalty.l1 is not None:
            values += np.abs(point) @ self.penalty.l1
        return values, gradient + self.multipliers + pull

    def curvature(self, x: Array, damping: Array | float = 0.0) -> Array:
        """The second derivative, plus that of a barrier of height `damping` at L1's kink."""
        penalty = self.penalty
        if self.smoothing is None:
            return penalty.l2 + np.zeros(x.shape)
        point, curvature = self.nearest_point(x), penalty.l2
        held = np.zeros(x.shape, bool)
        if penalty.l1 is not None:
            held = (point == 0) & (penalty.l1 > 0)
            reach = np.abs(point) + self.smoothing * penalty.l1 + 1e-300
            curvature = curvature + np.minimum(damping / reach, penalty.l1) / reach
        if penalty.bounds is not None:
            held |= (point == penalty.bounds[0]) | (point == penalty.bounds[1])
        return curvature + held / self.smoothing
