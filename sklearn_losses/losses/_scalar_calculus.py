"""The calculus of a margin or residual loss, which is a function of one argument."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._arrays import clip
from .._typing import Array
from ._calculus import Calculus, Curvature, ExactCalculus, PerOutput
from ._checks import guarded, require_match, require_minimum, require_no_overflow
from ._ramps import UNBOUNDED, Ramp, Ramps, find_ramps
from ._table import SlopeTable, difference, tabulate, tabulate_values
from ._tangents import gap_to_tangent
from .base import Loss, ResidualLoss

_PROBES = np.sinh(np.linspace(-4, 4, 64) + 0.0123).reshape(-1, 2)
_SIDES = np.array([[-1.0, 1.0]]) * 4.0 ** np.arange(12)[:, None]
# A residual beyond this many of y's scales belongs to a row that no model fits. Under a loss that
# grows only linearly, such a row adds a constant to the objective, which must not loosen `tol`.
FAR_RESIDUAL = 3.0
# What is known of a loss, by what it returns at the probes: an edited loss never meets old facts.
_KNOWN: dict[bytes, tuple[SlopeTable, Ramps | None]] = {}


class ScalarCalculus(ExactCalculus):
    """A margin or residual loss, as loss(unit * a) / height of its argument a.

    Targets and scores come divided by `unit`, so values and slopes are of order one.

    Attributes
    ----------
    table : the slope as a broken line, for any loss.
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
        require_no_overflow(loss, unit * _PROBES[10:22], values[10:22])  # from -2 to 2
        if self.residual or not 0.1 < abs(values[16, 0] - values[20, 0]) < 10:
            self.height = self._rise()
        self._fingerprint = np.concatenate([values, self._value(1.3 * unit * _SIDES)]) / self.height
        rounded = (self._fingerprint.astype(float).view(np.int64) + 2**11) >> 12  # to 12 digits
        key = rounded.tobytes() + self._probe_formulas()
        if (known := _KNOWN.get(key)) is None:
            if len(_KNOWN) > 256:
                _KNOWN.clear()
            known = _KNOWN[key] = self._analyse()
        self.table, self.ramps = known
        self.kinked, self.convex = bool(self.table.kinks), self.table.convex
        if self.ramps:
            self.piecewise, self.quadratic = (
                True,
                self.ramps.parts[0][2:4] == (-UNBOUNDED, UNBOUNDED),
            )
        self.typical_slope = self.table.steepness[self.residual]
        self.goes_flat = self.kinked or self.table.goes_flat

    def same_as(self, other: ScalarCalculus) -> bool:
        """Whether the two are one function, once each is free of its units."""
        return bool(np.allclose(self._fingerprint, other._fingerprint, rtol=1e-13, atol=1e-13))

    def _rise(self) -> float:
        """How much the loss changes over one unit either side of zero."""
        rises = np.abs(self._value(self.unit * _SIDES) - self._value(np.zeros((1, 1)))).sum(axis=1)
        first = int(np.argmax(rises > 0))
        return float(rises[first] / _SIDES[first, 1]) if 0 < rises[first] < np.inf else 1.0

    def _probe_formulas(self) -> bytes:
        key, at = b"", self.unit * _PROBES
        if self._derivative:
            slopes = guarded(self.loss, "derivative", at.shape, self._derivative, at)
            key += b"d" + np.float32(slopes * (self.unit / self.height)).tobytes()
        if self._prox:
            step = self.unit**2 / self.height
            points = guarded(self.loss, "prox", at.shape, self._prox, at, step)
            key += b"p" + np.float32(points / self.unit).tobytes()
        if self._curvature:
            guarded(self.loss, "curvature", at.shape, self._curvature, at)
        if self._conjugate:
            conjugates = guarded(self.loss, "conjugate", at.shape, self._conjugate, slopes)
            key += b"c" + np.float32(conjugates / self.height).tobytes()
        return key

    def _analyse(self) -> tuple[SlopeTable, Ramps | None]:
        if self._derivative:
            numerical = difference(self.value_at, _PROBES, 1e-6)
            require_match(self.loss, "derivative", self.slope_at(_PROBES.copy()), numerical)
            table = tabulate(self.slope_at, 1e-9)
            if self._conjugate:  # a wrong one would forge a proof, so it must be right to rounding
                slopes = self._derivative(at := self.unit * _PROBES)
                implied = slopes * at - self._value(at)
                require_match(self.loss, "conjugate", self._conjugate(slopes), implied, 1e-9)
        else:
            table = tabulate_values(self.value_at)
        unbounded = table.slopes[0] > 1e-3 or table.slopes[-1] < -1e-3
        require_minimum(self.loss, not table.slopes.any(), unbounded)
        if self._prox and table.convex:
            require_match(self.loss, "prox", self.prox_at(_PROBES, 0.7), table.prox(_PROBES, 0.7))
        return table, find_ramps(self.value_at, table.knots) if table.convex else None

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
            return self.ramps.envelope(argument.astype(float, copy=False), 1e-200)[1]
        # A wide difference has the most digits, but would blur a kink.
        return difference(self.value_at, argument, 1e-8 if self.kinked else 3e-6)

    def curvature_at(self, argument: Array) -> Array:
        if self._curvature:
            return self._rescaled(self._curvature, argument, 2)
        width = 1e-4 * (1 + np.abs(argument))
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
            kinks = Ramps(tuple(Ramp(at, 0, -up / 2, up / 2, 0) for at, up in self.table.kinks), 0)
            curvature += kinks.curvature(argument, smoothing, damping)
            curvature -= kinks.curvature(argument, smoothing, 0.0)
        return Curvature(curvature)

    @cached_property
    def slope_range(self) -> tuple[float, float]:
        if self.ramps:
            return self.ramps.slope_range
        return min(self.table.slopes[0], 0.0), max(self.table.slopes[-1], 0.0)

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
        return values, gap_to_tangent(
            value_and_slope, argument, values, own, curvature, slopes, noise
        )

    @cached_property
    def _most_counted(self) -> float | None:
        if not (self.residual and self.table.grows_linearly):
            return None
        far = self.value_at(np.array([[-FAR_RESIDUAL, FAR_RESIDUAL]]))
        return far.min() or far.max() or np.inf

    def counted(self, values: Array) -> Array:
        return values if self._most_counted is None else clip(values, high=self._most_counted)


def calculus_in_units(loss: Loss, units: Array) -> tuple[Calculus, Array | float]:
    """The calculus and the heights of a loss whose outputs each have a unit."""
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
