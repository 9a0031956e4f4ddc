"""Training on several labels that each weigh the rows in their own way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._calculus.base import Calculus
from .._data.samples import Samples
from .._optimize.result import Status
from .._typing import Array
from .task import Monitor, Task, Trained, WarmStart


class LabelWeighted(Calculus):
    """A margin loss, times one factor where a row has the label and another where it does not."""

    def __init__(self, plain: Calculus, present: Array, absent: Array) -> None:
        self.plain, self.present, self.absent, self.loss = plain, present, absent, plain.loss
        self.convex, self.kinked = plain.convex, plain.kinked
        self.goes_flat, self.typical_slope = plain.goes_flat, plain.typical_slope

    def factors(self, targets: Array) -> Array:
        return np.where(targets > 0, self.present, self.absent)

    def _weighted(self, targets: Array, values: Array, slopes: Array) -> tuple[Array, Array]:
        factors = self.factors(targets).astype(slopes.dtype, copy=False)
        return factors * values, factors * slopes

    def value(self, targets: Array, scores: Array) -> Array:
        return self.factors(targets) * self.plain.value(targets, scores)

    def value_and_slope(self, targets: Array, scores: Array) -> tuple[Array, Array]:
        return self._weighted(targets, *self.plain.value_and_slope(targets, scores))

    def envelope(self, targets: Array, scores: Array, smoothing: Array) -> tuple[Array, Array]:
        """That of the weighted loss, with the smoothing divided by each factor."""
        return self._weighted(targets, *self.plain.envelope(targets, scores, smoothing))

    def augmented(
        self, targets: Array, scores: Array, smoothing: Array, multipliers: Array | None
    ) -> tuple[Array, Array]:
        if multipliers is not None:
            multipliers = multipliers / self.factors(targets)
        found = self.plain.augmented(targets, scores, smoothing, multipliers)
        return self._weighted(targets, *found)


def train_each_label(
    task: Task, train: Callable[[Task], Trained], monitor: Monitor | None
) -> Trained:
    """A linear model shares nothing among its labels, so each is a fit with row weights of its own.

    The monitor takes each label for one iteration. Those not yet fitted have the weights they began
    with.
    """
    calculus, shape = task.calculus, (task.n_outputs, task.data.shape[1])
    assert isinstance(calculus, LabelWeighted)
    start = (
        task.start.layers(shape[::-1]) if task.start else [(np.zeros(shape), np.zeros(shape[0]))]
    )
    weights, intercept = (array.astype(float) for array in start[0])
    fits: list[Trained] = []
    for label in range(task.n_outputs):
        own = slice(label, label + 1)
        data = task.data.map(one_label, calculus, own)
        begin = task.start and WarmStart([(weights[own], intercept[own])], task.units)
        fits.append(
            train(replace(task, data=data, calculus=calculus.plain, n_outputs=1, start=begin))
        )
        ((weights[own], intercept[own]),) = fits[-1].layers
        if monitor and not label:
            monitor.begin(fits[0].solver, task.n_outputs)
        if monitor and monitor(lambda: [(weights.copy(), intercept.copy())]):
            break
    worst = next((fit for fit in fits if fit.status is not Status.CONVERGED), fits[0])
    gaps = [fit.dual_gap for fit in fits if fit.dual_gap is not None]
    duals = [fit.duals for fit in fits if fit.duals is not None]
    steps = range(max(len(fit.curve) for fit in fits))
    return Trained(
        layers=[(weights, intercept)],
        dtype=np.result_type(*(fit.dtype for fit in fits)),
        status=worst.status if len(fits) == task.n_outputs else Status.STOPPED,
        curve=[sum(fit.curve[min(i, len(fit.curve) - 1)] for fit in fits) for i in steps],
        solver=worst.solver,
        dual_gap=sum(gaps) if len(gaps) == task.n_outputs else None,
        duals=np.hstack(duals) if len(duals) == task.n_outputs else None,
    )


def one_label(samples: Samples, calculus: LabelWeighted, own: slice) -> Samples:
    samples = samples.with_outputs(own)
    factors = np.where(samples.targets > 0, calculus.present[own], calculus.absent[own])
    return samples.reweighted(factors[:, 0])
