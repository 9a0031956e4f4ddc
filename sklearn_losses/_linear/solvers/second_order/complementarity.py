"""The terms of an objective as the interior-point method sees them.

A term is a maximum over its slopes u, subject to inequalities. Each inequality has a slack s and a
multiplier m, both positive, whose product the method drives to zero. A step is linear in the
change dz of the term's argument:

    du = shift + curvature * dz,        ds / s + dm / m = aim - 1,

where `aim` is what each product s * m should become, as a multiple of itself. Arguments have shape
(outputs, length); slacks and multipliers have (inequalities, outputs, length).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...._calculus.base import Curvature
from ...._typing import Array

FIRST_RANGE = 2.0  # of the slope, within which a ramp with no end starts


class Move(NamedTuple):
    """A step of one term. Slacks and multipliers change by these multiples of themselves."""

    slopes: Array
    slacks: Array
    multipliers: Array


class Term(ABC):
    """`weights` are those of the terms in the objective, along the length."""

    weights: Array
    slopes: Array
    slacks: Array
    multipliers: Array

    @abstractmethod
    def linearise(self, arguments: Array) -> Curvature:
        """Get ready for a step from these arguments. The result has shape (length, outputs)."""

    @abstractmethod
    def shift(self, aim: Array | None) -> Array:
        """du where dz is zero. An aim of None is zero."""

    @abstractmethod
    def move(self, shift: Array, changes: Array, aim: Array | None) -> Move: ...

    def total(self, products: Array) -> Array:
        """The weighted sum for each output."""
        return np.add.reduce(products @ self.weights)

    def _move(self, slopes: Array, aim: Array | None) -> Move:
        slacks = slopes / self.slacks
        return Move(slopes, slacks, (-1 if aim is None else aim - 1) - slacks)

    def advance(self, move: Move, steps: Array, keep: Array) -> Array:
        """By a step for each output, of shape (outputs, 1). A slack or multiplier that would fall
        below `keep` times itself stops there. Returns what the slopes missed, weighted."""
        changes = self._within_reach(wanted := steps * move.slopes, keep)
        self.slopes, self.slacks = self.slopes + changes, self.slacks + changes
        self.multipliers = self.multipliers * np.maximum(1 + steps * move.multipliers, keep)
        return np.abs(wanted - changes) @ self.weights

    @abstractmethod
    def _within_reach(self, changes: Array, keep: Array) -> Array:
        """These changes of the slopes, cut so that each slack keeps that share of itself."""


class RampTerm(Term):
    """max over low <= u <= high of  u * (z - position) - compliance * u^2 / 2.

    At its maximum, z - position - compliance * u + m[0] + m[1] = 0. The slacks are u - low and
    u - high: that of the upper end and its multiplier are kept negative, which saves signs.
    """

    def __init__(
        self,
        arguments: Array,
        position: Array | float,
        compliance: Array | float,
        low: Array | float,
        high: Array | float,
        weights: Array,
        product: Array,
    ) -> None:
        """Start where every s * m is `product`, with u as near an end as z pushes it. A wild
        target then begins at its end, and does not hold back the first steps."""
        self.position, self.compliance, self.weights = position, compliance, weights
        self.bends = bool(np.count_nonzero(compliance))
        bottom = np.where(low < -1e50, -FIRST_RANGE, low)
        top = np.where(high > 1e50, FIRST_RANGE, high)
        push = (arguments - position) * ((top - bottom) / (2 * product))
        near = (top - bottom) / (1 + np.abs(push) + np.sqrt(push * push + 1))
        above = np.where(push > 0, top - bottom - near, near)
        below = np.where(push > 0, near, top - bottom - near)
        self.slopes = np.where(push > 0, top - near, bottom + near)
        self.slacks = np.array([above + (bottom - low), (top - high) - below])
        self.multipliers = product / self.slacks

    def linearise(self, arguments: Array) -> Curvature:
        ratios = self.multipliers / self.slacks
        self.curvature = ratios[0] + ratios[1]
        self.excess = arguments - self.position
        if self.bends:
            self.curvature += self.compliance
            self.excess -= self.compliance * self.slopes
        np.reciprocal(self.curvature, out=self.curvature)
        return Curvature(self.curvature.T)

    def shift(self, aim: Array | None) -> Array:
        if aim is None:
            return self.curvature * self.excess
        pulls = aim * self.multipliers
        return self.curvature * (self.excess + pulls[0] + pulls[1])

    def move(self, shift: Array, changes: Array, aim: Array | None) -> Move:
        return self._move(shift + self.curvature * changes, aim)

    def _within_reach(self, changes: Array, keep: Array) -> Array:
        room = (keep - 1) * self.slacks
        return np.minimum(np.maximum(changes, room[0]), room[1])


class MaximumTerm(Term):
    """max(z + offsets) - t * z over each row's classes, whose slope is q - t for a distribution q.

    The slacks are q. Each multiplier is how far its class lies below the row's common level.
    """

    def __init__(
        self, arguments: Array, t: Array, offsets: Array, weights: Array, product: Array
    ) -> None:
        self.t, self.offsets, self.weights = t, offsets, weights
        pieces = arguments + offsets
        self.multipliers = (pieces.max(axis=0) - pieces + product)[None]
        self.slacks = 1 / (self.multipliers * (1 / self.multipliers[0]).sum(axis=0))
        self.slopes = self.slacks[0] - t

    def linearise(self, arguments: Array) -> Curvature:
        self.stiffness = self.slacks[0] / self.multipliers[0]
        self.stiffest = self.stiffness.argmax(axis=0), np.arange(len(self.weights))
        self.shares = self.stiffness / self.stiffness.sum(axis=0)
        self.pull = self._levelled(arguments + self.offsets)
        return Curvature.centred(self.stiffness.T)

    def _levelled(self, heights: Array) -> Array:
        """The springs' forces, once their common level has settled. Heights are measured from the
        stiffest class, whose force would otherwise be a difference of huge numbers."""
        return self._summing_to_zero(self.stiffness * (heights - heights[self.stiffest]))

    def _summing_to_zero(self, forces: Array) -> Array:
        return forces - self.shares * forces.sum(axis=0)

    def shift(self, aim: Array | None) -> Array:
        if aim is None:
            return self.pull
        return self.pull + self._summing_to_zero(aim[0] * self.slacks[0])

    def move(self, shift: Array, changes: Array, aim: Array | None) -> Move:
        return self._move(shift + self._levelled(changes), aim)

    def _within_reach(self, changes: Array, keep: Array) -> Array:
        (q,) = self.slacks
        changes = np.maximum(changes, (keep - 1) * q)
        total = changes.sum(axis=0)
        return changes - (q + changes) * (total / (1 + total))  # q sums to 1
