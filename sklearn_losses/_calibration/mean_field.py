"""Rough leverages x' inv(H) x of a linear classifier's rows, where H is too large to factor.

Calibration needs only their distribution. So the Hessian H is taken to be diagonal, in the
mean-field approximation of Opper and Winther (2000):

    H[j, j] = l2 + mean_square[j] * sum over rows of curvature / (1 + curvature * leverage).

A row's leverage is then its squared length under inv(H), which is scaled to average 1, times a
mean for each block of outputs.
"""

from __future__ import annotations

import numpy as np

from .._data.moments import Moments
from .._data.samples import Samples
from .._input.labels import ClassWeights
from .._linear.newton_system import TINY
from .._task.task import Task
from .._typing import Array
from .leverage import LinearFit
from .scored_rows import Scores, ScoreShard, positives

# Words come in clusters, so other rows settle a word's weight better than a diagonal H has it. This
# factor on their curvature makes up for that on newsgroup posts, short and long.
CLUSTERING = 1.2
RARE = 0.05  # in text, most columns have an entry in less than this share of the rows
LEVERAGE_TOL, MOST_ROUNDS = 0.02, 50


def set_rough_leverages(
    scores: Scores, task: Task, fit: LinearFit, factors: ClassWeights | None
) -> None:
    """Set the shards' `leverages` from their `curvature`."""
    n_blocks = 1 if task.calculus.coupled or task.ordered else task.n_outputs
    moments, l2 = task.columns.typical, fit.l2
    if factors and not factors.by_label:
        moments = task.data.total(_moments_without, factors, task.n_outputs)
    # A sparse column's mean is left in: it is what its few rows hold that counts.
    centre = moments.mean * (moments.mean**2 > moments.variance / 4)
    squares = moments.variance + (moments.mean - centre) ** 2
    free = (squares > 0) * ((fit.weights != 0).mean(axis=0) if fit.l1 else 1.0)
    others = squares  # the mean squares of the rows that stay in
    if l2 and (n_entries := _n_entries(moments, task.weight * moments.weight)) is not None:
        others = squares * (CLUSTERING * (1 - 1 / n_entries))
    # Columns whose mean squares are within a factor of 2 are taken together.
    bins = (exponents := np.frexp(squares)[1]) - exponents.min()
    bin_squares = np.bincount(bins, free * squares)
    bin_others = np.bincount(bins, free * squares * others) / (bin_squares + TINY)

    def fixed_point(means: Array) -> tuple[Array, Array]:
        """Each block's mean leverage, and the sum over the rows in its H."""
        for _ in range(MOST_ROUNDS):
            totals = scores.sum(_total_curvature, means)
            diagonals = totals[:, None] * bin_others + (l2 + TINY)
            before, means = means, (bin_squares / diagonals).sum(axis=1)
            if (np.abs(means - before) <= LEVERAGE_TOL * means).all():
                break
        return means, totals

    # First as if all rows were equally long, and then with their lengths under that H.
    means, totals = fixed_point(np.zeros(n_blocks))
    median = np.argsort(means)[n_blocks // 2]
    inverse = free / (others * totals[median] + (l2 + TINY))
    scores.sum(_set_lengths, centre, np.sqrt(inverse / (squares @ inverse + TINY)))
    scores.sum(_set_leverages, fixed_point(means)[0])


def _total_curvature(shard: ScoreShard, means: Array) -> Array:
    state = shard.state
    curvature = state.curvature * state.lengths if state.lengths.size else state.curvature
    terms = curvature / (1 + curvature * means[:, None])
    return np.vecdot(terms, state.copies).reshape(len(means), -1).mean(axis=1)


def _set_lengths(shard: ScoreShard, centre: Array, factor: Array) -> int:
    samples = shard.samples
    lengths = samples.matrix.squared_norms(centre, factor) if samples.shape[0] else 0.0
    shard.state.lengths = np.where(samples.weights > 0, lengths, 0.0)
    return 0


def _set_leverages(shard: ScoreShard, means: Array) -> int:
    state = shard.state
    state.leverages = tuple(np.broadcast_to(means[:, None] * state.lengths, state.curvature.shape))
    return 0


def _moments_without(samples: Samples, factors: ClassWeights, n_outputs: int) -> Moments:
    """A heavy row adds little more to H than a light one, once it is fitted. So the columns'
    moments are taken without the class weights."""
    if not samples.weight():
        return Moments(0.0, *np.zeros((2, samples.shape[1])))
    divisors = factors.of(positives(samples.targets, n_outputs))
    return samples.matrix.moments(samples.weights / (divisors + TINY))


def _n_entries(moments: Moments, n_rows: float) -> Array | None:
    """About how many rows have an entry in each column, if X is like text: mostly zero, and never
    negative. A column with m equal entries has mean^2 / mean square = m / n_rows."""
    squares = moments.variance + moments.mean**2
    shares = np.divide(moments.mean**2, squares, out=np.ones_like(squares), where=squares > 0)
    rare = np.count_nonzero(shares < RARE) > np.count_nonzero(squares) / 2
    return np.maximum(n_rows * shares, 1) if rare and moments.mean.min() >= 0 else None
