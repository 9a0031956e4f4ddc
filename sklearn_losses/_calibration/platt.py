"""A logistic regression of the labels on the scores, with a multiplier and an offset for each.

That is Platt's (1999) method or, under a softmax where the classes exclude each other, "vector
scaling" (Guo et al., 2017). Here are its start, its derivatives and its Newton steps. They
are not the linear model's own, because each output has a column of its own, and a stream goes on
from one step to the next.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from .._task.predictor import LEAST_MULTIPLIER
from .._typing import Array
from .scored_rows import ScoredRows, Scores, Sums, summed

MOST_MULTIPLIER = 1e6  # a larger one would magnify the rounding of float32 scores
WILD = 8.0  # times the typical score. The start takes none for larger, lest it decide alone
LONGEST_STEP = 1.5  # in log-odds. From about 2 on, Newton's method can cycle on a sigmoid
DAMPING = 1e-12  # on the Hessian's diagonal: enough for constant scores

Pair = tuple[Array, Array]


def class_shares(scores: Scores) -> Array:
    """The share of the weight that has each output's class or label."""
    return summed(scores, _positive_weights)[0]


def _positive_weights(rows: ScoredRows) -> Sums:
    return (rows.total(rows.positive),)


def discriminant_start(
    scores: Scores, shares: Array, shared: bool = False
) -> tuple[Array, Array, Array]:
    """The multipliers and offsets of linear discriminant analysis, and each output's separation:
    how far the mean score of its positive rows lies above that of the others. If `shared`, all the
    outputs get one multiplier and one separation."""
    limit = WILD * summed(scores, _root_sizes)[0][:, None] ** 2
    (mean,) = summed(scores, _clipped_mean, limit)
    covariance, variance = summed(scores, _clipped_moments, limit, mean)
    share = shares * (1 - 2e-9) + 1e-9
    label_variance = share * (1 - share)
    separation = np.maximum(covariance / label_variance, 1e-12)
    # The variance within the classes, and a little for those that do not overlap.
    within = variance - label_variance * separation**2 + (separation / 4) ** 2
    if shared:
        separation, within = (
            np.full(len(share), np.average(each, weights=label_variance))
            for each in (separation, within)
        )
    multiplier = (separation / within).clip(LEAST_MULTIPLIER, MOST_MULTIPLIER)
    midpoint = mean + (0.5 - share) * separation
    return multiplier, np.log(share / (1 - share)) - multiplier * midpoint, separation


def _root_sizes(rows: ScoredRows) -> Sums:
    return (rows.total(np.sqrt(np.abs(rows.scores))),)


def _clipped_mean(rows: ScoredRows, limit: Array) -> Sums:
    return (rows.total(rows.scores.clip(-limit, limit)),)


def _clipped_moments(rows: ScoredRows, limit: Array, mean: Array) -> Sums:
    deviations = rows.scores.clip(-limit, limit) - mean[:, None]
    return rows.total(deviations * rows.positive), rows.total(deviations**2)


def probabilities(rows: ScoredRows, multiplier: Array, offset: Array, exclusive: bool) -> Array:
    odds = rows.scores * multiplier[:, None]
    odds += offset[:, None]
    if exclusive:
        odds -= odds.max(axis=0)
    # The limits keep away overflow, and denormal numbers, which are slow.
    np.exp(odds.clip(-60, 30, out=odds), out=odds)
    odds /= odds.sum(axis=0) if exclusive else 1 + odds
    return odds


class Derivatives(NamedTuple):
    gradient: Array  # (2, outputs): in the multiplier, and in the offset
    hessian: Array  # (3, outputs): in the multiplier twice, in both, and in the offset twice
    coupling: Array  # (2 * outputs, 2 * outputs): the Hessian between classes, if it was asked for


class Regression:
    """The log loss, as a function of the multipliers and the offsets. With targets t, its gradient
    is the weighted sum of (probability - t) * (score, 1), of which t's part never changes."""

    def __init__(self, scores: Scores, shares: Array, exclusive: bool, n_rows: float) -> None:
        self.scores, self.exclusive = scores, exclusive
        (self.target_sums,) = summed(scores, _target_sums, n_rows * shares, n_rows, exclusive)

    def derivatives(self, multiplier: Array, offset: Array, coupled: bool = False) -> Derivatives:
        sums, hessian, coupling = summed(
            self.scores, _model_sums, multiplier, offset, self.exclusive, coupled
        )
        return Derivatives(sums - self.target_sums, hessian, coupling)


def _target_sums(rows: ScoredRows, counts: Array, n_rows: float, exclusive: bool) -> Sums:
    """Platt's targets: each of a class's n rows gives 1 / (n + 2) of its label to the others."""
    given = rows.positive / (counts[:, None] + 2)
    if exclusive:
        received = (given.sum(axis=0) - given) / (len(counts) - 1)
    else:
        received = (1 - rows.positive) / (n_rows - counts[:, None] + 2)
    targets = rows.positive - given + received
    return (np.array([rows.total(targets * rows.scores), rows.total(targets)]),)


def _model_sums(
    rows: ScoredRows, multiplier: Array, offset: Array, exclusive: bool, coupled: bool
) -> Sums:
    chances = probabilities(rows, multiplier, offset, exclusive)
    curvature, weighted_scores = chances * (1 + DAMPING - chances), rows.scores * rows.weights
    sums = [np.vecdot(chances, weighted_scores), rows.total(chances)]
    hessian = [
        np.vecdot(curvature * rows.scores, weighted_scores),
        np.vecdot(curvature, weighted_scores),
        rows.total(curvature),
    ]
    coupling = np.zeros(0)
    if coupled:  # a softmax couples the log-odds of classes j and k by -p[j] * p[k]
        factors = np.concatenate([chances * rows.scores, chances]) * np.sqrt(rows.weights)
        coupling = -(factors @ factors.T)
    return np.array(sums), np.array(hessian), coupling


def step_bounds(multiplier: Array, most: Array | float) -> Pair:
    """The least and the most that one step may add to each multiplier."""
    low, high = np.maximum(multiplier / 2, LEAST_MULTIPLIER), np.minimum(4 * multiplier, most)
    return low - multiplier, high - multiplier


def separate_steps(gradient: Array, hessian: Array, shared: bool = False) -> Pair:
    """Newton's step for each output's offset and its multiplier, which may be `shared` by all."""
    centre = hessian[1] / hessian[2]
    spread = hessian[0] * (1 + DAMPING) - centre * hessian[1] + 1e-300
    descent = centre * gradient[1] - gradient[0]
    step = np.full(len(spread), descent.sum() / spread.sum()) if shared else descent / spread
    return step, -(gradient[1] / hessian[2] + centre * step)


def coupled_step(derivatives: Derivatives, bounds: Pair) -> Pair:
    """Newton's step for all the classes at once, by an active-set method for the bounds."""
    gradient, own, hessian = derivatives
    k = own.shape[1]
    multipliers, offsets = np.arange(k), np.arange(k, 2 * k)
    hessian[multipliers, multipliers] = own[0] * (1 + DAMPING)
    hessian[multipliers, offsets] = hessian[offsets, multipliers] = own[1]
    hessian[offsets, offsets] = own[2] * (1 + DAMPING)
    # Raising all the log-odds together changes nothing. This term keeps their mean still.
    hessian += np.outer(own[1:], own[1:])
    step, free = np.zeros(2 * k), np.ones(2 * k, bool)
    for _ in range(k + 1):
        step[free] = 0
        residual = gradient.ravel() + hessian @ step
        _, step[free], failed = dposv(hessian[free][:, free], -residual[free])
        if failed:
            return separate_steps(gradient / 2, own)
        allowed = step[:k].clip(*bounds)
        if not len(beyond := np.flatnonzero(allowed != step[:k])):
            break
        step[beyond], free[beyond] = allowed[beyond], False
    return step[:k], step[k:]


def moved(
    multiplier: Array, offset: Array, step: Pair, hessian: Array, bounds: Pair
) -> tuple[Array, Array, Array]:
    """The point after a step that is kept within bounds, and the log-odds' mean square change.

    Two things are bounded, which do not affect each other to second order: the multiplier, and the
    log-odds at the centre, which is the mean score weighted by curvature.
    """
    centre = hessian[1] / hessian[2]
    growth = step[0].clip(*bounds)
    rise = (step[1] + centre * step[0]).clip(-LONGEST_STEP, LONGEST_STEP)
    variance = hessian[0] / hessian[2] - centre**2
    return multiplier + growth, offset + rise - centre * growth, rise**2 + variance * growth**2
