"""The scores that a linear classifier would give its training rows if it had not seen them.

A model with many columns fits each row's own noise, so its training scores flatter it. With H the
Hessian of the summed objective without row x, leaving that row out moves its score to about

    score + slope * leverage,    leverage = x' inv(H) x        (Rad and Maleki, 2020).

Calibration needs only the distribution of these scores, and must cost far less than the fit. So H
is taken to be diagonal, in the mean-field approximation of Opper and Winther (2000):

    H[j, j] = l2 + mean_square[j] * sum over rows of curvature / (1 + curvature * leverage).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from .._data.moments import Moments
from .._data.samples import Dataset, Samples
from .._input.labels import ClassWeights
from .._threads import blas_threads_for
from .._typing import Array
from ..losses._calculus import Calculus
from .scored_rows import ScoredRows, positives
from .task import Task

# Slopes are taken this share of the scores' mean size to either side of a score. That spans the
# rows which a solver has left near a kink, and gives the kink a finite curvature.
NUDGE = 0.02
# Scores that vary by less are the constant model's, plus what the solver has left. That has no
# leverage to go by, so a row is taken to account for a mean deviation of it, times its slope.
LEAST_SPREAD = 1e-3
# Words come in clusters, so other rows settle a word's weight better than a diagonal H has it. This
# factor on their curvature makes up for that on newsgroup posts, short and long.
CLUSTERING = 1.2
# A diagonal H still overrates the leverage of a row that has a near copy. No score is moved further
# than from one side of the margin to the other.
LONGEST_MOVE = 2.0
RARE = 0.05  # in text, most columns have an entry in less than this share of the rows
MOST_EXACT_ROWS = 1000  # whose inner products are factored, in about 30 ms
LEVERAGE_TOL, MOST_ROUNDS = 0.02, 50
TINY = 1e-100  # keeps a divisor from zero


class LinearFit(NamedTuple):
    """The weights (outputs, columns) and the strengths of their penalty, as in `LinearTask`."""

    weights: Array
    l2: float
    l1: float

    @property
    def pull(self) -> Array:
        """Each output's weights times the penalty's gradient."""
        pull = self.l2 * np.vecdot(self.weights, self.weights)
        return pull + self.l1 * np.abs(self.weights).sum(axis=1) if self.l1 else pull


def unseen(
    task: Task, fit: LinearFit, data: Dataset, rows: ScoredRows, factors: ClassWeights | None
) -> ScoredRows:
    """`rows` are the scores of `data`, which is a sample of the task's."""
    calculus, scores = task.calculus, rows.scores
    # A row of sample weight k stands for k copies. One is left out, with its class's weight.
    own = np.minimum((factors.of(rows.positive) if factors else 1) / task.weight, rows.weights)
    moments = task.columns.typical
    if factors and not factors.by_label:
        moments = task.data.total(_moments_without, factors, task.n_outputs)
    deviations = np.abs(scores - np.vecdot(scores, rows.weights)[:, None])
    spread = np.vecdot(deviations, rows.weights)[:, None]
    sizes = np.vecdot(np.abs(scores), rows.weights)[:, None]
    nudge = NUDGE * sizes + 1e-12
    if calculus.coupled:
        nudge = nudge.mean(keepdims=True)
    better, worse = (_slopes(calculus, rows, side * nudge) for side in (1, -1))
    curvature, copies = np.abs(worse - better) / (2 * nudge), rows.weights / own
    if calculus.coupled and calculus.kinked:
        # Classes that tie are held together as firmly as by a kink: m of them in m - 1 ways.
        held = (worse > 0) | ~np.isclose(worse, better)
        count, k = np.maximum(held.sum(axis=0), 1), len(scores)
        curvature, copies = held / nudge, copies * ((1 - 1 / count) * k / (k - 1))
    leverage = own * _leverages(task, fit, data, moments, own * curvature, copies)
    longest = LONGEST_MOVE * max(sizes.mean(), 1)
    if calculus.kinked:
        guess = _slopes_at_ties if calculus.coupled else _slopes_at_kinks
        slopes = guess(fit, rows, better, worse, leverage, longest)
    else:
        slopes = _slopes(calculus, rows, 0 * nudge)
    moves = np.clip(slopes * leverage, -longest, longest)
    return rows._replace(scores=scores + np.where(spread > LEAST_SPREAD, moves, slopes * spread))


def _moments_without(samples: Samples, factors: ClassWeights, n_outputs: int) -> Moments:
    """A heavy row stiffens H little more than a light one, once it is fitted. So the columns'
    moments are taken without the class weights."""
    if not samples.weight():
        return Moments(0.0, *np.zeros((2, samples.shape[1])))
    divisors = factors.of(positives(samples.targets, n_outputs))
    return samples.matrix.moments(samples.weights / (divisors + TINY))


def _slopes(calculus: Calculus, rows: ScoredRows, nudge: Array) -> Array:
    """The loss's slopes once the scores have moved towards the labels by `nudge`."""
    signs = 2 * rows.positive - 1
    scores = (rows.scores + nudge * signs).T
    if not calculus.coupled:
        return calculus.value_and_slope(signs.T, scores)[1].T
    soft = getattr(calculus.loss, "soft_labels", False)
    targets = rows.positive.T if soft else rows.positive.argmax(axis=0)
    if calculus.kinked:  # the envelope shares a slope among the classes that tie
        return calculus.envelope(targets, scores, np.abs(nudge[0]))[1].T
    return calculus.value_and_slope(targets, scores)[1].T


def _leverages(
    task: Task, fit: LinearFit, data: Dataset, moments: Moments, curvature: Array, copies: Array
) -> Array:
    """x' inv(H) x for each block of outputs and each row, as the block's mean times the row's
    length. `copies` is how many times each curvature counts in H."""
    n_blocks = 1 if task.calculus.coupled else len(curvature)
    # A sparse column's mean is left in: it is what its few rows hold that counts.
    centre = moments.mean * (moments.mean**2 > moments.variance / 4)
    squares = moments.variance + (moments.mean - centre) ** 2
    free = (squares > 0) * ((fit.weights != 0).mean(axis=0) if fit.l1 else 1.0)
    others = squares
    if fit.l2 and (n_entries := _n_entries(moments, task.weight * moments.weight)) is not None:
        others = squares * (CLUSTERING * (1 - 1 / n_entries))  # a row's own entry leaves with it
    # Columns whose mean squares are within a factor of 2 are taken together.
    bins = (exponents := np.frexp(squares)[1]) - exponents.min()
    bin_squares = np.bincount(bins, free * squares)
    bin_others = np.bincount(bins, free * squares * others) / (bin_squares + TINY)

    outputs, rows = curved = np.nonzero(curvature)
    blocks, copies = outputs % n_blocks, np.broadcast_to(copies, curvature.shape)
    counts = copies[curved] * (n_blocks / len(curvature))

    def solved(stiffness: Array, means: Array) -> tuple[Array, Array]:
        """Each block's mean leverage and its sum over the rows in H, by fixed-point iteration."""
        for _ in range(MOST_ROUNDS):
            terms = counts * stiffness / (1 + stiffness * means[blocks])
            totals = np.bincount(blocks, terms, n_blocks)
            diagonals = totals[:, None] * bin_others + (fit.l2 + TINY)
            before, means = means, (bin_squares / diagonals).sum(axis=1)
            if (np.abs(means - before) <= LEVERAGE_TOL * means).all():
                break
        return means, totals

    means, totals = solved(curvature[curved], np.zeros(n_blocks))
    typical = np.argsort(means)[n_blocks // 2]
    inverse = free / (others * totals[typical] + (fit.l2 + TINY))
    lengths = np.concatenate(data.total(_squared_lengths, centre, np.sqrt(inverse)))
    lengths /= squares @ inverse + TINY
    means = solved(curvature[curved] * lengths[rows], means)[0]

    # Where few rows hold the model in place, it matters how the columns are correlated.
    few = np.bincount(blocks, counts, n_blocks) < min(2 * len(squares), MOST_EXACT_ROWS)
    dense = isinstance(data, Samples) and not data.matrix.sparse
    if few[typical] and dense and fit.l2 and not fit.l1:
        assert isinstance(data, Samples)
        held = np.flatnonzero(counted := curvature[typical] * copies[typical])
        X, repeats = data.matrix.take(held) - moments.mean, copies[typical, held]
        exact = repeats @ _exact_leverages(X, counted[held], repeats, fit.l2)
        means[few] *= np.fmin(exact / (repeats @ lengths[held]) / means[typical], 1)
    return means[:, None] * lengths + TINY


def _n_entries(moments: Moments, n_rows: float) -> Array | None:
    """About how many rows have an entry in each column, if X is like text: mostly zero, and never
    negative. A column with m equal entries has mean^2 / mean square = m / n_rows."""
    squares = moments.variance + moments.mean**2
    shares = np.divide(moments.mean**2, squares, out=np.ones_like(squares), where=squares > 0)
    rare = np.count_nonzero(shares < RARE) > np.count_nonzero(squares) / 2
    return np.maximum(n_rows * shares, 1) if rare and moments.mean.min() >= 0 else None


def _exact_leverages(X: Array, curvature: Array, copies: Array, l2: float) -> Array:
    """Of one copy of each row, if these are all the rows that have curvature, by Woodbury's
    identity. `curvature` is that of all a row's copies. NaN if rounding defeats it."""
    with blas_threads_for(len(X) * X.size / 2):
        gram = X @ X.T
    factor, failed = dpotrf(gram / l2 + np.diag(1 / curvature))
    if failed or not len(X):
        return np.full(len(X), np.nan)
    inverse = dtrtri(factor)[0]
    unfitted = np.vecdot(inverse, inverse) / curvature  # 1 - the hat matrix's diagonal
    hat = np.maximum(1 - unfitted, 0)
    return hat / curvature / (1 - hat / np.maximum(copies, 1))


def _squared_lengths(samples: Samples, centre: Array, factor: Array) -> list[Array]:
    return [samples.matrix.squared_norms(centre, factor)] if samples.shape[0] else []


# The slope of a row on a kink cannot be read from its score: it lies anywhere between the `better`
# and the `worse` one. But the weights are the sum of the rows times their slopes, so that
#
#     sum(weight * slope * score) = -l2 * |w|^2 - l1 * |w|_1,
#
# which gives the slopes' mean. Around it they are drawn at random, as the tail of a distribution
# beyond a point: exponentially. A row of more leverage needs less slope to reach the kink.


def _slopes_at_kinks(
    fit: LinearFit, rows: ScoredRows, better: Array, worse: Array, leverage: Array, longest: float
) -> Array:
    """Each output's positive rows have one mean and its others another, since the slopes must also
    sum to zero under an intercept."""
    scores, positive, weights = rows
    jumps, known = worse - better, better * weights
    missing, missing_moment = -known.sum(axis=1), -np.vecdot(known, scores) - fit.pull
    unknown = jumps * (weights / leverage)
    sides = unknown * positive, unknown * (1 - positive)
    totals = [side.sum(axis=1) for side in sides]
    # The mean score on each side's kink. A side with no row there has the hinge's.
    upper, lower = (
        np.where(total != 0, np.vecdot(side, scores) / total, default)
        for side, total, default in zip(sides, totals, (1, -1))
    )
    of_positives = (missing_moment - lower * missing) / (upper - lower)
    moves = np.nan_to_num([of_positives / totals[0], (missing - of_positives) / totals[1]])
    means = np.where(positive > 0, moves[0, :, None], moves[1, :, None]) / leverage
    most = np.minimum(longest / (np.abs(jumps) * leverage + 1e-300), 1)
    # Beta(1, b) has a given mean, is exponential if that is small, and never passes 1.
    means = np.clip(means / most, 0, 1 - 1e-9)
    return better + jumps * most * (1 - _uniform(leverage, len(scores)) ** (means / (1 - means)))


def _slopes_at_ties(
    fit: LinearFit, rows: ScoredRows, better: Array, worse: Array, leverage: Array, longest: float
) -> Array:
    """Each rival that ties for the top draws a slope. The true class's is minus their sum."""
    scores, positive, weights = rows
    tied = worse > 0
    draws = -np.log(_uniform(leverage, len(scores))) * tied
    totals = draws.sum(axis=0) + 1e-300
    directions = draws / totals - positive
    # The number of ties already tells how far a row was off, which leaves less to chance.
    sizes = (totals + tied.sum(axis=0)) / (2 * leverage[0])
    least, most = (-(slopes * positive).sum(axis=0) for slopes in (better, worse))
    margins, pull = -(directions * scores).sum(axis=0) * weights, fit.pull.sum()
    low, high = 0.0, longest
    for _ in range(12):  # bisection for the mean move of a rival
        mean = (low + high) / 2
        lengths = np.minimum(np.maximum(mean * sizes, least), most)
        low, high = (mean, high) if lengths @ margins < pull else (low, mean)
    return directions * lengths


def _uniform(leverage: Array, n_outputs: int) -> Array:
    """A number in (0, 1] for each output of each row. They come from the later digits of the row's
    leverage, so that neither the order of the rows nor their copies show."""
    digits = np.log(leverage) * (1000 * np.sqrt(np.arange(n_outputs) + np.pi))[:, None]
    return 1 - (digits - np.floor(digits))
