"""The calculus of any loss of the target and the score."""

from __future__ import annotations

from copy import copy
from functools import partial
from typing import Self

import numpy as np

from .._typing import Array
from ..losses import PointwiseLoss
from .base import Curvature, ExactCalculus
from .checks import (
    guarded,
    require_match,
    require_minimum,
    require_no_overflow,
    require_separate_rows,
)
from .frame import Frame, Value, on_grid
from .prox import proximal_points
from .rounding import EPSILON, precision
from .shape import LINE_GRID, shape_of_lines
from .tangents import gap_to_tangent

# How much a steep loss may grow before it is continued straight. No row is that high at an optimum.
# A network has no proof to keep, and learns little while one row outweighs all the others.
MOST_GROWTH, MOST_NETWORK_GROWTH = 1e20, 1e5
TYPICAL_SLOPE = 1.5  # in the units of a `Frame`: from 1.2 to 1.6 for the usual losses
FAR = 1e12  # a score at which the slope is taken to have reached its limit
# A row's loss may hold a constant, such as the term in y alone that a formula leaves out. That must
# not loosen `tol`, so a row counts for no more than this: three times a typical row's excess loss.
MOST_COUNTED = 5.0
# Of numerical differences, for values that have all their digits. A wide one has the most digits,
# but would blur a kink.
CURVATURE_WIDTH, SMOOTH_WIDTH, KINKED_WIDTH = 1e-3, 1e-5, 1e-8
WIDEST = 0.05  # a difference that is wider is trusted only if the slope changes by less across it


def checked_value(loss: PointwiseLoss) -> Value:
    """The loss's value, for trials at scores so far out that it may be NaN."""
    formula = loss.formula("value")
    return lambda y, scores: guarded(loss, "value", y.shape, formula, y, scores, allow_nan=True)


@np.errstate(all="ignore")
def require_pointwise(loss: PointwiseLoss, y: Array, scores: Array) -> None:
    """Refuse a loss whose value for one of these pairs depends on the others."""
    value, some = checked_value(loss), np.s_[5:0:-1, 6:1:-1]
    require_separate_rows(loss, value(y, scores)[some], value(y[some].copy(), scores[some].copy()))


def trial_pairs(targets: Array, frame: Frame) -> tuple[Array, Array]:
    """Nine rising targets along each row, and eight ordinary scores down each column."""
    y, scores = np.empty((2, 8, 9))
    y[:] = targets[np.rint(np.arange(9) * ((len(targets) - 1) / 8)).astype(int)]
    scores[:] = frame.middle + frame.unit * ((np.arange(8)[:, None] - 3.5) * (4 / 7) + 0.0123)
    return y, scores


class PointwiseCalculus(ExactCalculus):
    """loss(y, centre + unit * score) / height. Targets are y as it was given or, if `signs`, a
    classifier's -1 and +1, which the loss gets as 0 and 1.

    One wild cell can take a score to where an exponential overflows. So beyond its `limits`, such a
    loss follows its tangent, or stays level in a row where that would lead down.
    """

    convex = kinked = goes_flat = False  # until it is examined
    coarseness = 1.0  # the values' rounding error, over that of a formula in which nothing cancels

    def __init__(
        self, loss: PointwiseLoss, frame: Frame, centre: float, signs: bool = False
    ) -> None:
        """It gives values at once, and serves a solver once it has been `examined`."""
        self.loss, self.frame, self.centre, self.signs = loss, frame, centre, signs
        self.unit, self.height, self.typical_slope = frame.unit, frame.height, TYPICAL_SLOPE
        self.limits = -np.inf, np.inf
        self._value, self._derivative = loss.formula("value"), loss.formula("derivative")
        self._both, self._curvature = map(loss.formula, ("value_and_derivative", "curvature"))

    @np.errstate(all="ignore")  # a steep loss is infinite at the far scores
    def examined(self, targets: Array) -> Self:
        """Check the formulas, and find whether the loss is convex or kinked, at rising targets."""
        loss, frame = self.loss, self.frame
        y, scores = trial_pairs(targets, frame)
        targets, values = y[0], guarded(loss, "value", y.shape, self._value, y, scores)
        require_pointwise(loss, y, scores)
        require_no_overflow(loss, scores, values)
        shape, errors = shape_of_lines(checked_value(loss), targets, frame)
        require_minimum(loss, shape)
        sizes = frame.height + np.abs(values[4])  # at the score where the errors were measured
        self.coarseness = max(precision(errors / sizes) / EPSILON, 1.0)
        self.convex, self._probes = shape.convex, targets
        self.limits = self._score_limits(MOST_GROWTH)
        self.kinked = self.goes_flat = shape.kinked
        self._check_derivatives(y, scores)
        return self

    @np.errstate(all="ignore")
    def _score_limits(self, growth: float) -> tuple[float, float]:
        """On each side, the score at which some target's loss has grown by this factor, if it goes
        on to overflow. Otherwise, an infinity."""
        frame, limits, distances = self.frame, [], LINE_GRID[LINE_GRID > 0]
        for side in -1, 1:
            scores = frame.middle + side * frame.unit * distances
            values, limit = on_grid(self._value, self._probes, scores), side * np.inf
            if (values == np.inf).any():
                high = (values > growth * (frame.height + np.abs(values[:, :1]))).any(axis=0)
                limit = float(scores[max(int(high.argmax()) - 1, 0)])
            limits.append((limit - self.centre) / self.unit)
        return limits[0], limits[1]

    def for_network(self) -> PointwiseCalculus:
        if np.isinf(self.limits).all():
            return self
        calculus = copy(self)
        calculus.limits = self._score_limits(MOST_NETWORK_GROWTH)
        return calculus

    def _check_derivatives(self, y: Array, scores: Array) -> None:
        if self._curvature:
            guarded(self.loss, "curvature", y.shape, self._curvature, y, scores)
        if self._derivative:
            slopes = guarded(self.loss, "derivative", y.shape, self._derivative, y, scores)
            numerical = self._differences(y, scores, self._value(y, scores), 1e-6, 0.5)[0]
            factor = self.unit / self.height
            require_match(self.loss, "derivative", factor * slopes, factor * numerical)

    # The loss in the user's units.

    def _arguments(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        y = np.maximum(targets, 0) if self.signs else targets
        raw = np.multiply(scores, self.unit, dtype=float)
        raw += self.centre
        return y.astype(float, copy=False), raw

    def _differences(
        self, y: Array, raw: Array, values: Array, width: float, growth: float
    ) -> tuple[Array, Array]:
        """The first two derivatives. Larger values have fewer digits to spare, so the width grows
        with a power of them, as it does where the formula loses digits."""
        width *= self.coarseness ** (1 / 2 if width == KINKED_WIDTH else 1 / 3)
        widths = (1 + np.abs(values) * (1 / self.height)) ** growth * (width * self.unit)
        widths += 1e-14 * np.abs(raw)
        widths = (raw + widths) - raw  # as it is once rounded
        above, below = self._value(y, raw + widths), self._value(y, raw - widths)
        slopes, curvature = (above - below) / (2 * widths), (above + below - 2 * values) / widths**2
        if growth and (wide := widths > WIDEST * self.unit).any():
            # A value that is large because the loss is steep, like exp, has digits enough.
            steep = wide & ~(np.abs(curvature) * widths < WIDEST * np.abs(slopes))
            narrow = self._differences(y, raw, values, SMOOTH_WIDTH, 0.0)
            return np.where(steep, narrow[0], slopes), np.where(steep, narrow[1], curvature)
        return slopes, curvature

    def _value_and_derivative(self, y: Array, raw: Array) -> tuple[Array, Array]:
        if self._both:
            return self._both(y, raw)
        values = self._value(y, raw)
        if self._derivative:
            return values, self._derivative(y, raw)
        width = (KINKED_WIDTH, 1.0) if self.kinked else (SMOOTH_WIDTH, 0.5)
        return values, self._differences(y, raw, values, *width)[0]

    # The same, free of units.

    def _within_limits(self, scores: Array) -> Array:
        """The very same array, if no score is beyond them."""
        low, high = self.limits
        beyond = (low > -np.inf and scores.min() < low) or (high < np.inf and scores.max() > high)
        return np.clip(scores, low, high) if beyond else scores

    def value(self, targets: Array, scores: Array) -> Array:
        if self._within_limits(scores) is not scores:
            return self.value_and_slope(targets, scores)[0]
        return self._value(*self._arguments(targets, scores)) * (1 / self.height)

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        within = self._within_limits(scores)
        values, slopes = self._value_and_derivative(*self._arguments(targets, within))
        values, slopes = values * (1 / self.height), slopes * (self.unit / self.height)
        if within is scores:
            return values, slopes
        rises = slopes * (scores - within)
        return values + np.maximum(rises, 0), np.where(rises < 0, 0, slopes)

    def _second_derivative(self, targets: Array, scores: Array, at_kinks: bool = False) -> Array:
        """Its size: where a loss is not convex, that still says how far to step."""
        y, raw = self._arguments(targets, self._within_limits(scores))
        if self._curvature and not at_kinks:
            curvature = self._curvature(y, raw)
        else:
            width = SMOOTH_WIDTH if at_kinks else CURVATURE_WIDTH
            curvature = self._differences(y, raw, self._value(y, raw), width, 0.25)[1]
        return np.abs(curvature) * (self.unit**2 / self.height)

    def curvature(self, targets: Array, scores: Array, damping: Array | float = 0.0) -> Curvature:
        curvature = self._second_derivative(targets, scores)
        if np.count_nonzero(damping):
            curvature += damping / (1 + np.abs(self.value(targets, scores)))
        return Curvature(curvature)

    def _of_flattened(
        self, targets: Array, at: Array | slice, scores: Array
    ) -> tuple[Array, Array]:
        values, slopes = self.value_and_slope(targets[at, None], scores[:, None])
        return values[:, 0], slopes[:, 0]

    def _prox(self, targets: Array, scores: Array, smoothing: Array) -> Array:
        evaluate = partial(self._of_flattened, targets.ravel("F"))
        steps = np.broadcast_to(smoothing, scores.shape).ravel("F")
        return proximal_points(evaluate, scores.ravel("F"), steps).reshape(scores.shape, order="F")

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        points = self._prox(targets, scores, smoothing)
        slopes = (scores - points) / smoothing
        return self.value(targets, points) + smoothing / 2 * slopes**2, slopes

    def envelope_curvature(
        self, targets: Array, scores: Array, smoothing: Array, damping: Array | float = 0.0
    ) -> Curvature:
        points = self._prox(targets, scores, smoothing)
        # At a kink a numerical curvature is huge, which leaves 1 / smoothing.
        curvature = self._second_derivative(targets, points, at_kinks=True)
        if np.count_nonzero(damping):  # as in `Ramps`: a loss over its slope is a distance
            slopes = (scores - points) / smoothing
            curvature += damping * slopes**2 / (np.abs(self.value(targets, points)) + 1e-100)
        return Curvature(curvature / (1 + smoothing * curvature))

    def nearest_slopes(self, targets: Array, slopes: Array) -> Array:
        """A loss with a lower bound has every slope from zero to its limit on either side. Where it
        overflows on the way there, the limit is NaN, and holds nothing back."""
        far = np.copysign(FAR, slopes)
        y, raw = self._arguments(targets, far)
        if self._derivative:
            limits = self._derivative(y, raw) * (self.unit / self.height)
        else:
            limits = (self._value(y, raw + far * self.unit) - self._value(y, raw)) / (
                far * self.height
            )
        return np.where(np.abs(limits) < np.abs(slopes), limits, slopes)

    def conjugate_gap(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        values, own = self.value_and_slope(targets, scores)
        curvature = None if self.kinked else self._second_derivative(targets, scores)
        evaluate = partial(self._of_flattened, targets.ravel("F"))
        noise = 1e-14 if self._derivative else 1e-6
        gaps = gap_to_tangent(evaluate, scores, values, own, curvature, slopes, noise)
        if self.kinked and not self._derivative:
            # A numerical tangent that straddles a kink cuts into the loss, by up to this much.
            width = KINKED_WIDTH * self.coarseness**0.5
            gaps += width * (1 + np.abs(values)) * np.abs(own - slopes)
        return values, gaps + 4 * EPSILON * self.coarseness  # the values' own error

    def counted(self, values: Array) -> Array:
        return np.minimum(np.abs(values), MOST_COUNTED)
