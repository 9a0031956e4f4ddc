"""The schedule of the augmented Lagrangian method, for linear models and networks alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._typing import Array

# Multipliers move once that gains 1 / INEXACTNESS times what is left of the smoothed problem.
INEXACTNESS = 0.15
# Less smoothing makes the multipliers converge faster, and each smoothed problem harder.
SHRINK = 0.4
FAST = 0.1  # multipliers whose gains fall by this factor in one update need no less smoothing
LEAST = 1e-10  # below this, (score - kink) / smoothing has too few digits left


@dataclass
class Schedule:
    """The smoothing of each block."""

    smoothing: Array
    last_gain: Array | float = np.inf

    @staticmethod
    def update_is_due(remaining: float, gain: float) -> bool:
        return remaining <= INEXACTNESS * gain

    def advance(self, gain: Array) -> Array:
        """After an update of the multipliers that gained this much; the factor that it applied."""
        slow = (gain > FAST * self.last_gain) & (self.smoothing > LEAST)
        factor = np.where(slow, SHRINK, 1.0)
        self.smoothing, self.last_gain = self.smoothing * factor, gain
        return factor
