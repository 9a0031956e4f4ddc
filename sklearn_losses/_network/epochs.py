"""An MLP's descent over rows in memory: its batches, its rate, its epochs and its folds."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from .._data.moments import Scaler, coarse
from .._data.samples import Samples
from .._task.task import Monitor, Task
from .._typing import Array
from .batches import TargetBatches
from .descent import MinibatchDescent
from .ensemble import Ensemble
from .model import AnyNetwork
from .training import NetworkSettings
from .tuning import Folds

BATCH = 200
CURVED_BATCHES = 128, 256  # with curves: the second, if an epoch still has LEAST_EPOCHS steps
STEPS = 2000  # that a small data set gets, on top of the epochs that any gets
CURVED_STEPS = 1500
LEAST_EPOCHS, MOST_EPOCHS = 30, 500
STREAM_STEPS = 20_000  # a stream's rate falls as 1 / sqrt(1 + rows visited / this)
FIT_RATE = 1.5  # Adam's first rate in `fit`, which lowers it to zero, over that in a stream
CURVED_RATE = 2.0  # likewise, for a network with curves over a plain one
LEAST_GROUPS = 150  # to tune alpha on. With folds of under 30 rows, it is mostly their luck
LEAST_FOR_A_SPREAD = 10  # which nothing but held-out rows can tell: two in each fold
LEAST_TUNING_EPOCHS = 10  # fewer leave no time to tune alpha and then learn the held-out rows
LARGEST_OFFSET = 100  # in standard deviations: beside it, float32 keeps five digits of a column
LARGEST_SPREAD = 1e12  # of a scaled column with wild cells: float32 must hold their squares


class Epochs:
    """What SGD and Adam need of a task, whichever network they train."""

    def __init__(self, task: Task, settings: NetworkSettings, scaler: Scaler) -> None:
        assert isinstance(task.data, Samples)
        self.task, self.data, self.settings, self.scaler = task, task.data, settings, scaler
        self.rows, self.weights = _visits(task.data, streaming=task.stream is not None)

    @cached_property
    def dtype(self) -> np.dtype:
        """Adam's noise is far above float32's rounding, and its products take half the time."""
        scaler = self.scaler
        spread = (np.sqrt(self.task.columns.overall.variance) * scaler.factor).max()
        # Dense rows are centred before they are rounded. Sparse ones are centred in the products.
        offset = np.abs(scaler.centre * scaler.factor).max() if self.data.matrix.sparse else 0
        long = self.task.stream is None  # one pass is too short to gain
        fits = spread <= LARGEST_SPREAD and offset < LARGEST_OFFSET
        serves = self.settings.solver == "adam" and long and fits
        return np.dtype(np.float32) if serves else self.data.dtype

    def batch_size(self, network: AnyNetwork) -> int:
        size = BATCH
        if isinstance(network, Ensemble):
            small, large = CURVED_BATCHES
            size = large if len(self.rows) > LEAST_EPOCHS * large else small
        return min(self.settings.batch_size or size, len(self.rows))

    def count(self, descent: MinibatchDescent) -> int:
        """The default number of epochs."""
        steps = CURVED_STEPS if isinstance(descent.passes.network, Ensemble) else STEPS
        return min(LEAST_EPOCHS + steps // descent.batches.count, MOST_EPOCHS)

    def descent(
        self, network: AnyNetwork, start: Array, alpha: float, rng: np.random.Generator
    ) -> MinibatchDescent:
        settings, stream, size = self.settings, self.task.stream, self.batch_size(network)
        weights = np.broadcast_to(self.weights, (network.members, len(self.rows)))
        batches = TargetBatches(self.data, self.rows, weights, self.task.calculus, size)
        rate = min(0.01, 0.1 / math.sqrt(network.widest_input))
        if stream is None:
            factor = FIT_RATE * (CURVED_RATE if isinstance(network, Ensemble) else 1)
            rate = settings.rate(factor * rate)
        else:
            small_batch = min(1, math.sqrt(len(self.rows) / batches.count / BATCH))
            rate = settings.rate(rate) * small_batch / math.sqrt(1 + stream.n_steps / STREAM_STEPS)
        passes = network.passes(self.data.matrix, settings.dropout)
        return MinibatchDescent(settings.solver, passes, batches, start, alpha, rate, rng)

    def folds(self, monitor: Monitor | None) -> tuple[Folds | None, float]:
        """The folds on which to tune alpha, if it is to be tuned, and the factor to start from.

        The default alpha falls with the count of rows, in which near copies should count as one.
        """
        from .groups import row_groups

        task, settings = self.task, self.settings
        if not (
            settings.auto_alpha
            and task.stream is None
            and task.start is None  # a fitted network has seen the rows that would be held out
            and (settings.max_iter or LEAST_EPOCHS) >= LEAST_TUNING_EPOCHS
            and not (monitor and monitor.stops_early)
        ):
            return None, 1.0
        groups, near_copies = row_groups(self.data, self.scaler, task.n_outputs)
        least = LEAST_FOR_A_SPREAD if task.calculus.learns_spread else LEAST_GROUPS
        if (groups.max() + 1) * near_copies < least - 0.5:
            return None, 1.0
        folds = Folds.drawn(groups[self.rows], np.random.default_rng(task.seed))
        return folds, float(coarse(near_copies))


def _visits(samples: Samples, streaming: bool) -> tuple[Array, Array]:
    """The rows of one epoch, and their weights."""
    from .._data.distinct import distinct_rows, even_visits

    if not streaming:
        return even_visits(*distinct_rows(samples))
    rows = samples.weights.nonzero()[0]
    return rows, samples.weights[rows]
