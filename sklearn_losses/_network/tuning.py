"""The strength of a network's penalty, tuned on held-out rows while the network trains.

No formula in the size of the data suits both clean and noisy targets: their best alphas differ a
hundredfold. The method here follows MacKay's rule (1992), alpha |W|^2 = optimism, with the
optimism measured instead of being computed from a Hessian.

Let f be a row's scores, less their mean, and g the slopes of its loss. Then g . f is the change in
loss as the scores are scaled up. At the optimum of the penalised objective its mean over the
training rows is -P, where P = alpha |W|^2 for the last layer's weights W. On new rows it is higher
by the optimism. So where the optimism is P, scaling gains nothing on new rows: the network is
neither too sure nor too timid.
"""

from __future__ import annotations

import math

import numpy as np

from .._typing import Array
from .batches import Batches, TargetBatches
from .descent import MinibatchDescent
from .model import Passes

# These were set on some 50 tables; examples/benchmarks/networks.py shows the result.
REJOIN = 0.4  # the held-out rows rejoin the others once the rate has fallen to this share
WEAKEST, STRONGEST = 0.1, 100.0  # times the first alpha
PRIOR_SPREAD = 1.2  # of log(alpha) about the prior's. More follows the held-out rows' noise
FEW_INPUTS, MANY_INPUTS = 10, 160  # between which the prior's alpha grows from the first
LONGEST_STEP = math.log(2)  # in log(alpha), for one epoch
SETTLING_STEPS = 20  # in which the weights follow a change in alpha; shorter epochs change it less


class TunedDescent:
    """A `Stepper` that trains on `kept` and tunes `descent.alpha` on `held_out`, and ends on the
    batches that `descent` came with. `passes` serve the held-out rows."""

    def __init__(
        self, descent: MinibatchDescent, kept: Batches, held_out: TargetBatches, passes: Passes
    ) -> None:
        self.descent, self.held_out, self.passes = descent, held_out, passes
        self.all_rows, descent.batches = descent.batches, kept
        self.first_alpha = descent.alpha
        # In doubt, more inputs want more: on them, too weak a penalty costs more than too strong.
        inputs = passes.network.sizes[0]
        self.log_prior = math.log(min(max(inputs, FEW_INPUTS), MANY_INPUTS) / FEW_INPUTS) / 2

    def solution(self) -> Array:
        return self.descent.solution()

    def settled(self, tol: float) -> bool:
        return self.descent.settled(tol)

    def epoch(self, first: float, last: float) -> float:
        descent = self.descent
        if first <= REJOIN:
            descent.batches = self.all_rows
        objective = descent.epoch(first, last)
        if descent.batches is not self.all_rows:
            self._move_alpha(objective - descent.penalty())
        return objective

    def _move_alpha(self, training_loss: float) -> None:
        descent, last_weights = self.descent, self.descent.layers[-1][:-1]
        shrinkage = descent.alpha * float(np.vdot(last_weights, last_weights))  # P
        optimism, error = self._optimism(training_loss, shrinkage)
        if not (shrinkage > 0 and math.isfinite(optimism + error)):
            return
        # The held-out rows ask for log(alpha) to rise by optimism / P - 1, with standard error
        # error / P. The prior pulls it back. Each counts by its precision.
        log_factor = math.log(descent.alpha / self.first_alpha)
        trust = (PRIOR_SPREAD * shrinkage) ** 2 / ((PRIOR_SPREAD * shrinkage) ** 2 + error**2)
        step = trust * (optimism / shrinkage - 1) + (1 - trust) * (self.log_prior - log_factor)
        damping = 0.5 * math.sqrt(min(descent.batches.count / SETTLING_STEPS, 1))
        factor = math.exp(log_factor + damping * min(max(step, -LONGEST_STEP), LONGEST_STEP))
        descent.alpha = self.first_alpha * min(max(factor, WEAKEST), STRONGEST)

    def _optimism(self, training_loss: float, shrinkage: float) -> tuple[float, float]:
        """The optimism, and its standard error.

        The gap in g . f and the gap in loss both estimate it (Efron, 2004). The first is the
        steadier where the targets are noisy and the second where they are clean, so they are
        weighted by the inverse of their variances.
        """
        held, descent = self.held_out, self.descent
        # Units drop out here too, as they did for the training loss.
        blocks = [
            self.passes.forward(descent.layers, held.rows[cut], descent.rng).astype(float)
            for cut in held.cuts
        ]
        scores, weights = np.concatenate(blocks), held.weights / held.weights.sum(dtype=float)
        targets = held.targets.take(held.rows, axis=-1).T
        losses, slopes = held.calculus.value_and_slope(
            targets, held.samples.plus_offset(scores, held.rows)
        )
        by_row = np.array([np.vecdot(slopes, scores - weights @ scores), losses.sum(axis=1)])
        means = by_row @ weights
        variances = (by_row - means[:, None]) ** 2 @ weights**2
        gaps = means - [-shrinkage, training_loss]
        return float(gaps @ variances[::-1] / variances.sum()), math.sqrt(variances.min())
