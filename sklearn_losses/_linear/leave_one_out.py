"""Each row's scores under the model that is fitted without it, from the one fit on all the rows.

Leaving out a row x, whose weight is w, takes one Newton step from that fit. With H the Hessian of
the whole objective in the free weights, and q = x' inv(H) x, the row's score moves by

    w * q * slope / (1 - w * q * curvature)        (Rad and Maleki, 2020),

where q and the curvature are matrices if the loss couples the outputs. That is exact for a
quadratic objective. For any other, `refits.py` decides which rows to fit again.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotri

from .._data.matrix import row_blocks
from .._threads import blas_threads_for
from .._typing import Array
from ..losses._calculus import Curvature
from .design import GRAM_CELLS, Design
from .newton_system import MAX_SIDE, affordable, cholesky
from .objective import Objective
from .problem import Problem
from .shard import HessianRequest, LinearShard
from .solvers.newton import Newton
from .solvers.row_space import RowSpace
from .stages import in_row_space

# Of H's diagonal. It keeps the inverse finite where nothing holds a weight, such as the sum of a
# softmax's intercepts. No row's slopes pull that way.
RIDGE = 1e-12
# A kink is spread over the least of these distances that holds enough rows to tell their density.
WIDTHS = 2.0 ** np.arange(-11, -2)
# Under a kink, the few rows that cross it decide a move. A short one is typically off by this share
# of itself, and one of LONG_MOVE by all of itself.
KINK_ERROR, LONG_MOVE = 0.4, 1.5
# Where a loss goes flat, its curvature is averaged over this distance: a solver may leave a row
# that holds the model in place just beyond the bend.
BEND_WIDTH = 0.02
NUDGE = 0.1  # of the scores, over which the change in the curvature is measured
# Under L1 or bounds, weights join and leave the free ones. This counts as a change of curvature.
ROUGHNESS = 1.5


class NotServedError(ValueError):
    """Leave-one-out scores cannot be had from one fit."""


class Approximation(NamedTuple):
    """Arrays of shape (rows, outputs), for a `problem` with the solution `params`."""

    problem: Problem
    params: Array
    scores: Array  # of that solution
    moves: Array  # from those to the held-out scores
    errors: Array  # a guess at how far each move is off


def mean_weight(weights: Array) -> float:
    """The share of the weight that leaves with a typical row.

    A fit without that row weighs the others more, which is the same as a penalty weaker by that
    share. So the fit on all the rows is made under the weaker penalty.
    """
    return 1 / np.count_nonzero(weights)


def require_size(problem: Problem, n_free: int | None = None) -> None:
    """Refuse a problem whose Hessian, in so many columns, is too large. Under L1 those are not
    known before the fit."""
    if n_free is None and (problem.penalty.l1 is not None):
        return
    n_rows, n_columns = problem.data.shape
    n_free = n_free or 1 + (n_rows if in_row_space(problem) else n_columns)
    side = n_free * problem.n_outputs // problem.n_blocks
    if not affordable(1, side):
        raise NotServedError(
            f"cv='loo' cannot serve {n_rows:,} rows by {n_columns:,} columns under loss "
            f"{problem.calculus.loss!r}: it would invert a matrix of side {side:,}, and the most "
            f"is {MAX_SIDE:,}. Use cv=5, or fewer columns."
        )


def approximate(problem: Problem, params: Array, duals: Array) -> Approximation:
    """`duals` are the slopes that proved `params`. They tell those of the rows on a kink."""
    if in_row_space(problem):
        space = RowSpace(lambda small, start: Newton(Objective(small, start)), problem, params)
        problem, params = space.small, space.inner.params()
    shard, penalty = problem.shards().local, problem.penalty
    shard.evaluate(params)
    scores, weights = shard.state.scores, shard.weights[:, None]
    slopes = duals if problem.calculus.kinked else shard.state.slopes
    gradient = shard.backward(slopes)
    pull = penalty.nearest_subgradient(params, -gradient)
    free = penalty.nearest_subgradient(params, -np.inf) == penalty.nearest_subgradient(
        params, np.inf
    )
    width = _kink_width(shard, problem.n_blocks) if problem.calculus.kinked else BEND_WIDTH
    curvature = _curvature(shard, scores, width)

    # Two more forces act: what the solver left of the gradient, and, without a row that weighs
    # more than the typical one, a penalty that is weaker still.
    forces = np.array([-(gradient + pull), pull])
    responses, leverages = _responses(problem, shard, curvature, free, forces)
    excess = weights - mean_weight(shard.weights)
    shifts = shard.forward(responses[0]) + excess * shard.forward(responses[1])
    moves = _moves(leverages, curvature, slopes, weights, shifts)

    if problem.calculus.goes_flat or not penalty.smooth:
        # A step that meets no curvature would in truth end at the next kink or bend.
        longest = 2 * (1 + np.abs(scores).max(axis=0))
        moves = np.clip(moves, -longest, longest)
    # The weaker penalty changes H too, which the step has left out.
    errors = np.abs(moves) * (_relative_errors(problem, shard, curvature, moves) + np.abs(excess))
    lost = ~np.isfinite(moves)  # the row alone holds some weight
    moves[lost], errors[lost] = 0, 1e3
    return Approximation(problem, params, scores, moves, errors)


def _curvature(shard: LinearShard, scores: Array, width: Array | float) -> Curvature:
    """Where the loss has a kink or a bend, the mean curvature within `width` of the scores. That
    is what the other rows meet as they move."""
    calculus, targets = shard.calculus, shard.targets
    if calculus.coupled and calculus.kinked:
        return calculus.envelope_curvature(targets, scores, 2 * np.reshape(width, 1))
    if calculus.coupled or not calculus.goes_flat:
        return calculus.curvature(targets, scores)
    above, below = (calculus.value_and_slope(targets, scores + s * width)[1] for s in (1, -1))
    return Curvature(np.abs(above - below) / (2 * width))


def _kink_width(shard: LinearShard, n_blocks: int) -> Array:
    """For each block, the least of WIDTHS that holds the rows on a kink and enough neighbours."""

    def count(width: Array) -> Array:
        sizes = shard.calculus.by_block(_curvature(shard, shard.state.scores, width).diagonal)
        return (shard.weights > 0) @ sizes / (sizes.max(axis=0) + 1e-300)

    low, high = np.zeros(n_blocks, int), np.full(n_blocks, len(WIDTHS) - 1)
    wanted = 1.5 * count(WIDTHS[low]) + np.sqrt(len(shard.weights)) / 2
    while (high - low > 1).any():  # bisection
        enough = count(WIDTHS[middle := (low + high) // 2]) >= wanted
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return WIDTHS[high]


def _relative_errors(
    problem: Problem, shard: LinearShard, curvature: Curvature, moves: Array
) -> Array:
    """A guess at each move's error over its size.

    A row's pull does work on the others, against their curvature, which tells how far they
    move. The error is of second order: it is the share by which that changes their curvature.
    """
    if problem.calculus.kinked:
        return np.fmin(KINK_ERROR + (1 - KINK_ERROR) * np.abs(moves) / LONG_MOVE, 1)
    work = np.abs(shard.weights[:, None] * shard.state.slopes * moves)
    nudges = NUDGE * (-1) ** np.arange(problem.n_outputs)  # a softmax ignores equal ones
    nudged = _curvature(shard, shard.state.scores + nudges, BEND_WIDTH)
    change = problem.by_block(shard.weights @ np.abs(nudged.diagonal - curvature.diagonal))
    total = problem.by_block(shard.weights @ curvature.diagonal)
    rate = change / (total * NUDGE) + ROUGHNESS * (not problem.penalty.smooth)
    return np.fmin(rate * np.sqrt(problem.by_block(work) / total), 1)


def _responses(
    problem: Problem, shard: LinearShard, curvature: Curvature, free: Array, forces: Array
) -> tuple[Array, Array]:
    """inv(H) times each of `forces`; and q, of shape (rows, outputs) or, for coupled outputs,
    (rows, outputs, outputs)."""
    design, k = shard.features.design, problem.n_outputs
    responses, leverages = np.zeros(forces.shape), []
    for outputs in np.arange(k).reshape(problem.n_blocks, -1):
        columns = np.append(np.flatnonzero(free[outputs, :-1].any(axis=0)), design.width - 1)
        require_size(problem, len(columns))
        chosen, place = None if len(columns) == design.width else columns, np.ix_(outputs, columns)
        own = curvature if problem.calculus.coupled else Curvature(curvature.diagonal[:, outputs])
        (hessian,) = shard.hessians(HessianRequest(problem.calculus.coupled, chosen), own)
        stiffness = np.tile(problem.penalty.l2[columns], len(outputs))
        inverse = _inverse(hessian, stiffness, free[place].ravel())
        for response, force in zip(responses, forces):
            response[place] = (inverse @ force[place].ravel()).reshape(len(outputs), -1)
        leverages.append(np.concatenate([*_quadratic_forms(design, chosen, inverse, len(outputs))]))
    return responses, leverages[0] if problem.calculus.coupled else np.hstack(leverages)[:, :, 0]


def _inverse(hessian: Array, stiffness: Array, free: Array) -> Array:
    """Of the loss's Hessian plus the penalty's in the free weights, with zeros for the others."""
    kept = (slice(None),) * 2 if free.all() else np.ix_(free, free)
    part, inverse = hessian[kept], np.zeros(hessian.shape)
    added = stiffness[free] + RIDGE * (part.diagonal() + RIDGE)
    lower = np.tril(dpotri(cholesky(part, added), 1)[0])
    inverse[kept] = lower + np.tril(lower, -1).T
    return inverse


def _quadratic_forms(
    design: Design, columns: Array | None, inverse: Array, k: int
) -> Iterator[Array]:
    """x' inverse[a, b] x for each pair of the k outputs, a few rows at a time."""
    side = len(inverse) // k
    for rows in row_blocks(design.n_rows, len(inverse), GRAM_CELLS // 2, least=256):
        cells = design.cells(rows, columns)
        forms = np.empty((k, k, cells.shape[1]))
        for a in range(k):
            with blas_threads_for((k - a) * side * cells.size):
                products = inverse[a * side :, a * side : (a + 1) * side] @ cells
            forms[a, a:] = np.einsum("bji,ji->bi", products.reshape(k - a, side, -1), cells)
            forms[a:, a] = forms[a, a:]
        yield forms.T


def _moves(
    leverages: Array, curvature: Curvature, slopes: Array, weights: Array, shifts: Array
) -> Array:
    """The formula at the top. `shifts` are what other forces would add with the row left in."""
    if leverages.ndim == 2:
        own = weights * leverages
        return (own * slopes + shifts) / np.maximum(1 - own * curvature.diagonal, 0)
    own, identity = weights[:, :, None] * leverages, np.eye(slopes.shape[1])
    coupling = np.zeros(slopes.shape) if curvature.coupling is None else curvature.coupling
    hessians = np.where(
        identity, curvature.diagonal[:, None], -coupling[:, None] * coupling[:, :, None]
    )
    pushes = np.matvec(own, slopes) + shifts
    return np.linalg.solve((1 + RIDGE) * identity - own @ hessians, pushes[:, :, None])[:, :, 0]
