"""The units in which solvers see the targets, the loss and the penalty."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from .layers import Layers, curves_of, with_curves


@dataclass(frozen=True)
class Units:
    """Solvers fit (y - centre) / target_scale under loss / loss_scale, so that their numbers are
    of order one. Every conversion to and from the user's units is here.

    With several outputs, each has its own scales, so the units of one do not touch another's fit.
    """

    centre: Array | float = 0.0
    target_scale: Array | float = 1.0
    loss_scale: Array | float = 1.0

    def standardised(self, layers: Layers) -> Layers:
        """The layers that predict standardised targets, from those that predict y."""
        return _rescaled(layers, 1 / self.target_scale, -self.centre / self.target_scale)

    def restored(self, layers: Layers) -> Layers:
        """The inverse of `standardised`."""
        return _rescaled(layers, self.target_scale, self.centre)

    @property
    def objective_scale(self) -> float:
        """The unit of a solver's objective, which sums over the outputs."""
        scale = self.loss_scale
        return float(scale.mean()) if isinstance(scale, np.ndarray) else scale

    def total(self, blocks: Array) -> float:
        """The sum of the blocks' objectives, losses or gaps, in that unit."""
        return float(self.totals(blocks))

    def totals(self, blocks: Array) -> Array:
        """`total` along the last axis."""
        if isinstance(self.loss_scale, np.ndarray):
            blocks = blocks * (self.loss_scale / self.objective_scale)
        return np.add.reduce(blocks, -1)

    def objective(self, value: float) -> float:
        """From that unit to the user's."""
        return self.objective_scale * float(value)

    def penalties(
        self, alpha: Array | float, l1_ratio: float
    ) -> tuple[Array | float, Array | float]:
        """The L2 and L1 strengths on a linear model of standardised targets."""
        ratio = alpha * self.target_scale / self.loss_scale
        return _shared(ratio * (1 - l1_ratio) * self.target_scale), _shared(ratio * l1_ratio)

    def alpha_scale(self, l1_ratio: float) -> Array | float:
        """The alpha under which a linear model's penalty grows with y's unit as the loss does."""
        return _shared(self.loss_scale / self.target_scale ** (2 - l1_ratio))


class JointUnits(Units):
    """Those of outputs that one loss couples. They share one penalty, which is the first's: the
    weights of any other count as they would with its scale stretched to the first's."""

    def _first(self) -> Units:
        return Units(0.0, float(np.ravel(self.target_scale)[0]), self.loss_scale)

    def penalties(
        self, alpha: Array | float, l1_ratio: float
    ) -> tuple[Array | float, Array | float]:
        return self._first().penalties(alpha, l1_ratio)

    def alpha_scale(self, l1_ratio: float) -> Array | float:
        return self._first().alpha_scale(l1_ratio)


def _shared(values: Array | float) -> Array | float:
    """One number, if every output has the same but for rounding."""
    if isinstance(values, np.ndarray) and np.ptp(values) <= 1e-13 * np.abs(values).max():
        return float(values[0])
    return values


def _rescaled(layers: Layers, factor: Array | float, shift: Array | float) -> Layers:
    """The layers whose outputs are `factor` times these layers' outputs, plus `shift`."""
    if isinstance(shift, float) and (factor, shift) == (1, 0):  # a classifier's or an embedder's
        return layers
    weights, intercept = layers[-1]
    last = (weights.T * factor).T, intercept * factor + shift
    return with_curves([*layers[:-1], last], curves_of(layers))
