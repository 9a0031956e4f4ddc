"""A network for ordered classes: one score, and an output for each threshold, which is that score
plus an intercept of its own.

In a plain network, the score's weights are the first column of the last layer. The other columns
stay at zero, so the penalty counts each weight once.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

import numpy as np

from .._data.matrix import Matrix
from .._data.moments import coarse
from .._data.samples import Samples
from .._task.layers import Layers
from .._task.ordering import with_thresholds, without_thresholds
from .._task.task import Task
from .._typing import Array
from .ensemble import Ensemble, EnsemblePasses, Parts
from .model import AnyNetwork, Network
from .sample import count_distinct


@dataclass
class OrderedNetwork(Network):
    first_intercepts: Array = field(kw_only=True)

    def initial(self, rng: np.random.Generator) -> Array:
        params = super().initial(rng)
        last = self.layers(params)[-1]
        last[:-1, 1:], last[-1] = 0, self.first_intercepts
        return params

    def as_applied(self, layers: list[Array]) -> list[Array]:
        last = layers[-1].copy()
        last[:-1, 1:] = last[:-1, :1]
        return [*layers[:-1], last]

    def gather_gradients(self, gradients: list[Array]) -> None:
        last = gradients[-1]
        last[:-1, 0] = last[:-1].sum(axis=1)
        last[:-1, 1:] = 0

    def export(self, params: Array) -> Layers:
        """With the thresholds in rising order."""
        params = params.copy()
        layers = self.layers(params)
        layers[-1][:] = self.as_applied(layers)[-1]
        layers[-1][-1, ::-1].sort()
        return super().export(params)

    def load(self, layers: Layers) -> Array:
        params = super().load(layers)
        self.layers(params)[-1][:-1, 1:] = 0
        return params


@dataclass
class OrderedEnsemble(Ensemble):
    """Members with one output. Its parameters end with the intercepts, which the members share."""

    first_intercepts: Array = field(kw_only=True)

    def _shapes(self) -> list[tuple[int, ...]]:
        return [*super()._shapes(), self.first_intercepts.shape]

    @property
    def exported_sizes(self) -> tuple[int, ...]:
        return *super().exported_sizes[:-1], len(self.first_intercepts)

    def passes(self, matrix: Matrix, dropout: float = 0.0) -> EnsemblePasses:
        return _OrderedPasses(self, matrix, dropout)

    def initial(self, rng: np.random.Generator) -> Array:
        params = super().initial(rng)
        self.layers(params).intercepts[-1][:] = self.first_intercepts
        return params

    def export(self, params: Array) -> Layers:
        thresholds = np.sort(-self.layers(params).intercepts[-1])
        return with_thresholds(super().export(params), thresholds)

    def load(self, layers: Layers) -> Array:
        layers, thresholds = without_thresholds(layers)
        params = super().load(layers)
        self.layers(params).intercepts[-1][:] = -thresholds
        return params


class _OrderedPasses(EnsemblePasses):
    def forward(self, layers: Parts, rows: Array, rng: np.random.Generator | None = None) -> Array:
        return (super().forward(layers, rows, rng).T + layers.intercepts[-1][:, None]).T

    def backward(self, layers: Parts, slopes: Array, gradients: Parts) -> None:
        gradients.intercepts[-1][:] = slopes.sum(axis=0)
        super().backward(layers, slopes.sum(axis=1, keepdims=True), gradients)


def for_task(network: Network | Ensemble, task: Task) -> AnyNetwork:
    """The network itself, unless the task is ordered. Intercepts then start at the log-odds of
    lying above each threshold, with one more row on either side."""
    if not task.ordered:
        return network
    above, below = task.data.total(_weights_by_side) + 1 / count_distinct(task.data)
    own = {each.name: getattr(network, each.name) for each in fields(network) if each.init}
    own["first_intercepts"] = coarse(np.log(above / below))
    if isinstance(network, Network):
        return OrderedNetwork(**own)
    own["sizes"] = *network.sizes[:-1], 1
    return OrderedEnsemble(**own)


def _weights_by_side(samples: Samples) -> Array:
    above = samples.targets > 0
    return np.array([samples.weights @ above, samples.weights @ ~above])
