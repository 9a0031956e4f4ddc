"""The calculus of a classifier's loss of the label and the score.

With only two labels, such a loss is two functions of the score. Where both are made of ramps, as a
hinge with a cost for each class is, their kinks are known exactly and need no numerical search.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._typing import Array
from ..losses import PointwiseLoss
from .base import Curvature
from .frame import Frame, height_for, on_grid
from .pointwise import PointwiseCalculus, checked_value, require_pointwise, trial_pairs
from .ramps import Ramps
from .shape import Curve

LABELS = np.array([0.0, 1.0])


@np.errstate(all="ignore")  # a steep loss is infinite at the far scores
def calculus_of_labels(loss: PointwiseLoss, cut_at_zero: bool = True) -> PointwiseCalculus:
    """A classifier's scores are of order 1 as they are. They are `cut_at_zero` unless the highest
    of several decides."""
    require_pointwise(loss, *trial_pairs(LABELS, Frame()))
    if cut_at_zero:
        _require_both_signs(loss)
    sides = on_grid(checked_value(loss), LABELS, np.array([-0.5, 0.5]))
    rise = float(np.abs(sides[:, 1] - sides[:, 0]).mean())
    frame = Frame(height=height_for(rise))
    calculus = PointwiseCalculus(loss, frame, 0.0, signs=True).examined(LABELS)
    if calculus.convex and calculus.kinked:
        negative, positive = (_ramps_of_class(calculus, sign) for sign in (-1.0, 1.0))
        if negative and positive:
            calculus = RampsByClass(loss, frame, negative, positive)
    calculus.typical_slope = max(rise / frame.height, 0.1)
    return calculus


def _require_both_signs(loss: PointwiseLoss) -> None:
    """Refuse a loss that never leads a label's scores to that label's side of zero: its best score
    lies elsewhere, or all of that side is alike to both labels. Costs and shifted logits move the
    point at which the labels balance, but leave each label's own best score on its side."""
    distances = np.append(0, np.geomspace(1e-3, 1e3, 61))
    below, above = (on_grid(checked_value(loss), LABELS, sign * distances) for sign in (-1, 1))
    if (below == above).all() and (below == below[:, :1]).all():
        return  # it is flat, which has a message of its own
    for label, own, other in (0, below, above), (1, above, below):
        here, there = (np.fmin.reduce(v[label], initial=np.inf) for v in (own[:, 1:], other))
        if there < here or (own == own[:, :1]).all():
            raise ValueError(
                f"loss {loss!r} cannot train a classifier: for y = {label} it does not favour a "
                f"{('negative', 'positive')[label]} score. Its second argument is a score, not a "
                "probability: any real number, cut at 0 to predict 1 or 0. For a loss of the "
                "probability, use p = scipy.special.expit(score) in the formula."
            )


def _ramps_of_class(calculus: PointwiseCalculus, sign: float) -> Ramps | None:
    def value(scores: Array) -> Array:
        return calculus.value(np.full(scores.shape, sign), scores)

    return Curve(value).ramps


class RampsByClass(PointwiseCalculus):
    """Ramps in the score: one set for the rows whose target is -1, and one for those of +1."""

    convex = kinked = goes_flat = True

    def __init__(self, loss: PointwiseLoss, frame: Frame, negative: Ramps, positive: Ramps) -> None:
        super().__init__(loss, frame, 0.0, signs=True)
        self.negative, self.positive = negative, positive
        self.piecewise = len(negative.parts) == len(positive.parts)

    def _by_class(self, targets: Array, of: Callable[[Ramps], Array | tuple]) -> Array:
        return np.where(targets > 0, of(self.positive), of(self.negative))

    def row_ramps(self, targets: Array) -> list[tuple[Array, ...]]:
        pairs = zip(self.positive.parts, self.negative.parts)
        return [
            tuple(np.where(targets > 0, above, below) for above, below in zip(up[:4], down[:4]))
            for up, down in pairs
        ]

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        slopes = self._by_class(targets, lambda ramps: ramps.slope(scores))
        return self.value(targets, scores), slopes

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        values, slopes = self._by_class(targets, lambda ramps: ramps.envelope(scores, smoothing))
        return values, slopes

    def envelope_curvature(
        self, targets: Array, scores: Array, smoothing: Array, damping: Array | float = 0.0
    ) -> Curvature:
        return Curvature(
            self._by_class(targets, lambda ramps: ramps.curvature(scores, smoothing, damping))
        )

    def nearest_slopes(self, targets: Array, slopes: Array) -> Array:
        return self._by_class(targets, lambda ramps: np.clip(slopes, *ramps.slope_range))

    def conjugate_gap(self, targets: Array, scores: Array, slopes: Array) -> tuple[Array, Array]:
        values = self.value(targets, scores)
        return values, self._by_class(
            targets, lambda ramps: ramps.conjugate_gap(values, scores, slopes)
        )
