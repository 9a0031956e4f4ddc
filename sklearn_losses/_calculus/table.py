"""The slope of a one-dimensional loss as a broken line, which is all that a proximal step needs.

The table is exact for piecewise quadratic losses and within `RELATIVE` of any other slope. It lets
one compiled loop train every loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._typing import Array

RELATIVE = 2e-4  # an error e in the slope costs about e^2 in the objective
STEEPEST = 1e15  # beyond this slope, the table ends
GRID = np.sinh(np.linspace(-19, 19, 241) + 0.0123)  # off the round numbers, where kinks are


@dataclass(frozen=True)
class SlopeTable:
    """Slopes at increasing knots; linear between them and beyond."""

    knots: Array
    slopes: Array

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


def tabulate(derivative: Callable[[Array], Array], noise: float) -> SlopeTable:
    """Quarter intervals until `derivative`, which is exact to `noise`, is straight on each."""
    quarters = np.arange(5)[:, None] / 4
    found = [grid := GRID[np.abs(derivative(GRID)) < STEEPEST]]
    left, right = grid[:-1], grid[1:]
    while 0 < len(left) < 20_000:
        widths = right - left
        slopes = derivative(points := left + widths * quarters)
        errors = np.abs(slopes - slopes[0] - (slopes[-1] - slopes[0]) * quarters).max(axis=0)
        bent = errors > RELATIVE * np.abs(slopes).max(axis=0) + noise
        points = points[:, bent & (widths > 0.02 * noise * (1 + np.abs(left)))]
        found.append(points[1:-1].ravel("F"))
        left, right = points[:-1].ravel("F"), points[1:].ravel("F")
    knots = np.sort(np.concatenate(found), kind="stable")  # which merges rising runs quickly
    return _without_straight_runs(knots, derivative(knots), noise)


def _without_straight_runs(knots: Array, slopes: Array, noise: float) -> SlopeTable:
    share = (knots[1:-1] - knots[:-2]) / (knots[2:] - knots[:-2])
    chord = slopes[:-2] + share * (slopes[2:] - slopes[:-2])
    keep = np.ones(len(knots), bool)
    keep[1:-1] = np.abs(slopes[1:-1] - chord) > noise * (np.abs(slopes[1:-1]) + 1e-3)
    # Interpolating between the far ends alone would lose the digits that matter near zero.
    keep[np.searchsorted(knots, [-16, 16]).clip(max=len(knots) - 1)] = True
    return SlopeTable(knots[keep], slopes[keep])
