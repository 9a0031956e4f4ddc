"""Objectives over all the rows at once, for L-BFGS. Nothing here grows with the number of rows.

Parameters have shape (blocks, size). Blocks share passes over X but are otherwise independent, as
the outputs of a one-against-the-rest model are, so each has its own value and step.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.moments import Moments
from .._data.samples import Dataset
from .._models.linear import LinearModel
from .._typing import Array
from ..losses._calculus import Calculus
from .penalty import Penalty
from .preconditioner import DIAGONAL, Preconditioner
from .shards import STRETCH, LinearShard

LEAST_SMOOTHING = 1e-7
FAST = 0.1  # multipliers whose shifts shrink faster than this need no less smoothing


class Objective:
    """A shard's loss plus a penalty, at a point `x` that the solver moves.

    Attributes
    ----------
    values, gradient : each block's value, with kinks smoothed, and the gradient at `x`.
    floor : the smallest objective that a relative tolerance refers to.
    shift : what moving the kinks' multipliers would gain, as of the last `true_value`.
    """

    flatness = 0.9  # the share of its slope that a line search may leave
    shrink = 0.25  # the factor from one smoothing to the next
    convex = False
    has_hessian = False  # whether `renew(target)` gives a Hessian, and so Newton steps
    scaled = False  # whether a step of 1 along the preconditioned gradient is about right
    foreseen = False  # whether the last step was about as long as the preconditioner proposed
    shift, last_shift = 0.0, np.inf

    def __init__(self, shard: Any, penalty: Penalty, x: Array, kinked: bool) -> None:
        self.shard, self.penalty, self.x, self.kinked = shard, penalty, x, kinked
        self.smoothing = self._first_smoothing() if kinked or penalty.l1 is not None else 0.0
        if kinked:
            shard.smooth(self.smoothing)
        self._settle(*shard.evaluate(x))
        self.floor = 0.1 * abs(self.true_value())

    def _first_smoothing(self) -> float:
        return 0.5

    def _settle(self, losses: Array, gradient: Array) -> None:
        penalties, pull = self.penalty.smoothed(self.x, self.smoothing)
        self.values, self.gradient = losses + penalties, gradient.reshape(self.x.shape) + pull
        self._losses = losses

    def true_value(self) -> float:
        """The objective at `x`, with no smoothing."""
        if not self.smoothing:
            return float(self.values.sum())
        loss, shift = self.shard.unsmoothed() if self.kinked else (self._losses.sum(), 0.0)
        self.shift = shift + self.penalty.shift(self.x, self.smoothing)
        return float(loss + self.penalty.value(self.x))

    def solution(self) -> Array:
        return self.penalty.with_zeros(self.x, self.smoothing)

    def solution_value(self) -> float:
        return self.true_value()

    def tighten(self) -> None:
        """Update the multipliers of the kinks, and smooth them less."""
        self.penalty.tighten(self.x, self.smoothing)
        if self.shift > FAST * self.last_shift:
            self.smoothing = max(self.smoothing * self.shrink, LEAST_SMOOTHING)
        self.last_shift = self.shift
        if self.kinked:
            self.shard.tighten(self.smoothing)
        self._settle(*self.shard.evaluate(self.x))

    def loosen(self) -> bool:
        """Begin again with more smoothing, if the problem has shown that it needs it."""
        return False

    def aim(self, direction: Array) -> None:
        self.direction = direction

    def probe(self, steps: Array) -> tuple[Array, Array]:
        """Each block's value and derivative at `x + steps * direction`."""
        x = self.x + steps[:, None] * self.direction
        self._probed = losses, gradient = self.shard.evaluate(x)
        penalties, pull = self.penalty.smoothed(x, self.smoothing)
        return losses + penalties, np.vecdot(gradient.reshape(x.shape) + pull, self.direction)

    def advance(self, steps: Array) -> None:
        """Move to the last probe."""
        self.x = self.x + steps[:, None] * self.direction
        self._settle(*self._probed)

    def renew(self, target: float | None = None) -> bool:
        """Renew the preconditioner if that is due; True if it changed. With a `target`, take the
        best there is, to tell whether a gain of that size is left."""
        return False

    def precondition(self, gradient: Array) -> Array:
        return gradient

    @property
    def newton(self) -> bool:
        """Whether the preconditioner is the best there is, and was computed at `x`."""
        return False

    def bound(self) -> float:
        """How far the smoothed value can be above its minimum."""
        return np.inf

    def cheaper_to_iterate(self, shortfall: float) -> bool:
        """Whether to go on rather than ask the best Hessian: the last is too recent, or `bound`
        should fall by this factor for less than one costs."""
        return False


class LinearObjective(Objective):
    """Newton's method does not see a kink until a row is inside it, and would overshoot. So rows
    outside get `caution` times the curvature of a parabola that reaches the kink, as under a
    barrier. Each block's caution rises after a short step and falls after a long one."""

    flatness = 0.2
    shrink = 0.4
    loosened = stretched = False

    def __init__(
        self,
        data: Dataset,
        calculus: Calculus,
        model: LinearModel,
        moments: Moments,
        penalty: Penalty,
        start: Array,
    ) -> None:
        shard = data.attach(LinearShard, calculus, model)
        self.model, self.convex = model, calculus.convex
        # Adding one vector to every class's weights changes no loss, so only the penalty would
        # bring it back, slowly. Under L2 the optimum has none of it.
        self.centred = calculus.shift_invariant and penalty.l1 is None
        self.at_zero = (
            abs(shard.loss_at(np.zeros(model.shape))) if start.any() or calculus.residual else 0.0
        )
        if calculus.coupled:
            penalty = penalty.repeated(model.n_outputs)
        x = self._centre(start).reshape(1 if calculus.coupled else model.n_outputs, -1)
        super().__init__(shard, penalty, x, calculus.kinked)
        # Zero scores can be ten times worse than the best constant, to which `tol` refers.
        self.floor = 1e-7 * (self.at_zero or 10 * self.floor)
        self.inverse = Preconditioner(
            shard, model, moments, data.shape[0], data.density, calculus.coupled
        )
        self.has_hessian = self.inverse.best != DIAGONAL
        self.caution = np.full(len(x), 0.03)
        may_loosen = calculus.convex and calculus.goes_flat and penalty.l1 is None
        self.loosest = max(self.smoothing, 2.0) if may_loosen else np.inf

    def _first_smoothing(self) -> float:
        """Smooth enough that most rows have curvature at zero scores."""
        return 2 * max(1.0, 2 * self.at_zero / self.model.n_outputs)

    def _centre(self, x: Array) -> Array:
        if not self.centred:
            return x
        rows = x.reshape(self.model.shape)
        return (rows - rows.sum(axis=0) / len(rows)).reshape(x.shape)

    def true_value(self) -> float:
        """The objective at `x` or, once loosened, at `STRETCH * x` if that is lower."""
        value = other = super().true_value()
        if self.loosened:
            other = self.shard.stretched_loss() + self.penalty.value(STRETCH * self.x)
        self.stretched = other < value
        return min(value, other)

    def solution(self) -> Array:
        return STRETCH * self.x if self.stretched else super().solution()

    def solution_value(self) -> float:
        if self.penalty.l1 is None:
            return self.true_value()
        x = self.solution()
        return self.shard.loss_at(x) + self.penalty.value(x)

    def tighten(self) -> None:
        super().tighten()
        self.inverse.idle = np.inf

    def loosen(self) -> bool:
        """Where a weak penalty is most of the objective, the rows all but separate. The loss is
        then a wall, and each step would end at the next row that meets it. A smoothing near
        1 / penalty makes the loss as soft as the penalty, whether or not it has a kink."""
        loss = float(self._losses.sum())
        penalty = float(self.values.sum()) - loss
        wanted = len(self.x) / max(penalty, self.floor, 1e-100)
        if not (2 * penalty > abs(loss) and wanted > 10 * self.loosest):
            return False
        self.smoothing = self.loosest = wanted
        self.kinked = self.loosened = True
        self.last_shift = self.inverse.idle = np.inf
        self.shard.smooth(wanted)
        self._settle(*self.shard.evaluate(self.x))
        return True

    def aim(self, direction: Array) -> None:
        self.direction, self._unsent = direction, [direction]

    def probe(self, steps: Array) -> tuple[Array, Array]:
        self._trial, rates = self.shard.probe(steps, *self._unsent)
        self._unsent = []
        penalties, pull = self.penalty.smoothed(
            self.x + steps[:, None] * self.direction, self.smoothing
        )
        return self._trial + penalties, rates + np.vecdot(pull, self.direction)

    def advance(self, steps: Array) -> None:
        self._probed = self._trial, self.shard.advance(steps)
        before = self.values.sum()
        super().advance(steps)
        self.inverse.count_iteration()
        short = 0.01 if self.smoothing else 0.2  # kinks shorten steps too
        if steps.max() < short and self.values.sum() > (1 - 1e-5) * before:
            self.inverse.sample_more()  # a crawl: the sample has missed the rows of a rare column
        if self.smoothing and self.scaled:  # a diagonal's steps say nothing of the caution
            self.foreseen = bool(np.abs(steps - 1).mean() < 0.3)
            change = np.minimum(np.maximum(1 / (steps + 1e-9), 0.25), 10)
            self.caution = self.caution * np.where(steps > 0, change, 1)

    def renew(self, target: float | None = None) -> bool:
        kind = self.inverse.due() if target is None else self.inverse.best
        if kind is None:
            return False
        # Where there is no curvature, this keeps a step within a thousand times the size of x.
        sizes = np.vecdot(self.gradient, self.gradient) / (1 + np.vecdot(self.x, self.x))
        damping = 1e-3 * np.sqrt(sizes)[:, None] + 1e-100
        self.caution = np.minimum(self.caution, 0.1 * np.abs(self.values) + 1e-300)
        caution = (
            self.caution if target is None else np.minimum(self.caution, 10 * target / len(self.x))
        )
        diagonal = self.penalty.curvature(self.x, self.smoothing, caution[:, None]) + damping
        self.inverse.renew(kind, diagonal.reshape(self.model.shape), caution)
        return True

    def precondition(self, gradient: Array) -> Array:
        return self._centre(self.inverse.solve(self._centre(gradient)))

    @property
    def newton(self) -> bool:
        return self.has_hessian and self.inverse.kind == self.inverse.best and not self.inverse.idle

    @property
    def scaled(self) -> bool:  # type: ignore[override]
        return self.inverse.kind != DIAGONAL

    def bound(self) -> float:
        """The duality gap, |gradient|^2 / (2 * alpha). An intercept has no penalty and, for a rare
        class, little curvature: it counts as the weakest weight, or as a short way to go."""
        l2 = self.penalty.l2
        weakest = l2.min(where=l2 > 0, initial=np.inf)
        if not self.convex or weakest == np.inf:
            return np.inf
        sizes = np.abs(self.gradient)
        return float(
            (sizes * np.maximum(sizes / np.maximum(l2, weakest), 0.5 * (l2 == 0))).sum() / 2
        )

    def cheaper_to_iterate(self, shortfall: float) -> bool:
        inverse = self.inverse
        if inverse.young:
            return True
        needed = 3 * np.log2(max(shortfall, 2)) * inverse.iteration  # with renewals on the way
        return not self.smoothing and max(needed, inverse.spent) < inverse.costs[inverse.best]
