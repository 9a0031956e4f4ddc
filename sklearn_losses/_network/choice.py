"""Whether an MLP has curves, and what its layers are, where the user has left that to "auto"."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from .._data.moments import Scaler
from .._optimize.epochs import Cycles, run_epochs
from .._task.layers import curves_of
from .._task.task import Task
from .._typing import Array
from .constants import with_constants
from .curves import Bins
from .ensemble import Ensemble
from .epochs import Epochs
from .knots import many_valued
from .model import AnyNetwork, Network
from .ordered import for_task
from .sample import sample_rows
from .training import NetworkSettings
from .tuning import FOLDS, Folds, TunedDescent

PLAIN_SIZES = (100,)
MEMBER_UNITS = 32  # in each of two layers, or two for each output if that is more
# Counts of the columns with many values. With few, X is a table. With very many, it is pixels,
# words or an embedding, where no one column means much. Between the two, it is a table if they
# are in different units, and otherwise could be either.
FEW_CURVED, MOST_CURVED = 20, 256
MIXED_UNITS = 4.0  # the least ratio of the upper to the lower quartile of such columns' scales
WIDE = 512  # columns of any kind. So many may be words, even if each is only 0 or 1
PILOT_STEPS = 400  # of each network in the trial between the two kinds


@dataclass(frozen=True)
class Choice:
    task: Task
    settings: NetworkSettings
    scaler: Scaler
    dtype: np.dtype

    def plain(self) -> AnyNetwork:
        hidden = PLAIN_SIZES if self.settings.hidden_sizes is None else self.settings.hidden_sizes
        sizes = self.task.data.shape[1], *hidden, self.task.n_outputs
        network = Network(self.scaler, sizes, self.settings.activation, self.dtype)
        return for_task(with_constants(network, self.task.calculus.n_constants), self.task)

    def curved(self, bins: Bins) -> AnyNetwork:
        """Layers that the user names are one member. Otherwise there is one for each fold."""
        hidden, members, n_outputs = self.settings.hidden_sizes, 1, self.task.n_outputs
        if hidden is None:
            hidden, members = (max(MEMBER_UNITS, 2 * n_outputs),) * 2, FOLDS
        sizes = self.task.data.shape[1], *hidden, n_outputs
        network = Ensemble(self.scaler, sizes, self.settings.activation, self.dtype, members, bins)
        return for_task(with_constants(network, self.task.calculus.n_constants), self.task)

    def untuned(self) -> AnyNetwork:
        """The network that the parameters or a fitted model call for, or else the plain one.

        Curves overfit unless alpha suits the data, so "auto" takes them only if it is tuned.
        """
        asked, start = self.settings.curves, self.task.start
        fitted = curves_of(start.fitted) if start else None
        if start and asked is not None and asked != (fitted is not None):
            raise ValueError(
                f"Training cannot go on from the fitted model with feature_curves={asked}: it has "
                f"{'no ' * asked}curves. Use feature_curves='auto', or fit with warm_start=False."
            )
        if not (asked or fitted):
            return self.plain()
        sample = sample_rows(self.task.data)
        if fitted:
            return self.curved(Bins.of(sample, fitted.columns, fitted.knots))
        return self.curved(Bins.of(sample, many_valued(sample.X)))

    def tuned(self, epochs: Epochs, folds: Folds, alpha: float) -> AnyNetwork:
        """The network for a fit that tunes alpha on these folds, starting from `alpha`."""
        if self.settings.curves is not None or self.settings.hidden_sizes is not None:
            return self.untuned()
        sample = sample_rows(self.task.data)
        columns, wide = many_valued(sample.X), self.task.data.shape[1] > WIDE
        if len(columns) > MOST_CURVED or (wide and not len(columns)):
            return self.plain()
        curved = self.curved(Bins.of(sample, columns))
        if not wide and (len(columns) <= FEW_CURVED or self._in_mixed_units(columns)):
            return curved
        # The plain network stays unless the other beats it by more than the standard error.
        gains = _pilot(self.plain(), epochs, folds, alpha) - _pilot(curved, epochs, folds, alpha)
        shares = epochs.weights / epochs.weights.sum()
        variance = folds.total(shares * (gains - shares @ gains))[1]
        return curved if shares @ gains > math.sqrt(variance) else self.plain()

    def _in_mixed_units(self, columns: Array) -> bool:
        spreads = np.sqrt(self.task.columns.typical.variance[columns])
        lower, upper = np.quantile(spreads, [0.25, 0.75])
        return bool(upper > MIXED_UNITS * lower)


def _pilot(network: AnyNetwork, epochs: Epochs, folds: Folds, alpha: float) -> Array:
    """Each row's loss after a short fit in which it was held out."""
    rng, losses = np.random.default_rng(epochs.task.seed), np.empty(len(epochs.rows))
    for first_fold in range(0, FOLDS, network.members):
        descent = epochs.descent(network, network.initial(rng), alpha, rng)
        tuned = TunedDescent(descent, folds.rotated(first_fold), rejoin=0)
        count = math.ceil(PILOT_STEPS / descent.batches.count)
        run_epochs(tuned, Cycles(count, 1), 0, count, None)
        losses[tuned.held] = tuned.losses_and_slopes(tuned.held_out_scores())[0]
    return losses
