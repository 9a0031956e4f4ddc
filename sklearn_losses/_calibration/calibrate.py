"""From a trained classifier's scores to its probabilities, after `fit` and in a stream.

This settles which scores `platt.py` regresses on, how far the result is trusted, and whether the
probabilities are then held to agree with `predict`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data.samples import Samples
from .._input.labels import ClassWeights
from .._task.label_weights import LabelWeighted
from .._task.layers import curves_of
from .._task.ordering import without_thresholds
from .._task.predictor import LEAST_MULTIPLIER, Calibration, Link, Predictor
from .._task.task import Task
from .._typing import Array
from . import platt
from .leverage import LinearFit
from .scored_rows import ScoredRows, Scores, Sums, scored, summed
from .unseen_scores import leave_each_row_out

AGREEMENT_COST = 0.01  # the share of the log loss that agreeing with `predict` may cost
# With this many rows of every class for each parameter, training scores are as good as new ones.
ROWS_PER_PARAMETER = 5
# With fewer, a model is not believed if it puts the classes' mean log-odds further apart than this.
WIDEST_SEPARATION = 8.0
SHRINKAGE = 4.0  # of the classes' multipliers towards their mean, as from so many rows
MOST_COUPLED = 256  # classes whose whole Hessian is factored. Beyond, each takes its own step
LAST_STEP = 0.25  # in log-odds. The error that is left is of the order of its square
MOST_STEPS = 30
# A stream's model moves on, so only this share of its rows is remembered, up to this number.
STREAM_SHARE, STREAM_MEMORY = 1 / 6, 10_000


class Estimate(NamedTuple):
    """A calibration, with what a stream needs to go on from it."""

    calibration: Calibration = Calibration()
    hessian: Array | None = None  # as in `platt.Derivatives`
    # The log loss that agreeing with `predict` may cost, less what it does cost: for each label of
    # several, or else one number. Probabilities are held to agree unless it is negative.
    slack: Array | float = 0.0

    @classmethod
    def of(cls, multiplier: Array, offset: Array, hessian: Array, slack: Array) -> Estimate:
        """A single output has plain numbers."""
        if len(multiplier) == 1:
            return cls(Calibration(multiplier.item(), offset.item()), hessian, slack.item())
        return cls(Calibration(multiplier, offset), hessian, slack)


def calibrate(
    task: Task,
    predictor: Predictor,
    fit: LinearFit | None,
    factors: ClassWeights | None,
    n_rows: float | None = None,
) -> Estimate:
    """The calibration of a newly trained model. `fit` describes a linear one.

    `n_rows` is how many observations the data stand for, if their weights do not say.
    """
    if isinstance(task.calculus, LabelWeighted):  # its factors go on the weights instead
        task = replace(task, calculus=task.calculus.plain)
    scores, exclusive = scored(task.data, predictor, factors), _exclusive(task, predictor)
    n_rows, n_parameters = n_rows or _n_rows(task), _n_parameters(task, predictor)
    shares = platt.class_shares(scores)
    n_rarest = n_rows * min(shares.min(), 1 - shares.max())
    if fit is not None and n_rarest < ROWS_PER_PARAMETER * n_parameters:
        leave_each_row_out(scores, task, fit, factors)

    # A stream's first batch may lack a class that is to come: Laplace's rule gives it a share.
    expected = shares.clip(1 / (n_rows + 2), 1 - 1 / (n_rows + 2)) if task.stream else shares
    multiplier, offset, separation = platt.discriminant_start(scores, expected, task.ordered)
    separation = np.minimum(separation, 2)  # from one side of the margin to the other
    # A stream's scores will grow, however close together its first batch has left them.
    most = _most_multiplier(n_rows, n_parameters, 2.0 if task.stream else separation)
    regression = platt.Regression(scores, shares, exclusive, n_rows)
    coupled = exclusive and task.n_outputs <= MOST_COUPLED
    shrinkage = SHRINKAGE / n_rows * (separation / 2) ** 2
    for _ in range(MOST_STEPS):
        derivatives = regression.derivatives(multiplier, offset, coupled)
        if exclusive:
            _add_shrinkage(derivatives, multiplier, shrinkage)
        hessian, bounds = derivatives.hessian, platt.step_bounds(multiplier, most)
        if coupled:
            step = platt.coupled_step(derivatives, bounds)
        else:
            step = platt.separate_steps(derivatives.gradient, hessian, task.ordered)
        multiplier, offset, change = platt.moved(multiplier, offset, step, hessian, bounds)
        # The parameters' own standard error is a mean square change of 2 / (rows * curvature).
        # A rare ordered class lies between two close offsets, which need more digits than that.
        error = np.sqrt(change) if task.ordered else change - 2 / n_rows / hessian[2]
        if error.max() < LAST_STEP**2:
            break
    offset = _in_order(task, predictor, multiplier, offset)
    slack = _slack(task, scores, multiplier, offset, exclusive, n_rows)
    return Estimate.of(multiplier, offset, hessian, slack)


def _add_shrinkage(derivatives: platt.Derivatives, multiplier: Array, strengths: Array) -> None:
    """Add the derivatives of sum(strength * (multiplier - their weighted mean)^2) / 2."""
    shares, k = strengths / strengths.sum(), len(strengths)
    derivatives.gradient[0] += strengths * (multiplier - shares @ multiplier)
    derivatives.hessian[0] += strengths * (1 - shares)
    if derivatives.coupling.size:
        derivatives.coupling[:k, :k] -= np.outer(strengths, shares)


def recalibrate(task: Task, predictor: Predictor, earlier: Predictor, before: Estimate) -> Estimate:
    """One Newton step on a stream's batch, as the `earlier` model scored it without having seen it.

    The Hessian and the slack are running means, which go on from that model's estimate.
    """
    stream, exclusive = task.stream, _exclusive(task, earlier)
    assert stream is not None
    n_rows, zeros = stream.n_rows + task.data.shape[0], np.zeros(task.n_outputs)
    scores = scored(task.data, earlier)
    multiplier, offset = (zeros + value for value in before.calibration)
    regression = platt.Regression(scores, platt.class_shares(scores), exclusive, n_rows)
    batch = regression.derivatives(multiplier, offset)

    remembered = stream.weight * min(STREAM_SHARE, STREAM_MEMORY / max(stream.n_rows, 1))
    share = 1 - remembered / (remembered + task.weight - stream.weight)
    hessian = before.hessian
    if hessian is None:  # as for scores of order 1, half of them near the boundary
        hessian = np.array([0.1 / multiplier**2, zeros, zeros + 0.1])
    hessian = hessian + share * (batch.hessian - hessian)
    # Rows may come round again, and are then not new to the model.
    most = np.maximum(multiplier, _most_multiplier(n_rows, _n_parameters(task, predictor), 2.0))
    step = platt.separate_steps(share * batch.gradient, hessian, task.ordered)
    bounds = platt.step_bounds(multiplier, most)
    multiplier, offset, _ = platt.moved(multiplier, offset, step, hessian, bounds)
    slack = _slack(task, scores, multiplier, offset, exclusive, n_rows)
    slack = before.slack + share * (slack - before.slack)

    # The new model's scores are about growth * score + shift. The log-odds stay as they are.
    growth, shift = _drift(task, predictor, earlier, n_rows)
    hessian[0] = growth**2 * hessian[0] + 2 * growth * shift * hessian[1] + shift**2 * hessian[2]
    hessian[1] = growth * hessian[1] + shift * hessian[2]
    multiplier = (multiplier / growth).clip(LEAST_MULTIPLIER, platt.MOST_MULTIPLIER)
    offset = _in_order(task, predictor, multiplier, offset - multiplier * shift)
    return Estimate.of(multiplier, offset, hessian, slack)


def _in_order(task: Task, predictor: Predictor, multiplier: Array, offset: Array) -> Array:
    """Offsets under which the log-odds of passing each threshold fall. At the optimum they do."""
    if not task.ordered:
        return offset
    levels = multiplier * predictor.layers[-1][1]
    return np.sort(levels + offset)[::-1] - levels


def _slack(
    task: Task, scores: Scores, multiplier: Array, offset: Array, exclusive: bool, n_rows: float
) -> Array:
    """A fitted parameter seems to gain 1 / (2 * rows) by chance alone (Akaike, 1974). So that much
    of the cost is put down to the error in where the calibration crosses one half."""
    if task.ordered:
        log_loss, cost = summed(scores, _expected_ordered_losses, Calibration(multiplier, offset))
    else:
        log_loss, cost = summed(scores, _expected_losses, multiplier, offset, exclusive)
    return AGREEMENT_COST * log_loss - (cost - 1 / (2 * n_rows))


def _expected_losses(rows: ScoredRows, multiplier: Array, offset: Array, exclusive: bool) -> Sums:
    """The log loss, and what agreeing with `predict` adds to it, if labels follow the calibration.
    The labels themselves would tell the same, with more noise."""
    link = Link.SOFTMAX if exclusive else Link.SIGMOID
    agreeing = Predictor([], link=link, calibration=Calibration(multiplier, offset))
    held = agreeing.response(rows.scores.T).T
    free = platt.probabilities(rows, multiplier, offset, exclusive)

    def log_loss(predicted: Array) -> Array:
        if exclusive:
            return -rows.total(free * np.log(predicted)).sum(keepdims=True)
        return -rows.total(free * np.log(predicted) + (1 - free) * np.log(1 - predicted))

    least = log_loss(free)
    return least, log_loss(held) - least


def _expected_ordered_losses(rows: ScoredRows, calibration: Calibration) -> Sums:
    ranks = np.arange(len(rows.scores) + 1)
    agreeing = Predictor([], link=Link.CUMULATIVE, calibration=calibration, ranks=ranks)
    held, free = (agreeing._replace(agrees=a).response(rows.scores.T).T for a in (True, False))
    least, more = (-rows.total(free * np.log(p)).sum(keepdims=True) for p in (free, held))
    return least, more - least


def _drift(task: Task, predictor: Predictor, earlier: Predictor, n_rows: float) -> platt.Pair:
    """The factor by which a batch has spread a linear model's scores, and what it has then added.

    With a rare class this jitter is as large as all the differences between rows. But until the
    rows suffice for the parameters, weights grow because they learn, and so should the log-odds.
    """
    (weights, intercept), *deeper = predictor.layers
    growth = np.ones(task.n_outputs)
    if deeper or curves_of(predictor.layers):
        return growth, 0 * growth
    (old_weights, old_intercept), moments = earlier.layers[0], task.columns.typical
    if n_rows >= ROWS_PER_PARAMETER * _n_parameters(task, predictor):
        new, old = (
            np.square(each, dtype=float) @ moments.variance for each in (weights, old_weights)
        )
        growth = np.sqrt(np.divide(new, old, out=growth, where=new * old > 0))
    old_means = old_weights @ moments.mean + old_intercept
    return growth, weights @ moments.mean + intercept - growth * old_means


def _exclusive(task: Task, predictor: Predictor) -> bool:
    return predictor.link is Link.SOFTMAX and task.n_outputs > 1


def _n_rows(task: Task) -> float:
    """A row counts as many times as its weight, unless the weights are mere fractions."""
    if task.weight >= task.data.shape[0]:
        return task.weight
    return max(task.weight, task.data.total(_count_rows))


def _count_rows(samples: Samples) -> int:
    return int(np.count_nonzero(samples.weights))


def _most_multiplier(n_rows: float, n_parameters: float, separation: Array | float) -> Array:
    """The cap grows with how many times over the rows suffice for the parameters."""
    trust = max(n_rows / (ROWS_PER_PARAMETER * n_parameters), 1)
    return np.minimum(WIDEST_SEPARATION * trust / separation, platt.MOST_MULTIPLIER)


def _n_parameters(task: Task, predictor: Predictor) -> float:
    """For each score."""
    layers = without_thresholds(predictor.layers)[0] if task.ordered else predictor.layers
    return sum(weights.size for weights, _ in layers) / len(layers[-1][1])
