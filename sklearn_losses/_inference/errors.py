"""The covariance of one block's weights, and the reasons not to trust an entry.

With each row's weight w, slope s and leverage h, and the objective's Hessian H, it is

    inv(H) X' diag((w * s / (1 - h))^2) X inv(H)      (Huber, 1967; MacKinnon and White, 1985).

With G groups, n rows and p weights, w * s * x is first summed in each group, and the factor
G / (G - 1) * (n - 1) / (n - p) takes the leverages' place (Liang and Zeger, 1986).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .._linear.constants import held_parameters
from .._linear.design import ALL
from .._linear.inverse_hessian import Block, free_root
from .._linear.newton_system import MAX_SIDE, affordable
from .._memory import TooLargeError, require_memory
from .._typing import Array
from .fitted import Fit
from .likelihood import likelihood_of
from .null_space import NullSpace, tolerance_of
from .optimum import NEGLIGIBLE, refuse_separation, share_taken
from .rows import BlockRows, Rows
from .weights import Reported
from .window import kink_window

NO_ERROR = AT_BOUND, COLLINEAR, FEW_ROWS, OFFSET = (
    "at a bound",
    "collinear",
    "too few rows",
    "offset",
)
PENALISED, UNFINISHED = "moved by the penalty", "not converged"
SMOOTH_WINDOW = 1e-3  # of a difference of slopes, which may be differences themselves
NEAR_BOUND = 1e-6  # a standardised weight may be so far from its bound, once rounded to float32


class Request(NamedTuple):
    robust: bool
    n_groups: int  # 0 without groups. Some may weigh nothing
    total_weight: float
    dual_gap: float | None  # in the user's units


class Errors:
    """Of one block's rows of the table.

    Attributes
    ----------
    covariance : NaN for a weight that has no error.
    notes : for each weight, "" or one of the remarks above.
    freedom : the degrees of freedom of Student's t for these errors; infinity for the normal.
    """

    def __init__(self, fit: Fit, weights: Reported, request: Request) -> None:
        self.fit, self.names, self.request = fit, np.array(weights.columns, object), request
        reported, penalty, k = weights.from_params, fit.problem.penalty, len(fit.params)
        free = penalty.is_free(fit.params - NEAR_BOUND) & penalty.is_free(fit.params + NEAR_BOUND)
        free &= ~held_parameters(fit.problem.calculus, *free.shape)
        self.notes = np.where(reported[:, ~free.ravel()].any(axis=1), AT_BOUND, "").astype(object)
        self.notes[weights.is_offset] = OFFSET
        self.columns = np.append(np.flatnonzero(free[:, :-1].any(axis=0)), free.shape[1] - 1)
        self.free = free[:, self.columns].ravel()
        self.reported = reported.reshape(len(reported), k, -1)[..., self.columns]
        self.reported = self.reported.reshape(len(reported), -1)
        self.stiffness = (penalty.l2 + np.zeros(free.shape))[:, self.columns].ravel()

        self.n_rows, gradient = fit.sum(_start, fit.params)
        self._require_rows(
            self.n_rows, "rows", len(self.columns) - (not fit.problem.model.constant)
        )
        refuse_separation(fit, None)
        self.window = self._window()
        if fit.problem.calculus.kinked:
            gradient = fit.sum(_gradient)
        self.hessian = fit.sum(BlockRows.hessian, self.columns, self.window)
        self.flat = self._null_space(self.hessian)
        self.rank = np.count_nonzero(self.free) - self.flat.dimension
        self._mark_undetermined()
        self.inverse = self._inverse(self.hessian, self.stiffness)
        self.bread = self.reported @ self.inverse.root.T
        self.covariance, self.freedom = self._sandwich()
        self._check_optimum(gradient + penalty.l2 * fit.params)
        if not request.robust:
            self.covariance, self.freedom = self._from_likelihood()
        self._mark_penalised()
        self.known = ~np.isin(self.notes, NO_ERROR)
        self.covariance = np.where(np.outer(self.known, self.known), self.covariance, np.nan)

    def _mark(self, weights: Array, note: str) -> None:
        self.notes[weights & (self.notes == "")] = note

    def _beyond_errors(self, step: Array) -> Array:
        """How far a step in the parameters moves each unmarked weight, in its standard errors."""
        moves = np.abs(self.reported @ step) / np.sqrt(self.covariance.diagonal() + 1e-300)
        return np.where(self.notes == "", moves, 0)

    def _widened(self, step: Array) -> Array:
        whole = np.zeros(self.fit.params.shape)
        whole[:, self.columns] = step.reshape(len(whole), -1)
        return whole

    @staticmethod
    def _require_rows(count: float, kind: str, n_weights: int) -> None:
        if count <= n_weights:
            raise ValueError(
                f"There are too few {kind} for standard errors: {count:g}, for {n_weights} "
                f"weights. Use more {kind} than weights, or fewer columns."
            )

    # The Hessian.

    def _window(self) -> float | None:
        """None where the calculus has the true curvature. For a loss that is not convex or couples
        its scores, it may have only what serves a solver."""
        calculus, k = self.fit.problem.calculus, len(self.fit.params)
        if calculus.kinked:
            return kink_window(self.fit, len(self.columns) * (k - calculus.shift_invariant))
        exact = getattr(calculus, "softmax_link", calculus.convex and not calculus.coupled)
        return None if exact else SMOOTH_WINDOW

    def _null_space(self, matrix: Array) -> NullSpace:
        return NullSpace.of(matrix[np.ix_(self.free, self.free)], tolerance_of(self.fit.problem))

    def _inverse(self, hessian: Array, stiffness: Array) -> Block:
        hessian, flat = hessian + np.diag(stiffness), self.flat
        if flat.dimension and stiffness.any():
            flat = self._null_space(hessian)
        hessian[np.ix_(self.free, self.free)] += flat.filling()
        outputs = np.arange(len(self.fit.params))
        return Block(outputs, self.columns, *free_root(hessian, np.where(self.free, 0.0, np.inf)))

    def _mark_undetermined(self) -> None:
        """The loss is flat where columns are collinear, and where no row has any curvature."""
        reported = self.reported[:, self.free]
        self._mark(~reported.any(axis=1), COLLINEAR)  # a constant column
        if not (undetermined := self.flat.moves(reported)).any():
            return
        gram = np.kron(np.eye(len(self.fit.params)), self.fit.sum(_gram, self.columns))
        self._mark(self._null_space(gram).moves(reported), COLLINEAR)
        if (undetermined := undetermined & (self.notes == "")).any():
            direction = np.zeros(len(self.free))
            direction[self.free] = self.flat.part_of(
                self.fit.params[:, self.columns].ravel()[self.free]
            )
            refuse_separation(self.fit, self._widened(direction), self.names[undetermined])
            self._mark(undetermined, FEW_ROWS)

    # The covariance.

    def _sandwich(self) -> tuple[Array, float]:
        n_groups, freedom, self.correction = self.request.n_groups, np.inf, 1.0
        if n_groups:
            count = np.count_nonzero(self.fit.sum(_group_weights, n_groups))
            self._require_rows(count, "groups", max(self.rank, 1))
            self.correction = count / (count - 1) * (self.n_rows - 1) / (self.n_rows - self.rank)
            freedom = count - 1
        covariance, (lone,) = sandwich([self])
        shares = np.vecdot(self.bread @ lone, self.bread) / np.vecdot(self.bread, self.bread)
        self._mark(shares > NEGLIGIBLE**4, FEW_ROWS)
        return covariance, freedom

    def _from_likelihood(self) -> tuple[Array, float]:
        spare = self.n_rows - self.rank
        found = likelihood_of(
            self.fit, self.hessian, self.columns, self.request.total_weight, spare
        )
        bread = self.reported @ self._inverse(found.information, self.stiffness).root.T
        self.notes[self.notes == FEW_ROWS] = np.where(
            self.flat.moves(self.reported[:, self.free]), FEW_ROWS, ""
        )[self.notes == FEW_ROWS]  # the likelihood tells the noise of a row that stands alone
        return found.scale * bread @ bread.T, spare if found.estimated else np.inf

    # What the formula takes for granted.

    def _check_optimum(self, gradient: Array) -> None:
        """Newton's step from the fitted weights should go nowhere."""
        fit, gap = self.fit, self.request.dual_gap
        whitened = self.inverse.root @ gradient[:, self.columns].ravel()
        step, fall = -whitened @ self.inverse.root, whitened @ whitened / 2
        moves, proved = self._beyond_errors(step), None if gap is None else gap / fit.height
        far = moves > NEGLIGIBLE
        if far.any() or np.abs(step).max() > NEGLIGIBLE:
            refuse_separation(fit, self._widened(step), self.names[far])
        if far.any() or (proved is not None and fall > max(proved, 1e-9)):
            far = moves * share_taken(fit, self._widened(step), fall, proved) > NEGLIGIBLE
        if far.any() and proved is None:
            raise ValueError(
                "The model's gradient on these data is not zero. Either it was not fitted on them, "
                "or its fit ended short of the optimum. Pass the data that fit had, or fit again "
                "with solver='auto', early_stopping=False and a lower tol."
            )
        self._mark(far, UNFINISHED)

    def _mark_penalised(self) -> None:
        """By Newton's step to the optimum of the loss alone."""
        if self.stiffness.any():
            root = self._inverse(self.hessian, 0 * self.stiffness).root
            slopes = self.stiffness * self.fit.params[:, self.columns].ravel()
            self._mark(self._beyond_errors(root @ slopes @ root) > NEGLIGIBLE, PENALISED)


def require_size(side: int) -> None:
    if not affordable(1, side):
        raise TooLargeError(
            f"Standard errors for {side:,} weights would need a matrix of that side, and the most "
            f"is {MAX_SIDE:,}. Use fewer columns or outputs; for example, merge rare categories."
        )


def sandwich(blocks: Sequence[Errors]) -> tuple[Array, tuple[Array, ...]]:
    """The covariance of these blocks' weights together, and each one's part of `Rows.meat`."""
    n_groups, side = blocks[0].request.n_groups, sum(len(own.free) for own in blocks)
    purpose = f"Summing {side:,} slopes in each of {n_groups:,} groups"
    require_memory(24.0 * n_groups * side, purpose, "Use fewer columns or groups.")
    inverses = {own.fit.index: (own.inverse, own.window) for own in blocks}
    meat, lone = blocks[0].fit.shards.sum(Rows.meat, inverses, n_groups)
    bread = block_diag(*(own.bread * np.sqrt(own.correction) for own in blocks))
    covariance = bread @ (meat.T @ meat if n_groups else meat) @ bread.T
    return (covariance + covariance.T) / 2, lone


def _start(rows: BlockRows, params: Array) -> tuple[float, Array]:
    """Keep the scores and slopes. Returns the number of observations, and the loss's gradient."""
    return rows.n_observations(), rows.evaluate(params)[1]


def _gradient(rows: BlockRows) -> Array:
    return rows.backward(rows.state.slopes)


def _gram(rows: BlockRows, columns: Array) -> Array:
    return rows.features.design.gram(ALL, np.sqrt(rows.weights)[:, None], columns)


def _group_weights(rows: BlockRows, n_groups: int) -> Array:
    assert rows.groups is not None
    return np.bincount(rows.groups, rows.weights, n_groups)
