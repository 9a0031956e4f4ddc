"""A sample of a classifier's training rows, small enough to calibrate on, with their scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data.samples import Dataset, Samples
from .._models.predictor import Predictor
from .._typing import Array

# A calibration has two parameters for each output, which a few rows settle. The sample grows with
# the data all the same, since a rare class is told from the tail of a common one.
LEAST_ROWS, ROWS_PER_OUTPUT, SHARE_OF_ROWS, MOST_ROWS = 2048, 100, 1 / 16, 2**15
MOST_SCORES = 2**21


class ScoredRows(NamedTuple):
    """Each array runs along the rows on its last axis."""

    scores: Array  # (outputs, rows)
    positive: Array  # likewise: 1 where the row has the output's class or label, else 0
    weights: Array  # (rows,), or (outputs, rows) where each label weighs the rows in its own way


def sampled(data: Dataset, n_outputs: int) -> Dataset:
    """Some of the rows, weighted to stand for all. A rare class keeps more of its own."""
    n_rows = data.shape[0]
    # What leaves a cluster's workers must not grow with the rows.
    for_the_tail = SHARE_OF_ROWS * n_rows if isinstance(data, Samples) else 0
    wanted = max(LEAST_ROWS, ROWS_PER_OUTPUT * n_outputs, for_the_tail)
    share = min(wanted, MOST_ROWS, MOST_SCORES / n_outputs) / n_rows
    return data.map(_sample, share)


def _sample(samples: Samples, share: float) -> Samples:
    if share > 0.5 and samples.weights.all():
        return samples
    if share > 0.5 or not samples.weights.any():
        return samples.take(np.flatnonzero(samples.weights))
    groups = [group for group in _groups(samples) if len(group)]
    n_rows, picks, factors = sum(map(len, groups)), [], []
    for group in groups:
        # Half the sample is dealt out in proportion, and half in equal parts.
        quota = share / 2 * (len(group) + n_rows / len(groups))
        picks.append(picked := group[:: max(int(len(group) / quota), 1)])
        factors.append(samples.weights.take(group).sum() / samples.weights[picked].sum())
    return samples.take(np.concatenate(picks)).reweighted(np.repeat(factors, [*map(len, picks)]))


def _groups(samples: Samples) -> list[Array]:
    """The rows of each stratum that weigh something."""
    weighs, targets = samples.weights > 0, samples.targets
    if targets.shape[1:] == (1,):
        positive = targets[:, 0] > 0
        return [np.flatnonzero(weighs & ~positive), np.flatnonzero(weighs & positive)]
    rows = np.flatnonzero(weighs)
    strata = _strata(targets)[rows]
    return np.split(rows[np.argsort(strata, kind="stable")], np.cumsum(np.bincount(strata))[:-1])


def _strata(targets: Array) -> Array:
    """A number for each row's class or, among several labels, for its rarest."""
    if targets.ndim == 1:
        return targets
    positive = targets > 0
    strata = np.zeros(len(targets), np.int16 if targets.shape[1] < 2**15 else np.intp)
    for number, output in enumerate(np.argsort(-positive.sum(axis=0)), start=1):
        np.putmask(strata, positive[:, output], number)
    return strata


def scored(data: Dataset, predictor: Predictor) -> ScoredRows:
    """The rows of all the partitions, with the model's scores in the place of X."""
    parts = data.total(_scored, predictor)
    if len(parts) == 1:
        return parts[0]
    return ScoredRows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts)))


def _scored(samples: Samples, predictor: Predictor) -> list[ScoredRows]:
    if not samples.shape[0]:
        return []
    scores = samples.plus_offset(predictor.scores(samples.matrix.X).astype(float, copy=False)).T
    return [ScoredRows(scores, positives(samples.targets, len(scores)), samples.weights)]


def positives(targets: Array, n_outputs: int) -> Array:
    """`ScoredRows.positive`, from class indices, signs or distributions."""
    if targets.ndim == 1:
        return 1.0 * (np.arange(n_outputs)[:, None] == targets)
    return np.maximum(targets.T, 0.0, dtype=float)
