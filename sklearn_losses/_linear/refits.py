"""Real fits without a row, for the rows whose approximate held-out scores cannot be trusted.

Each approximate score comes with a guess at its error. The rows whose errors matter most are
fitted again, until what is left in doubt is within the limits below. Each refit also shows how
good the guess was, and so corrects the guesses for the others.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._typing import Array
from .leave_one_out import Approximation, approximate, mean_weight
from .path import Method
from .run import Run

# How far off a score may be: accuracy, as a share of the rows or else in rows; and the mean loss.
LABEL_SHARE, LABEL_ROWS, LOSS_SHARE = 0.005, 2, 0.01
BIAS = 0.4  # of the labels that are mispredicted, the share that the others do not cancel
# The guesses count as much as this many refits do, in judging how far off the guesses are.
PRIOR_REFITS = 3
MOST_RATIO = 4.0  # of an error to its guess, so that one freak does not decide that
# The refits of one fit read about this many cells of X at most, but there may always be a few.
MOST_CELLS, FEWEST_REFITS = 2**23, 16
MINOR_ERROR = 0.1  # of a row's largest: an output whose error is smaller is not fitted again


class Needs(NamedTuple):
    """What the held-out scores must get right."""

    signs: bool = False  # of each score
    winner: bool = False  # which score is the highest
    losses: bool = True


class HeldOut(NamedTuple):
    moves: Array  # from each row's scores to its held-out scores
    n_refits: int
    trusted: bool  # False if the refits ran out first


def hold_out_each_row(run: Run, method: Method, needs: Needs) -> HeldOut:
    """`run` has solved its problem under the penalty that `mean_weight` describes."""
    found = approximate(run.problem, run.best, run.duals)
    moves, errors, (n_rows, width) = (
        found.moves.copy(),
        found.errors.copy(),
        found.problem.data.shape,
    )
    most = max(int(MOST_CELLS / (n_rows * width * found.problem.data.density)), FEWEST_REFITS)
    ratios = [1.0] * PRIOR_REFITS  # of true errors to guessed ones
    while True:
        doubts = _doubts(found, moves, float(np.mean(ratios)) * errors, needs)
        worst, n_refits = doubts[doubts.sum(axis=1).argmax()], len(ratios) - PRIOR_REFITS
        if (excess := worst.sum() - 1) <= 0 or n_refits == most:
            return HeldOut(moves, n_refits, bool(excess <= 0))
        if n_refits >= PRIOR_REFITS and np.sort(worst)[n_refits - most :].sum() < excess / 2:
            return HeldOut(moves, n_refits, False)  # the refits that are left would change little
        row = int(worst.argmax())
        doubtful = (errors[row] >= MINOR_ERROR * errors[row].max()) | found.problem.calculus.coupled
        outputs = np.flatnonzero(doubtful)
        true = _refit(found, method, row, outputs) - found.scores[row, outputs]
        misses = true - moves[row, outputs]
        if found.problem.calculus.shift_invariant:
            misses -= misses.mean()
        ratios.append(min(np.abs(misses).sum() / (errors[row, outputs].sum() + 1e-300), MOST_RATIO))
        moves[row, outputs], errors[row, outputs] = true, 0


def _doubts(found: Approximation, moves: Array, errors: Array, needs: Needs) -> Array:
    """For each of the needs, the share of its limit that each row's errors take up."""
    samples, calculus = found.problem.samples, found.problem.calculus
    scores, weights, doubts = found.scores + moves, samples.weights, []
    label_limit = _label_limit(mean_weight(weights))
    if needs.signs:
        doubts.append(weights * _chances(np.abs(scores), errors).sum(axis=1) / label_limit)
    if needs.winner:
        top = np.arange(len(scores)), scores.argmax(axis=1)
        chances = _chances(scores[top][:, None] - scores, np.hypot(errors[top][:, None], errors))
        chances[top] = 0
        doubts.append(weights * chances.max(axis=1) / label_limit)
    if needs.losses:
        losses = calculus.value(samples.targets, scores)
        sides = (scores + side * np.sign(moves) * errors for side in (1, -1))
        changes = sum(np.abs(calculus.value(samples.targets, side) - losses) for side in sides) / 2
        limit = LOSS_SHARE * np.abs(weights @ losses).sum() + 1e-300
        doubts.append(weights * np.sum(changes, axis=1) / limit)
    return np.nan_to_num(np.array(doubts), nan=2.0)


def _label_limit(row_weight: float) -> float:
    """The weight of the labels that may be mispredicted. Those go both ways, so m of them move
    accuracy by about BIAS * m + 2 * sqrt(m) rows at most."""
    rows = max(LABEL_SHARE / row_weight, LABEL_ROWS)
    return row_weight * ((math.sqrt(1 + BIAS * rows) - 1) / BIAS) ** 2


def _chances(gaps: Array, errors: Array) -> Array:
    """That an error of this mean size, under Laplace's distribution, crosses the gap."""
    return np.exp(-(gaps + 1e-300) / errors) / 2


def _refit(found: Approximation, method: Method, row: int, outputs: Array) -> Array:
    """The row's scores, for these outputs, under the model of all the other rows."""
    problem = found.problem.outputs(outputs)
    weights, penalty = problem.samples.weights.copy(), problem.raw_penalty
    stronger, weights[row] = 1 / (1 - mean_weight(weights)), 0
    l1 = None if penalty.l1 is None else stronger * penalty.l1
    without = replace(
        problem,
        data=replace(problem.samples, weights=weights / weights.sum()),
        raw_penalty=replace(penalty, l2=stronger * penalty.l2, l1=l1),
    )
    params = method.solve(without, found.params[outputs], near=True).best
    return problem.shards().local.scores(params)[row]
