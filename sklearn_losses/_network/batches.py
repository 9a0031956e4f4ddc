"""A network's loss, one batch of rows at a time, for SGD and Adam."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from .._calculus.base import Calculus
from .._data.matrix import row_blocks
from .._data.samples import Samples
from .._typing import Array


class Batches(Protocol):
    count: int  # in one epoch
    size: int  # the most rows or comparisons in one

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[Array, Any]]:
        """Each batch's rows, and what `loss` needs to know of them."""

    def loss(self, outputs: Array, about: Any) -> tuple[float, Array]:
        """The batch's loss and its gradient in the outputs. Over an epoch, the mean is the loss."""


class TargetBatches:
    """Shuffled `rows` against their targets. `weights` have mean 1."""

    def __init__(
        self, samples: Samples, rows: Array, weights: Array, calculus: Calculus, size: int
    ) -> None:
        self.rows, self.calculus, self.size, dtype = rows, calculus, size, samples.dtype
        self.samples = samples
        # Batches of one size: a short last one would take as long a step on a noisier gradient.
        self.count = -(-len(rows) // size)
        self.cuts = row_blocks(len(rows), 1, -(-len(rows) // self.count), least=1)
        self.count = len(self.cuts)
        self.weights = (weights * (self.count / len(rows))).astype(dtype)
        self.targets = (
            samples.targets.T
            if samples.targets.ndim == 1
            else samples.targets.T.astype(dtype, order="C")
        )

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[Array, Any]]:
        order = rng.permutation(len(self.rows))
        rows, weights = self.rows[order], self.weights[order]
        targets = self.targets.take(rows, axis=-1).T
        for cut in self.cuts:
            yield rows[cut], (rows[cut], targets[cut], weights[cut])

    def loss(self, outputs: Array, about: Any) -> tuple[float, Array]:
        rows, targets, weights = about
        outputs = outputs.astype(weights.dtype, copy=False)  # a loss keeps the range of X's type
        values, slopes = self.calculus.value_and_slope(
            targets, self.samples.plus_offset(outputs, rows)
        )
        return float((weights @ values).sum()), slopes * weights[:, None]
