"""Weighted column statistics, and the standardisation that follows from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._arrays import widened
from .._typing import Array


@dataclass
class Moments:
    """The mean and variance of each column. Those of two sets of rows combine with `+`."""

    weight: float
    mean: Array
    variance: Array

    @classmethod
    def from_sums(
        cls, weight: float, origin: Array | float, first: Array, second: Array
    ) -> Moments:
        """From weighted sums of deviations from `origin`, and of their squares."""
        shift = first / (weight or 1)
        return cls(float(weight), origin + shift, np.maximum(second / (weight or 1) - shift**2, 0))

    def __add__(self, other: Moments) -> Moments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        share, shift = other.weight / weight, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        return Moments(weight, self.mean + share * shift, variance)

    def select(self, columns: Array) -> Moments:
        return Moments(self.weight, self.mean[columns], self.variance[columns])

    def widened(self, columns: Array, width: int) -> Moments:
        """The inverse of `select`, where all the other columns hold zeros."""
        return Moments(
            self.weight, *(widened(own, columns, width) for own in (self.mean, self.variance))
        )


def coarse(values: Array | float) -> Array:
    """Round to 24 bits, so that a sum no longer shows the order in which it was taken."""
    fraction, exponent = np.frexp(values)
    return np.ldexp(fraction.astype(np.float32).astype(float), exponent)


@dataclass
class Scaler:
    """The map x -> (x - centre) * factor. A column that cannot matter has factor 0."""

    centre: Array
    factor: Array

    @classmethod
    def standardising(cls, moments: Moments, centred: bool, floor: Array | float = 0.0) -> Scaler:
        """Give columns unit length, after adding `floor` to their mean square."""
        spread = moments.variance if centred else moments.variance + moments.mean**2
        factor = (spread > 1e-290) / np.sqrt(spread + (floor + 1e-300))
        return cls(moments.mean if centred else np.zeros_like(spread), factor)

    def coarse(self) -> Scaler:
        """The same to six digits, and to the last bit whatever the order of the rows."""
        grid = np.ldexp(1.0, -20 - np.frexp(factor := coarse(self.factor))[1])
        return Scaler(np.round(self.centre / grid) * grid + 0.0, factor)

    def to_raw(self, weights: Array, intercept: Array) -> tuple[Array, Array]:
        """Turn weights (k, d) on scaled inputs into weights on raw inputs."""
        weights = weights * self.factor
        return weights, intercept - weights @ self.centre

    def from_raw(self, weights: Array, intercept: Array) -> tuple[Array, Array]:
        """The inverse of `to_raw`."""
        scaled = weights / np.where(self.factor > 0, self.factor, np.inf)
        return scaled, intercept + weights @ self.centre
