"""A loss as solvers need it: checked, free of units, and with every derivative filled in.

Both classes work on targets and scores of shape (n, k), and give values of shape (n, blocks),
where a block is a set of outputs that can be trained apart from the others.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._typing import Array
from ._table import SlopeTable, tabulate
from .base import Loss, MulticlassLoss, ResidualLoss

_PROBES = np.sinh(np.linspace(-4, 4, 64) + 0.0123).reshape(-1, 2)
_SIDES = np.array([[-1.0, 1.0]]) * 4.0 ** np.arange(12)[:, None]
# Tables by what a loss returns at the probes, so that an edited loss never meets an old one.
_TABLES: dict[bytes, SlopeTable] = {}


def guarded(loss: Loss, name: str, shape: tuple[int, ...], function: Any, *args: Any) -> Array:
    """Call one of a loss's formulas, and name the loss if anything is wrong with it."""
    try:
        result = function(*args)
    except Exception as error:
        raise ValueError(
            f"The {name} of loss {loss!r} raised {type(error).__name__}: {error}. It must accept "
            "NumPy arrays."
        ) from error
    if not isinstance(result, np.ndarray) or result.shape != shape:
        raise ValueError(
            f"The {name} of loss {loss!r} returned shape {np.shape(result)} where an array of "
            f"shape {shape} was expected. Return one number per element, not a sum or a mean."
        )
    if np.isnan(result).any():
        raise ValueError(f"The {name} of loss {loss!r} returned NaN for finite scores.")
    return result


def require_match(loss: Loss, name: str, supplied: Array, expected: Array) -> None:
    """Refuse a supplied formula that contradicts the numerical one."""
    wrong = np.abs(supplied - expected) > 1e-2 * np.abs(expected) + 1e-4
    if wrong.sum() > 1:  # one probe may sit on a kink
        raise ValueError(
            f"The {name} of loss {loss!r} does not match its value: it gives "
            f"{supplied[wrong][0]:.6g} where the value implies {expected[wrong][0]:.6g}. "
            f"Correct the {name}, or remove it."
        )


def _difference(function: Callable[[Array], Array], at: Array, step: float) -> Array:
    at = at.astype(float, copy=False)
    width = step * (1 + np.abs(at))
    above, below = at + width, at - width
    width = above - below
    return (function(above) - function(below)) / width


class ScalarCalculus:
    """A margin or residual loss, as loss(unit * a) / height of its argument a.

    Targets and scores come divided by `unit`, so values and slopes are of order one.
    """

    coupled = False
    shift_invariant = False

    @np.errstate(over="ignore")  # a steep loss is infinite at the far probes
    def __init__(self, loss: Loss, unit: float = 1.0) -> None:
        self.loss, self.unit, self.height = loss, unit, 1.0
        self.residual = isinstance(loss, ResidualLoss)
        self._value, self._derivative = loss.formula("value"), loss.formula("derivative")
        self._curvature, self._prox = loss.formula("curvature"), loss.formula("prox")
        values = guarded(loss, "value", _PROBES.shape, self._value, unit * _PROBES)
        if self.residual or not 0.1 < abs(values[16, 0] - values[20, 0]) < 10:
            self.height = self._rise()
        key = np.float32(values / self.height).tobytes() + self._probe_formulas()
        key += np.float32(self._value(1.3 * unit * _SIDES) / self.height).tobytes()
        if (table := _TABLES.get(key)) is None:
            if len(_TABLES) > 256:
                _TABLES.clear()
            table = _TABLES[key] = self._checked_table()
        self.table: SlopeTable = table
        self.kinked, self.convex = bool(table.kinks), table.convex
        self.typical_slope = table.steepness[self.residual]
        self.goes_flat = self.kinked or table.goes_flat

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
            points = guarded(
                self.loss, "prox", at.shape, self._prox, at, self.unit**2 / self.height
            )
            key += b"p" + np.float32(points / self.unit).tobytes()
        if self._curvature:
            guarded(self.loss, "curvature", at.shape, self._curvature, at)
        return key

    def _checked_table(self) -> SlopeTable:
        if self._derivative:
            numerical = _difference(self.value_at, _PROBES, 1e-6)
            require_match(self.loss, "derivative", self.slope_at(_PROBES.copy()), numerical)
            table = tabulate(self.slope_at, 1e-9)
        else:
            table = tabulate(lambda at: _difference(self.value_at, at, 1e-8), 1e-7)
        if not table.slopes.any():
            raise ValueError(
                f"loss {self.loss!r} cannot be fitted: it is flat, so no slope leads to a better "
                "model. Use a loss that falls as predictions improve."
            )
        if table.slopes[0] > 1e-3 or table.slopes[-1] < -1e-3:
            raise ValueError(f"loss {self.loss!r} cannot be fitted: it falls without limit.")
        if self._prox and table.convex:
            require_match(self.loss, "prox", self.prox_at(_PROBES, 0.7), table.prox(_PROBES, 0.7))
        return table

    def _rescaled(self, formula: Any, argument: Array, order: int) -> Array:
        result = formula(argument if self.unit == 1 else self.unit * argument)
        factor = self.unit**order / self.height
        return result if factor == 1 else factor * result

    def value_at(self, argument: Array) -> Array:
        return self._rescaled(self._value, argument, 0)

    def slope_at(self, argument: Array) -> Array:
        if self._derivative is None:
            return _difference(self.value_at, argument, 3e-6)
        return self._rescaled(self._derivative, argument, 1)

    def prox_at(self, argument: Array, step: float) -> Array:
        if self._prox is None:
            return self.table.prox(argument, step)
        if self.unit == 1:
            return self._prox(argument, step / self.height)
        return self._prox(self.unit * argument, step * self.unit**2 / self.height) / self.unit

    def _argument(self, targets: Array, scores: Array) -> Array:
        """The residual or margin. The map is its own inverse."""
        return targets - scores if self.residual else targets * scores

    def value(self, targets: Array, scores: Array) -> Array:
        return self.value_at(self._argument(targets, scores))

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        argument = self._argument(targets, scores)
        slopes = self.slope_at(argument)
        slopes = -slopes if self.residual else targets * slopes
        return self.value_at(argument), slopes

    def curvature(self, targets: Array, scores: Array) -> tuple[Array, Array | None]:
        argument = self._argument(targets, scores)
        if self._curvature:
            return self._rescaled(self._curvature, argument, 2), None
        middle = self.value_at(argument.copy())
        width = 1e-4 * (1 + np.abs(argument))
        bend = self.value_at(argument + width) + self.value_at(argument - width) - 2 * middle
        return bend / width**2, None

    def prox(self, targets: Array, scores: Array, step: float) -> Array:
        return self._argument(targets, self.prox_at(self._argument(targets, scores), step))

    def envelope_curvature(
        self, targets: Array, scores: Array, step: float, caution: Array
    ) -> tuple[Array, Array | None]:
        """The curvature of the Moreau envelope, plus `caution` times that of
        a parabola which would reach from each row to the kink."""
        argument = self._argument(targets, scores)
        point, curvature = (
            self.prox_at(argument, step),
            self.table.smoothed_curvature(argument, step),
        )
        for position, jump in self.table.kinks:
            curvature += caution * jump / (np.abs(point - position) + jump * step)
        return curvature, None

    def tangents(self, targets: Array, slopes: Array, scores: Array) -> Array:
        """At `scores`, the sum over outputs of the loss's tangents that have these slopes."""
        argument = self.table.argument_at(-slopes if self.residual else targets * slopes)
        points = self._argument(targets, argument)
        return (self.value_at(argument) + slopes * (scores - points)).sum(axis=1)


class MulticlassCalculus:
    """A loss of all the class scores. Its outputs form one block."""

    coupled = True
    residual = False
    unit = height = 1.0

    def __init__(self, loss: MulticlassLoss, n_classes: int) -> None:
        self.loss = loss
        self._value, self._derivative = loss.formula("value"), loss.formula("derivative")
        self._curvature, self._coupling = loss.formula("curvature"), loss.formula("coupling")
        self._both, self.prox = loss.formula("value_and_derivative"), loss.formula("prox")
        self.kinked, self._pieces = self.prox is not None, loss.formula("pieces")
        self.softmax_link = loss.log_likelihood
        self.typical_slope = 0.5 if loss.log_likelihood else 1.5

        labels = np.arange(7) % n_classes
        targets = 1.0 * (labels[:, None] == np.arange(n_classes)) if loss.soft_labels else labels
        scores = 2 * np.sin(np.arange(7.0 * n_classes) ** 2).reshape(7, n_classes)
        values = guarded(loss, "value", (7,), self._value, targets, scores)
        self.shift_invariant = np.abs(self._value(targets, scores + 1) - values).max() < 1e-9
        if self._derivative:
            slopes = guarded(loss, "derivative", scores.shape, self._derivative, targets, scores)
            nudge = 1e-6 * np.cos(7 * scores)
            change = self._value(targets, scores + nudge) - values
            require_match(loss, "derivative", 1e6 * (slopes * nudge).sum(axis=1), 1e6 * change)
        # Whether the loss is max(scores + offsets) - t * scores, for a distribution t.
        self.max_link = False
        if self._pieces:
            t, offsets = np.hsplit(self.link_terms(targets, n_classes), 2)
            rebuilt = (scores + offsets).max(axis=1) - np.vecdot(t, scores)
            self.max_link = self.shift_invariant and np.abs(rebuilt - values).max() < 1e-9
        self.convex = self.softmax_link or self.max_link
        self.goes_flat = self.kinked

    def value(self, targets: Array, scores: Array) -> Array:
        return self._value(targets, scores)[:, None]

    def _nudged(self, targets: Array, scores: Array, width: float) -> Array:
        """The values with each class's score moved by `width` in turn."""
        moved, values = scores.astype(float), np.empty(scores.shape, order="F")
        for k in range(scores.shape[1]):
            moved[:, k] += width
            values[:, k] = self._value(targets, moved)
            moved[:, k] = scores[:, k]
        return values

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        if self._both:
            values, slopes = self._both(targets, scores)
            return values[:, None], slopes
        if self._derivative:
            return self.value(targets, scores), self._derivative(targets, scores)
        change = self._nudged(targets, scores, 1e-5) - self._nudged(targets, scores, -1e-5)
        return self.value(targets, scores), change / 2e-5

    def curvature(self, targets: Array, scores: Array) -> tuple[Array, Array | None]:
        """The diagonal of each row's Hessian, and its coupling vector if the loss has one."""
        if self._curvature:
            coupling = self._coupling(targets, scores) if self._coupling else None
            return self._curvature(targets, scores), coupling
        sides = self._nudged(targets, scores, 0.05) + self._nudged(targets, scores, -0.05)
        return np.abs(sides - 2 * self.value(targets, scores)) / 0.05**2, None

    def envelope_curvature(
        self, targets: Array, scores: Array, step: float, caution: Array
    ) -> tuple[Array, Array | None]:
        """As for a scalar loss. The prox moves the pieces that tie for the maximum as one."""
        if self._pieces is None:
            return np.full(scores.shape, 0.1 / step), None
        pieces = self._pieces(targets, self.prox(targets, scores, step))
        below = pieces.max(axis=1, keepdims=True) - pieces
        stiffness = (below < 1e-12) / step + caution / (below + step)
        coupling = stiffness / np.sqrt(stiffness.sum(axis=1, keepdims=True))
        return stiffness - coupling**2, coupling

    def link_terms(self, targets: Array, n_classes: int) -> Array:
        """For a softmax link, the t such that the slope is softmax(scores) - t. For a maximum of
        pieces, its t and its offsets, side by side."""
        zeros = np.zeros((len(targets), n_classes), order="F")
        if self.softmax_link:
            return 1 / n_classes - self.value_and_slope(targets, zeros)[1]
        offsets = self._pieces(targets, zeros)
        zeros[:, 0] = 1 + np.ptp(offsets, axis=1)  # the first piece is then the maximum
        t = -self.value_and_slope(targets, zeros)[1]
        t[:, 0] += 1
        return np.hstack([t, offsets])

    def tangents(self, targets: Array, slopes: Array, scores: Array) -> Array:
        """At `scores`, the loss's tangent that has these slopes, for either link."""
        t, offsets = np.hsplit(self.link_terms(targets, k := slopes.shape[1]), [k])
        if self.max_link:
            return np.vecdot(slopes + t, offsets) + np.vecdot(slopes, scores)
        points = np.log(np.maximum(slopes + t, 1e-100))
        return self._value(targets, points) + np.vecdot(slopes, scores - points)


Calculus = ScalarCalculus | MulticlassCalculus
