"""The scores that a linear classifier would give its training rows if it had not seen them.

A model with many columns fits each row's own noise, so its training scores flatter it. With H the
Hessian of the summed objective without row x, leaving that row out moves its score to about

    score + slope * leverage,    leverage = x' inv(H) x        (Rad and Maleki, 2020).

The slope is the solver's dual variable. On a kink it cannot be read from the score, and under a
weak penalty the score has too few correct digits for it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._calculus.base import Calculus
from .._input.labels import ClassWeights
from .._linear.newton_system import TINY
from .._task.task import Task
from .._typing import Array
from .leverage import LinearFit, set_exact_leverages
from .mean_field import set_rough_leverages
from .scored_rows import ScoredRows, Scores, ScoreShard, Sums, summed

# Curvature is the change in slope over a window, which gives a kink a finite one. The window is how
# far the other rows move when one is left out: with d weights, about 1 / sqrt(d) of the scores'
# mean size in all. To either side it is at least this share of that size, which spans the rows that
# a solver has left near a kink.
LEAST_WINDOW = 0.02
# Scores that vary by less are the constant model's, plus what the solver has left. That has no
# leverage to go by, so a row is taken to account for a mean deviation of it, times its slope.
LEAST_SPREAD = 1e-3
# The formula overrates the leverage of a row that has a near copy. No score is moved further than
# from one side of the margin to the other.
LONGEST_MOVE = 2.0
# Gauss-Laguerre quadrature: the values and probabilities that stand for an exponential variable.
NODES, NODE_WEIGHTS = np.polynomial.laguerre.laggauss(3)


class Moves(NamedTuple):
    """From slopes to changes in the scores."""

    spread: Array  # (outputs, 1): the scores' mean deviation
    longest: float

    def of(self, shard: ScoreShard, slopes: Array) -> Array:
        moves = (slopes * _leverages(shard)).clip(-self.longest, self.longest)
        return np.where(self.spread > LEAST_SPREAD, moves, slopes * self.spread)


def leave_each_row_out(
    scores: Scores, task: Task, fit: LinearFit, factors: ClassWeights | None
) -> None:
    """Replace the training `scores` by those that the rows would get if they were left out."""
    calculus = task.calculus
    mean, size = summed(scores, _means)
    size = size.min(keepdims=True) if task.ordered else size  # about the middle threshold
    (spread,) = summed(scores, _mean_deviations, mean)
    n_weights = max(np.count_nonzero(fit.weights) / len(fit.weights), 1)
    share = max(0.5 / np.sqrt(n_weights), LEAST_WINDOW)
    window = share * (size.mean(keepdims=True) if calculus.coupled else size)[:, None] + 1e-12
    scores.sum(_set_curvature, calculus, window, factors, task.weight)
    if task.ordered:
        scores.sum(_join_thresholds)
    if not set_exact_leverages(scores, task, fit):
        set_rough_leverages(scores, task, fit, factors)
    moves = Moves(spread[:, None], LONGEST_MOVE * max(size.mean(), 1))
    if task.ordered:
        scores.sum(_move_past_thresholds, moves, calculus, fit.duals, window)
    elif calculus.kinked and fit.duals is None:
        scores.sum(_move_by_quadrature, moves, _mean_moves_from_kinks(scores, calculus, fit))
    else:
        scores.sum(_move, moves, calculus, fit.duals)


def _means(rows: ScoredRows) -> Sums:
    return rows.total(rows.scores), rows.total(np.abs(rows.scores))


def _mean_deviations(rows: ScoredRows, mean: Array) -> Sums:
    return (rows.total(np.abs(rows.scores - mean[:, None])),)


def _slopes(calculus: Calculus, rows: ScoredRows, shift: Array) -> Array:
    """The loss's slopes once the scores have moved towards the labels by `shift`."""
    signs = 2 * rows.positive - 1
    if not signs.size:
        return signs
    scores = (rows.scores + shift * signs).T
    if not calculus.coupled:
        return calculus.value_and_slope(signs.T, scores)[1].T
    soft = getattr(calculus.loss, "soft_labels", False)
    targets = rows.positive.T if soft else rows.positive.argmax(axis=0)
    if calculus.kinked:  # the envelope shares a slope among the classes that tie
        return calculus.envelope(targets, scores, np.abs(shift[0]))[1].T
    return calculus.value_and_slope(targets, scores)[1].T


def _set_curvature(
    shard: ScoreShard, calculus: Calculus, window: Array, factors: ClassWeights | None, total: float
) -> int:
    """A copy of a row is left out with its class's weight. `total` is the sum of all weights."""
    state, rows = shard.state, shard.state.rows
    class_weight = factors.of(rows.positive) if factors else 1
    state.left_out = np.minimum(class_weight / total, rows.weights)
    state.slopes = better, worse = _slopes(calculus, rows, window), _slopes(calculus, rows, -window)
    curvature, copies = (
        np.abs(worse - better) / (2 * window),
        rows.weights / (state.left_out + TINY),
    )
    if calculus.coupled and calculus.kinked:
        # Classes that tie are held together as firmly as by a kink: m of them in m - 1 ways.
        tied = (worse > 0) | ~np.isclose(worse, better)
        m, k = np.maximum(tied.sum(axis=0), 1), len(tied)
        curvature, copies = tied / window, copies * ((1 - 1 / m) * k / (k - 1))
    state.curvature = state.left_out * curvature
    state.copies = np.broadcast_to(copies, curvature.shape)
    return 0


def _leverages(shard: ScoreShard) -> Array:
    """How far a slope of 1 moves each score."""
    return shard.state.left_out * np.array(shard.state.leverages) + TINY


def _move(shard: ScoreShard, moves: Moves, calculus: Calculus, duals: Array | None) -> int:
    rows = shard.state.rows
    slopes = _slopes(calculus, rows, np.zeros((1, 1))) if duals is None else duals.T
    shard.state.rows = rows._replace(scores=rows.scores + moves.of(shard, slopes))
    return 0


def _join_thresholds(shard: ScoreShard) -> int:
    """Ordered classes have one score, whose curvature is the sum of that at each threshold."""
    state = shard.state
    state.curvature, state.copies = state.curvature.sum(axis=0, keepdims=True), state.copies[:1]
    state.slopes = tuple(np.abs(each).sum(axis=0, keepdims=True) for each in state.slopes)
    return 0


def _move_past_thresholds(
    shard: ScoreShard, moves: Moves, calculus: Calculus, duals: Array | None, window: Array
) -> int:
    """So is its slope. Without dual variables, that is the mean of the window's two."""
    rows = shard.state.rows
    if duals is None:
        duals = (_slopes(calculus, rows, window) + _slopes(calculus, rows, -window)).T / 2
    shard.state.rows = rows._replace(scores=rows.scores + moves.of(shard, duals.sum(axis=1)))
    return 0


# SGD, a cluster and a loss that is not convex leave no dual variables at hand. The
# slope of a row on a kink is then only known to lie between the window's two. But at an optimum
#
#     sum(weight * slope * score) = -l2 * |w|^2 - l1 * |w|_1    and    sum(weight * slope) = 0,
#
# which give the mean move of the positive rows on a kink, and that of the others. The moves are
# distances beyond a point in the tail of a distribution, so they are taken to be exponential.


def _mean_moves_from_kinks(scores: Scores, calculus: Calculus, fit: LinearFit) -> Array:
    """Of shape (2, outputs): for an output's positive rows, and for its others."""
    known, of_positives, of_others = scores.sum(_optimality_sums)
    penalty = fit.l2 * (fit.weights**2).sum(axis=1) + fit.l1 * np.abs(fit.weights).sum(axis=1)
    missing_total, missing_moment = -known[0], -known[1] - penalty
    if calculus.coupled:  # one mean serves all, since a row's slopes sum to zero by themselves
        mean = missing_moment.sum() / (of_positives[1] + of_others[1]).sum()
        return np.full((2, len(penalty)), np.nan_to_num(mean))
    # The mean score on each side's kink. A side with no row there has the hinge's.
    upper = np.where(of_positives[0] != 0, of_positives[1] / of_positives[0], 1)
    lower = np.where(of_others[0] != 0, of_others[1] / of_others[0], -1)
    from_positives = (missing_moment - lower * missing_total) / (upper - lower)
    from_others = missing_total - from_positives
    return np.nan_to_num([from_positives / of_positives[0], from_others / of_others[0]])


def _optimality_sums(shard: ScoreShard) -> Array:
    """The two sums, of the slopes at the window's better end, and of what a mean move of 1 adds to
    those of the positive rows and of the others."""
    rows, (better, worse) = shard.state.rows, shard.state.slopes
    per_move = (worse - better) / _leverages(shard)
    parts = better, per_move * rows.positive, per_move * (1 - rows.positive)
    return np.array([[rows.total(slopes), rows.total(slopes * rows.scores)] for slopes in parts])


def _move_by_quadrature(shard: ScoreShard, moves: Moves, means: Array) -> int:
    """Each row becomes one row for each of the NODES."""
    rows, (better, worse) = shard.state.rows, shard.state.slopes
    leverages, jumps = _leverages(shard), worse - better
    most = np.minimum(moves.longest / (np.abs(jumps) * leverages + TINY), 1)  # of the jump
    mean = np.where(rows.positive > 0, means[0, :, None], means[1, :, None]) / (leverages * most)
    mean = mean.clip(0, 1 - 1e-9)
    # For an exponential z, 1 - exp(-z * mean / (1 - mean)) has that mean, and never passes 1.
    fractions = (1 - np.exp(-node * mean / (1 - mean)) for node in NODES)
    shard.state.rows = ScoredRows(
        np.hstack([rows.scores + moves.of(shard, better + jumps * most * f) for f in fractions]),
        np.tile(rows.positive, len(NODES)),
        np.hstack([share * rows.weights for share in NODE_WEIGHTS]),
    )
    return 0
