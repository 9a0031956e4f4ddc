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

from .._linear.newton_system import MAX_SIDE, affordable
from .._memory import TooLargeError, require_memory
from .._typing import Array
from .fitted import Fit
from .hessian import Hessian
from .likelihood import likelihood_of
from .optimum import NEGLIGIBLE, refuse_separation, unfinished
from .rows import BlockRows, Rows
from .weights import Reported

AT_BOUND, COLLINEAR, FEW_ROWS, OFFSET = "at a bound", "collinear", "too few rows", "offset"
PENALISED, UNFINISHED = "moved by the penalty", "not converged"  # these two keep their errors
# Rows with a leverage of 1 hide their noise. A weight may owe this share of its variance to them.
LONE_SHARE = 0.005


class Request(NamedTuple):
    robust: bool
    n_groups: int  # 0 without groups. Some may weigh nothing
    total_weight: float
    dual_gap: float | None  # in the user's units


class Errors:
    """Of one block's rows of the table.

    Attributes
    ----------
    notes : for each weight, "" or one of the remarks above.
    covariance : of the weights. It means nothing for one that is not `known`.
    freedom : the degrees of freedom of Student's t for these errors; infinity for the normal.
    """

    def __init__(self, fit: Fit, weights: Reported, request: Request) -> None:
        self.fit, self.request, self.names = fit, request, np.array(weights.columns, object)
        n_rows, gradient = fit.sum(_start, fit.params)
        _require_more(n_rows, "rows", fit.params.shape[1] - (not fit.problem.model.constant))
        refuse_separation(fit, None)
        self.hessian = hessian = Hessian(fit)
        derivatives = weights.from_params.reshape(-1, *fit.params.shape)
        self.derivatives = hessian.narrowed(derivatives)

        self.notes = np.where(weights.is_offset, OFFSET, "").astype(object)
        is_intercept = derivatives[:, :, -1].any(axis=1)  # it takes in every column's centre
        self._mark(derivatives[:, hessian.held].any(axis=1) & ~is_intercept, AT_BOUND)
        self._mark_undetermined()

        self.inverse = hessian.inverse()
        self.bread = self.derivatives @ self.inverse.root.T
        self.correction, self.freedom = self._for_groups(n_rows)
        self.covariance, (lone,) = sandwich([self])
        if request.robust:
            shares = np.vecdot(self.bread @ lone, self.bread) / np.vecdot(self.bread, self.bread)
            self._mark(shares > LONE_SHARE, FEW_ROWS)
        self._mark_unfinished(gradient, n_rows)
        if not request.robust:
            self.covariance, self.freedom = self._from_likelihood(n_rows - hessian.rank)
        self._mark_penalised()

    @property
    def known(self) -> Array:
        return np.isin(self.notes, ["", PENALISED, UNFINISHED])

    def _for_groups(self, n_rows: float) -> tuple[float, float]:
        """The factor on the covariance, and the degrees of freedom."""
        if not self.request.n_groups:
            return 1.0, np.inf
        count = len(self.fit.sum(_group_weights, self.request.n_groups).nonzero()[0])
        rank = max(self.hessian.rank, 1)
        _require_more(count, "groups", rank)
        return count / (count - 1) * (n_rows - 1) / (n_rows - rank), count - 1

    def _from_likelihood(self, spare_rows: float) -> tuple[Array, float]:
        found = likelihood_of(self.hessian, self.request.total_weight, spare_rows)
        bread = self.derivatives @ self.hessian.inverse(matrix=found.information).root.T
        return found.scale * bread @ bread.T, spare_rows if found.estimated else np.inf

    def _mark(self, weights: Array | np.bool_, note: str) -> None:
        self.notes[weights & (self.notes == "")] = note

    def _in_errors(self, step: Array) -> Array:
        """How far a step in the parameters moves each unmarked weight, in its standard errors."""
        moves = np.abs(self.derivatives @ step) / np.sqrt(self.covariance.diagonal() + 1e-300)
        return np.where(self.notes == "", moves, 0)

    def _mark_undetermined(self) -> None:
        collinear, flat = self.hessian.undetermined(self.derivatives)
        self._mark(collinear, COLLINEAR)
        if (flat := flat & (self.notes == "")).any():
            # A hinge stops falling, so the other weights have an optimum and keep their errors.
            if not self.fit.problem.calculus.goes_flat:
                refuse_separation(self.fit, self.hessian.flat_part(), self.names[flat])
            self._mark(flat, FEW_ROWS)

    def _mark_unfinished(self, gradient: Array, n_rows: float) -> None:
        """By Newton's step from the fitted weights, which should go nowhere."""
        fit, hessian, root = self.fit, self.hessian, self.inverse.root
        if fit.problem.calculus.kinked:  # the rows on a kink have other slopes by now
            gradient = fit.sum(_gradient)
        whitened = root @ hessian.narrowed(gradient + fit.problem.penalty.l2 * fit.params)
        step, fall = -whitened @ root, whitened @ whitened / 2
        moves, gap = self._in_errors(step), self.request.dual_gap
        found = unfinished(fit, hessian.widened(step), fall, moves, self.names, n_rows, gap)
        self._mark(found, UNFINISHED)

    def _mark_penalised(self) -> None:
        """By Newton's step to the optimum of the loss alone."""
        if (hessian := self.hessian).stiffness.any():
            root = hessian.inverse(penalised=False).root
            slopes = hessian.stiffness * hessian.narrowed(self.fit.params)
            self._mark(self._in_errors(root @ slopes @ root) > NEGLIGIBLE, PENALISED)


def _require_more(count: float, kind: str, n_weights: int) -> None:
    if count <= n_weights:
        raise ValueError(
            f"There are too few {kind} for standard errors: {count:g}, for {n_weights} weights. "
            f"Use more {kind} than weights, or fewer columns."
        )


def require_size(side: int) -> None:
    if not affordable(1, side):
        raise TooLargeError(
            f"Standard errors for {side:,} weights would need a matrix of that side, and the most "
            f"is {MAX_SIDE:,}. Use fewer columns or outputs; for example, merge rare categories."
        )


def sandwich(blocks: Sequence[Errors]) -> tuple[Array, tuple[Array, ...]]:
    """The covariance of these blocks' weights together, and each one's part of `Rows.meat`."""
    n_groups, side = blocks[0].request.n_groups, sum(len(own.hessian.free) for own in blocks)
    purpose = f"Summing {side:,} slopes in each of {n_groups:,} groups"
    require_memory(24.0 * n_groups * side, purpose, "Use fewer columns or groups.")
    inverses = {own.fit.index: (own.inverse, own.hessian.window) for own in blocks}
    meat, lone = blocks[0].fit.shards.sum(Rows.meat, inverses, n_groups)
    bread = block_diag(*(own.bread * np.sqrt(own.correction) for own in blocks))
    covariance = bread @ (meat.T @ meat if n_groups else meat) @ bread.T
    return (covariance + covariance.T) / 2, lone


def _start(rows: BlockRows, params: Array) -> tuple[float, Array]:
    """Keep the scores and slopes. Returns the number of observations, and the loss's gradient."""
    return rows.n_observations(), rows.evaluate(params)[1]


def _gradient(rows: BlockRows) -> Array:
    return rows.backward(rows.state.slopes)


def _group_weights(rows: BlockRows, n_groups: int) -> Array:
    assert rows.groups is not None
    return np.bincount(rows.groups, rows.weights, n_groups)
