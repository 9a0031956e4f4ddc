"""The units in which solvers see the targets, the loss and the penalty."""

from __future__ import annotations

from dataclasses import dataclass

from .._models.linear import Layers
from .._typing import Array


@dataclass(frozen=True)
class Units:
    """Solvers fit (y - centre) / target_scale under loss / loss_scale, so that their numbers are
    of order one. Every conversion to and from the user's units is here."""

    centre: Array | float = 0.0
    target_scale: float = 1.0
    loss_scale: float = 1.0

    def standardised(self, layers: Layers) -> Layers:
        """The layers that predict standardised targets, from those that predict y."""
        return _rescaled(layers, 1 / self.target_scale, -self.centre / self.target_scale)

    def restored(self, layers: Layers) -> Layers:
        """The inverse of `standardised`."""
        return _rescaled(layers, self.target_scale, self.centre)

    def objective(self, value: float) -> float:
        """A solver's objective, loss or gap, in the units of the user's loss."""
        return self.loss_scale * float(value)

    def penalties(self, alpha: float, l1_ratio: float) -> tuple[float, float]:
        """The L2 and L1 strengths on a linear model of standardised targets."""
        ratio = self.target_scale / self.loss_scale
        return alpha * (1 - l1_ratio) * ratio * self.target_scale, alpha * l1_ratio * ratio

    def alpha_scale(self, l1_ratio: float) -> float:
        """The alpha under which a linear model's penalty grows with y's unit as the loss does."""
        return self.loss_scale / self.target_scale ** (2 - l1_ratio)


def _rescaled(layers: Layers, factor: float, shift: Array | float) -> Layers:
    """The layers whose outputs are `factor` times these layers' outputs, plus `shift`."""
    if isinstance(shift, float) and (factor, shift) == (1, 0):  # a classifier's or an embedder's
        return layers
    weights, intercept = layers[-1]
    return [*layers[:-1], ((weights.T * factor).T, intercept * factor + shift)]
