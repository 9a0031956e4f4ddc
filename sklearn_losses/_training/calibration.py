"""Fitting the multiplier and the offset that turn each of a classifier's scores into log-odds.

It is a logistic regression of the labels on the scores (Platt, 1999), under a softmax where the
classes exclude each other ("vector scaling": Guo et al., 2017), solved by Newton's method.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from .._data.samples import Samples
from .._input.labels import ClassWeights
from .._models.predictor import LEAST_MULTIPLIER, Calibration, Link, Predictor
from .._typing import Array
from .scored_rows import ScoredRows, sampled, scored
from .task import Task
from .unseen_scores import LinearFit, unseen

# With this many rows of every class for each parameter, training scores are as good as new ones.
ROWS_PER_PARAMETER = 5
# With fewer, a model is not believed if it puts the classes' mean log-odds further apart than this.
WIDEST_SPLIT = 8.0
MOST_MULTIPLIER = 1e6  # a larger one would magnify the rounding of float32 scores
WILD = 8.0  # times the typical score. The first guess takes none for larger, lest it decide alone
TIE = 4.0  # the pull of the classes' multipliers to their mean, as from so many rows
LONGEST_STEP = 1.5  # in log-odds. From about 2 on, Newton's method can cycle on a sigmoid
DAMPING = 1e-12  # on the Hessian's diagonal: enough for constant scores
MOST_COUPLED = 256  # classes whose whole Hessian is factored. Beyond, each takes its own step
LAST_STEP = 0.25  # in log-odds. The error that is left is of the order of its square
MOST_STEPS = 30
# A stream's model moves on, so only this share of its rows is remembered, up to this number.
STREAM_SHARE, STREAM_MEMORY = 1 / 6, 10_000

Pair = tuple[Array, Array]


class Estimate(NamedTuple):
    """A calibration, with what a stream needs to go on from it."""

    multiplier: Array
    offset: Array
    hessian: Array  # (3, outputs): in the multiplier twice, in both, and in the offset twice

    @property
    def calibration(self) -> Calibration:
        if len(self.multiplier) == 1:
            return Calibration(float(self.multiplier[0]), float(self.offset[0]))
        return Calibration(self.multiplier, self.offset)


def calibrate(
    task: Task, predictor: Predictor, fit: LinearFit | None, factors: ClassWeights | None
) -> Estimate:
    """The calibration of a newly trained model. `fit` describes a linear one."""
    data, exclusive = sampled(task.data, task.n_outputs), _exclusive(task, predictor)
    rows = scored(data, predictor)
    if factors and factors.by_label:
        rows = rows._replace(weights=rows.weights * factors.of(rows.positive))
    n_rows, n_parameters = _n_rows(task), _n_parameters(predictor)
    shares = np.vecdot(rows.positive, rows.weights)
    n_rarest = n_rows * min(shares.min(), 1 - shares.max())
    if fit is not None and n_rarest < ROWS_PER_PARAMETER * n_parameters:
        rows = unseen(task, fit, data, rows, factors)
    multiplier, offset, split = _first_guess(rows, shares)
    trust = _trust(n_rows, n_parameters)
    most = np.minimum(WIDEST_SPLIT * trust / np.minimum(split, 2), MOST_MULTIPLIER)

    regression = _Regression(rows, shares, exclusive, n_rows)
    coupled = exclusive and task.n_outputs <= MOST_COUPLED
    tie = TIE / n_rows * np.minimum(split / 2, 1) ** 2
    for _ in range(MOST_STEPS):
        probabilities, gradient, hessian = regression.derivatives(multiplier, offset)
        if exclusive:
            gradient[0] += tie * (multiplier - tie @ multiplier / tie.sum())
            hessian[0] += tie
        bounds = _bounds(multiplier, most)
        if coupled:
            step = regression.coupled_step(probabilities, gradient, hessian, tie, bounds)
        else:
            step = _separate_steps(gradient, hessian)
        multiplier, offset, change = _moved(multiplier, offset, step, hessian, bounds)
        # The parameters' own standard error is a mean square change of 2 / (rows * curvature).
        if (change - 2 / n_rows / hessian[2]).max() < LAST_STEP**2:
            break
    return Estimate(multiplier, offset, hessian)


def recalibrate(
    task: Task, predictor: Predictor, earlier: Predictor, hessian: Array | None
) -> Estimate:
    """One Newton step on a stream's batch, as the `earlier` model scored it without having seen it.

    `hessian` is that of the `Estimate` behind the earlier model's calibration.
    """
    stream, exclusive = task.stream, _exclusive(task, earlier)
    assert stream is not None
    n_rows, zeros = stream.n_rows + task.data.shape[0], np.zeros(task.n_outputs)
    trust = _trust(n_rows, _n_parameters(predictor))
    rows = scored(sampled(task.data, task.n_outputs), earlier)
    multiplier, offset = (zeros + value for value in earlier.calibration)
    regression = _Regression(rows, np.vecdot(rows.positive, rows.weights), exclusive, n_rows)
    _, gradient, new = regression.derivatives(multiplier, offset)
    if hessian is None:  # as for scores of order 1, half of them near the boundary
        hessian = np.array([0.1 / multiplier**2, zeros, zeros + 0.1])
    remembered = stream.weight * min(STREAM_SHARE, STREAM_MEMORY / max(stream.n_rows, 1))
    share = 1 - remembered / (remembered + task.weight - stream.weight)
    hessian = hessian + share * (new - hessian)
    # Rows may come round again, and are then not new to the model.
    most = np.maximum(multiplier, min(WIDEST_SPLIT / 2 * trust, MOST_MULTIPLIER))
    step = _separate_steps(share * gradient, hessian)
    multiplier, offset, _ = _moved(multiplier, offset, step, hessian, _bounds(multiplier, most))
    drift = _drift(task, predictor, earlier)
    hessian[0] += drift * (2 * hessian[1] + drift * hessian[2])
    hessian[1] += drift * hessian[2]
    return Estimate(multiplier, offset - multiplier * drift, hessian)


def _drift(task: Task, predictor: Predictor, earlier: Predictor) -> Array:
    """How far a batch has moved a linear model's mean scores. The offsets make up for it at once,
    since with a rare class this jitter is as large as all the differences between rows."""
    (weights, intercept), *deeper = predictor.layers
    if deeper:
        return np.zeros(task.n_outputs)
    (old_weights, old_intercept), mean = earlier.layers[0], task.columns.typical.mean
    return weights @ mean - old_weights @ mean + (intercept - old_intercept)


def _exclusive(task: Task, predictor: Predictor) -> bool:
    return predictor.link is Link.SOFTMAX and task.n_outputs > 1


def _n_rows(task: Task) -> float:
    """A row counts as many times as its weight, unless the weights are mere fractions."""
    if task.weight >= task.data.shape[0]:
        return task.weight
    return max(task.weight, task.data.total(_count_rows))


def _count_rows(samples: Samples) -> int:
    return int(np.count_nonzero(samples.weights))


def _trust(n_rows: float, n_parameters: float) -> float:
    """How many times over the rows suffice for the parameters, or 1 if they do not."""
    return max(n_rows / (ROWS_PER_PARAMETER * n_parameters), 1)


def _n_parameters(predictor: Predictor) -> float:
    """For each output."""
    return sum(weights.size for weights, _ in predictor.layers) / len(predictor.layers[-1][1])


def _first_guess(rows: ScoredRows, shares: Array) -> tuple[Array, Array, Array]:
    """The multipliers and offsets of linear discriminant analysis, and each output's split: how
    far the mean score of its positive rows lies above that of the others."""
    limit = WILD * np.vecdot(np.sqrt(np.abs(rows.scores)), rows.weights)[:, None] ** 2
    scores = np.maximum(np.minimum(rows.scores, limit), -limit)
    mean = np.vecdot(scores, rows.weights)
    scores -= mean[:, None]
    weighted = scores * rows.weights
    share = shares * (1 - 2e-9) + 1e-9
    mixing = share * (1 - share)
    split = np.maximum(np.vecdot(weighted, rows.positive) / mixing, 1e-12)
    # The variance within the classes, and a little for those that do not overlap.
    variance = np.vecdot(weighted, scores) + (1 / 16 - mixing) * split**2
    multiplier = np.minimum(np.maximum(split / variance, LEAST_MULTIPLIER), MOST_MULTIPLIER)
    middle = mean + (0.5 - share) * split
    return multiplier, np.log(share**2 / mixing) - multiplier * middle, split


class _Regression:
    """The log loss of some rows, as a function of the multipliers and the offsets."""

    def __init__(self, rows: ScoredRows, shares: Array, exclusive: bool, n_rows: float) -> None:
        self.scores, self.weights, self.exclusive = rows.scores, rows.weights, exclusive
        self.weighted_scores = rows.scores * rows.weights
        # Platt's targets: a class of n rows is given the benefit of a doubt of 1 / (n + 2).
        counts = n_rows * shares[:, None]
        doubts = rows.positive / (counts + 2)
        if exclusive:
            others = (doubts.sum(axis=0) - doubts) / (len(counts) - 1)
        else:
            others = (1 - rows.positive) / (n_rows + 2 - counts)
        self.targets = rows.positive - doubts + others

    def derivatives(self, multiplier: Array, offset: Array) -> tuple[Array, Array, Array]:
        """The probabilities, the gradient (2, outputs), and each output's own Hessian."""
        odds = self.scores * multiplier[:, None]
        odds += offset[:, None]
        if self.exclusive:
            odds -= odds.max(axis=0)
        # The limits keep away overflow, and denormal numbers, which are slow.
        np.exp(odds.clip(-60, 30, out=odds), out=odds)
        odds /= odds.sum(axis=0) if self.exclusive else 1 + odds
        errors, curvature = odds - self.targets, odds * (1 + DAMPING - odds)
        gradient = [np.vecdot(errors, self.weighted_scores), np.vecdot(errors, self.weights)]
        hessian = [
            np.vecdot(curvature * self.scores, self.weighted_scores),
            np.vecdot(curvature, self.weighted_scores),
            np.vecdot(curvature, self.weights),
        ]
        return odds, np.array(gradient), np.array(hessian)

    def coupled_step(
        self, probabilities: Array, gradient: Array, own: Array, tie: Array, bounds: Pair
    ) -> Pair:
        """Newton's step under a softmax, which couples classes j and k by -p[j] * p[k]."""
        k, rhs = len(probabilities), -gradient.ravel()
        pulls = np.concatenate([probabilities * self.scores, probabilities])
        hessian = (pulls * -self.weights) @ pulls.T
        diagonal = hessian.ravel()[:: 2 * k + 1]
        diagonal[:] = own[::2].ravel() * (1 + DAMPING)
        hessian.ravel()[k : 2 * k * k : 2 * k + 1] = own[1]  # only the upper triangle is read
        hessian[:k, :k] -= tie[:, None] * (tie / tie.sum())
        # Raising all the log-odds together changes nothing. This term keeps their mean still.
        hessian += own[1:].reshape(-1, 1) * own[1:].ravel()
        for _ in range(k):
            _, step, failed = dposv(hessian, rhs)
            if failed:
                return _separate_steps(gradient / 2, own)
            allowed = np.minimum(np.maximum(step[:k], bounds[0]), bounds[1])
            if not len(beyond := np.flatnonzero(np.abs(allowed - step[:k]) > LEAST_MULTIPLIER)):
                break
            # Hold those multipliers at their bounds, and let the others answer to that.
            diagonal[beyond] = 1e30
            rhs[beyond] = 1e30 * allowed[beyond]
        return step[:k], step[k:]


def _bounds(multiplier: Array, most: Array | float) -> Pair:
    """The least and the most that one step may add to each multiplier."""
    high = np.minimum(4 * multiplier, most)
    return np.maximum(multiplier / 2, LEAST_MULTIPLIER) - multiplier, high - multiplier


def _separate_steps(gradient: Array, hessian: Array) -> Pair:
    """Newton's step for each output alone, in its multiplier and its offset."""
    centre = hessian[1] / hessian[2]
    spread = hessian[0] * (1 + DAMPING) - centre * hessian[1] + 1e-300
    step = (centre * gradient[1] - gradient[0]) / spread
    return step, -(gradient[1] / hessian[2] + centre * step)


def _moved(
    multiplier: Array, offset: Array, step: Pair, hessian: Array, bounds: Pair
) -> tuple[Array, Array, Array]:
    """The point after a step that is kept within bounds, and the log-odds' mean square change.

    Two things are bounded, which do not affect each other to second order: the multiplier, and the
    log-odds at the centre, which is the score where the curvature lies.
    """
    centre = hessian[1] / hessian[2]
    growth = np.minimum(np.maximum(step[0], bounds[0]), bounds[1])
    rise = np.minimum(np.maximum(step[1] + centre * step[0], -LONGEST_STEP), LONGEST_STEP)
    variance = hessian[0] / hessian[2] - centre**2
    return multiplier + growth, offset + rise - centre * growth, rise**2 + variance * growth**2
