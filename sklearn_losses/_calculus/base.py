"""A loss as solvers see it: checked, free of units, and with everything that they need filled in.

Targets, scores and slopes have shape (rows, outputs). Values have shape (rows, blocks), where a
block is a set of outputs that can be trained apart from the others: each output of a margin or
residual loss, or all those of a multi-class loss.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple, Self, cast

import numpy as np

from .._typing import Array
from ..losses import Loss


class Curvature(NamedTuple):
    """Each row's Hessian in its scores. Off the diagonal, entry (j, k) is -v[j] * v[k] for the
    row's `coupling` v, or zero if there is none."""

    diagonal: Array
    coupling: Array | None = None

    def times(self, changes: Array) -> Array:
        """The change in the slopes that these changes in the scores bring."""
        if self.coupling is None:
            return self.diagonal * changes
        terms = self.coupling * changes
        return self.diagonal * changes - self.coupling * (terms.sum(axis=1, keepdims=True) - terms)

    def scaled(self, factors: Array) -> Curvature:
        coupling = None if self.coupling is None else self.coupling * np.sqrt(factors)
        return Curvature(self.diagonal * factors, coupling)

    @classmethod
    def centred(cls, weights: Array) -> Curvature:
        """diag(w) - w w' / sum(w), the Hessian of min over c of sum(w * (scores - c)^2) / 2.
        Adding one number to all the scores changes no slope."""
        largest = weights.max(axis=1, keepdims=True)
        is_largest = weights == largest
        # Summed without the largest, which would round the others away.
        rest = (weights * ~is_largest).sum(axis=1, keepdims=True)
        rest += largest * (is_largest.sum(axis=1, keepdims=True) - 1)
        total = largest + rest + 1e-300
        others = np.where(is_largest, rest, total - weights)
        return cls(weights * others / total, weights / np.sqrt(total))


class Calculus(ABC):
    """What every solver of a linear model or a network may ask of a loss.

    Attributes
    ----------
    coupled : whether the outputs form one block.
    convex, kinked : as found from the formula.
    piecewise : whether it is convex, and made of a few straight or quadratic pieces.
    quadratic : whether it is one parabola.
    goes_flat : whether many rows have no curvature at all, as beyond a hinge.
    shift_invariant : whether adding one number to all of a row's scores changes nothing.
    knows_hessian : whether `curvature` is near enough to the Hessian for Newton's steps.
    learns_spread : whether later outputs may be a spread, which falls as the first fits its rows.
    n_constants : how many of the last outputs are the same in every row: they have no weights.
    scores_have_intercept : False if only those constants may use the model's intercept.
    height : what the loss is divided by, to be of order one.
    baseline : what has been taken off every row's value after that.
    typical_slope : the size of the slope in a row that is not fitted yet.
    """

    loss: Loss
    convex: bool
    kinked: bool
    goes_flat: bool
    typical_slope: float
    height = 1.0
    baseline = 0.0
    coupled = False
    shift_invariant = False
    piecewise = False
    quadratic = False
    knows_hessian = True
    learns_spread = False
    n_constants = 0
    scores_have_intercept = True

    @abstractmethod
    def value(self, targets: Array, scores: Array) -> Array: ...

    @abstractmethod
    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        """The value and slope of the Moreau envelope, with a smoothing > 0 for each block:

        min over p of  loss(p) + |scores - p|^2 / (2 * smoothing).
        """

    def augmented(
        self, targets: Array, scores: Array, smoothing: Array, multipliers: Array | None
    ) -> tuple[Array, Array]:
        """The value and slope of the augmented Lagrangian with multipliers u,

            min over p of  loss(p) + u * (scores - p) + |scores - p|^2 / (2 * smoothing).

        It is smooth, and never above the loss. Its slope is the next multiplier (Rockafellar,
        1976). At the right multipliers it has the loss's own minimiser, whatever the smoothing.
        """
        if multipliers is None:
            return self.envelope(targets, scores, smoothing)
        shift = smoothing * multipliers
        values, slopes = self.envelope(targets, scores + shift, smoothing)
        shift *= multipliers
        return values - self.by_block(shift) / 2, slopes

    def for_network(self) -> Calculus:
        """The loss as a network is trained on it."""
        return self

    def for_start(self) -> Self | None:
        """A loss that a linear model is fitted to first, if this one would lead it astray."""
        return None

    def by_block(self, terms: Array) -> Array:
        """From a term for each output to one for each block."""
        return np.add.reduce(terms, -1, keepdims=True) if self.coupled else terms


class ExactCalculus(Calculus):
    """What Newton's method and the duality gap need besides."""

    @abstractmethod
    def curvature(self, targets: Array, scores: Array, damping: Array | float = 0.0) -> Curvature:
        """The second derivative. Where the loss goes flat, rows with none of their own get
        `damping` times a guess at what they would meet further on."""

    @abstractmethod
    def envelope_curvature(
        self, targets: Array, scores: Array, smoothing: Array, damping: Array | float = 0.0
    ) -> Curvature:
        """`curvature` of the envelope."""

    @abstractmethod
    def nearest_slopes(self, targets: Array, slopes: Array) -> Array:
        """These slopes, moved into the range of those that the loss can have."""

    @abstractmethod
    def conjugate_gap(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        """The loss, and its height above the tangent that has these slopes u. That is

            loss(scores) + conjugate(u) - u * scores  >=  0      (Fenchel and Young),

        or a bound above it; infinity if no such tangent is found.
        """

    def row_ramps(self, targets: Array) -> list[tuple[Array, ...]]:
        """The position, compliance and two ends of each ramp in the score, for these targets.
        Only a `piecewise` loss of one score has them."""
        raise NotImplementedError

    def counted(self, values: Array) -> Array:
        """The part of these values that a relative tolerance refers to."""
        return values


class PerOutput(Calculus):
    """A loss of its own for each output, as when one `delta` meets targets of several scales."""

    def __init__(self, parts: list[ExactCalculus]) -> None:
        self.parts, self.loss = parts, parts[0].loss
        self.convex = all(part.convex for part in parts)
        self.kinked = any(part.kinked for part in parts)
        self.goes_flat = any(part.goes_flat for part in parts)
        self.typical_slope = max(part.typical_slope for part in parts)

    def for_network(self) -> Calculus:
        return PerOutput([cast(ExactCalculus, part.for_network()) for part in self.parts])

    def _columns(self, *arrays: Array) -> list[tuple[ExactCalculus, list[Array]]]:
        return [(part, [a[:, j : j + 1] for a in arrays]) for j, part in enumerate(self.parts)]

    def value(self, targets: Array, scores: Array) -> Array:
        return np.hstack([part.value(*own) for part, own in self._columns(targets, scores)])

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        found = (part.value_and_slope(*own) for part, own in self._columns(targets, scores))
        values, slopes = map(np.hstack, zip(*found))
        return values, slopes

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        columns = self._columns(targets, scores)
        widths = np.broadcast_to(smoothing, len(columns))[:, None]
        found = (part.envelope(t, s, width) for (part, (t, s)), width in zip(columns, widths))
        values, slopes = map(np.hstack, zip(*found))
        return values, slopes
