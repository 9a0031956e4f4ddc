"""The strength of a network's penalty, tuned on held-out rows while the network trains.

No formula in the size of the data suits both clean and noisy targets: their best alphas differ a
thousandfold. The method here follows MacKay's rule (1992), alpha |W|^2 = optimism, with the
optimism measured instead of being computed from a Hessian.

Let f be a row's scores, less their mean, and g the slopes of its loss. Then g . f is the change in
loss as the scores are scaled up. At the optimum of the penalised objective its mean over the
training rows is -P, where P = alpha |W|^2 for the last layer's weights W. On new rows it is higher
by the optimism. So where the optimism is P, scaling gains nothing on new rows: the network is
neither too sure nor too timid.

Each member of an ensemble holds out a fold of its own. A member may be surer than that rule
allows, because the mean of the members cancels much of what each has wrong.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._data.matrix import row_blocks
from .._typing import Array
from .batches import TargetBatches
from .descent import MinibatchDescent

FOLDS = 5
REJOIN = 0.4  # the held-out rows rejoin the others once the rate has fallen to this share
WEAKEST, STRONGEST = 1e-4, 100.0  # times the first alpha
PRIOR_SPREAD = 1.2  # of log(alpha) about the prior's. More follows the held-out rows' noise
FEW_INPUTS, MANY_INPUTS = 10, 160  # between which the prior's alpha grows from the first
LONGEST_STEP = math.log(2)  # in log(alpha), of which half is taken at a time
SETTLING_STEPS = 10  # in which the weights follow a change in alpha
MEMBER_OPTIMISM = 1.5  # over P, where X says little about y
WEAK_SIGNAL, STRONG_SIGNAL = 0.3, 2.0  # between which an ensemble's prior alpha falls
MANY_GROUPS = 2500  # of rows, from which an ensemble's penalty is eased


@dataclass(frozen=True)
class Folds:
    """For each row of an epoch, its group of copies and near copies, and that group's fold."""

    groups: Array
    folds: Array

    @classmethod
    def drawn(cls, groups: Array, rng: np.random.Generator) -> Folds:
        """Deal out the shuffled groups in turn. Fold 0 is the fifth that `hold_out` would take."""
        turns = np.argsort(rng.permutation(groups.max() + 1))
        return cls(groups, (turns[groups] - FOLDS // 2) % FOLDS)

    def rotated(self, by: int) -> Folds:
        return Folds(self.groups, (self.folds - by) % FOLDS)

    def total(self, terms: Array, among: Array | slice = slice(None)) -> tuple[float, float]:
        """The sum of a term for each of these rows, and the sum of its groups' squared sums."""
        sums = np.bincount(self.groups[among], terms)
        return float(sums.sum()), float(sums @ sums)


class TunedDescent:
    """A `Stepper` in which member k trains without fold k, on which `descent.alpha` is tuned.

    Once the rate has fallen to `rejoin`, it goes on with the batches that `descent` came with.
    """

    def __init__(self, descent: MinibatchDescent, folds: Folds, rejoin: float = REJOIN) -> None:
        network, batches = descent.passes.network, descent.batches
        assert isinstance(batches, TargetBatches)
        self.descent, self.all_rows, self.folds, self.rejoin = descent, batches, folds, rejoin
        descent.batches = batches.among(folds.folds != np.arange(network.members)[:, None])
        self.held = np.flatnonzero(folds.folds < network.members)
        weights = batches.weights[0, self.held].astype(float)
        self.weights = weights / weights.sum()
        self.passes = network.passes(batches.samples.matrix, descent.passes.dropout)
        self.first_alpha, self.moved_at = descent.alpha, 0
        self.constant_loss = math.inf  # the least of any model so far that ignores X
        # In doubt, more inputs want more: on them, too weak a penalty costs more than too strong.
        inputs = min(max(network.sizes[0], FEW_INPUTS), MANY_INPUTS)
        self.log_prior = math.log(inputs / FEW_INPUTS) / 2

    def solution(self) -> Array:
        return self.descent.solution()

    def settled(self, tol: float) -> bool:
        return self.descent.settled(tol)

    def epoch(self, first: float, last: float) -> float:
        descent = self.descent
        if first <= self.rejoin:
            descent.batches = self.all_rows
        objective = descent.epoch(first, last)
        if descent.batches is not self.all_rows and descent.steps >= self.moved_at + SETTLING_STEPS:
            self._move_alpha(objective - descent.penalty())
            self.moved_at = descent.steps
        return objective

    def held_out_scores(self, rng: np.random.Generator | None = None) -> Array:
        """Each held-out row's scores from the member that has not seen it."""
        rows, members = self.all_rows.rows[self.held], self.folds.folds[self.held]
        blocks = []
        for cut in row_blocks(len(rows), 1, 2 * self.all_rows.size, least=1):
            scores, count = self.passes.forward(self.descent.layers, rows[cut], rng), len(rows[cut])
            blocks.append(scores[members[cut] * count + np.arange(count)])
        return np.concatenate(blocks, dtype=float)

    def losses_and_slopes(self, scores: Array) -> tuple[Array, Array]:
        """Of the held-out rows."""
        losses, slopes = self.all_rows.value_and_slope(scores, self.all_rows.rows[self.held])
        return losses.sum(axis=1), slopes

    def _move_alpha(self, training_loss: float) -> None:
        descent, network = self.descent, self.passes.network
        weights = network.last_weights(descent.layers)
        shrinkage = descent.alpha * float(np.vdot(weights, weights)) / network.members  # P
        scores = self.held_out_scores(descent.rng)  # units drop out, as for the training loss
        losses, slopes = self.losses_and_slopes(scores)
        mean = self.weights @ scores
        optimism, error = self._optimism(
            [np.vecdot(slopes, scores - mean), losses], [-shrinkage, training_loss]
        )
        allowed, log_prior = shrinkage, self.log_prior
        if network.members > 1:
            signal = self._signal(losses, mean)
            # Scores that are too sure by an optimism e cost about e^2 / signal.
            allowed *= MEMBER_OPTIMISM * np.sqrt(1 + signal)
            # Curves can fit any noise, so the prior's alpha grows with the noise over the signal.
            log_prior += math.log(STRONG_SIGNAL / min(max(signal, WEAK_SIGNAL), STRONG_SIGNAL))
            # With many rows there are few epochs to learn them by heart in, and P is so small
            # that an optimism of several times it costs little.
            plenty = max((self.folds.groups.max() + 1) / MANY_GROUPS, 1)
            allowed, log_prior = allowed * math.sqrt(plenty), log_prior - math.log(plenty)
        if not (allowed > 0 and math.isfinite(optimism + error)):
            return
        # The held-out rows ask for log(alpha) to rise by optimism / allowed - 1, with standard
        # error error / allowed. The prior pulls it back. Each counts by its precision.
        log_factor = math.log(descent.alpha / self.first_alpha)
        trust = (PRIOR_SPREAD * allowed) ** 2 / ((PRIOR_SPREAD * allowed) ** 2 + error**2)
        step = trust * (optimism / allowed - 1) + (1 - trust) * (log_prior - log_factor)
        factor = math.exp(log_factor + min(max(step, -LONGEST_STEP), LONGEST_STEP) / 2)
        descent.alpha = self.first_alpha * min(max(factor, WEAKEST), STRONGEST)

    def _optimism(self, held_out: list[Array], training: list[float]) -> tuple[float, float]:
        """The optimism and its standard error, from g . f and the loss on both kinds of row.

        The gap in either estimates it (Efron, 2004). The first is the steadier where the targets
        are noisy and the second where they are clean, so they are weighted by the inverse of their
        variances.
        """
        means = np.array(held_out) @ self.weights
        variances = np.array(
            [
                self.folds.total(self.weights * (terms - mean), self.held)[1]
                for terms, mean in zip(held_out, means)
            ]
        )
        gaps = means - training
        return float(gaps @ variances[::-1] / variances.sum()), math.sqrt(variances.min())

    def _signal(self, losses: Array, mean_scores: Array) -> float:
        """The held-out rows' gain on a constant model, over their losses' mean deviation."""
        constant = self.losses_and_slopes(np.tile(mean_scores, (len(losses), 1)))[0]
        self.constant_loss = min(self.constant_loss, self.weights @ constant)
        loss = self.weights @ losses
        spread = self.weights @ np.abs(losses - loss)
        return float(max(self.constant_loss - loss, 0) / spread)
