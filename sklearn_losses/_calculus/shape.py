"""The analysis of a loss: whether it is convex, kinked or made of ramps, and has a minimum.

The loss is cut along one or more lines, its slope is sampled along each, and `_read` judges the
samples. The kinds of loss differ in what they can afford to sample:

    Curve            one function of one number     a table, which closes in on every bend
    shape_of_lines   one such function per target   a fixed grid, then its sharpest bend and dip
    shape_of_scores  a function of several scores   `shape_of_lines`, on lines through the scores
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .frame import Frame, Value, on_grid
from .ramps import Ramp, find_ramps
from .rounding import ROUNDING, difference, precision, rounding_error
from .table import GRID, STEEPEST, SlopeTable, tabulate

LINE_GRID = np.sinh(np.linspace(-12, 12, 301) + 0.0123)  # in the scores' unit
LEAST_SLOPE = 1e-3  # free of units; a slope, or a jump in one, that is smaller counts as none
SLOPE_ERROR = 1e-9  # relative; allowed for in any slope, even one from a formula
SAFETY = 20  # a measured rounding error comes from a few values, and others may have more
ZOOMS = 3  # times that the scores close in on a bend, each by a factor of 13

Secants = Callable[[Array], tuple[Array, Array]]  # from scores to slopes, and their noise


class Shape(NamedTuple):
    convex: bool
    kinked: bool
    flat: bool  # whether it has no slope anywhere
    unbounded: bool  # whether it falls without limit along every line, and the same way


def _read(slopes: Array, noise: Array, kinked: bool, least: float = LEAST_SLOPE) -> Shape:
    """From the slopes at rising points along the last axis, each of which is exact to `noise`."""
    rises, falls = slopes[..., 0] > least, slopes[..., -1] < -least
    return Shape(
        convex=not _below_an_earlier(slopes, noise).any(),
        kinked=kinked,
        flat=not (np.abs(slopes) > 0).any(),
        unbounded=bool(rises.all() or falls.all()),
    )


def _below_an_earlier(slopes: Array, noise: Array) -> Array:
    """Where the slope has fallen, as that of a convex loss never does. NaN is passed over."""
    return slopes + noise < np.fmax.accumulate(slopes - noise, axis=-1)


class Curve:
    """The analysis of a function of one number, which changes by about 1 over one unit.

    Closing in on its bends takes as long as a small fit, so its own `breakpoints` are used if ramps
    that join there give its values, or if it has none. A kink that this overlooks costs time, but
    no bound fails.

    Attributes
    ----------
    ramps : the function itself, if it is convex and piecewise linear or quadratic; else None.
    kinks : a ramp for each jump, or near jump, in the table. Empty where none was needed.
    slope_range : the least and the greatest slope.
    """

    def __init__(
        self,
        value: Callable[[Array], Array],
        derivative: Callable[[Array], Array] | None = None,
        breakpoints: list[float] | None = None,
    ) -> None:
        self._value, self._derivative = value, derivative
        self.kinks: tuple[Ramp, ...] = ()
        self.ramps = None
        if breakpoints is not None:
            self.ramps = find_ramps(value, np.array([GRID[0], *breakpoints, GRID[-1]]))
        if self.ramps:  # convex by their form, and with a least value
            kinked = not all(ramp.compliance for ramp in self.ramps.parts)
            self.shape = Shape(convex=True, kinked=kinked, flat=False, unbounded=False)
        elif breakpoints == [] and derivative:
            slopes = derivative(GRID[:, None].copy())
            self._judge(slopes[np.abs(slopes) < STEEPEST])
        else:
            self.kinks = _jumps(self._sampled, self._allowance(self._sampled.slopes))
            self._judge(self._sampled.slopes)
            if self.shape.convex:
                self.ramps = find_ramps(value, self._sampled.knots)
        if self.ramps:
            self.slope_range = self.ramps.slope_range

    def _judge(self, slopes: Array) -> None:
        self.shape = _read(slopes, self._allowance(slopes) / 2, bool(self.kinks))
        last = slopes.max() if self.shape.convex else slopes[-1]
        self.slope_range = min(float(slopes[0]), 0.0), max(float(last), 0.0)
        if self.shape.convex and self.slope_range == (0, 0):  # any other slope is mere noise
            self.shape = self.shape._replace(flat=True)

    @cached_property
    def precision(self) -> float:
        """How far rounding moves a value, which decides the widths of numerical differences."""
        return precision(rounding_error(self._value, np.array([-1.3, -0.7, -0.2, 0.3, 0.8]), 1.0))

    @property
    def _noise(self) -> float:
        """The relative error of a sampled slope."""
        return SLOPE_ERROR if self._derivative else 10 * self.precision**0.5

    def _allowance(self, slopes: Array) -> Array:
        """The most change between two sampled slopes that their errors can explain."""
        return 100 * self._noise * (1 + np.abs(slopes))

    @cached_property
    def _sampled(self) -> SlopeTable:
        slope = self._derivative or partial(difference, self._value, step=self.precision**0.5)
        return tabulate(slope, self._noise)

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def table(self) -> SlopeTable:
        """The slope as a broken line, which never falls if the function is convex."""
        if self.ramps:
            return self.ramps.table()
        if self.shape.convex:
            return SlopeTable(self._sampled.knots, np.maximum.accumulate(self._sampled.slopes))
        return self._sampled


def _jumps(table: SlopeTable, allowance: Array) -> tuple[Ramp, ...]:
    """Where the slope rises 30 times as fast as its size one unit away would suggest. Solvers do
    best to smooth so sharp a bend as they would a kink."""
    knots, slopes = table.knots, table.slopes
    rise = np.diff(slopes)
    nearby = np.maximum(*(np.abs(np.interp(knots[1:] + side, knots, slopes)) for side in (-1, 1)))
    steep = np.flatnonzero(rise > np.maximum(allowance[1:], 30 * nearby * np.diff(knots)))
    if not len(steep):
        return ()
    runs = np.split(steep, np.flatnonzero(np.diff(knots[steep]) > 0.05) + 1)
    jumps = ((np.average(knots[run], weights=rise[run]), rise[run].sum()) for run in runs)
    return tuple(Ramp(float(at), 0, -float(up) / 2, float(up) / 2, 0) for at, up in jumps)


def shape_of_lines(value: Value, targets: Array, frame: Frame) -> tuple[Shape, Array]:
    """The shape of value(target, score) in the score, wherever it is finite, from its secants.
    Also returns the rounding error of each target's values at an ordinary score."""
    ordinary = np.full(len(targets), frame.middle + 0.298 * frame.unit)
    errors = rounding_error(partial(on_grid, value, targets), ordinary, frame.unit)

    def secants(scores: Array) -> tuple[Array, Array]:
        """The slopes between neighbours, and how far rounding may have moved them."""
        values = on_grid(value, targets, scores)
        widths = scores[:, 1:] - scores[:, :-1]
        slopes = (values[:, 1:] - values[:, :-1]) / widths
        sizes = np.abs(values[:, 1:]) + np.abs(values[:, :-1]) + np.abs(slopes * scores[:, 1:])
        noise = (ROUNDING * (sizes + frame.height) + SAFETY * errors[:, None]) / widths
        return slopes, noise + SLOPE_ERROR * np.abs(slopes)

    scores = (frame.middle + frame.unit * LINE_GRID)[None].repeat(len(targets), axis=0)
    slopes, noise = secants(scores)
    least = LEAST_SLOPE * frame.height / frame.unit
    shape = _read(slopes, noise, _has_kink(secants, scores, slopes, noise, least), least)
    samples = _around_dips(secants, scores, slopes, noise, least)
    convex = all(_is_convex(value, frame, targets, *sample) for sample in samples)
    return shape._replace(convex=convex), errors


def _is_convex(
    value: Value, frame: Frame, targets: Array, scores: Array, slopes: Array, noise: Array
) -> bool:
    if not _below_an_earlier(slopes, noise).any():
        return True
    lines = zip(targets[:, None], scores, slopes, noise)
    return all(_only_rounding(value, frame, *line) for line in lines)


def _around_dips(
    secants: Secants, scores: Array, slopes: Array, noise: Array, least: float
) -> Iterator[tuple[Array, Array, Array]]:
    """These scores, slopes and noise, and then closer ones where each line's slope rises least,
    beside its rises on either side.

    At a concave kink the slope falls. Between far scores, the loss's curvature can make up for
    that; but the curvature's part shrinks as they close in, and the fall stays.
    """
    for zoom in range(ZOOMS + 1):
        yield scores, slopes, noise
        rises = slopes[:, 2:] - slopes[:, :-2]
        expected = np.sqrt(np.abs(rises[:, :-4] * rises[:, 4:]))  # exact for an exponential
        dips = expected - rises[:, 2:-2] - 4 * (noise[:, 4:-2] + noise[:, 2:-4])
        depths = np.where(dips > least, dips / (np.abs(slopes[:, 3:-3]) + expected + least), 0)
        if zoom == ZOOMS or not depths.any():
            return
        scores = _closer(scores, depths.argmax(axis=1) + 2)
        slopes, noise = secants(scores)


def _closer(scores: Array, at: Array) -> Array:
    """For each line, even scores around its secants from `at` to `at` + 2."""
    lines = np.arange(len(scores))
    low, high = scores[lines, at - 1, None], scores[lines, at + 4, None]
    return low + (high - low) * (np.arange(65) / 64)


def _only_rounding(
    value: Value, frame: Frame, target: Array, scores: Array, slopes: Array, noise: Array
) -> bool:
    """Whether rounding explains the secants of one line that are out of order, once it is measured
    at their ends. Far out, a loss may be a difference of much larger terms."""
    above_a_later = _below_an_earlier(-slopes[::-1], noise[::-1])[::-1]
    suspect = _below_an_earlier(slopes, noise) | above_a_later
    if not suspect.any():
        return True
    ends = np.append(suspect, False) | np.append(False, suspect)
    at, errors = scores[ends], np.zeros(len(scores))
    of_ends = partial(on_grid, value, target.repeat(len(at)))
    errors[ends] = rounding_error(of_ends, at, frame.unit + np.abs(at - frame.middle))
    measured = SAFETY * np.maximum(errors[1:], errors[:-1]) / np.diff(scores)
    return not _below_an_earlier(slopes, noise + measured).any()


def _has_kink(secants: Secants, scores: Array, slopes: Array, noise: Array, least: float) -> bool:
    """Whether the sharpest jump in some line's slope stays as the scores close in on it."""
    first, lines = None, np.arange(len(scores))
    for zoom in range(ZOOMS + 1):
        jumps = slopes[:, 2:] - slopes[:, :-2] - 4 * (noise[:, 2:] + noise[:, :-2])
        beside = np.abs(jumps[:, :-4]) + np.abs(jumps[:, 4:])
        sharpness = (jumps[:, 2:-2] - beside) / (np.abs(slopes[:, 3:-3]) + beside + least)
        at = np.fmax(sharpness, -np.inf).argmax(axis=1) + 2
        jump = jumps[lines, at]
        first = jump if first is None else first
        if not ((jump > 0.1 * first) & (first > least)).any():
            return False
        if zoom < ZOOMS:
            scores = _closer(scores, at)
            slopes, noise = secants(scores)
    return True


@np.errstate(all="ignore")  # a steep loss is infinite at the far scores
def shape_of_scores(value: Value, trial_rows: Callable[[int], tuple[Array, Array]]) -> Shape:
    """The shape of value(targets, scores), of order 1, with several scores in a row. `trial_rows`
    gives any number of targets and ordinary scores. Kinks are sought only in a convex loss.

    Many short chords test convexity in many directions, and a few long lines test it far out.
    """
    targets, middles = trial_rows(256)
    middles *= np.geomspace(0.2, 10, len(middles))[:, None]
    halves = _directions(middles)
    ends = value(targets, middles + halves) + value(targets, middles - halves)
    if not (2 * value(targets, middles) <= ends + 1e-9 * (1 + np.abs(ends))).all():
        return Shape(convex=False, kinked=False, flat=False, unbounded=False)

    targets, origins = trial_rows(16)
    directions = _directions(origins)

    def along(lines: Array, distances: Array) -> Array:
        own = lines[:, 0].astype(int).repeat(distances.shape[1])
        scores = origins[own] + distances.reshape(-1, 1) * directions[own]
        return value(targets[own], scores).reshape(distances.shape)

    shape = shape_of_lines(along, np.arange(len(origins)), Frame())[0]
    return shape._replace(kinked=shape.convex and shape.kinked)


def _directions(scores: Array) -> Array:
    """One for each trial row. Every other one follows the axis of the row's own class, which an
    arbitrary direction would miss among many."""
    n, k = scores.shape
    directions = np.roll(scores, 1, axis=0) / 2
    directions[::2] = np.arange(n)[::2, None] % k == np.arange(k)
    return directions
