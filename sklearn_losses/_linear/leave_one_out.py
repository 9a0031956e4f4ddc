"""Each row's scores under the model that is fitted without it, from the one fit on all the rows.

Leaving out a row x, whose weight is w, takes one Newton step from that fit. With H the Hessian of
the whole objective in the free weights, and q = x' inv(H) x, the row's score moves by

    w * q * slope / (1 - w * q * curvature)        (Rad and Maleki, 2020),

where q and the curvature are matrices if the loss couples the outputs. That is exact for a
quadratic objective, but for rounding. Each move comes with an estimate of its error, by which
`refits.py` decides which rows to fit again.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import qr, solve_triangular

from .._calculus.base import Curvature
from .._typing import Array
from .design import ALL
from .inverse_hessian import Block, InverseHessian, gains, row_hessians
from .newton_system import MAX_ENTRIES, MAX_SIDE, TINY, affordable
from .objective import Objective
from .problem import EPSILON, Problem
from .shard import LinearShard
from .solvers.second_order.newton import Newton
from .solvers.wrappers.row_space import RowSpace
from .stages import in_row_space

# A kink is spread over the least of these distances that holds enough rows to tell their density.
WIDTHS = 2.0 ** np.arange(-11, -2)
# Under a kink, the few rows that cross it decide a move. Even a short one is typically off by this
# share of itself.
KINK_ERROR = 0.4
# Where a loss goes flat, its curvature is averaged over this distance: a solver may leave a row
# that holds the model in place just beyond the bend.
BEND_WIDTH = 0.02
MOST_ROUNDING = 1e-7  # of a move, as a share of it. Beyond, the slower stable form takes over


class NotServedError(ValueError):
    """Leave-one-out scores cannot be had from one fit."""


def mean_weight(weights: Array) -> float:
    """The share of the weight that leaves with a typical row.

    A fit without that row weighs the others more, which is the same as a penalty weaker by that
    share. So the fit on all the rows is made under the weaker penalty.
    """
    return 1 / np.count_nonzero(weights)


def require_size(problem: Problem, n_free: int | None = None) -> None:
    """Refuse a problem whose Hessian, in so many columns, is too large. Under L1 those are not
    known before the fit."""
    if n_free is None and problem.penalty.steepness.any():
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


class NewtonSteps:
    """The step without each row, from the solution `params` of a problem.

    `duals` are the slopes that proved the solution. They tell those of the rows on a kink.

    Attributes
    ----------
    problem : the given one or, for wide data, the same in a basis of the rows.
    scores, moves : of shape (rows, outputs). Their sum is the held-out scores.
    isolation : from 0 to 1, how far each row alone decides its scores: its leverage, if it has any.
    rounding : how far rounding may have put each move off; infinity where nothing is known.
    """

    def __init__(self, problem: Problem, params: Array, duals: Array) -> None:
        if in_row_space(problem):
            space = RowSpace(lambda small, start: Newton(Objective(small, start)), problem, params)
            problem, params = space.small, space.inner.params()
        shard, penalty, kinked = problem.shards().local, problem.penalty, problem.calculus.kinked
        shard.evaluate(params)
        self.problem, self.shard, self.scores = problem, shard, shard.state.scores
        self.slopes = duals if kinked else shard.state.slopes
        width = _kink_width(shard, problem.n_blocks) if kinked else BEND_WIDTH
        self.curvature = _curvature(shard, self.scores, width)
        self.penalty_curvature, free = penalty.curvature(params), penalty.is_free(params)
        for own in free.reshape(problem.n_blocks, -1, free.shape[1]):
            require_size(problem, int(own.any(axis=0).sum()))
        self.inverse = InverseHessian(problem, shard, self.curvature, self.penalty_curvature)

        # Two more terms enter the step: what the solver left of the gradient, and, without a row
        # that weighs more than the typical one, a penalty that is weaker still.
        gradient = shard.backward(self.slopes)
        self.penalty_slopes = penalty.nearest_subgradient(params, -gradient)
        terms = np.array([-(gradient + self.penalty_slopes), self.penalty_slopes])
        self.unfinished, self.weakening = map(shard.forward, self.inverse.times(terms))
        self.excess = shard.weights[:, None] - mean_weight(shard.weights)
        self._take_steps(self.unfinished + self.excess * self.weakening)

    def _take_steps(self, shifts: Array) -> None:
        """The formula at the top. `shifts` are what other terms would add with the row left in."""
        forms, shares = self.inverse.quadratic_forms()
        own, shape = self.shard.weights[:, None, None, None] * forms, forms.shape[:3]
        hat = own @ row_hessians(self.curvature, shape)
        self.gains = gains(hat)
        self.first_order = _by_blocks(own, self.slopes)
        self.moves = _by_blocks(self.gains, self.first_order + shifts)
        # The gain is 1 / (1 - leverage), and magnifies rounding. It can hide in a move of zero too,
        # so the error is a share of at least the scores' unit.
        gain = np.abs(self.gains).max(axis=(2, 3))
        shares = shares * gain
        # A row on a straight piece has no leverage. It counts as if it had the mean curvature.
        steepness = np.abs(self.slopes) / (np.abs(self.slopes).max(axis=0) + 1e-300)
        mean_curvature = self.shard.weights @ self.curvature.diagonal
        as_if = own.diagonal(axis1=2, axis2=3).reshape(steepness.shape) * mean_curvature
        self.isolation = np.fmax(1 - 1 / gain, steepness * as_if / (1 + as_if))
        self.rounding = shares * (np.abs(self.moves) + np.minimum(shares, 1))
        if not self.problem.calculus.coupled:
            for j, block in enumerate(self.inverse.blocks):
                if len(rows := np.flatnonzero(~(shares[:, j] < MOST_ROUNDING))):
                    self._take_stable_steps(block, rows)
        # An error that is no small share of its move tells nothing of that move's size.
        lost = ~(self.rounding < (1 + np.abs(self.moves)) / 10) | ~np.isfinite(self.moves)
        self.moves[lost], self.rounding[lost] = 0, np.inf

    def _take_stable_steps(self, block: Block, rows: Array) -> None:
        """For rows whose leverage is all but 1, as on wide data under a weak penalty.

        The Newton step solves min |A step + b|, where A has a row sqrt(w * curvature) x for each
        row of X, and a row sqrt(l2) for each weight. With A = Q R, the hat matrix is P = Q Q'.
        Since P P = P, both parts of the move are sums over the other rows, and neither cancels:

            move_i = -sum_j P_ij b_j / (1 - P_ii),      1 - P_ii = sum_j P_ij^2 / P_ii,    j != i.
        """
        (j,), shard, n_rows = block.outputs, self.shard, len(self.scores)
        if n_rows * len(block.columns) > MAX_ENTRIES:
            return
        cells = shard.features.design.cells(ALL, block.columns)
        l2 = np.nan_to_num(self.penalty_curvature[j, block.columns], posinf=0)
        penalty_slopes = self.penalty_slopes[j, block.columns]
        roots = np.sqrt(np.append(shard.weights * self.curvature.diagonal[:, j], l2 + TINY))
        A = np.vstack([cells.T, np.eye(len(cells))]) * roots[:, None]
        lengths = np.linalg.norm(A, axis=0)
        Q, R = qr(A / lengths, mode="economic", overwrite_a=True, check_finite=False)
        if not R.diagonal().all():
            return
        # A slope with no curvature, such as L1's, has no place in b. It adds inv(R') slope to Q' b.
        slopes, curved = (
            np.append(shard.weights * self.slopes[:, j], penalty_slopes),
            roots > TINY**0.25,
        )
        b, straight = np.where(curved, slopes / roots, 0), slopes * ~curved
        straight = (cells @ straight[:n_rows] + straight[n_rows:]) / lengths
        straight = solve_triangular(R, straight, "T", check_finite=False)

        rows = rows[curved[rows]]
        P, diagonal = Q[rows] @ Q.T, np.vecdot(Q[rows], Q[rows])
        P[np.arange(len(rows)), rows] = 0
        slack = np.vecdot(P, P) / diagonal
        moves = -(P @ b + Q[rows] @ straight) / (slack * roots[rows])
        # First-order perturbation theory, for a change in the last digits of A (Wedin, 1973).
        reach = np.linalg.norm(solve_triangular(R, Q[rows].T, check_finite=False), axis=0)
        size = (np.linalg.norm(b) + np.linalg.norm(straight)) / (slack * roots[rows])
        self.rounding[rows, j] = len(R) * EPSILON * reach * (size + 1 / np.sqrt(slack))
        self.moves[rows, j], self.gains[rows, j, 0, 0] = moves, 1 / slack

    @property
    def smooth(self) -> bool:
        """Whether `second_steps` can measure the errors."""
        return self.problem.penalty.quadratic and not self.problem.calculus.kinked

    def common_moves(self) -> Array:
        """The part of each row's move that the other rows make too, on average.

        An intercept keeps the slopes' sum at zero, so it is w * slope / sum(w * curvature), with
        the sum over the other rows. It is given as zero for a loss with a kink or coupled outputs.
        """
        calculus, weights = self.problem.calculus, self.shard.weights[:, None]
        common = np.zeros(self.moves.shape)
        if calculus.kinked or calculus.coupled or not self.problem.model.constant:
            return common
        own = weights * self.curvature.diagonal
        others = own.sum(axis=0) - own
        return np.divide(weights * self.slopes, others, out=common, where=others > own)

    def guessed_errors(self) -> Array:
        """A cautious guess at each move's error.

        The step takes the other rows' curvature to stay as it is. It changes as far as they move,
        which is about as far as this row does at most; and it matters more the fewer rows share the
        row's direction. Scores are in units of order 1.
        """
        calculus, sizes = self.problem.calculus, np.abs(self.moves)
        shares = np.abs(self.excess)  # the weaker penalty changes H too
        if not (calculus.quadratic and self.smooth):
            shares = shares + np.minimum(KINK_ERROR * calculus.kinked + sizes + self.isolation, 1)
        if not self.smooth:
            # Rows or weights change sides, even where the step comes to nothing. So a row that
            # stands alone is taken to move as far as others like it do.
            typical = (self.isolation * sizes).sum(axis=0) / (self.isolation.sum(axis=0) + 1e-300)
            sizes = np.fmax(sizes, self.isolation * typical)
        return shares * sizes + self.rounding

    def second_steps(self, rows: Array) -> Array:
        """What a second step with the same Hessian adds to these rows' moves. Its size measures
        the error of the first (Deuflhard, 2004, section 2.1), for two passes over X a row."""
        shard, design, k = self.shard, self.inverse.design, self.scores.shape[1]
        count, cells = len(rows), design.cells(rows).T[:, None, :]
        # With the row left in, this gradient gives the same first step as leaving it out does.
        diagonal, coupling = self.curvature
        curvature = Curvature(diagonal[rows], None if coupling is None else coupling[rows])
        slopes = shard.weights[rows, None] * (self.slopes[rows] + curvature.times(self.moves[rows]))
        steps = self.inverse.times(slopes[:, :, None] * cells)
        changes = design.forward(steps.reshape(count * k, -1))
        # What the quadratic model leaves out of each other row's slopes.
        remainders = np.empty(changes.shape, order="F")
        for i, row in enumerate(rows):
            own = slice(i * k, (i + 1) * k)
            change = changes[:, own] + self.unfinished
            slopes = shard.calculus.value_and_slope(shard.targets, self.scores + change)[1]
            remainders[:, own] = slopes - self.slopes - self.curvature.times(change)
            remainders[row, own] = 0
        remainders[shard.weights == 0] = 0
        steps = -self.inverse.times(shard.backward(remainders).reshape(count, k, -1))
        return _by_blocks(self.gains[rows], np.vecdot(steps, cells))

    def rebalancing(self, classes: Array) -> tuple[Array, Array]:
        """What is added to the moves if a row's weight goes to the rest of its class, as under
        class_weight="balanced"; and a guess at its error. The total weight then stays the same."""
        shard, weights = self.shard, self.shard.weights[:, None]
        growth = weights / (np.bincount(classes, shard.weights)[classes, None] - weights)
        by_classmates = -self.first_order
        for label in np.unique(classes):
            gradient = shard.backward(self.slopes * (own := classes == label)[:, None])
            by_classmates[own] += shard.forward(self.inverse.times(gradient[None])[0])[own]
        added = _by_blocks(self.gains, -growth * by_classmates - weights * self.weakening)
        shares = growth + self.isolation + np.abs(added) + (not self.smooth) * KINK_ERROR
        known = np.isfinite(added) & (shares < 1)
        errors = np.where(known, shares, 1) * np.abs(added) + growth * np.abs(self.moves)
        return np.where(known, added, 0), np.where(weights > 0, np.fmin(errors, np.inf), 0)


def _by_blocks(matrices: Array, vectors: Array) -> Array:
    """Products of shapes (rows, blocks, k, k) and (rows, outputs)."""
    return np.matvec(matrices, vectors.reshape(matrices.shape[:3])).reshape(vectors.shape)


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
