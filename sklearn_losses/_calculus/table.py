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
from .rounding import precision

RELATIVE = 2e-4  # an error e in the slope costs about e^2 in the objective
STEEPEST = 1e15  # beyond this slope, the table ends
_QUARTERS = np.linspace(0, 1, 5)[:, None]
GRID = np.sinh(np.linspace(-19, 19, 241) + 0.0123)  # off the round numbers, where kinks are
_ORDINARY = np.array([-1.3, -0.7, -0.2, 0.3, 0.8])  # arguments at which rounding is measured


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
        if not len(after := np.flatnonzero(self.slopes[:-1] * self.slopes[1:] < 0) + 1):
            return pairs
        left, right = pairs[after - 1], pairs[after]
        zeros = left + (right - left) * (left[:, 1:] / (left[:, 1:] - right[:, 1:]))
        return np.insert(pairs, after, zeros * [1, 0], axis=0)

    def prox(self, argument: Array, step: float) -> Array:
        """Solve p + step * slope(p) = argument."""
        images = np.maximum.accumulate(self.knots + step * self.slopes)
        return argument - step * np.interp(argument, images, self.slopes)

    def smoothed_curvature(self, argument: Array, step: float) -> Array:
        """The second derivative of the Moreau envelope."""
        images = np.maximum.accumulate(self.knots + step * self.slopes)
        bends = (self.slopes[1:] - self.slopes[:-1]) / (images[1:] - images[:-1] + 1e-300)
        return bends[images[1:-1].searchsorted(argument.T)].T


def straight_between(derivative: Callable[[Array], Array], noise: float) -> tuple[Array, Array]:
    """Split intervals until `derivative`, which is exact to `noise`, is straight on each. Returns
    their ends, and the slopes there."""
    found = [grid := GRID[np.abs(derivative(GRID)) < STEEPEST]]
    left, right = grid[:-1], grid[1:]
    while 0 < len(left) < 20_000:
        widths = right - left
        slopes = derivative(points := left + widths * _QUARTERS)
        errors = np.abs(slopes - slopes[0] - (slopes[-1] - slopes[0]) * _QUARTERS).max(axis=0)
        bent = errors > RELATIVE * np.abs(slopes).max(axis=0) + noise
        points = points[:, bent & (widths > 0.02 * noise * (1 + np.abs(left)))]
        found.append(points[1:-1].ravel("F"))
        left, right = points[:-1].ravel("F"), points[1:].ravel("F")
    knots = np.sort(np.concatenate(found), kind="stable")  # which merges rising runs quickly
    return _without_straight_runs(knots, derivative(knots), noise)


def tabulate(derivative: Callable[[Array], Array], noise: float) -> SlopeTable:
    """The table of a `derivative` that is exact to `noise`."""
    knots, slopes = straight_between(derivative, noise)
    rise = np.diff(slopes)
    nearby = np.maximum(*(np.abs(np.interp(knots[1:] + side, knots, slopes)) for side in (-1, 1)))
    significant = np.abs(rise) > 100 * noise * (1 + np.abs(slopes[1:]))
    steep = np.flatnonzero(significant & (rise > 30 * nearby * np.diff(knots)))
    runs = np.split(steep, np.flatnonzero(np.diff(knots[steep]) > 0.05) + 1) if len(steep) else []
    kinks = [(float(np.average(knots[r], weights=rise[r])), float(rise[r].sum())) for r in runs]
    convex = never_fall(slopes, noise)
    return SlopeTable(knots, np.maximum.accumulate(slopes) if convex else slopes, kinks, convex)


def never_fall(slopes: Array, noise: float) -> bool:
    """Whether these are the slopes of a convex loss, but for their `noise`."""
    falls = np.maximum.accumulate(slopes) - slopes
    return bool((falls <= 100 * noise * (1 + np.abs(slopes))).all())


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


def precision_of(value: Callable[[Array], Array]) -> float:
    """The rounding error of a loss that changes by about 1 over one unit of its argument."""
    return precision(value, _ORDINARY, 1.0, np.ones(1))


def tabulate_values(value: Callable[[Array], Array], error: float) -> SlopeTable:
    """The table of a loss that has no formula for its slope, and whose values have this `error`."""
    step = error**0.5
    return tabulate(lambda at: difference(value, at, step), 10 * step)
