"""The slope of a one-dimensional loss as a broken line, which is all that a proximal step needs.

The table is exact for piecewise quadratic losses and within `RELATIVE` of any other slope. It
finds the kinks of a loss given by its value alone, and lets one compiled loop train every loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._typing import Array

RELATIVE = 2e-4  # an error e in the slope costs about e^2 in the objective
_QUARTERS = np.linspace(0, 1, 5)


@dataclass(frozen=True)
class SlopeTable:
    """Slopes at increasing knots; linear between them and beyond."""

    knots: Array
    slopes: Array
    kinks: list[tuple[float, float]]  # where the slope jumps, or nearly, and by how much
    convex: bool

    @cached_property
    def pairs(self) -> Array:
        """Knots and slopes side by side, as the compiled loop reads them. There is a knot where
        the slope passes zero, so that a tiny slope is no difference of large ones."""
        pairs = np.column_stack([self.knots, self.slopes])
        after = np.flatnonzero(self.slopes[:-1] * self.slopes[1:] < 0) + 1
        left, right = pairs[after - 1], pairs[after]
        zeros = left + (right - left) * (left[:, 1:] / (left[:, 1:] - right[:, 1:]))
        return np.insert(pairs, after, zeros * [1, 0], axis=0)

    @cached_property
    def steepness(self) -> tuple[float, float]:
        """The size of the slope at a typical margin, and at a typical residual."""
        margins, residuals = np.interp([[-0.5, 0, 0.5], [-1.5, 1.5, 1]], self.knots, self.slopes)
        return max(np.abs(margins).mean(), 0.1), max(np.abs(residuals).max(), 0.1)

    @cached_property
    def goes_flat(self) -> bool:
        """Whether rows that are fitted well have no slope at all."""
        return not np.interp(3.0, self.knots, self.slopes)

    @cached_property
    def grows_linearly(self) -> bool:
        """Whether the slope levels off, so that how far out a far row lies does not matter."""
        far = np.abs(np.interp([-1e3, 1e3], self.knots, self.slopes))
        return bool((np.abs(self.slopes[[0, -1]]) <= 2 * far + 1e-6).all())

    def prox(self, argument: Array, step: float) -> Array:
        """Solve p + step * slope(p) = argument."""
        images = np.maximum.accumulate(self.knots + step * self.slopes)
        return argument - step * np.interp(argument, images, self.slopes)

    def smoothed_curvature(self, argument: Array, step: float) -> Array:
        """The second derivative of the Moreau envelope."""
        images = np.maximum.accumulate(self.knots + step * self.slopes)
        bends = (self.slopes[1:] - self.slopes[:-1]) / (images[1:] - images[:-1] + 1e-300)
        return bends[images[1:-1].searchsorted(argument.T)].T


def tabulate(derivative: Callable[[Array], Array], noise: float) -> SlopeTable:
    """Split intervals until `derivative`, which is exact to `noise`, is straight on each."""
    grid = np.sinh(np.linspace(-19, 19, 241) + 0.0123)  # off the round numbers, where kinks are
    grid = grid[np.abs(derivative(grid)) < 1e15]
    found = [grid]
    left, right = grid[:-1], grid[1:]
    while 0 < len(left) < 20_000:
        points = left[:, None] + (right - left)[:, None] * _QUARTERS
        slopes = derivative(points)
        chord = slopes[:, :1] + (slopes[:, -1:] - slopes[:, :1]) * _QUARTERS
        bent = np.abs(slopes - chord).max(axis=1) > RELATIVE * np.abs(slopes).max(axis=1) + noise
        points = points[bent & (right - left > 0.02 * noise * (1 + np.abs(left)))]
        found.append(points[:, 1:-1].ravel())
        left, right = points[:, :-1].ravel(), points[:, 1:].ravel()
    knots = np.unique(np.concatenate(found))
    knots, slopes = _without_straight_runs(knots, derivative(knots), noise)

    rise = np.diff(slopes)
    nearby = np.maximum(*(np.abs(np.interp(knots[1:] + side, knots, slopes)) for side in (-1, 1)))
    significant = np.abs(rise) > 100 * noise * (1 + np.abs(slopes[1:]))
    steep = np.flatnonzero(significant & (rise > 30 * nearby * np.diff(knots)))
    runs = np.split(steep, np.flatnonzero(np.diff(knots[steep]) > 0.05) + 1) if len(steep) else []
    kinks = [(float(np.average(knots[r], weights=rise[r])), float(rise[r].sum())) for r in runs]
    rising = np.maximum.accumulate(slopes)
    convex = bool((rising - slopes <= 100 * noise * (1 + np.abs(slopes))).all())
    return SlopeTable(knots, rising if convex else slopes, kinks, convex)


def _without_straight_runs(knots: Array, slopes: Array, noise: float) -> tuple[Array, Array]:
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    chord = slopes[:-2] + share * (slopes[2:] - slopes[:-2])
    keep = np.ones(len(knots), bool)
    keep[1:-1] = np.abs(slopes[1:-1] - chord) > noise * (np.abs(slopes[1:-1]) + 1e-3)
    # Interpolating between the far ends alone would lose the digits that matter near zero.
    keep[np.searchsorted(knots, [-16, 16]).clip(max=len(knots) - 1)] = True
    return knots[keep], slopes[keep]


def difference(function: Callable[[Array], Array], at: Array, step: float) -> Array:
    """The slope by central differences."""
    at = at.astype(float, copy=False)
    width = step * (1 + np.abs(at))
    above, below = at + width, at - width
    width = above - below
    return (function(above) - function(below)) / width


def tabulate_values(value: Callable[[Array], Array]) -> SlopeTable:
    """The table of a loss that has no formula for its slope."""
    return tabulate(lambda at: difference(value, at, 1e-8), 1e-7)
