"""A convex loss that is piecewise linear or quadratic, as a sum of ramps.

The slope of such a loss is a rising broken line. Each rising stretch of it is one ramp,

    max over low <= u <= high of  u * (a - position) - compliance * u^2 / 2,

whose slope u climbs from `low` to `high` at the rate 1 / compliance, or jumps if that is zero
(Aravkin, Burke and Pillonetto, 2013). The hinge, the quantile loss, Huber's loss and the squared
hinge are one ramp each. In this form a loss's conjugate and envelope are a line of algebra, and
the interior-point method can solve it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._arrays import clip
from .._typing import Array
from .table import GRID, SlopeTable

MOST_PIECES = 7  # each ramp adds a variable for each row; past this a loss counts as curved
UNBOUNDED = 1e100  # stands in for an infinite slope, and keeps products with it finite
EXACT = 1e-11  # the relative error within which a parabola through three values is the loss
_STENCIL = np.array([-1, 0, 1, -1.9, 1.9])  # three points give a parabola, and two test it


class Ramp(NamedTuple):
    position: float  # where its slope is zero
    compliance: float
    low: float
    high: float
    base: float  # what the other ramps' slopes add up to while this one climbs


@dataclass(frozen=True)
class Ramps:
    """The loss `least` + the sum of `parts`, of an argument a."""

    parts: tuple[Ramp, ...]
    least: float

    @property
    def slope_range(self) -> tuple[float, float]:
        return sum(ramp.low for ramp in self.parts), sum(ramp.high for ramp in self.parts)

    @property
    def straight_slopes(self) -> list[float]:
        """The slope before each ramp, and after the last."""
        return [*(ramp.base + ramp.low for ramp in self.parts), self.slope_range[1]]

    def table(self) -> SlopeTable:
        """The same slope as a broken line. A jump becomes a rise over a width next to nothing."""
        corners = []
        for position, compliance, low, high, _ in self.parts:
            ends = [position + compliance * u for u in (low, high)]
            if not compliance:
                ends = [position + side * EXACT * (1 + abs(position)) for side in (-1, 1)]
            corners += [at for at in ends if GRID[0] < at < GRID[-1]]
        # Interpolating between the far ends alone would lose the digits that matter near zero.
        knots = np.array(sorted({GRID[0], -16.0, *corners, 16.0, GRID[-1]}))
        return SlopeTable(knots, self.slope(knots))

    def place(self, argument: Array) -> tuple[Array, Array]:
        """Which stretch each argument lies on, and how far it is from a ramp. The stretches are
        numbered from the left: even for the straight ones, odd for the ramps."""
        stretches, distances = np.zeros(argument.shape, np.int8), np.full(argument.shape, np.inf)
        for position, compliance, low, high, _ in self.parts:
            before = position + compliance * low - argument
            after = argument - (position + compliance * high)
            stretches += before <= 0
            stretches += after > 0
            np.minimum(distances, clip(np.maximum(before, after), 0), out=distances)
        return stretches, distances

    def envelope(self, argument: Array, smoothing: Array | float) -> tuple[Array, Array]:
        """The value and slope of the Moreau envelope, in which every compliance is larger."""
        terms = []
        for position, compliance, low, high, base in self.parts:
            distance, smoothed = argument - (position + smoothing * base), compliance + smoothing
            slope = clip(distance * (1 / smoothed), low, high)
            distance -= smoothed / 2 * slope
            distance *= slope
            terms.append((distance, slope))
        values, slopes = terms[0] if len(terms) == 1 else np.sum(terms, axis=0)
        return (values + self.least if self.least else values), slopes

    def slope(self, argument: Array) -> Array:
        """That of an envelope with next to no smoothing."""
        return self.envelope(argument.astype(float, copy=False), 1e-200)[1]

    def curvature(self, argument: Array, smoothing: Array | float, damping: Array | float) -> Array:
        """The envelope's second derivative. With `damping`, it fades with a row's distance from a
        ramp instead of ending there, so that a Newton step allows for a ramp that it nears."""
        terms, damped = [], np.count_nonzero(damping)
        for position, compliance, low, high, base in self.parts:
            smoothed = compliance + smoothing + 1e-300
            # The slope that the argument would have if the ramp had no ends, and how far past them.
            excess = (argument - (position + smoothing * base)) * (1 / smoothed)
            excess -= clip(excess, low, high)
            if not damped:
                terms.append((excess == 0) * (1 / smoothed))
                continue
            rise = np.minimum(high - low, 1 / (1 + smoothed))  # about the slope that it would reach
            np.abs(excess, out=excess)
            excess *= 1 / (damping * rise + 1e-290)
            excess += 1
            terms.append(np.divide(1 / smoothed, excess, out=excess))
        return sum(terms[1:], terms[0])

    def conjugate_gap(self, values: Array, argument: Array, slopes: Array) -> Array:
        """loss(a) + conjugate(u) - u * a, given the `values` of the loss, for u within range."""
        gaps = values - self.least
        for position, compliance, low, high, base in self.parts:
            own = clip(slopes - base, low, high) if self.parts[1:] else slopes
            gaps += own * (position - argument + compliance / 2 * own)
        return gaps


class _Parabola(NamedTuple):
    """A piece of the loss, expanded about `centre`. It holds from `left` to `right` at least."""

    left: float
    right: float
    centre: float
    value: float
    slope: float
    curvature: float

    def value_at(self, at: float) -> float:
        return self.value + (at - self.centre) * (self.slope + self.slope_at(at)) / 2

    def slope_at(self, at: float) -> float:
        return self.slope + self.curvature * (at - self.centre)


def find_ramps(value: Callable[[Array], Array], knots: Array) -> Ramps | None:
    """The ramps of a convex loss whose slope is straight between `knots`, or None if there are no
    few ramps that give its values to rounding."""
    if len(knots) > 32 * MOST_PIECES:  # closing in on one join leaves fewer than 32
        return None
    pieces = _pieces(value, knots)
    if not 0 < len(pieces) <= MOST_PIECES:
        return None
    joins = [_join(left, right) for left, right in pairwise(pieces)]
    # The corners of the graph of the slope, from left to right: (argument, slope).
    corners = [(-np.inf, -UNBOUNDED if pieces[0].curvature else pieces[0].slope)]
    for at, below, above in joins:
        corners += [(at, below), (at, above)]
    corners.append((np.inf, UNBOUNDED if pieces[-1].curvature else pieces[-1].slope))
    parts = []
    for i, ((start, low), (_, high)) in enumerate(pairwise(corners)):
        piece, jumps = pieces[i // 2], i % 2
        if high > low and (jumps or piece.curvature):
            base = min(max(0.0, low), high)
            compliance = 0.0 if jumps else 1 / piece.curvature
            position = start if jumps else piece.centre + (base - piece.slope) * compliance
            parts.append(Ramp(*map(_tidy, (position, compliance, low - base, high - base, base))))
    if not parts:
        return None
    bottom = min(parts, key=lambda ramp: abs(ramp.base)).position
    ramps = Ramps(tuple(parts), float(value(np.array([[bottom]]))[0, 0]))
    # A corner that is rounded, however finely, differs most from a sharp one at the join itself.
    middles, grid = (knots[1:] + knots[:-1]) / 2, GRID[slice(*GRID.searchsorted(knots[[0, -1]]))]
    probes = np.concatenate([knots, middles, grid, [join[0] for join in joins]])[:, None]
    expected = value(probes)
    error = np.abs(ramps.envelope(probes, 1e-200)[0] - expected)
    return ramps if (error <= EXACT * (1 + np.abs(expected))).all() else None


def _tidy(number: float) -> float:
    """The round number that this one is but for rounding, if there is one."""
    rounded = round(float(number), 9)
    return rounded if abs(rounded - number) < 4e-15 * (1 + abs(number)) else float(number)


def _pieces(value: Callable[[Array], Array], knots: Array) -> list[_Parabola]:
    """The parabolas that the loss follows between knots. Stretches that hold a join have none."""
    pieces: list[_Parabola] = []
    for left, right in pairwise(knots.tolist()):
        # Fit the end nearer to zero, where values have the most digits.
        near = min(max(0.0, left), right)
        start, stop = max(left, near - 4 - abs(near)), min(right, near + 4 + abs(near))
        centre, width = (start + stop) / 2, (stop - start) / 4
        if width < 1e-4 * (1 + abs(near)):
            continue
        points = centre + width * _STENCIL
        values = value(points[:, None])[:, 0].tolist()
        rounding = 1e-14 * max(map(abs, values))
        bend = values[0] + values[2] - 2 * values[1]
        slope, curvature = (values[2] - values[0]) / (2 * width), bend / width**2
        piece = _Parabola(left, right, centre, values[1], slope, curvature * (bend > 4 * rounding))
        errors = (abs(piece.value_at(at) - v) for at, v in zip(points.tolist(), values))
        if not all(error <= 100 * rounding for error in errors):
            continue
        if pieces and _same(pieces[-1], piece):
            before = pieces.pop()
            piece = max(before, piece, key=_precision)._replace(left=before.left, right=right)
        pieces.append(piece)
        if len(pieces) > MOST_PIECES:
            break
    return pieces


def _precision(piece: _Parabola) -> float:
    return min(piece.right - piece.left, 4) / (1 + abs(piece.centre))


def _same(first: _Parabola, second: _Parabola) -> bool:
    size = abs(second.slope) + second.curvature * (1 + abs(first.centre) + abs(second.centre))
    same_slope = abs(first.slope_at(second.centre) - second.slope) <= 1e-6 * size
    return same_slope and abs(first.curvature - second.curvature) <= 1e-6 * second.curvature


def _join(left: _Parabola, right: _Parabola) -> tuple[float, float, float]:
    """Where two pieces meet, and the slope on each side."""
    at = (left.right + right.left) / 2
    jump, bend = right.slope_at(at) - left.slope_at(at), right.curvature - left.curvature
    if bend and abs(jump) <= abs(bend) * (right.left - left.right + 1e-6 * (1 + abs(at))):
        at -= jump / bend  # no kink: the slopes meet, at that of the straighter piece
        slope = min(left, right, key=lambda piece: piece.curvature).slope_at(at)
        return at, slope, slope
    for _ in range(3):  # Newton's method on the difference of the values
        jump = right.slope_at(at) - left.slope_at(at)
        at -= (right.value_at(at) - left.value_at(at)) / (jump or np.inf)
    return at, left.slope_at(at), right.slope_at(at)
