"""The elastic net with bounds, which is the penalty of every linear estimator."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from .._typing import Array
from .penalty import Penalty


def needs_elastic_net(penalty: Penalty) -> str | None:
    """The refusal of a solver that reads `l1` and `bounds`, or None if this penalty has them."""
    return None if isinstance(penalty, ElasticNet) else "it takes no penalty but the elastic net"


def soft_threshold(x: Array, threshold: Array | float) -> Array:
    """The prox of threshold * |x|."""
    return x - np.minimum(np.maximum(x, -threshold), threshold)


class ElasticNet(Penalty):
    """l2 / 2 * x^2 + l1 * |x|, for x from `lower` to `upper`, with a strength for each column.

    `l1` is None where there is none, and so are the bounds, which come as a pair. With neither,
    `l2` may have a row for each output.
    """

    def __init__(
        self, l2: Array, l1: Array | None = None, bounds: tuple[Array, Array] | None = None
    ) -> None:
        self.l2, self.l1, self.bounds = l2, l1, bounds
        self.steepness = np.zeros(l2.shape[-1]) if l1 is None else l1
        self.quadratic = l1 is None and bounds is None

    def value(self, x: Array) -> Array:
        # `vecdot` is slow across the gaps of weights that lie column by column.
        by_column = self.l2.ndim == 1 and not x.flags.c_contiguous
        ridge = (x * x @ self.l2 if by_column else np.vecdot(x * self.l2, x)) / 2
        return ridge if self.l1 is None else ridge + np.abs(x) @ self.l1

    def prox(self, x: Array, step: Array | float) -> Array:
        return self.within_bounds(soft_threshold(x, step * self.steepness) / (1 + step * self.l2))

    def conjugate_gap(self, x: Array, slopes: Array) -> Array:
        """In a form with no cancellation, from the point `best` at which the tangent touches."""
        if self.quadratic:
            errors = slopes - self.l2 * x
            return np.vecdot(errors * self._inverse_l2, errors) / 2
        excess = soft_threshold(slopes, l1 := self.steepness)
        best = excess * self._inverse_l2
        if self.bounds is not None:  # with no L2, a slope beyond L1's touches only at a bound
            at_bound = (self.l2 == 0) & (excess != 0)
            best = self.within_bounds(np.where(at_bound, np.copysign(np.inf, excess), best))
        rise = self.l2 / 2 * (x + best) - slopes
        return (rise * (x - best) + l1 * (np.abs(x) - np.abs(best))).sum(axis=1)

    def nearest_slopes(self, slopes: Array) -> Array:
        low, high = self._slope_range
        return np.minimum(np.maximum(slopes, low), high)

    def nearest_subgradient(self, x: Array, slopes: Array | float) -> Array:
        low = high = self.l2 * x
        if self.quadratic:
            return low
        if self.l1 is not None:
            low = low + np.where(x > 0, self.l1, -self.l1)
            high = high + np.where(x < 0, -self.l1, self.l1)
        if self.bounds is not None:
            low = np.where(x <= self.bounds[0], -np.inf, low)
            high = np.where(x >= self.bounds[1], np.inf, high)
        return np.minimum(np.maximum(slopes, low), high)

    def curvature(self, x: Array) -> Array:
        held = (x == 0) & (self.steepness > 0)
        if self.bounds is not None:
            held |= (x <= self.bounds[0]) | (x >= self.bounds[1])
        return np.where(held, np.inf, self.l2)

    def times(self, multiple: float) -> ElasticNet:
        l1 = None if self.l1 is None else multiple * self.l1
        return ElasticNet(multiple * self.l2, l1, self.bounds)

    def within_bounds(self, x: Array) -> Array:
        return x if self.bounds is None else np.clip(x, *self.bounds)

    def without_l2(self) -> ElasticNet:
        return ElasticNet(np.zeros(self.l2.shape), self.l1, self.bounds)

    def on_parameters(self, factor: Array) -> ElasticNet:
        """That is an elastic net again."""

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
        return ElasticNet(extended(self.l2 * factor * factor), l1, bounds)

    def select(self, columns: Array) -> ElasticNet:
        l1 = None if self.l1 is None else self.l1[columns]
        bounds = self.bounds and (self.bounds[0][columns], self.bounds[1][columns])
        return ElasticNet(self.l2[columns], l1, bounds)

    @cached_property
    def _slope_range(self) -> tuple[Array, Array]:
        """The least and the greatest slope that each column's penalty has anywhere."""
        steepest = np.where(self.l2 > 0, np.inf, self.steepness)
        if self.bounds is None:
            return -steepest, steepest
        lower, upper = map(np.isfinite, self.bounds)
        return np.where(lower, -np.inf, -steepest), np.where(upper, np.inf, steepest)

    @cached_property
    def _inverse_l2(self) -> Array:
        return np.divide(1, self.l2, np.zeros(self.l2.shape), where=self.l2 > 0)
