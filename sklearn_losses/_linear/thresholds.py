"""Ordered classes as one problem of two classes (Li and Lin, 2007).

With m thresholds, each row x becomes m rows (x, e_j), whose targets say whether its class lies
above threshold j. The columns e_j have no penalty, and the first is left to the intercept:

    score_j = w . x + intercept + v_j,    so    threshold_j = -(intercept + v_j),    with v_0 = 0.

The rows share their weight among their copies, so the objective is 1 / m of the ordered one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, cast

import numpy as np

from .._data.matrix import Matrix
from .._data.moments import Scaler
from .._data.samples import Samples
from .._data.stacked import Stacked, with_codes
from .._task.evaluation import validator
from .._task.layers import Layers
from .._task.stream import Scaling
from .._task.task import Task, Trained, WarmStart
from .._typing import Array


class TwoClassForm:
    """Maps between an ordered task with its layers, and those of two classes."""

    def __init__(self, task: Task) -> None:
        self.task, self.count, (n, self.width) = task, task.n_outputs, task.data.shape
        self.codes = np.eye(self.count)[:, 1:]
        self.data = task.data.map(stacked, self.codes)
        if not isinstance(self.data, Samples):
            lengths = [self.count * length for length in self.data.lengths]
            shape = self.count * n, self.width + self.count - 1
            self.data = replace(self.data, lengths=lengths, shape=shape)
        self.columns = task.columns.each(lambda own: with_codes(own, self.codes))

    def narrow_task(self, task: Any) -> Any:
        """A `LinearTask` that differs from this form's own in no more than its penalty."""
        if task.solver == "sdca" and self.count > 1:
            raise ValueError(
                "solver='sdca' cannot fit an ordinal loss: it needs a penalty on every weight, and "
                "the thresholds have none. Use solver='auto'."
            )
        stream = task.stream and replace(
            task.stream,
            n_rows=self.count * task.stream.n_rows,
            n_steps=self.count * task.stream.n_steps,
        )
        bounds = task.bounds and (
            self._extended(task.bounds[0], -np.inf),
            self._extended(task.bounds[1], np.inf),
        )
        return replace(
            task,
            data=self.data,
            columns=self.columns,
            n_outputs=1,
            ordered=False,
            start=task.start and self._narrow_start(task.start),
            stream=stream,
            l2=task.l2 / self.count,
            l1=task.l1 / self.count,
            factors=self._extended(task.factors, 0.0),
            bounds=bounds,
            fit_intercept=True,
        )

    def _extended(self, of_x: Array | float, of_codes: Array | float) -> Array:
        values = np.empty(self.width + self.count - 1)
        values[: self.width], values[self.width :] = of_x, of_codes
        return values

    def _narrow_start(self, start: WarmStart) -> WarmStart:
        ((weights, levels),) = start.layers((self.width, self.count))
        layers = [(self._extended(weights[0], levels[1:] - levels[0])[None], levels[:1])]
        stream = start.stream
        if stream and (old := stream.scaling):
            codes = Scaler.standardising(self.columns.typical, centred=True)
            centre = self._extended(old.centre, codes.centre[self.width :])
            factor = self._extended(old.factor, codes.factor[self.width :])
            stream = replace(stream, scaling=Scaling(centre, factor, old.largest))
        return replace(start, fitted=layers, stream=stream)

    def _levels(self, layers: Layers) -> Array:
        ((weights, intercept),) = layers
        return intercept + self.codes @ weights[0, self.width :]

    def widen_layers(self, layers: Layers) -> Layers:
        """With the thresholds in rising order."""
        weights = layers[0][0][:, : self.width].repeat(self.count, axis=0)
        return [(weights, np.sort(self._levels(layers))[::-1])]

    def widen_result(self, trained: Trained) -> Trained:
        layers, gap = self.widen_layers(trained.layers), trained.dual_gap
        if gap is not None:
            gap = self.count * gap + self._cost_of_sorting(layers, self._levels(trained.layers))
        return replace(
            trained,
            layers=layers,
            dtype=np.dtype(float),  # the proof does not cover the rounding of thresholds
            curve=[self.count * value for value in trained.curve],
            dual_gap=gap,
            scaling=trained.scaling and trained.scaling.each(lambda own: own[: self.width]),
            duals=None if trained.duals is None else trained.duals.reshape(self.count, -1).T,
        )

    def _cost_of_sorting(self, layers: Layers, unsorted: Array) -> float:
        """Thresholds may be out of order where they tie. Sorting them costs nothing if the loss
        never rises with the margin (Li and Lin's Theorem 2), but a user's loss may."""
        ((weights, levels),), task = layers, self.task
        if (levels == unsorted).all():
            return 0.0
        mean_loss = validator(task.data, task.calculus, task.units, "identity")
        return max(mean_loss(layers) - mean_loss([(weights, unsorted)]), 0.0)


def stacked(samples: Samples, codes: Array) -> Samples:
    """One partition's rows of the problem of two classes."""
    if len(codes) == 1:
        return samples
    offset = None if samples.offset is None else samples.offset.T.reshape(-1, 1)
    weights = np.tile(samples.weights / len(codes), len(codes))
    matrix = cast(Matrix, Stacked(samples.matrix, codes))
    return Samples(matrix, samples.targets.T.reshape(-1, 1), weights, offset)
