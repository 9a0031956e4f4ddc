"""A network whose last outputs are a loss's constants: their weights start at zero, and get no
gradient. Each is then its intercept."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from .._data.matrix import Matrix
from .._typing import Array
from .ensemble import Ensemble, EnsemblePasses, Parts
from .model import Network


@dataclass
class NetworkWithConstants(Network):
    n_constants: int

    def gather_gradients(self, gradients: list[Array]) -> None:
        gradients[-1][:-1, -self.n_constants :] = 0

    def initial(self, rng: np.random.Generator) -> Array:
        self.gather_gradients(self.layers(params := super().initial(rng)))
        return params


@dataclass
class EnsembleWithConstants(Ensemble):
    n_constants: int

    def clear(self, parts: Parts) -> None:
        constants = slice(-self.n_constants, None)
        if parts.weights:
            parts.weights[-1][:, constants] = 0
        else:
            parts.first[:-1, :, constants] = parts.on_curves[:, constants] = 0

    def initial(self, rng: np.random.Generator) -> Array:
        self.clear(self.layers(params := super().initial(rng)))
        return params

    def passes(self, matrix: Matrix, dropout: float = 0.0) -> EnsemblePasses:
        return _Passes(self, matrix, dropout)


class _Passes(EnsemblePasses):
    network: EnsembleWithConstants

    def backward(self, layers: Parts, slopes: Array, gradients: Parts) -> None:
        super().backward(layers, slopes, gradients)
        self.network.clear(gradients)


def with_constants(network: Network | Ensemble, n_constants: int) -> Network | Ensemble:
    if not n_constants:
        return network
    kind = NetworkWithConstants if isinstance(network, Network) else EnsembleWithConstants
    own = {field.name: getattr(network, field.name) for field in fields(network)}
    return kind(**own, n_constants=n_constants)
