"""What the values of a loss of (y, score) reveal: where its scores lie, and whether it is convex.

The score need not be in y's unit: under Poisson's loss it is a logarithm. So everything here is
read from the formula, at a few targets that stand for all of y.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .rounding import rounding_error

Value = Callable[[Array, Array], Array]  # of targets and scores of one shape

# The scores' unit is half the distance between the two constant models at which four fifths of the
# rows' pull is one way. Under absolute error those are the 20th and 80th percentiles of y.
PULLS = np.array([[0.19997], [0.50003], [0.80003]])  # off the round shares, where weights tie
RESOLUTION = 1e-3  # of the unit, to which they are bracketed before they are interpolated
MOST_ZOOMS = 9  # each narrows a bracket 16 times; more would reach the rounding of the values
_STEPS = np.linspace(0, 1, 33)
_ANY_SCORES = np.sinh(np.linspace(-6.5, 6.5, 53) + 0.0123)  # logarithms and log-odds lie here
_GRID = np.sinh(np.linspace(-12, 12, 301) + 0.0123)  # in the scores' unit
ROUNDING = 1e-13  # of a value, relative to the terms that make it up
MARGIN = 20  # a measured rounding error comes from a few values, and others may have more


class Probes(NamedTuple):
    """A few rising targets, with weights that sum to 1."""

    targets: Array
    weights: Array


class Frame(NamedTuple):
    """The best constant score; the scores' unit; and the mean loss's second difference over that
    unit, which is unit^2 times its curvature."""

    middle: float = 0.0
    unit: float = 1.0
    height: float = 1.0


def on_grid(value: Value, targets: Array, scores: Array) -> Array:
    """The loss of each target at each score, along the last axis."""
    shape = np.broadcast_shapes(targets[:, None].shape, scores.shape)
    y, at = np.empty((2, *shape))
    y[:], at[:] = targets[:, None], scores
    return value(y.reshape(-1, shape[-1]), at.reshape(-1, shape[-1])).reshape(shape)


@np.errstate(all="ignore")  # a steep loss is infinite at the far scores
def find_frame(value: Value, probes: Probes, y_scale: float) -> Frame:
    """`y_scale` is the robust scale of y, which is a first guess at where to look."""
    targets = probes.targets
    outside = y_scale * 4.0 ** np.arange(4)
    grid = np.concatenate([_ANY_SCORES, targets, targets[0] - outside, targets[-1] + outside])
    grid = np.sort(grid)
    grid = grid[np.append(True, np.diff(grid) > 1e-9 * np.abs(grid[1:]))]
    grids, middle, unit = grid[None], 0.0, 1.0
    for _ in range(MOST_ZOOMS):
        if (found := _crossings(value, probes, grids)) is None:
            break  # the best constant is infinite, as for counts that are all zero
        lows, (lower, middle, upper), highs = found
        if (highs - lows).max() < RESOLUTION * (upper - lower):
            unit = (upper - lower) / 2
            break
        # Most targets may sit on one kink, so that the three never part.
        unit = y_scale if targets[0] - y_scale <= middle <= targets[-1] + y_scale else 1.0
        grids = lows[:, None] + (highs - lows)[:, None] * _STEPS
    return Frame(float(middle), float(unit), _second_difference(value, probes, middle, unit))


def _second_difference(value: Value, probes: Probes, middle: float, unit: float) -> float:
    means = probes.weights @ on_grid(value, probes.targets, middle + unit * np.array([-1, 0, 1]))
    height = float(abs(means[0] - 2 * means[1] + means[2]))
    return height if ROUNDING * abs(means[1]) < height < np.inf else 1.0


def _crossings(value: Value, probes: Probes, grids: Array) -> tuple[Array, Array, Array] | None:
    """For each of PULLS, the score at which that share of the pull is downwards, between the ends
    of a bracket. Of several such scores, it is the one nearest to the least loss."""
    values = on_grid(value, probes.targets, grids[:, None])
    slopes = np.diff(values) / np.diff(grids)[:, None]
    excess = probes.weights @ np.maximum(slopes, 0) - PULLS * (probes.weights @ np.abs(slopes))
    crosses = (excess[:, :-1] <= 0) & (excess[:, 1:] > 0)
    if not crosses.any(axis=1).all():
        return None
    means = probes.weights @ values
    best = np.where(np.isnan(means), np.inf, means).argmin(axis=1)[:, None]
    at = np.where(crosses, np.abs(np.arange(crosses.shape[1]) + 1 - best), np.inf).argmin(axis=1)
    each = np.arange(len(PULLS))
    low, centre, high = (grids[each % len(grids), at + i] for i in range(3))
    below, above = excess[each, at], excess[each, at + 1]
    return low, (low + centre + (high - low) * below / (below - above)) / 2, high


class Shape(NamedTuple):
    convex: bool
    kinked: bool
    flat: bool
    unbounded: bool  # whether every target's loss falls without limit, and the same way


def find_shape(value: Value, targets: Array, frame: Frame) -> Shape:
    """From the slopes between neighbouring scores, wherever the loss is finite."""
    middles = np.full(len(targets), frame.middle + frame.unit * _GRID[len(_GRID) // 2 + 3])
    errors = rounding_error(partial(on_grid, value, targets), middles, frame.unit)[:, None]
    scores = np.tile(frame.middle + frame.unit * _GRID, (len(targets), 1))
    slopes, noise = _secants(value, targets, scores, frame, errors)
    convex = _only_rounding(value, targets, scores, frame, -np.diff(slopes), noise)
    least = 1e-3 * frame.height / frame.unit
    unbounded = bool((slopes[:, 0] > least).all() or (slopes[:, -1] < -least).all())
    flat = not (np.abs(slopes) > 0).any()

    # A kink is a jump in the slope that stays as the scores close in on it.
    first, each = None, np.arange(len(targets))
    for _ in range(4):
        jumps = slopes[:, 2:] - slopes[:, :-2] - 4 * (noise[:, 2:] + noise[:, :-2])
        beside = np.abs(jumps[:, :-4]) + np.abs(jumps[:, 4:])
        sharpness = (jumps[:, 2:-2] - beside) / (np.abs(slopes[:, 3:-3]) + beside + least)
        at = np.where(np.isnan(sharpness), -np.inf, sharpness).argmax(axis=1) + 2
        jump = jumps[each, at]
        first = jump if first is None else first
        if not (stays := (jump > 0.1 * first) & (first > least)).any():
            break
        low, high = scores[each, at - 1], scores[each, at + 4]
        scores = low[:, None] + (high - low)[:, None] * np.linspace(0, 1, 65)
        slopes, noise = _secants(value, targets, scores, frame, errors)
    return Shape(convex, bool(stays.any()), flat, unbounded)


def find_walls(value: Value, targets: Array, frame: Frame, rise: float) -> tuple[float, float]:
    """On each side, the score at which some target's loss has grown by the factor `rise`, if it
    goes on to overflow. Otherwise, an infinity."""
    walls = []
    for side in -1, 1:
        scores = frame.middle + side * frame.unit * _GRID[_GRID > 0]
        values = on_grid(value, targets, scores)
        high = (values > rise * (frame.height + np.abs(values[:, :1]))).any(axis=0)
        overflows = np.isposinf(values).any()
        walls.append(float(scores[max(int(high.argmax()) - 1, 0)]) if overflows else side * np.inf)
    return walls[0], walls[1]


def _only_rounding(
    value: Value, targets: Array, scores: Array, frame: Frame, falls: Array, noise: Array
) -> bool:
    """Whether rounding explains all the `falls` in the slope. Where the expected `noise` does not,
    the error is measured on the spot: far out, a loss may be a difference of much larger terms."""
    rows, before = np.nonzero(falls > noise[:, 1:] + noise[:, :-1])
    if not len(rows):
        return True
    low, at, high = (scores[rows, before + i] for i in range(3))
    scales = frame.unit + np.abs(at - frame.middle)
    errors = rounding_error(partial(on_grid, value, targets[rows]), at, scales)
    return bool((falls[rows, before] <= MARGIN * errors * (1 / (at - low) + 1 / (high - at))).all())


def _secants(
    value: Value, targets: Array, scores: Array, frame: Frame, errors: Array
) -> tuple[Array, Array]:
    """The slopes between neighbouring scores, and how far rounding may have moved them. `errors`
    are those of each target's values at ordinary scores."""
    values, widths = on_grid(value, targets, scores), np.diff(scores)
    slopes = np.diff(values) / widths
    sizes = np.abs(values[:, 1:]) + np.abs(values[:, :-1]) + np.abs(slopes * scores[:, 1:])
    return slopes, (ROUNDING * (sizes + frame.height) + MARGIN * errors) / widths
