"""The terms of an objective as the interior-point method sees them.

A term is a maximum over its slopes u, subject to inequalities. Each inequality has a slack s > 0
and a multiplier m > 0, and at the optimum s * m = 0. A Newton step aims each product at a target:

    m * ds + s * dm = target - s * m,    or    ds / s + dm / m = ratio - 1,

with ratio = target / (s * m). Eliminating ds and dm leaves a step in the slopes that is linear in
the change dz of the term's argument, as for a smooth function:

    du = shift + curvature * dz.

Arguments have shape (outputs, length); slacks and multipliers (inequalities, outputs, length).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...._calculus.base import Curvature
from ...._typing import Array

FIRST_RANGE = 2.0  # of the slope, within which a ramp with no end starts


class Move(NamedTuple):
    """A step of one term: du, ds / s and dm / m."""

    slopes: Array
    slacks: Array
    multipliers: Array


class Term(ABC):
    """`weights` are those of the terms in the objective, along the length. A `ratio` of None stands
    for zero, which is the predictor's."""

    weights: Array
    slopes: Array
    slacks: Array
    multipliers: Array

    @abstractmethod
    def linearise(self, arguments: Array) -> Curvature:
        """Get ready for a step from these arguments. The result has shape (length, outputs)."""

    @abstractmethod
    def shift(self, ratio: Array | None) -> Array:
        """du where dz is zero."""

    @abstractmethod
    def _times_curvature(self, changes: Array) -> Array: ...

    @abstractmethod
    def _slack_changes(self, du: Array) -> Array: ...

    @abstractmethod
    def _cut(self, du: Array, least: Array) -> Array:
        """du, cut so that each slack keeps the share `least` of itself."""

    def total(self, products: Array) -> Array:
        """The weighted sum for each output."""
        return np.add.reduce(products @ self.weights)

    def move(self, shift: Array, changes: Array, ratio: Array | None) -> Move:
        """The step that goes with these changes of the arguments."""
        du = shift + self._times_curvature(changes)
        slacks = self._slack_changes(du) / self.slacks
        return Move(du, slacks, (-1 if ratio is None else ratio - 1) - slacks)

    def advance(self, move: Move, steps: Array, least: Array) -> Array:
        """By a step for each output, of shape (outputs, 1). A slack or multiplier that would fall
        below `least` times itself stops there. Returns what the slopes missed, weighted."""
        du = self._cut(wanted := steps * move.slopes, least)
        self.slopes = self.slopes + du
        self.slacks += self._slack_changes(du)
        self.multipliers *= np.maximum(1 + steps * move.multipliers, least)
        return np.abs(wanted - du) @ self.weights


class RampTerm(Term):
    """max over low <= u <= high of  u * (z - position) - compliance * u^2 / 2.

    The compliance is 1 over the term's second derivative, and 0 at a kink: the hinge of a positive
    row has position 1, compliance 0, low -1 and high 0.

    The slacks are u - low and high - u. At the maximum,

        z - position - compliance * u + m[0] - m[1] = 0,

    so 1 / curvature = compliance + m[0] / s[0] + m[1] / s[1].
    """

    def __init__(
        self,
        arguments: Array,
        position: Array | float,
        compliance: Array | float,
        low: Array | float,
        high: Array | float,
        weights: Array,
        mu: Array,
    ) -> None:
        """Start on the central path, where every s * m is mu: u solves the equation above, without
        the compliance. A wild target then begins at its end, and does not shorten the steps."""
        self.position, self.compliance, self.weights = position, compliance, weights
        self.curved = bool(np.count_nonzero(compliance))
        bottom = np.where(low < -1e50, -FIRST_RANGE, low)
        top = np.where(high > 1e50, FIRST_RANGE, high)
        z = (arguments - position) * ((top - bottom) / (2 * mu))
        nearer = (top - bottom) / (1 + np.abs(z) + np.sqrt(z * z + 1))  # the smaller slack
        above = np.where(z > 0, top - bottom - nearer, nearer)
        below = np.where(z > 0, nearer, top - bottom - nearer)
        self.slopes = np.where(z > 0, top - nearer, bottom + nearer)
        self.slacks = np.array([above + (bottom - low), below + (high - top)])
        self.multipliers = mu / self.slacks

    def linearise(self, arguments: Array) -> Curvature:
        quotients = self.multipliers / self.slacks
        self.curvature = quotients[0] + quotients[1]
        self.residual = arguments - self.position
        if self.curved:
            self.curvature += self.compliance
            self.residual -= self.compliance * self.slopes
        np.reciprocal(self.curvature, out=self.curvature)
        return Curvature(self.curvature.T)

    def shift(self, ratio: Array | None) -> Array:
        if ratio is None:
            return self.curvature * self.residual
        barrier_slopes = ratio * self.multipliers  # target / s
        return self.curvature * (self.residual + barrier_slopes[0] - barrier_slopes[1])

    def _times_curvature(self, changes: Array) -> Array:
        return self.curvature * changes

    def _slack_changes(self, du: Array) -> Array:
        changes = np.empty(self.slacks.shape)
        changes[0] = du
        np.negative(du, out=changes[1])
        return changes

    def _cut(self, du: Array, least: Array) -> Array:
        room = (1 - least) * self.slacks
        return np.minimum(np.maximum(du, -room[0]), room[1])


class MaximumTerm(Term):
    """max(z + offsets) - t * z over each row's classes, whose slope is q - t for a distribution q.

    The slacks are q. At the maximum, z + offsets + m is the same for all of a row's classes. As q
    sums to 1, the curvature is diag(d) - d d' / sum(d), with d = q / m.
    """

    def __init__(
        self, arguments: Array, t: Array, offsets: Array, weights: Array, mu: Array
    ) -> None:
        self.offsets, self.weights = offsets, weights
        pieces = arguments + offsets
        self.multipliers = (pieces.max(axis=0) - pieces + mu)[None]
        self.slacks = 1 / (self.multipliers * (1 / self.multipliers[0]).sum(axis=0))
        self.slopes = self.slacks[0] - t

    def linearise(self, arguments: Array) -> Curvature:
        self.d = self.slacks[0] / self.multipliers[0]
        self.largest = self.d.argmax(axis=0), np.arange(len(self.weights))
        self.shares = self.d / self.d.sum(axis=0)
        self.affine_shift = self._times_curvature(arguments + self.offsets)
        return Curvature.centred(self.d.T)

    def shift(self, ratio: Array | None) -> Array:
        if ratio is None:
            return self.affine_shift
        return self.affine_shift + self._summing_to_zero(ratio[0] * self.slacks[0])

    def _times_curvature(self, changes: Array) -> Array:
        """Adding one number to a row's changes has no effect. They are measured from the class with
        the largest d, whose result would otherwise be a difference of huge numbers."""
        return self._summing_to_zero(self.d * (changes - changes[self.largest]))

    def _summing_to_zero(self, du: Array) -> Array:
        return du - self.shares * du.sum(axis=0)

    def _slack_changes(self, du: Array) -> Array:
        return du

    def _cut(self, du: Array, least: Array) -> Array:
        (q,) = self.slacks
        du = np.maximum(du, (least - 1) * q)
        total = du.sum(axis=0)
        return du - (q + du) * (total / (1 + total))  # q sums to 1
