"""One partition's share of a linear problem: everything whose length is its number of rows.

What a method returns is small, and adds up over the partitions. Methods replace the arrays of the
state and never write into them, so a cluster can run a task again from the state before it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .._arrays import all_true
from .._calculus.base import Curvature, ExactCalculus
from .._data.samples import Samples, ShardState
from .._typing import Array
from .constants import held_parameters, without_held
from .design import ALL, Design, Rows, Visit, class_pairs_work, gram_work, score_blocks
from .designs import make_design
from .model import LinearModel
from .sampling import RowSampler

UNSEEN = 0.01  # of the mean curvature, for a sparse column whose rows happen to have none just now


@dataclass
class Features:
    """What is derived from a partition's X and weights, for all the outputs to share."""

    samples: Samples
    model: LinearModel

    @cached_property
    def design(self) -> Design:
        return make_design(self.samples.matrix, self.model.scaler, self.model.constant)

    @cached_property
    def sampler(self) -> RowSampler:
        return RowSampler.of(self.design, self.samples.weights)


@dataclass
class RowState(ShardState):
    """Arrays of shape (rows, outputs). Slopes and curvature are each row's own, without weights."""

    scores: Array
    slopes: Array  # at the scores or, during a line search, at the last probe
    changes: Array | None = None  # of the scores, along the line that is being searched
    probed: Array | None = None  # the scores at the last probe along that line
    smoothing: Array | None = None  # of the augmented Lagrangian, for each block
    multipliers: Array | None = None
    curvature: Curvature | None = None  # as it counted in the last Hessian
    duals: Array = field(default_factory=lambda: np.zeros(0))  # the certificate's slopes
    groups: Array = field(default_factory=lambda: np.zeros(0))  # of rows, by which it balances
    sampler: RowSampler | None = None
    drawn: Array | None = None  # the rows that a solver has taken away, as a sample
    pieces: Array | None = None  # for working rows, as are the `keys`
    keys: dict[int, int] = field(default_factory=dict)


class HessianRequest(NamedTuple):
    joint: bool  # one matrix for all the outputs, or else one for each
    columns: Array | None = None  # None for all
    sample_size: int | None = None  # over all partitions; None for every row
    damping: Array | float = 0.0
    negligible: float = 0.0  # rows with less curvature than this may be left out


class LinearShard:
    def __init__(
        self,
        calculus: ExactCalculus,
        n_outputs: int,
        model: LinearModel,
        features: Features | None,
        samples: Samples,
    ) -> None:
        self.calculus, self.features = calculus, features or Features(samples, model)
        self.targets, self.weights, self.offset = samples.targets, samples.weights, samples.offset
        self.shape = len(self.weights), n_outputs
        self.blocks = score_blocks(*self.shape)
        self.ignored = None if all_true(self.weights > 0) else np.flatnonzero(self.weights == 0)
        self.state = RowState(nothing := np.empty((0, n_outputs)), nothing)

    def forward(self, params: Array) -> Array:
        if not np.count_nonzero(params):
            return np.zeros(self.shape, order="F")
        scores = self.features.design.forward(params)
        if self.ignored is not None:
            scores[self.ignored] = 0  # whatever those rows hold, it must not overflow
        return scores

    def scores(self, params: Array) -> Array:
        """With the offset, which `forward` leaves out, as a change in the scores has none."""
        return self.forward(params) if self.offset is None else self.forward(params) + self.offset

    def backward(self, slopes: Array) -> Array:
        gradient = self.features.design.backward(slopes * self.weights[:, None])
        if self.calculus.n_constants:
            gradient[held_parameters(self.calculus, *gradient.shape)] = 0
        return gradient

    def sweep(self, params: Array, visit: Visit) -> tuple[Array, Array]:
        """`Design.sweep`, on the whole `scores`."""

        def visit_whole(rows: slice, scores: Array) -> tuple[Array, Array]:
            if self.ignored is not None:
                scores[self.weights[rows] == 0] = 0
            return visit(rows, scores if self.offset is None else scores + self.offset[rows])

        return self.features.design.sweep(params, visit_whole)

    def total(self, terms: Callable[[slice], Array]) -> Array:
        """The weighted sum over the rows of `terms(rows)`."""
        if len(self.blocks) == 1:
            return self.weights.dot(terms(ALL))
        return np.add.reduce([self.weights[rows] @ terms(rows) for rows in self.blocks])

    def joined(self, part: Callable[[slice], Array]) -> Array:
        """The array whose rows are `part(rows)`."""
        if len(self.blocks) == 1:
            return part(ALL)
        whole = np.empty(self.shape, order="F")
        for rows in self.blocks:
            whole[rows] = part(rows)
        return whole

    # The loss and its gradient. Scores are linear along a line, so a search needs no pass over X.

    def loss_at(self, params: Array | None = None) -> Array:
        """Each block's loss with no smoothing: at `params`, or else at the kept scores."""
        scores = self.state.scores if params is None else self.scores(params)
        return self.total(lambda rows: self.calculus.value(self.targets[rows], scores[rows]))

    def _smoothed(self, rows: slice, scores: Array) -> tuple[Array, Array]:
        state, targets = self.state, self.targets[rows]
        if state.smoothing is None:
            return self.calculus.value_and_slope(targets, scores)
        multipliers = None if state.multipliers is None else state.multipliers[rows]
        return self.calculus.augmented(targets, scores, state.smoothing, multipliers)

    def _take_slopes_at(self, scores: Array) -> Array:
        """Keep the slopes at these scores, and return each block's loss."""
        if len(self.blocks) == 1:
            values, self.state.slopes = self._smoothed(ALL, scores)
            return self.weights.dot(values)
        self.state.slopes = slopes = np.empty(self.shape, order="F")

        def values_of(rows: slice) -> Array:
            values, slopes[rows] = self._smoothed(rows, scores[rows])
            return values

        return self.total(values_of)

    def evaluate(self, params: Array | None) -> tuple[Array, Array]:
        """Each block's loss, and the gradient: at `params`, or again at the kept scores."""
        if params is not None:
            self.state.scores = self.scores(params)
        return self._take_slopes_at(self.state.scores), self.backward(self.state.slopes)

    def probe(self, steps: Array, direction: Array | None = None) -> tuple[Array, Array]:
        """Each block's loss and its derivative, `steps` along a new direction or the last one."""
        state = self.state
        if direction is not None:
            state.changes = self.forward(direction)
        state.probed = None  # to free its memory first
        changes = state.changes
        assert changes is not None
        probed = steps * changes
        probed += state.scores
        state.probed, losses = probed, self._take_slopes_at(probed)
        rates = self.total(lambda rows: state.slopes[rows] * changes[rows])
        return losses, self.calculus.by_block(rates)

    def advance(self) -> Array:
        """Move to the last probe, and return the gradient there."""
        state = self.state
        assert state.probed is not None
        state.scores, state.probed, state.changes = state.probed, None, None
        return self.backward(state.slopes)

    # The augmented Lagrangian.

    def smooth(self, smoothing: Array, take_slopes: bool) -> int:
        """Change the smoothing. The multipliers become the present slopes, or else zero."""
        self.state.smoothing = smoothing
        self.state.multipliers = self.state.slopes if take_slopes else None
        return 0

    def multiplier_gain(self) -> Array:
        """What taking the present slopes as multipliers would add to each block's value."""
        state = self.state
        moves = state.slopes if state.multipliers is None else state.slopes - state.multipliers
        return self.calculus.by_block(self.weights @ (moves * moves)) * state.smoothing / 2

    # Second derivatives.

    def _curvature(self, rows: Rows, damping: Array | float) -> Curvature:
        state, targets, scores = self.state, self.targets[rows], self.state.scores[rows]
        if state.smoothing is None:
            return self.calculus.curvature(targets, scores, damping)
        if state.multipliers is not None:
            scores = scores + state.smoothing * state.multipliers[rows]
        return self.calculus.envelope_curvature(targets, scores, state.smoothing, damping)

    def curvature(self, damping: Array | float) -> Curvature:
        if self.calculus.coupled:
            return self._curvature(ALL, damping)
        return Curvature(self.joined(lambda rows: self._curvature(rows, damping).diagonal))

    def distinct_rows(self) -> int:
        self.state.sampler = self.state.sampler or self.features.sampler
        return self.state.sampler.n_distinct

    def hessians(self, request: HessianRequest, curvature: Curvature | None = None) -> Array:
        """Of the loss at the kept scores, or of one with this `curvature`: (count, side, side)."""
        curvature = curvature or self.curvature(request.damping)
        design, joint = self.features.design, request.joint and curvature.coupling is not None
        if not joint:
            curvature = Curvature(curvature.diagonal)
        if request.negligible:
            counts = curvature.diagonal > request.negligible
            if self.calculus.goes_flat:  # a row that has a slope is heading for the bend
                counts |= self.state.slopes != 0
            curvature = Curvature(curvature.diagonal * counts)
        if request.sample_size is not None:
            curvature = curvature.scaled(self._counts(curvature, request.sample_size, joint))
        self.state.curvature = curvature
        weighted = curvature.scaled(self.weights[:, None])
        if request.joint:
            hessians = self._joint_hessian(weighted, request)[None]
        else:
            hessians = design.grams(weighted.diagonal, request.columns)
        if self.calculus.n_constants:
            return without_held(self.calculus, hessians, self.shape[1])
        return hessians

    def _joint_hessian(self, weighted: Curvature, request: HessianRequest) -> Array:
        """Block (j, j) is X' diag(diagonal[j]) X. Block (j, m) is -X' diag(v[j] * v[m]) X, where v
        is the coupling."""
        design, columns, k = self.features.design, request.columns, self.shape[1]
        if (coupling := weighted.coupling) is None:
            return block_diag(*design.grams(weighted.diagonal, columns))
        side, own = design.width if columns is None else len(columns), np.arange(k)
        if self.calculus.shift_invariant and class_pairs_work(k, side) <= gram_work(k * side):
            blocks = np.zeros((k, side, k, side))
            for j in range(k - 1):
                grams = -design.grams(coupling[:, j + 1 :] * coupling[:, j, None], columns)
                blocks[j + 1 :, :, j], blocks[j, :, j + 1 :] = grams, grams.swapaxes(0, 1)
            # Raising all the scores alike changes no slope, so each row of blocks sums to zero.
            blocks[own, :, own] = -blocks.sum(axis=2)
        else:
            rows = np.flatnonzero(weighted.diagonal.any(axis=1)) if request.sample_size else ALL
            blocks = -design.gram(rows, coupling[rows], columns).reshape(k, side, k, side)
            blocks[own, :, own] = design.grams(weighted.diagonal, columns)
        return blocks.reshape(k * side, -1)

    def _counts(self, curvature: Curvature, sample_size: int, joint: bool) -> Array:
        share = max(int(sample_size * self.weights.sum() + 0.5), sample_size // 16)
        if self.distinct_rows() <= share:
            return np.ones((1, 1))
        assert self.state.sampler is not None
        sizes = self.calculus.by_block(curvature.diagonal) if joint else curvature.diagonal
        return self.state.sampler.counts(sizes, share)

    def diagonals(self, damping: Array | float, mean_squares: Array) -> Array:
        """The Hessian's diagonal. A dense column meets every row, so it has the mean curvature."""
        design, weighted = self.features.design, self.curvature(damping).diagonal
        weighted = weighted * self.weights[:, None]
        mean = weighted.sum(axis=0)[:, None]
        if design.matrix.sparse:
            return design.diagonals(weighted) + UNSEEN * mean * np.minimum(mean_squares, 1)
        return mean * mean_squares
