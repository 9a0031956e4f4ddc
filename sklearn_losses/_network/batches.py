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
        """The batch's loss and its gradient in the outputs, summed over a network's members. Over
        an epoch, the mean is the loss."""


class TargetBatches:
    """Shuffled `rows` against their targets. `weights` have the shape (members, rows)."""

    def __init__(
        self, samples: Samples, rows: Array, weights: Array, calculus: Calculus, size: int
    ) -> None:
        self.samples, self.rows, self.calculus, self.size = samples, rows, calculus, size
        # Batches of one size: a short last one would take as long a step on a noisier gradient.
        count = -(-len(rows) // size)
        self.cuts = row_blocks(len(rows), 1, -(-len(rows) // count), least=1)
        self.count = len(self.cuts)
        totals = weights.sum(axis=1, keepdims=True, dtype=float)
        self.weights = (weights * (self.count / totals)).astype(samples.dtype)
        self.targets = samples.targets.T
        if samples.targets.ndim > 1:
            self.targets = self.targets.astype(samples.dtype, order="C")

    def among(self, kept: Array) -> TargetBatches:
        """The batches in which each member has only the rows that its line of `kept` marks."""
        used = kept.any(axis=0)
        weights = (self.weights * kept)[:, used]
        return TargetBatches(self.samples, self.rows[used], weights, self.calculus, self.size)

    def epoch(self, rng: np.random.Generator) -> Iterator[tuple[Array, Any]]:
        order = rng.permutation(len(self.rows))
        rows, weights = self.rows[order], self.weights.take(order, axis=1)
        for_each_member = np.broadcast_to(rows, weights.shape)
        for cut in self.cuts:
            yield rows[cut], (for_each_member[:, cut].ravel(), weights[:, cut].ravel())

    def value_and_slope(self, outputs: Array, rows: Array) -> tuple[Array, Array]:
        targets = self.targets.take(rows, axis=-1).T
        return self.calculus.value_and_slope(targets, self.samples.plus_offset(outputs, rows))

    def loss(self, outputs: Array, about: Any) -> tuple[float, Array]:
        rows, weights = about
        outputs = outputs.astype(weights.dtype, copy=False)  # a loss keeps the range of X's type
        values, slopes = self.value_and_slope(outputs, rows)
        return float((weights @ values).sum()), slopes * weights[:, None]
