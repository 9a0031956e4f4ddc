"""The calculus of a margin or residual loss, which is a function of one argument."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._arrays import clip
from .._typing import Array
from ..losses import Loss, ResidualLoss
from .base import Calculus, Curvature, ExactCalculus, PerOutput
from .checks import (
    guarded,
    require_match,
    require_minimum,
    require_no_overflow,
    require_separate_rows,
)
from .ramps import UNBOUNDED, Ramps
from .rounding import difference
from .shape import Curve
from .table import GRID, STEEPEST, SlopeTable
from .tangents import gap_to_tangent

_PROBES = np.sinh(np.linspace(-4, 4, 64) + 0.0123).reshape(-1, 2)
# A residual beyond this many of y's scales belongs to a row that no model fits. Under a loss that
# grows only linearly, such a row adds a constant to the objective, which must not loosen `tol`.
FAR_RESIDUAL = 3.0


class ScalarCalculus(ExactCalculus):
    """A margin or residual loss, as loss(unit * a) / height of its argument a.

    Targets and scores come divided by `unit`, so values and slopes are of order one.

    Attributes
    ----------
    slope_range : the least and the greatest slope.
    ramps : the loss itself, if it is convex and piecewise linear or quadratic; else None.
    """

    @np.errstate(over="ignore", invalid="ignore")  # a steep loss is infinite at the far probes
    def __init__(self, loss: Loss, unit: float = 1.0) -> None:
        self.loss, self.unit, self.height = loss, unit, 1.0
        self.residual = isinstance(loss, ResidualLoss)
        self._value, self._derivative = loss.formula("value"), loss.formula("derivative")
        self._curvature, self._prox = loss.formula("curvature"), loss.formula("prox")
        self._conjugate = self._derivative and loss.formula("conjugate")
        values = guarded(loss, "value", _PROBES.shape, self._value, unit * _PROBES)
        apart = unit * _PROBES[20:12:-1, :1]
        apart = guarded(loss, "value", apart.shape, self._value, apart, allow_nan=True)
        require_separate_rows(loss, values[20:12:-1, :1], apart)
        require_no_overflow(loss, unit * _PROBES[10:22], values[10:22])  # from -2 to 2
        # A margin loss is left as it is if it changes by about 1 between margins of 0 and 1.
        if self.residual or not 0.1 < abs(values[16, 0] - values[20, 0]) < 10:
            self.height = self.height_in(unit)
        self._check_derivatives(values)
        slope = self.slope_at if self._derivative else None
        self._curve = curve = Curve(self.value_at, slope, self._breakpoints())
        require_minimum(loss, curve.shape)
        self.convex, self.kinked = curve.shape.convex, curve.shape.kinked
        self.ramps, self.slope_range = curve.ramps, curve.slope_range
        if self.ramps:
            first = self.ramps.parts[0]
            self.piecewise = True
            self.quadratic = (first.low, first.high) == (-UNBOUNDED, UNBOUNDED)
        self._measure_slopes()
        self._check_prox()

    def _measure_slopes(self) -> None:
        """At the arguments of rows that are not fitted yet, and at 3, the margin of one that is."""
        unfitted = [-1.5, 1.0, 1.5] if self.residual else [-0.5, 0.0, 0.5]
        *sizes, fitted = np.abs(self.slope_at(np.array([[*unfitted, 3.0]])))[0].tolist()
        self.typical_slope = max(max(sizes) if self.residual else sum(sizes) / 3, 0.1)
        self.goes_flat = self.kinked or not fitted

    def _check_prox(self, step: float = 0.7) -> None:
        if not self._prox:
            return
        points = guarded(self.loss, "prox", _PROBES.shape, self.prox_at, _PROBES, step)
        if self.ramps:
            expected = _PROBES - step * self.ramps.envelope(_PROBES, step)[1]
            require_match(self.loss, "prox", points, expected)
        elif self.convex:
            require_match(self.loss, "prox", points, self.table.prox(_PROBES, step))

    def _breakpoints(self) -> list[float] | None:
        if self.loss.breakpoints is None:
            return None
        try:
            return sorted({float(at) / self.unit for at in self.loss.formula("breakpoints")()})
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The breakpoints of loss {self.loss!r} must be a method that takes only the "
                "loss's parameters, and returns a list of numbers."
            ) from error

    @property
    def table(self) -> SlopeTable:
        return self._curve.table

    @np.errstate(over="ignore", invalid="ignore")
    def same_as(self, other: ScalarCalculus) -> bool:
        """Whether the two are one function, once each is free of its units. They are compared at
        the knots of both, which are dense wherever either has a feature."""
        if self.ramps and other.ramps:
            mine, theirs = (np.append(r.parts, r.least) for r in (self.ramps, other.ramps))
        else:
            at = np.concatenate([GRID, self.table.knots, other.table.knots])[:, None]
            mine, theirs = self.value_at(at.copy()), other.value_at(at)
        return mine.shape == theirs.shape and np.allclose(mine, theirs, rtol=1e-13, atol=1e-13)

    def height_in(self, unit: float) -> float:
        """How much the loss changes per unit either side of zero, from where it first does."""
        sides = np.array([-1.0, 1.0]) * 4.0 ** np.arange(12)[:, None]
        rises = np.abs(self._value(unit * sides) - self._value(np.zeros((1, 1)))).sum(axis=1)
        first = int(np.argmax(rises > 0))
        return float(rises[first] / sides[first, 1]) if 0 < rises[first] < np.inf else 1.0

    def _check_derivatives(self, values: Array) -> None:
        """`values` are those at the probes, in the user's units."""
        loss, at = self.loss, self.unit * _PROBES
        if self._curvature:
            guarded(loss, "curvature", at.shape, self._curvature, at)
        if not self._derivative:
            return
        slopes = guarded(loss, "derivative", at.shape, self._derivative, at)
        numerical = difference(self.value_at, _PROBES, 1e-4)  # wide, as values may have few digits
        require_match(loss, "derivative", slopes * (self.unit / self.height), numerical)
        if self._conjugate:  # a wrong one would forge a proof, so it must be right to rounding
            conjugates = guarded(loss, "conjugate", at.shape, self._conjugate, slopes)
            implied = slopes * (self.unit * _PROBES) - values
            require_match(loss, "conjugate", conjugates / self.height, implied / self.height, 1e-9)

    # The loss as a function of its argument.

    def _rescaled(self, formula: Callable[[Array], Array], argument: Array, order: int) -> Array:
        result = formula(argument if self.unit == 1 else self.unit * argument)
        factor = self.unit**order / self.height
        return result if factor == 1 else factor * result

    def value_at(self, argument: Array) -> Array:
        return self._rescaled(self._value, argument, 0)

    def slope_at(self, argument: Array) -> Array:
        if self._derivative:
            return self._rescaled(self._derivative, argument, 1)
        if self.ramps:
            return self.ramps.slope(argument)
        # A wide difference has the most digits, but would blur a kink.
        width = self._curve.precision ** (1 / 2 if self.kinked else 1 / 3)
        return difference(self.value_at, argument, width)

    def curvature_at(self, argument: Array) -> Array:
        if self._curvature:
            return self._rescaled(self._curvature, argument, 2)
        width = self._curve.precision ** (1 / 4) * (1 + np.abs(argument))
        sides = self.value_at(argument + width) + self.value_at(argument - width)
        return (sides - 2 * self.value_at(argument.copy())) / width**2

    def prox_at(self, argument: Array, step: float) -> Array:
        if self._prox is None:
            return self.table.prox(argument, step)
        return self._prox(self.unit * argument, step * self.unit**2 / self.height) / self.unit

    # The same as a function of targets and scores.

    def argument(self, targets: Array, scores: Array) -> Array:
        """The residual or the margin."""
        return targets - scores if self.residual else targets * scores

    def turned(self, targets: Array, slopes: Array) -> Array:
        """From slopes or changes in the argument to those in the score, and back."""
        return -slopes if self.residual else targets * slopes

    def row_ramps(self, targets: Array) -> list[tuple[Array, ...]]:
        assert self.ramps
        found: list[tuple[Array, ...]] = []
        for position, compliance, *ends, _ in map(np.array, self.ramps.parts):
            ends = [self.turned(targets, end) for end in ends]
            low, high = np.minimum(*ends), np.maximum(*ends)
            found.append((self.argument(targets, position), compliance, low, high))
        return found

    def value(self, targets: Array, scores: Array) -> Array:
        return self.value_at(self.argument(targets, scores))

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        argument = self.argument(targets, scores)
        slopes = self.turned(targets, self.slope_at(argument))
        return self.value_at(argument), slopes

    def curvature(self, targets: Array, scores: Array, damping: Array | float = 0.0) -> Curvature:
        argument = self.argument(targets, scores)
        if self.ramps:
            return Curvature(self.ramps.curvature(argument, 0.0, damping))
        # Where a loss is not convex, the size of its curvature still says how far to step.
        curvature = np.abs(self.curvature_at(argument))
        if np.count_nonzero(damping):
            curvature += damping / (1 + np.abs(argument))
        return Curvature(curvature)

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        argument = self.argument(targets, scores)
        if self.ramps:
            values, slopes = self.ramps.envelope(argument, smoothing)
        else:
            points = _by_smoothing(self.prox_at, argument, smoothing)
            slopes = (argument - points) / smoothing
            values = self.value_at(points) + smoothing / 2 * slopes**2
        return values, self.turned(targets, slopes)

    def envelope_curvature(
        self, targets: Array, scores: Array, smoothing: Array, damping: Array | float = 0.0
    ) -> Curvature:
        argument = self.argument(targets, scores)
        if self.ramps:
            return Curvature(self.ramps.curvature(argument, smoothing, damping))
        curvature = np.abs(_by_smoothing(self.table.smoothed_curvature, argument, smoothing))
        if self.kinked and np.count_nonzero(damping):
            kinks = Ramps(self._curve.kinks, 0)
            curvature += kinks.curvature(argument, smoothing, damping)
            curvature -= kinks.curvature(argument, smoothing, 0.0)
        return Curvature(curvature)

    def nearest_slopes(self, targets: Array, slopes: Array) -> Array:
        return self.turned(targets, clip(self.turned(targets, slopes), *self.slope_range))

    def conjugate_gap(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        argument, slopes = self.argument(targets, scores), self.turned(targets, slopes)
        values = self.value_at(argument.copy())
        if self.ramps:
            return values, self.ramps.conjugate_gap(values, argument, slopes)
        if self._conjugate:
            conjugates = self._conjugate(slopes * (self.height / self.unit)) / self.height
            return values, values + conjugates - slopes * argument

        def value_and_slope(_: Array | slice, at: Array) -> tuple[Array, Array]:
            slopes = self.slope_at(at[:, None])
            return self.value_at(at[:, None].copy())[:, 0], slopes[:, 0]

        curvature = None if self.kinked else self.curvature_at(argument)
        noise = 1e-14 if self._derivative else 1e-6
        own = self.slope_at(argument)
        gaps = gap_to_tangent(value_and_slope, argument, values, own, curvature, slopes, noise)
        if self.kinked and not self._derivative:
            # A numerical tangent that straddles a kink cuts into the loss, by up to this much.
            gaps += self._curve.precision**0.5 * (1 + np.abs(argument)) * np.abs(own - slopes)
        return values, gaps + self._curve.precision

    @cached_property
    def _most_counted(self) -> float | None:
        if not self.residual:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            slopes = np.abs(self.slope_at(np.array([[-1e3, 1e3]]))[0])
        if not (np.abs(self.slope_range) <= 2 * slopes + 1e-6).all() or slopes.max() > STEEPEST:
            return None  # the slope does not level off, so it matters how far out a far row lies
        far = self.value_at(np.array([[-FAR_RESIDUAL, FAR_RESIDUAL]]))
        return far.min() or far.max() or np.inf

    def counted(self, values: Array) -> Array:
        return values if self._most_counted is None else clip(values, high=self._most_counted)


def calculus_in_units(loss: Loss, units: Array) -> tuple[Calculus, Array | float]:
    """The calculus and the heights of a loss whose outputs each have a unit."""
    shared = all(value is vars(loss)[name] for name, value in vars(loss.for_output(0)).items())
    if shared and len(units) > 2:
        # A piecewise loss that is the same in two units is homogeneous, like the squared error.
        low, high = (ScalarCalculus(loss, float(unit)) for unit in (units.min(), units.max()))
        if low.ramps and high.ramps and low.same_as(high):
            return low, np.array([low.height_in(unit) for unit in units.tolist()])
    parts = [ScalarCalculus(loss.for_output(j), unit) for j, unit in enumerate(units.tolist())]
    alike = all(part.same_as(parts[0]) for part in parts[1:])
    return parts[0] if alike else PerOutput([*parts]), np.array([part.height for part in parts])


def _by_smoothing(
    function: Callable[[Array, float], Array], argument: Array, smoothing: Array
) -> Array:
    """A function that takes one number for its step, on columns that each have their own."""
    if len(smoothing) == 1:
        return function(argument, float(smoothing[0]))
    columns = [function(column[:, None], float(s)) for column, s in zip(argument.T, smoothing)]
    return np.asfortranarray(np.hstack(columns))
