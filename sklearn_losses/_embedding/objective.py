"""A network's ranking loss: batch by batch for SGD and Adam, and over fixed batches for L-BFGS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._calculus.ranking import RankingCalculus
from .._network.full_batch import summed_gradient
from .._network.model import Passes
from .._typing import Array
from .comparisons import Batch, Comparisons
from .geometry import Geometry


@dataclass
class RankingBatches:
    """Batches of about `size` rows, pairs or triplets, drawn anew for each epoch."""

    comparisons: Comparisons
    geometry: Geometry
    calculus: RankingCalculus
    size: int

    def __post_init__(self) -> None:
        self.count = -(-len(self.comparisons) // self.size)

    def epoch(self, rng: np.random.Generator) -> Iterator[Batch]:
        return iter(self.comparisons.draw(self.count, rng))

    def loss(self, outputs: Array, about: Any) -> tuple[float, Array]:
        matrix, back, masks = self.comparisons.compare(self.geometry, outputs, about)
        value, slopes = self.calculus.value_and_slope(matrix, *masks)
        return value, back(slopes) / len(matrix)

    def value(self, outputs: Array, about: Any) -> float:
        matrix, _, masks = self.comparisons.compare(self.geometry, outputs, about)
        return self.calculus.value(matrix, *masks)


class RankingShard:
    """The mean loss of one epoch's batches, drawn once: a line search needs one fixed function."""

    def __init__(self, passes: Passes, batches: RankingBatches, rng: np.random.Generator) -> None:
        self.passes, self.batches, self.drawn = passes, batches, list(batches.epoch(rng))

    def evaluate(self, params: Array) -> tuple[Array, Array]:
        """As a `NetworkShard` gives them, for a loss that is not smoothed."""
        value, gradient = summed_gradient(self.passes, params, self.drawn, self.batches.loss)
        return np.array([value, value, 0]) / len(self.drawn), gradient / len(self.drawn)
