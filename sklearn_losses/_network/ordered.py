"""A network for ordered classes: one score, and an output for each threshold, which is that score
plus an intercept of its own.

The score's weights are the first column of the last layer. The other columns stay at zero, so the
penalty counts each weight once.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields

import numpy as np

from .._data.moments import coarse
from .._data.samples import Samples
from .._task.layers import Layers
from .._task.task import Task
from .._typing import Array
from .model import Network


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


def for_task(network: Network, task: Task) -> Network:
    """The network itself, unless the task is ordered. Intercepts then start at the log-odds of
    lying above each threshold, with one more row on either side."""
    if not task.ordered:
        return network
    above, below = task.data.total(_weights_by_side) + 1 / max(task.weight, 1)
    own = {each.name: getattr(network, each.name) for each in fields(network) if each.init}
    return OrderedNetwork(**own, first_intercepts=coarse(np.log(above / below)))


def _weights_by_side(samples: Samples) -> Array:
    above = samples.targets > 0
    return np.array([samples.weights @ above, samples.weights @ ~above])
