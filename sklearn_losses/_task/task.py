"""What an estimator asks of training, and what it gets back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from .._calculus.base import Calculus
from .._data.moments import Scaler
from .._data.samples import Dataset, Samples
from .._data.wild import ColumnMoments
from .._optimize.result import Result, Status
from .._typing import Array
from .layers import Layers, Model
from .stream import Optimiser, Scaling, Stream
from .units import Units


@dataclass(frozen=True)
class WarmStart:
    """A fitted model to go on from."""

    fitted: Layers  # in the units of X and y
    units: Units  # of the new task
    stream: Stream | None = None  # what its own training left

    def layers(self, sizes: tuple[int, ...]) -> Layers:
        """The model for the new task's targets. It must have these numbers of inputs and units."""
        found = (self.fitted[0][0].shape[1], *(len(weights) for weights, _ in self.fitted))
        if found != sizes:
            raise ValueError(
                f"Training cannot go on from the fitted model: its layers have sizes {found}, but "
                f"these data and parameters need {sizes}. Call fit with warm_start=False."
            )
        return self.units.standardised(self.fitted)

    def parameters(self, model: Model, sizes: tuple[int, ...], network: bool = False) -> Array:
        """Parameters of `model`, whose scaler is that of the new data, for a stochastic solver.

        A column or target can turn out to be on quite another scale than it seemed. What was
        learnt then carries over in standard units, not in the raw ones.
        """
        params = model.load(self.layers(sizes))
        if not (self.stream and (old := self.stream.scaling) and self.stream.units):
            return params
        grown = np.abs(params).max() > 2 * old.largest + 0.5
        # A network whose first weights shrink is slow to learn again; a linear model is not.
        if grown or (network and _mostly_narrower(model.scaler, old)):
            as_before = replace(model, scaler=Scaler(old.centre, old.factor))  # type: ignore[type-var]
            return as_before.load(self.stream.units.standardised(self.fitted))
        return params


def _mostly_narrower(new: Scaler, old: Scaling) -> bool:
    """Whether most columns have lost a third of their spread."""
    known = old.factor > 0
    narrower = new.factor[known] > 1.5 * old.factor[known]
    return bool(2 * np.count_nonzero(narrower) > len(narrower))


@dataclass(frozen=True)
class Task:
    """A classifier's or regressor's data and loss, ready for a linear model or a network."""

    data: Dataset  # targets are encoded, in `units`; weights sum to 1
    weight: float  # what the weights summed to, with a stream's earlier batches
    columns: ColumnMoments  # likewise
    calculus: Calculus
    n_outputs: int
    units: Units
    seed: int
    start: WarmStart | None
    stream: Stream | None  # under `partial_fit`, as it was before this batch
    # Whether the outputs are one score less each of some rising thresholds, and so share weights.
    ordered: bool = field(default=False, kw_only=True)


def normalised(samples: Samples, total: float) -> Samples:
    """The samples with their weights divided by `total`."""
    return Samples(samples.matrix, samples.targets, samples.weights / total, samples.offset)


class Monitor(Protocol):
    """Watches a solver. Training is given None if nobody does."""

    @property
    def stops_early(self) -> bool:
        """Whether a validation loss will choose among the iterates."""

    def begin(self, solver: str, max_iter: int) -> None:
        """Call once, before the first iteration."""

    def __call__(self, layers: Callable[[], Layers]) -> bool:
        """Call after each iteration, with a way to get layers like those of `Trained`, which the
        monitor may keep. True asks the solver to stop."""


def watching(monitor: Monitor | None, model: Model) -> Callable[[Callable[[], Array]], bool] | None:
    """The monitor, for a solver that reports the parameters of `model`."""
    if monitor is None:
        return None
    return lambda params: monitor(lambda: model.export(params()))


@dataclass(frozen=True)
class Trained:
    """A solver's result. Outputs, `curve` and `dual_gap` are in the task's `Units`."""

    layers: Layers  # in the units of X
    dtype: np.dtype  # in which the fitted model is to hold them
    status: Status
    curve: list[float]  # the objective after each iteration
    solver: str  # the one that ran
    dual_gap: float | None = None
    scaling: Scaling | None = None
    optimiser: Optimiser | None = None
    alpha_factor: float = 1.0  # the alpha that training ended with, over the one it was given
    distinct_rows: int | None = None  # for a network's default alpha, with a stream's earlier ones
    duals: Array | None = None  # (rows, outputs): the slopes that proved `dual_gap`, if in memory

    @classmethod
    def of(
        cls,
        result: Result,
        model: Model,
        dtype: np.dtype,
        solver: str,
        optimiser: Optimiser | None = None,
        dual_gap: float | None = None,
    ) -> Trained:
        """From a result that holds the parameters of `model`."""
        layers, scaler = model.export(result.params), model.scaler
        scaling = Scaling(scaler.centre, scaler.factor, float(np.abs(result.params).max()))
        return cls(layers, dtype, result.status, result.curve, solver, dual_gap, scaling, optimiser)
