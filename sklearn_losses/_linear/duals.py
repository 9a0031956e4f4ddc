"""The dual variables: a slope u_i for each row, kept beside the rows, and made feasible.

They are feasible if each lies in the range of its loss's slopes and, under an intercept, which has
no penalty, their weighted sum is zero. Shrinking a slope keeps it in range, since a loss with a
lower bound has a tangent of slope zero. So the sum is made zero by shrinking groups of rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._arrays import all_true, clip
from .._data.samples import Shards
from .._typing import Array
from .problem import EPSILON, Problem
from .shard import LinearShard

# A sum is taken to be exact to this share of the sum of its terms' sizes. The gap is then that of
# an X which differs from the given one in the last digit or two.
ROUNDING = 16 * EPSILON


class OtherRows(NamedTuple):
    """Weighted sums over rows that keep their own slopes u at the parameters being judged. Each
    touches its tangent there, so they add nothing to the gap."""

    losses: Array
    counted: Array  # the part of them that `tol` refers to
    sizes: Array  # of |u|
    correlations: Array  # X' u


@dataclass(frozen=True)
class Duals:
    """The slopes that the shards hold as `state.duals`, each group of rows times its `balance`.

    Shards hold one set at a time, so `suggested` and `corrected` replace any earlier one. If they
    hold only a sample of the problem's rows, the `others` complete it. Those cannot be shrunk.
    """

    problem: Problem
    shards: Shards[LinearShard]
    balance: Array | None = None
    others: OtherRows | None = None
    # Corrections and balancing hardly change the slopes' sizes, so all use the first `magnitudes`.
    origin: Duals | None = None

    @classmethod
    def suggested(
        cls,
        problem: Problem,
        shards: Shards[LinearShard],
        step: Array | None = None,
        others: OtherRows | None = None,
    ) -> Duals:
        """The solver's `state.slopes`, corrected by a step if there is one, moved into range."""
        shards.sum(_take_slopes, step)
        return cls(problem, shards, others=others)

    @classmethod
    def zero(cls, problem: Problem, shards: Shards[LinearShard]) -> Duals:
        """Slopes of zero, moved into range."""
        shards.sum(_take_zeros)
        return cls(problem, shards)

    def corrected(self, step: Array) -> Duals:
        """u + curvature * (X @ step), moved into range."""
        self.shards.sum(_correct, step)
        return self._with(None)

    def _with(self, balance: Array | None) -> Duals:
        return replace(self, balance=balance, origin=self.origin or self)

    @cached_property
    def correlations(self) -> Array:
        """X' (weights * u), of the shape of the parameters."""
        own = self.shards.sum(_correlations, self.balance)
        return own if self.others is None else own + self.others.correlations

    @cached_property
    def sizes(self) -> Array:
        """The weighted sum of |u|, for each output."""
        own = self.shards.sum(_sizes)
        return own if self.others is None else own + self.others.sizes

    @cached_property
    def magnitudes(self) -> Array:
        """|X|' (weights * |u|)."""
        return self.shards.sum(_magnitudes)

    @cached_property
    def rounding_errors(self) -> Array:
        """How far off each correlation may be, from the sum and the last digit of each cell."""
        scaler, first, total = self.problem.model.scaler, self.origin or self, self.sizes
        magnitudes = first.magnitudes * np.minimum(total / (first.sizes + 1e-300), 1)[:, None]
        offsets = np.append(np.abs(scaler.centre * scaler.factor), 0)
        spreads = self.problem.by_block(total)[:, None]  # the same, with cells one scale from zero
        return ROUNDING * (magnitudes + spreads) + EPSILON * total[:, None] * offsets

    @cached_property
    def sum_to_zero(self) -> bool:
        """Or need not, as there is no intercept."""
        problem = self.problem
        if not problem.model.constant or (self.balance is not None and self.others is None):
            return True
        sizes = problem.by_block(self.sizes) * (problem.n_blocks / problem.n_outputs)
        sums = self.correlations[:, -1] / problem.model.constant
        return all_true(np.abs(sums) <= ROUNDING * sizes)

    @cached_property
    def feasible(self) -> Duals:
        """These slopes if they sum to zero already, or else `balanced` ones."""
        return self if self.balance is not None or self.sum_to_zero else self.balanced()

    def balanced(self) -> Duals:
        """Shrunk until each output's slopes sum to zero, if there is an intercept."""
        constant, others = self.problem.model.constant, self.others
        if not constant:
            return self
        sums = self.shards.sum(_group_sums)
        if self.problem.calculus.coupled:
            # If each row's slopes sum to zero, the last class is balanced once the others are. Its
            # own equation would differ from theirs by rounding, so only zeros would solve them all.
            sums = sums[:, :-1] if self.problem.calculus.shift_invariant else sums
            return self if others else self._with(_shares_of_classes(sums))
        fixed = others.correlations[:, -1] / constant if others else 0.0
        return self._with(_shares_of_signs(sums, fixed))


# `sums` have a row for each group and a column for each output.


def _shares_of_signs(sums: Array, fixed: Array | float) -> Array:
    """The group with the larger sum shrinks to match the other, and a sum that is `fixed`."""
    negative, positive = sizes = np.abs(sums)
    matched = np.array([positive + fixed, negative - fixed])
    return np.maximum(np.minimum(matched, sizes), 0) / (sizes + 1e-300)


def _shares_of_classes(sums: Array) -> Array:
    """The shares nearest to 1 for which shares @ sums = 0, or zeros if there are none."""
    sizes, errors = np.abs(sums).sum(axis=0), sums.sum(axis=0)
    if not np.isfinite(sizes).all():
        return np.zeros(len(sums))
    if (np.abs(errors) <= ROUNDING * sizes.max()).all():
        return np.ones(len(sums))
    shares = np.maximum(1 - np.linalg.lstsq(sums.T, errors, rcond=1e-13)[0], 0)
    balanced = (np.abs(shares @ sums) <= ROUNDING * len(sums) * sizes.max()).all()
    return shares / max(shares.max(), 1) * balanced


# What follows runs beside each partition.


def duals_of(shard: LinearShard, balance: Array | None, rows: slice) -> Array:
    """The slopes of these rows."""
    duals = shard.state.duals[rows]
    if balance is None:
        return duals
    if shard.calculus.coupled:
        return duals * balance.take(shard.state.groups[rows])[:, None]
    return balance[0] * clip(duals, high=0) + balance[1] * clip(duals, low=0)


def _keep_in_range(shard: LinearShard, slopes: Array, step: Array | None) -> int:
    if step is not None:
        assert shard.state.curvature is not None
        if shard.calculus.shift_invariant:  # what all the classes share would only add rounding
            step = step - step.mean(axis=0)
        changes = shard.state.curvature.times(shard.forward(step))
        slopes = np.add(changes, slopes, out=changes)
    nearest = shard.calculus.nearest_slopes
    shard.state.duals = shard.joined(lambda rows: nearest(shard.targets[rows], slopes[rows]))
    return 0


def _take_slopes(shard: LinearShard, step: Array | None) -> int:
    return _keep_in_range(shard, shard.state.slopes, step)


def _take_zeros(shard: LinearShard) -> int:
    return _keep_in_range(shard, np.zeros(shard.shape, order="F"), None)


def _correct(shard: LinearShard, step: Array) -> int:
    return _keep_in_range(shard, shard.state.duals, step)


def _group_sums(shard: LinearShard) -> Array:
    """The weighted slopes of each group: the negative ones and the positive ones or, where outputs
    are coupled, for each class the rows whose most negative slope is that class's."""
    duals = shard.state.duals
    if not shard.calculus.coupled:
        return np.array([shard.weights @ clip(duals, high=0), shard.weights @ clip(duals, low=0)])
    # Slopes that need not sum to zero in a row have more to balance, and so get twice the groups.
    signed = duals if shard.calculus.shift_invariant else np.hstack([duals, -duals])
    shard.state.groups, k = signed.argmin(axis=1), signed.shape[1]
    return np.array([np.bincount(shard.state.groups, own * shard.weights, k) for own in duals.T]).T


def _correlations(shard: LinearShard, balance: Array | None) -> Array:
    if balance is None:
        return shard.backward(shard.state.duals)
    return shard.backward(shard.joined(lambda rows: duals_of(shard, balance, rows)))


def _sizes(shard: LinearShard) -> Array:
    return shard.total(lambda rows: np.abs(shard.state.duals[rows]))


def _magnitudes(shard: LinearShard) -> Array:
    return shard.features.design.magnitudes(np.abs(shard.state.duals) * shard.weights[:, None])
