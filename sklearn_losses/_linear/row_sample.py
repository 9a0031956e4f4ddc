"""A weighted sample of a tall problem's rows, in memory, and sweeps over the rows that it leaves.

Each row is drawn independently, with a chance in proportion to its weight and its squared length.
Rows with a wild cell or a rare category are long, and a uniform sample would miss them. A row that
is drawn stands for 1 / chance rows (Horvitz and Thompson, 1952).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._data.matrix import as_matrix
from .._data.samples import Samples, Shards
from .._typing import Array
from .problem import Problem
from .sampling import certain_from
from .shard import LinearShard

# A round divides the objective's excess by about the sample's rows for each column.
ROWS_PER_COLUMN = 150
CHEAP_SHARE = 0.04  # of the rows: a few steps on so many cost less than a sweep that they may save
MOST_CELLS = 2**23  # of a sample, so 64 MB


def most_size(problem: Problem) -> int:
    (k, width), data = problem.shape, problem.data
    return int(min(data.shape[0] / 3, MOST_CELLS / (k + width * data.density)))


def first_size(problem: Problem) -> int:
    cheap = min(CHEAP_SHARE * problem.data.shape[0], most_size(problem) / 4)
    return max(ROWS_PER_COLUMN * problem.shape[1], int(cheap))


class RowSample(NamedTuple):
    samples: Samples  # with their own weights
    counts: Array  # 1 / chance

    @classmethod
    def drawn(cls, problem: Problem, shards: Shards[LinearShard], size: int) -> RowSample:
        """About `size` rows. After a sweep, those with more curvature have more chance."""
        parts, counts = zip(*shards.sum(_draw, size, problem.data.shape[0]))
        return cls(joined(list(parts)), np.concatenate(counts))

    @property
    def weighted(self) -> Samples:
        """To stand for all the rows."""
        return self.samples.reweighted(self.counts)


def joined(parts: list[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    blocks = [part.matrix.X for part in parts]
    sparse = any(part.matrix.sparse for part in parts)
    X = sp.vstack(list(map(sp.csr_array, blocks)), "csr") if sparse else np.concatenate(blocks)
    targets, weights, offsets = zip(*((each.targets, each.weights, each.offset) for each in parts))
    offset = None if offsets[0] is None else np.concatenate(offsets)
    return Samples(as_matrix(X), np.concatenate(targets), np.concatenate(weights), offset)


def _draw(shard: LinearShard, size: int, n_rows: int) -> list[tuple[Samples, Array]]:
    n, weights = shard.shape[0], shard.weights
    importance = shard.features.design.squared_lengths()
    importance += 1
    importance *= weights
    if shard.ignored is not None:
        importance[shard.ignored] = 0
    if len(shard.state.scores):
        # Half of the chance stays as it was: a row with no curvature now may have some later.
        curvature = shard.curvature(0.0).diagonal.sum(axis=1)
        importance *= curvature + (weights @ curvature / (weights.sum() or 1) or 1)
    # A partition's share follows its rows or its weight, so the total is at most twice `size`.
    share = size * max(n / n_rows, weights.sum())
    certain = certain_from(importance[None], np.ones(n), share).item()
    tickets = np.random.default_rng(size).random(n)
    tickets *= certain
    rows = np.flatnonzero(importance > tickets)
    shard.state.drawn = rows
    # The features may be those of a problem with other outputs or weights.
    own = Samples(shard.features.samples.matrix, shard.targets, weights, shard.offset)
    return [(own.take(rows), np.maximum(certain / importance[rows], 1))]


def sweep_others(shard: LinearShard, params: Array) -> tuple[Array, ...]:
    """The `OtherRows` that were not drawn, and every row's mean squared slope. Every row's score
    and slope are kept."""
    calculus, state, drawn = shard.calculus, shard.state, shard.state.drawn
    all_scores, all_slopes = np.empty(shard.shape, order="F"), np.empty(shard.shape, order="F")
    assert drawn is not None

    def visit(rows: slice, scores: Array) -> tuple[Array, Array]:
        all_scores[rows] = scores
        values, slopes = calculus.value_and_slope(shard.targets[rows], scores)
        all_slopes[rows], weights = slopes, shard.weights[rows].copy()
        sums = np.empty((4, slopes.shape[1]))
        sums[3] = weights.dot(slopes * slopes)
        weights[drawn[slice(*drawn.searchsorted([rows.start, rows.stop]))] - rows.start] = 0
        sums[0], sums[1] = weights.dot(values), weights.dot(calculus.counted(values))
        sums[2] = weights.dot(np.abs(slopes))
        return sums, slopes * weights[:, None]

    (losses, counted, sizes, squares), correlations = shard.sweep(params, visit)
    state.scores, state.slopes, state.duals = all_scores, all_slopes, all_slopes
    blocks = 1 if calculus.coupled else None
    return losses[:blocks], counted[:blocks], sizes, correlations, squares
