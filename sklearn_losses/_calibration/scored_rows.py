"""A classifier's scores for all its training rows, kept beside each partition.

Calibration asks only for weighted sums over them. So it depends neither on the order of the rows
nor on how they are partitioned, and no row leaves a cluster's workers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._data.matrix import row_blocks
from .._data.samples import Dataset, Samples, Shards, ShardState
from .._input.labels import ClassWeights
from .._task.predictor import Predictor
from .._typing import Array

BLOCK_SCORES = 2**15  # sums are taken over this many scores at a time, to bound their memory

Sums = tuple[Array, ...]


class ScoredRows(NamedTuple):
    """Each array runs along the rows on its last axis."""

    scores: Array  # (outputs, rows)
    positive: Array  # likewise: 1 where the row has the output's class or label, else 0
    weights: Array  # (rows,), or (outputs, rows) where each label weighs the rows in its own way

    def total(self, terms: Array) -> Array:
        """For each output, the weighted sum of these terms over the rows."""
        return np.vecdot(terms, self.weights)


def _empty() -> Array:
    return np.zeros((0, 0))


@dataclass
class ScoreState(ShardState):
    rows: ScoredRows = field(default_factory=lambda: ScoredRows(_empty(), _empty(), _empty()))
    # What `unseen_scores.py` finds on its way. A row of sample weight k stands for k copies.
    copies: Array = field(default_factory=_empty)
    left_out: Array = field(default_factory=_empty)  # the weight of one copy
    curvature: Array = field(default_factory=_empty)  # of one copy's loss, with its weight
    slopes: tuple[Array, ...] = ()  # with each score a little better, and a little worse
    lengths: Array = field(default_factory=_empty)  # as in `mean_field.py`
    leverages: tuple[Array, ...] = ()  # for each output


class ScoreShard:
    def __init__(self, samples: Samples) -> None:
        self.samples, self.state = samples, ScoreState()


Scores = Shards[ScoreShard]


def scored(data: Dataset, predictor: Predictor, factors: ClassWeights | None = None) -> Scores:
    """The data's weights already hold the class weights, unless those are `factors` by label."""
    scores = data.attach(ScoreShard)
    scores.sum(_score, predictor, factors)
    return scores


def _score(shard: ScoreShard, predictor: Predictor, factors: ClassWeights | None) -> int:
    samples, n_outputs = shard.samples, len(predictor.layers[-1][1])
    scores, weights = np.zeros((n_outputs, 0)), samples.weights
    if len(weights):
        scores = predictor.scores(samples.matrix.X).astype(float, copy=False)
        scores = samples.plus_offset(scores).T
    if not weights.all():  # whatever those rows hold, it must not overflow
        scores = np.where(weights > 0, scores, 0.0)
    positive = positives(samples.targets, n_outputs)
    if factors and factors.by_label:
        weights = weights * factors.of(positive)
    shard.state.rows = ScoredRows(scores, positive, weights)
    return 0


def positives(targets: Array, n_outputs: int) -> Array:
    """`ScoredRows.positive`, from class indices, signs or distributions."""
    if targets.ndim == 1:
        return 1.0 * (np.arange(n_outputs)[:, None] == targets)
    return np.maximum(targets.T, 0.0, dtype=float)


def summed(scores: Scores, function: Callable[..., Sums], *args: Any) -> Sums:
    """The sum of `function(rows, *args)` over blocks of `ScoredRows` that make up the data."""
    return scores.sum(_over_blocks, function, *args)


def _over_blocks(shard: ScoreShard, function: Callable[..., Sums], *args: Any) -> Sums:
    rows = shard.state.rows
    if rows.scores.size <= BLOCK_SCORES:
        return function(rows, *args)
    n_outputs, n_rows = rows.scores.shape
    blocks = row_blocks(n_rows, n_outputs, BLOCK_SCORES, least=256)
    parts = (function(ScoredRows(*(a[..., block] for a in rows)), *args) for block in blocks)
    totals = next(parts)
    for part in parts:
        totals = tuple(map(np.add, totals, part))
    return totals
