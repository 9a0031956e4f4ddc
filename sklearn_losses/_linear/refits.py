"""Held-out scores that are within stated limits, or are known not to be.

Each row's Newton step comes with a cautious guess at its error. While the errors could move a
score by more than its limit, the rows that matter most are looked at more closely: first by a
second Newton step, if the objective is smooth, and then by a real fit without the row. Each real
fit also shows how good the estimates were, and so corrects those of the other rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._calculus.scalar import ScalarCalculus
from .._data.matrix import row_blocks
from .._data.wild import ColumnMoments
from .._typing import Array
from .design import GRAM_CELLS
from .leave_one_out import NewtonSteps, mean_weight
from .path import MOST_SCORES, Method, solve_path
from .problem import Problem, standardising
from .run import Run

# How far off a score may be: accuracy, as a share of the rows or else in rows; and the mean loss.
LABEL_SHARE, LABEL_ROWS, LOSS_SHARE = 0.005, 2, 0.01
BIAS = 0.4  # of the labels that are mispredicted, the share that the others do not cancel
# Normal scores' AUC moves by at most 1 / sqrt(pi) times their mean error over their spread. With
# errors that go both ways, this share keeps it within about 0.005.
SPREAD_SHARE = 0.02
PRIOR_REFITS = 2  # the estimates count as this many refits do, in judging how far off they are
# The refits of one fit read about this many cells of X at most, but there may always be a few.
MOST_CELLS, FEWEST_REFITS = 2**27, 32
STEPS_PER_REFIT = 64  # second Newton steps that cost as much as a fit
MINOR_ERROR = 0.1  # of a row's largest: an output whose error is smaller is not fitted again
FAR_MARGIN = 1e4  # to which an offset takes a row, for its loss to be flat: see `_out_of_the_way`


class Needs(NamedTuple):
    """What the held-out scores must get right."""

    signs: bool = False  # of each score
    winner: bool = False  # which score is the highest
    ranks: bool = False  # the order of the rows by each score
    losses: bool = True
    # From the moves, another loss for each row whose mean must be right, such as log loss.
    costs: Callable[[Array], Array] | None = None


def most_refits(problem: Problem) -> int:
    n_rows, width = problem.data.shape
    return max(int(MOST_CELLS / (n_rows * width * problem.data.density)), FEWEST_REFITS)


def held_out_moves(
    run: Run, method: Method, needs: Needs, balanced: Array | None
) -> tuple[Array, Array] | None:
    """From each row's scores to its held-out scores, and the `common_moves` among those; None if
    they would take too many refits.

    `run` has solved its problem under the penalty that `mean_weight` describes. `balanced` has each
    row's class, if the classes' total weights are to stay the same without a row.
    """
    steps = NewtonSteps(run.problem, run.best, run.duals)
    moves, errors = steps.moves.copy(), steps.guessed_errors()
    # The steps start from an optimum. The scores' distance from it is the root of the gap.
    if not (run.proved | (run.gap <= LOSS_SHARE**2 * np.abs(run.objective))).all():
        errors[:] = np.inf
    elif steps.smooth and not steps.problem.calculus.quadratic:
        _measure(steps, moves, errors, needs)
    common = steps.common_moves()
    if balanced is not None:
        common[:] = 0  # the rest of the row's class takes its place
        added, added_errors = steps.rebalancing(balanced)
        moves, errors = moves + added, errors + added_errors
    if steps.problem.calculus.kinked:  # scores are then off by about the gap, and not by its root
        method = method._replace(finishes=False)
    refit = partial(_scores_without, method, balanced, steps.problem)
    return (moves, common) if _refit(steps, moves, errors, needs, refit) else None


def _measure(steps: NewtonSteps, moves: Array, errors: Array, needs: Needs) -> None:
    """Take second steps for the rows in doubt, and enter them in `moves` and `errors`."""
    unmeasured: Any = np.isfinite(errors).all(axis=1)
    left = STEPS_PER_REFIT * most_refits(steps.problem)
    while left and (doubts := _doubts(steps, moves, errors, needs)).sum() > 1:
        chosen = _most_doubtful(doubts * unmeasured, doubts.sum() - 1 / 2)[:left]
        if not len(chosen):
            return
        cells = moves.shape[1] * max(steps.problem.data.shape)
        for cut in row_blocks(len(chosen), cells, 4 * GRAM_CELLS, least=1):
            rows = chosen[cut]
            second, sizes = steps.second_steps(rows), np.abs(moves[rows])
            converging = np.abs(second).max(axis=1) < sizes.max(axis=1) / 2
            moves[rows[converging]] += second[converging]
            # Steps that halve each time sum to twice the first of them.
            errors[rows] = 2 * np.abs(second) + np.abs(steps.excess[rows]) * sizes
            errors[rows] += steps.rounding[rows]
        unmeasured[chosen], left = False, left - len(chosen)


def _refit(
    steps: NewtonSteps,
    moves: Array,
    errors: Array,
    needs: Needs,
    scores_without: Callable[[Array], Array],
) -> bool:
    """Fit again without the rows in doubt, and enter that. Return whether the doubt is gone."""
    calculus, left = steps.problem.calculus, most_refits(steps.problem)
    errors[np.isnan(errors)] = np.inf
    errors[steps.shard.weights == 0] = 0
    if np.count_nonzero(np.isinf(errors).any(axis=1)) > left:
        return False
    ratios: list[float] = []  # of true errors to estimated ones
    while True:
        # Where the steps have failed for most rows, they are not trusted for the others.
        if np.count_nonzero(errors.any(axis=1)) <= min(len(ratios), left):
            errors[errors > 0] = np.inf
        # The first rows are the least like those that remain.
        recent = [1.0] * PRIOR_REFITS + ratios[len(ratios) // 4 :]
        ratio = np.mean(recent) + np.std(recent) / math.sqrt(len(recent))
        ratio = max(ratio, 1) if steps.smooth else ratio  # a measured error is no cautious guess
        doubts = _doubts(steps, moves, ratio * errors, needs)
        if (excess := doubts.sum() - 1) <= 0:
            return True
        chosen = _most_doubtful(doubts, excess)
        # Give up early if far more rows need a fit than are left. The ratio settles as they go on.
        if len(ratios) * (len(chosen) - left) >= FEWEST_REFITS * left:
            return False
        rows, wanted = chosen[: min(1 + len(ratios) // 2, left)], np.zeros(moves.shape, bool)
        wanted[rows] = errors[rows] >= MINOR_ERROR * errors[rows].max(axis=1, keepdims=True)
        wanted[rows] |= calculus.coupled
        true, left = scores_without(wanted) - steps.scores, left - len(rows)
        for row in rows:
            misses = (true[row] - moves[row])[wanted[row]]
            if calculus.shift_invariant:
                misses -= misses.mean()
            if np.isfinite(estimate := errors[row, wanted[row]].sum()):
                ratios.append(np.abs(misses).sum() / estimate)
        moves[wanted], errors[wanted] = true[wanted], 0


def _most_doubtful(doubts: Array, total: float) -> Array:
    """The fewest rows whose doubts reach this total, worst first."""
    order = np.argsort(-doubts)[: np.count_nonzero(doubts)]
    return order[: np.cumsum(doubts[order]).searchsorted(total) + 1]


def _doubts(steps: NewtonSteps, moves: Array, errors: Array, needs: Needs) -> Array:
    """The share of a limit that each row's errors take up, under the hardest of the needs."""
    samples, calculus = steps.problem.samples, steps.problem.calculus
    scores, weights, doubts = steps.scores + moves, samples.weights, []
    label_limit = _label_limit(mean_weight(weights))

    def of_mean(losses_at: Callable[[Array], Array]) -> Array:
        losses = losses_at(moves)
        sides = (moves + side * np.copysign(errors, moves) for side in (1, -1))
        changes = np.sum([np.abs(losses_at(side) - losses) for side in sides], axis=(0, 2)) / 2
        return changes / (LOSS_SHARE * np.abs(weights @ losses).sum() + 1e-300)

    if needs.signs:
        doubts.append(_chances(np.abs(scores), errors).sum(axis=1) / label_limit)
    if needs.winner:
        top = np.arange(len(scores)), scores.argmax(axis=1)
        chances = _chances(scores[top][:, None] - scores, np.hypot(errors[top][:, None], errors))
        chances[top] = 0
        doubts.append(chances.max(axis=1) / label_limit)
    if needs.ranks:
        spreads = np.sqrt(weights @ (scores - weights @ scores) ** 2)
        doubts.append(np.minimum(errors / (spreads + 1e-300), 1).mean(axis=1) / SPREAD_SHARE)
    if needs.losses:
        doubts.append(of_mean(lambda moved: calculus.value(samples.targets, steps.scores + moved)))
    if needs.costs:
        doubts.append(of_mean(needs.costs))
    # A row about which nothing is known exceeds any limit alone.
    shares = np.fmin(weights * np.array(doubts), len(weights)) * errors.any(axis=1) * (weights > 0)
    shares[:, np.isinf(errors).any(axis=1) & (weights > 0)] = len(weights)
    return shares[shares.sum(axis=1).argmax()]


def _label_limit(row_weight: float) -> float:
    """The weight of the labels that may be mispredicted. Those go both ways, so m of them move
    accuracy by about BIAS * m + 2 * sqrt(m) rows at most."""
    rows = max(LABEL_SHARE / row_weight, LABEL_ROWS)
    return row_weight * ((math.sqrt(1 + BIAS * rows) - 1) / BIAS) ** 2


def _chances(gaps: Array, errors: Array) -> Array:
    """That an error of this mean size, under Laplace's distribution, crosses the gap."""
    return np.exp(-(gaps + 1e-300) / errors) / 2


def _scores_without(
    method: Method, balanced: Array | None, problem: Problem, wanted: Array
) -> Array:
    """The `wanted` ones of the rows' scores, each under the model of all the other rows."""
    scores, calculus = np.full(wanted.shape, np.nan), problem.calculus
    ramps = isinstance(calculus, ScalarCalculus) and not calculus.residual and calculus.ramps
    ridge = problem.raw_penalty.quadratic and problem.raw_penalty.strength.all()
    ends_flat = ramps and ramps.slope_range[1] == 0
    if ends_flat and ridge and balanced is None and 2 * len(wanted) <= MOST_SCORES:
        rows, outputs = wanted.nonzero()
        for cut in row_blocks(len(rows), len(wanted), MOST_SCORES, least=1):
            pairs = rows[cut], outputs[cut]
            scores[pairs] = _out_of_the_way(method, problem, *pairs)
    for row in np.flatnonzero((missing := wanted & np.isnan(scores)).any(axis=1)).tolist():
        outputs = np.flatnonzero(missing[row])
        scores[row, outputs] = _fit_without(method, balanced, problem.outputs(outputs), row)
    return scores


def _out_of_the_way(method: Method, problem: Problem, rows: Array, outputs: Array) -> Array:
    """`_fit_without` for each pair of a row and an output, under a margin loss that ends flat.

    A row with no slope is as good as absent, and an offset takes it to where it has none; NaN if
    that was not far enough. Such problems share the rows' weights, so they are solved side by side.
    """
    samples, problems, places = problem.samples, [], np.arange(len(rows))
    signs, offsets = samples.targets[rows, outputs], np.zeros((len(samples.weights), len(rows)))
    offsets[rows, places] = FAR_MARGIN * signs
    each = samples.with_outputs(outputs)
    each.offset = each.plus_offset(offsets)
    strengths = (1 - samples.weights[rows]) / (1 - mean_weight(samples.weights))
    for j, strength in enumerate(strengths):
        data, penalty = each.with_outputs(slice(j, j + 1)), problem.raw_penalty.times(strength)
        problems.append(replace(problem, data=data, n_outputs=1, raw_penalty=penalty))
    params = np.concatenate([run.best for run in solve_path(problems, method, warm=False)])
    shard = problem.shards().local
    scores = np.vecdot(params, shard.features.design.cells(rows).T)
    scores += 0 if samples.offset is None else samples.offset[rows, outputs]
    moved = (scores + FAR_MARGIN * signs)[:, None]
    slopes = problem.calculus.value_and_slope(signs[:, None], moved)[1]
    return np.where(slopes[:, 0] == 0, scores, np.nan)


def _fit_without(method: Method, balanced: Array | None, problem: Problem, row: int) -> Array:
    """The row's scores under the model of all the other rows.

    It starts from zero. Under a weak penalty, the fit on all the rows is already within `tol` of
    that model's objective, and a solver that started there would keep the row's own target.
    """
    weights, penalty = problem.samples.weights.copy(), problem.raw_penalty
    stronger, weights[row] = 1 / (1 - mean_weight(weights)), 0
    if balanced is not None and (left := weights @ (own := balanced == balanced[row])):
        weights[own] *= 1 + problem.samples.weights[row] / left
    without = replace(
        problem,
        data=replace(problem.samples, weights=weights / weights.sum()),
        raw_penalty=penalty.times(stronger),
    )
    if not penalty.strength.all():
        # The optimum may not be unique, and the columns' scales then choose among them. A column
        # that only this row has must count as constant, as it would in a real fit.
        moments = ColumnMoments(own := without.samples.matrix.moments(without.samples.weights), own)
        model = standardising(moments, bool(problem.model.constant), without.raw_penalty)
        about = problem.calculus, problem.n_outputs, model, moments, without.raw_penalty
        without = Problem.of(without.data, *about)
    layers = without.model.export(method.solve(without).best)
    return problem.shards().local.scores(problem.model.load(layers))[row]
