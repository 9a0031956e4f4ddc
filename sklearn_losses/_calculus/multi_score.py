"""The calculus of a regressor's loss of several scores: a multi-class loss's, in other units.

To a solver, a constant is one more output, whose weights are held at zero. Its intercept is the
constant.
"""

from __future__ import annotations

from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np

from .._typing import Array
from ..losses import MultiScoreLoss
from ..losses.multi_score import of_columns
from .base import Curvature
from .checks import guarded, require_minimum
from .frame import Frame
from .joint_frame import JointFrame
from .multiclass import MulticlassCalculus
from .pointwise import MOST_COUNTED, TYPICAL_SLOPE
from .shape import shape_of_lines, shape_of_scores

NETWORK_REACH = 40.0  # units from the start, beyond which a logarithm is held: a factor of 1e7


class MultiScoreCalculus(MulticlassCalculus):
    """loss(y, middles + units * scores) / height, where the targets are y as it was given.

    Each row's Hessian is taken as its diagonal's size. The whole is seldom positive definite.
    """

    softmax_link = max_link = linked = convex = kinked = goes_flat = False  # until it is examined
    knows_hessian = False
    typical_slope = TYPICAL_SLOPE
    _coupling = _pieces = _both = prox = None
    _reach: Array | None = None

    def __init__(self, loss: MultiScoreLoss, frame: JointFrame, intercept: bool = True) -> None:
        """It gives values at once, and serves a solver once it has been `examined`."""
        self.loss, self.frame, self.height = loss, frame, frame.height
        self.n_classes, self.n_constants = len(frame.middles), len(loss.constants)
        self.scores_have_intercept = intercept or not self.n_constants
        self._value = partial(self._scaled, of_columns(loss, "value"))
        self._derivative = self._for_each_argument("derivative", order=1)
        self._curvature = self._for_each_argument("curvature", order=2)

    def _scaled(self, formula: Any, targets: Array, scores: Array) -> Array:
        return formula(targets, self.frame.middles + self.frame.units * scores) / self.height

    def _for_each_argument(self, name: str, order: int) -> Any:
        formula = of_columns(self.loss, name)
        return formula and partial(
            self._scaled, partial(_stacked, formula, self.frame.units**order)
        )

    @np.errstate(all="ignore")
    def examine(self, rows: Array, start: Array) -> None:
        """Check the formulas, and find the loss's shape, at these rows of y and near `start`."""
        self._rows, self._start = rows, start
        targets, scores = self._trial_rows(7)
        scores = start + (scores - start) / 20  # a spread or a chance may have little room
        self._check_derivative(targets, scores, self._check_formulas(targets, scores))
        if self._curvature:
            guarded(self.loss, "curvature", scores.shape, self._curvature, targets, scores)
        require_minimum(self.loss, shape_of_lines(self._along_first, np.arange(7), Frame())[0])
        if not self.n_constants:  # the duality gap takes every output to have weights
            shape = shape_of_scores(self._value, self._trial_rows)
            self.convex, self.kinked, self.goes_flat = shape.convex, shape.kinked, shape.kinked
        self.learns_spread = self.n_classes > 1 and not self.convex

    def _along_first(self, lines: Array, moves: Array) -> Array:
        """The values of these trial rows, with the first score moved from the start."""
        targets = self._trial_rows(7)[0][lines.ravel().astype(int)]
        scores = self._start + moves.reshape(-1, 1) * (np.arange(self.n_classes) == 0)
        return self._value(targets, scores).reshape(moves.shape)

    def _trial_rows(self, count: int) -> tuple[Array, Array]:
        rows = np.linspace(0, len(self._rows) - 1, count).round().astype(int)
        scores = 2 * np.sin(np.arange(1.0 * count * self.n_classes) ** 2).reshape(count, -1)
        return self._rows[rows], self._start + scores

    def for_network(self) -> Self:
        """A likelihood holds the logarithm of y's unit, which must not loosen a relative `tol`.
        And one wild cell must not overflow an exponential."""
        targets, scores = self._trial_rows(7)
        calculus = copy(self)
        calculus.baseline = float(self._value(targets, 0 * scores + self._start).min()) - 1
        calculus._reach = np.full(self.n_classes, NETWORK_REACH if self.learns_spread else np.inf)
        calculus._reach[0] = np.inf if self.loss.link == "identity" else NETWORK_REACH
        return calculus

    def _within_reach(self, scores: Array) -> Array:
        if self._reach is None:
            return scores
        return np.clip(scores, self._start - self._reach, self._start + self._reach)

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        return super().value_and_slope(targets, self._within_reach(scores))

    def value(self, targets: Array, scores: Array) -> Array:
        return super().value(targets, self._within_reach(scores)) - self.baseline

    def for_start(self) -> Self | None:
        """With the arguments held in which the loss levels off. The residuals of a model that has
        yet to learn X could drive one so far out that it had no slope left to return by."""
        if self.convex or not np.any(self.frame.levels_off):
            return None
        frame = self.frame._replace(units=np.where(self.frame.levels_off, 0, self.frame.units))
        return type(self)(self.loss, frame, self.scores_have_intercept)

    def curvature(self, targets: Array, scores: Array, damping: Array | float = 0.0) -> Curvature:
        return Curvature(super().curvature(targets, scores).diagonal + damping)

    def counted(self, values: Array) -> Array:
        return np.minimum(np.abs(values), MOST_COUNTED)


def _stacked(formula: Any, factors: Array, y: Array, at: Array) -> Array:
    """A formula's array for each argument, as the columns of one, times these factors."""
    parts = formula(y, at)
    if isinstance(parts, np.ndarray) and parts.ndim == len(factors) == 1:
        parts = (parts,)
    if not isinstance(parts, tuple | list) or len(parts) != len(factors):
        raise TypeError(
            f"it must return a tuple of {len(factors)} arrays, one for each score and constant"
        )
    return np.array([np.broadcast_to(part, len(y)) for part in parts]).T * factors
