"""One partition's share of the errors: everything whose length is its number of rows.

As in `_linear/shard.py`, what a method returns adds up over the partitions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._calculus.base import Curvature, ExactCalculus
from .._data.matrix import row_blocks
from .._data.samples import Dataset, LocalShard, Samples, Shards, ShardState
from .._linear.design import GRAM_CELLS
from .._linear.inverse_hessian import Block, gains, row_hessians, whitened
from .._linear.model import LinearModel
from .._linear.shard import Features, HessianRequest, LinearShard, RowState
from .._threads import blas_threads_for
from .._typing import Array

# A row whose leverage is within 1 / MOST_GAIN of 1 is fitted whatever its target, so its slope says
# nothing of the noise.
MOST_GAIN = 1e4


class Observations(NamedTuple):
    """What counts as one independent observation."""

    copies: Array | None = None  # how many each row stands for; None for one
    groups: Array | None = None  # each row's cluster, numbered from 0


class Terms(NamedTuple):
    """Of some observations with k scores each. The last two hold the rows' weights."""

    cells: Array  # (rows, k, side), in coordinates in which the Hessian is the identity
    curvature: Array  # (rows, k, k)
    slopes: Array  # (rows, k)


class BlockRows(LinearShard):
    """The rows, for some outputs that the loss does not couple to the others."""

    def __init__(
        self,
        calculus: ExactCalculus,
        n_outputs: int,
        model: LinearModel,
        select: Callable[[Samples], Samples],
        features: Features,
        observations: Observations,
    ) -> None:
        super().__init__(calculus, n_outputs, model, features, select(features.samples))
        self.groups, self.observed_shape = observations.groups, self.shape
        self.copies = (self.weights > 0) * (
            1.0 if observations.copies is None else observations.copies
        )

    def slopes_at(self, scores: Array, rows: slice = slice(None)) -> Array:
        return self.calculus.value_and_slope(self.targets[rows], scores)[1]

    def slopes_beside(self, distance: float, rows: slice = slice(None)) -> tuple[Array, Array]:
        """The slopes with each score in turn lowered, and raised: (rows, moved score, slope)."""
        scores, moves = self.state.scores[rows], distance * np.eye(self.shape[1])
        below, above = (
            np.stack([self.slopes_at(scores + side * move, rows) for move in moves], axis=1)
            for side in (-1, 1)
        )
        return below, above

    def row_hessians(self, rows: slice, window: float | None) -> Array:
        """Each row's Hessian in its scores: the calculus's own, or else the change in slope from
        `window` below the scores to `window` above. Of shape (rows, k, k)."""
        if window is None:
            assert self.state.curvature is not None
            diagonal, coupling = self.state.curvature
            own = Curvature(diagonal[rows], None if coupling is None else coupling[rows])
            return row_hessians(own, (len(own.diagonal), 1, self.shape[1]))[:, 0]
        below, above = self.slopes_beside(window, rows)
        hessians = (above - below) / (2 * window)
        hessians = (hessians + hessians.mT) / 2
        if self.calculus.shift_invariant:  # as it is exactly, whatever the differences say
            hessians -= hessians.mean(axis=1, keepdims=True)
            hessians -= hessians.mean(axis=2, keepdims=True)
        return hessians

    def hessian(self, columns: Array, window: float | None) -> Array:
        design, k = self.features.design, self.shape[1]
        chosen = None if len(columns) == design.width else columns
        if window is None:
            return self.hessians(HessianRequest(self.calculus.coupled, chosen))[0]
        total = np.zeros((k, k, len(columns), len(columns)))
        for rows in row_blocks(self.shape[0], k * len(columns), GRAM_CELLS, least=256):
            own = self.row_hessians(rows, window) * self.weights[rows, None, None]
            bent = np.flatnonzero(own.any(axis=(1, 2)))
            cells = design.cells(rows.start + bent, chosen)
            for j in range(k):
                total[j] += (own[bent, j].T[:, None] * cells) @ cells.T
        return total.swapaxes(1, 2).reshape(k * len(columns), -1)

    def n_observations(self) -> float:
        return self.copies[: self.observed_shape[0]].sum()

    def terms(self, rows: slice, inverse: Block, window: float | None) -> Terms:
        weights = self.weights[rows, None]
        return Terms(
            whitened(self.features.design, inverse, rows),
            self.row_hessians(rows, window) * weights[:, :, None],
            self.state.slopes[rows] * weights,
        )

    def influences(self, rows: slice, inverse: Block, window: float | None) -> tuple[Array, Array]:
        """How far each row moves the weights, in coordinates in which the Hessian is the identity;
        and the part of that identity which comes from rows with a leverage of 1.

        Without an observation, the slope s that it leaves is s / (1 - leverage), as in
        `_linear/leave_one_out.py`. Clusters take s as it is.
        """
        cells, curvature, slopes = self.terms(rows, inverse, window)
        copies = self.copies[rows][: len(cells)]
        forms = np.vecdot(cells[:, :, None], cells[:, None])
        gain = gains(curvature @ forms / np.maximum(copies, 1)[:, None, None])
        alone = ~(np.abs(gain).max(axis=(1, 2)) < MOST_GAIN)
        own, side = cells[alone], cells.shape[2]
        lone = own.reshape(-1, side).T @ (curvature[alone] @ own).reshape(-1, side)
        if self.groups is None:
            slopes = np.matvec(gain, slopes) / np.sqrt(copies + (copies == 0))[:, None]
        slopes = np.where(alone[:, None], 0, slopes)
        cells *= slopes[:, :, None]
        return cells[:, 0] if cells.shape[1] == 1 else cells.sum(axis=1), lone


@dataclass
class BlockStates(ShardState):
    states: list[RowState]

    def __sizeof__(self) -> int:
        return sum(state.__sizeof__() for state in self.states)


class Rows:
    """A `BlockRows` for each block of outputs. They share the design."""

    def __init__(
        self,
        model: LinearModel,
        makers: Sequence[Any],
        samples: Samples,
        observations: Observations,
    ) -> None:
        features = Features(samples, model)
        self.blocks: list[BlockRows] = [make(features, observations) for make in makers]
        self.groups = observations.groups

    @property
    def state(self) -> BlockStates:
        return BlockStates([block.state for block in self.blocks])

    @state.setter
    def state(self, kept: BlockStates) -> None:
        for block, state in zip(self.blocks, kept.states):
            block.state = copy(state)

    def on_block(self, index: int, function: Callable[..., Any], *args: Any) -> Any:
        return function(self.blocks[index], *args)

    def meat(
        self, inverses: dict[int, tuple[Block, float | None]], n_groups: int
    ) -> tuple[Array, tuple[Array, ...]]:
        """For these blocks side by side: the sum of v v' over the rows' influences v, or with
        groups each group's sum of v. And each block's part from rows with a leverage of 1."""
        sides = [len(inverse.root) for inverse, _ in inverses.values()]
        total = np.zeros((n_groups or sum(sides), sum(sides)))
        lone = [np.zeros((side, side)) for side in sides]
        n_rows, k = self.blocks[0].observed_shape
        for rows in row_blocks(n_rows, k * sum(sides), GRAM_CELLS // 2, least=256):
            with blas_threads_for(min(n_rows, rows.stop - rows.start) * k * sum(sides) ** 2):
                parts, alone = zip(
                    *(self.blocks[j].influences(rows, *inverses[j]) for j in inverses)
                )
                for own, more in zip(lone, alone):
                    own += more
                influences = parts[0] if len(parts) == 1 else np.hstack(parts)
                if self.groups is None:
                    total += influences.T @ influences
                    continue
            present, places = np.unique(self.groups[rows], return_inverse=True)
            members = sp.csr_array((np.ones(len(places)), (places, np.arange(len(places)))))
            total[present] += members @ influences
        return total, tuple(lone)


def attach(
    data: Dataset, observations: Observations, make: Callable[[Samples, Observations], Rows]
) -> Shards[Rows]:
    """Keep `make(samples, their observations)` beside each partition."""
    if isinstance(data, Samples):
        return LocalShard(make(data, observations))
    import dask

    from .._data.partitions import Partitions, each, kept

    assert isinstance(data, Partitions)
    edges = np.cumsum([0, *data.lengths])
    cuts = [
        dask.delayed(
            Observations(*(a if a is None else a[start:stop] for a in observations)), traverse=False
        )
        for start, stop in pairwise(edges)
    ]
    labels = kept(each(_with_observations, data.labels, cuts))
    return replace(data, labels=labels).attach(partial(_from_labels, make))


def _with_observations(labels: tuple[Any, ...], observations: Observations) -> tuple[Any, ...]:
    """A partition's observations travel beside its targets."""
    X, targets, *others = labels
    return X, (targets, observations), *others


def _from_labels(make: Callable[[Samples, Observations], Rows], samples: Samples) -> Rows:
    targets, observations = samples.targets
    return make(replace(samples, targets=targets), Observations(*observations))
