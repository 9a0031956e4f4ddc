"""The loss of one partition, and everything else whose length is its number of rows.

What a method returns is small, and adds up over partitions. Methods replace arrays and never
write into one that they did not make, so a cluster can keep a shallow copy of each state.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from .._data.matrix import row_blocks
from .._data.samples import Samples
from .._models.linear import Design, LinearModel
from .._models.network import Network, Passes
from .._typing import Array
from ..losses._calculus import Calculus
from .hessian import RowSampler, sampled_hessian

# Where rows separate, a hinge's last tiny violations of the margin outweigh a weak penalty and are
# slow to remove. Longer weights remove them all, for 0.4 of the default tolerance.
STRETCH = 1 + 2e-5


class Shard:
    """The weighted loss of kept scores. A kink is replaced by its augmented Lagrangian,

        min over p of  loss(p) + u * (score - p) + (score - p)^2 / (2 * smoothing),

    which is smooth and never above the loss. Its slope is the next multiplier u (Rockafellar,
    1976), and at the right multipliers it has the loss's own minimiser, whatever the smoothing.
    """

    borrowed: tuple[str, ...] = ("samples",)  # what holds X, and is left out of a kept state

    def __init__(self, samples: Samples, calculus: Calculus, n_outputs: int) -> None:
        self.samples, self.calculus = samples, calculus
        self.blocks = row_blocks(samples.shape[0], n_outputs, 2**14, least=512)
        self.ignored = np.flatnonzero(samples.weights == 0)
        self.scores = np.empty((0, n_outputs))
        self.smoothing = 0.0
        self.multipliers: Array | None = None

    def _shifted(self, rows: slice | Array, scores: Array) -> Array:
        if self.multipliers is None:
            return scores.astype(float, copy=False)
        return scores + self.smoothing * self.multipliers[rows]

    def _loss(self, rows: slice | Array, scores: Array) -> tuple[Array, Array]:
        """Values (rows, blocks) and slopes (rows, outputs), before weights."""
        calculus, targets, step = self.calculus, self.samples.targets[rows], self.smoothing
        if not step:
            return calculus.value_and_slope(targets, scores)
        shifted = self._shifted(rows, scores)
        point = calculus.prox(targets, shifted, step)
        slopes = (shifted - point) / step
        extra = slopes**2
        if self.multipliers is not None:
            extra -= self.multipliers[rows] ** 2
        if calculus.coupled:
            extra = extra.sum(axis=1, keepdims=True)
        return calculus.value(targets, point) + step / 2 * extra, slopes

    def _true_loss(self, scores: Array) -> float:
        samples, total = self.samples, 0.0
        for rows in self.blocks:
            values = self.calculus.value(
                samples.targets[rows], scores[rows].astype(float, copy=False)
            )
            total += (samples.weights[rows] @ values).sum()
        return float(total)

    def _pieces(self) -> list[tuple[Any, Array]]:
        return [(rows, self.samples.weights[rows]) for rows in self.blocks]

    def unsmoothed(self) -> tuple[float, float]:
        """The loss of the kept scores, and what moving the multipliers to their slopes gains."""
        calculus, step, loss, shift = self.calculus, self.smoothing, 0.0, 0.0
        for rows, weights in self._pieces():
            targets, scores = (
                self.samples.targets[rows],
                self.scores[rows].astype(float, copy=False),
            )
            loss += (weights @ calculus.value(targets, scores)).sum()
            moved = scores - calculus.prox(targets, self._shifted(rows, scores), step)
            shift += (weights @ (moved * moved)).sum()
        return float(loss), float(shift) / (2 * step)

    def smooth(self, smoothing: float) -> int:
        """Begin at this smoothing, with no multipliers."""
        self.smoothing, self.multipliers = smoothing, None
        return 0

    def tighten(self, smoothing: float) -> int:
        """Take the present slopes as multipliers, and change the smoothing."""
        multipliers = np.empty(self.scores.shape, order="F")
        for rows in self.blocks:
            multipliers[rows] = self._loss(rows, self.scores[rows])[1]
        self.smoothing, self.multipliers = smoothing, multipliers
        return 0


class LinearShard(Shard):
    """Scores are linear along a direction, so a line search needs no pass over X."""

    borrowed = ("samples", "design")

    def __init__(self, samples: Samples, calculus: Calculus, model: LinearModel) -> None:
        super().__init__(samples, calculus, model.n_outputs)
        self.model, self.sampler = model, RowSampler()
        self.changes: Array | None = None  # of the scores, along the direction
        self.slopes: Array | None = None  # weighted, at the last probe

    @cached_property
    def design(self) -> Design:
        return self.model.design(self.samples.matrix)

    def _forward(self, params: Array) -> Array:
        if not params.any():
            shape = (self.samples.shape[0], self.model.n_outputs)
            return np.zeros(shape, self.design.dtype, order="F")
        scores = self.design.forward(params.reshape(self.model.shape))
        if len(self.ignored):
            scores[self.ignored] = 0  # whatever they hold, it must not overflow
        return scores

    def loss_at(self, params: Array) -> float:
        return self._true_loss(self._forward(params))

    def stretched_loss(self) -> float:
        """The loss of `STRETCH` times the kept scores."""
        return self._true_loss(STRETCH * self.scores)

    def evaluate(self, params: Array | None) -> tuple[Array, Array]:
        """Each block's loss, and the gradient: at `params`, or again at the kept scores."""
        if params is not None:
            self.scores = self._forward(params)
        self.changes = None
        return self.probe(np.zeros(1))[0], self.advance(np.zeros(1))

    def probe(self, steps: Array, direction: Array | None = None) -> tuple[Array, Array]:
        """Each block's loss and its derivative, `steps` along a new direction or the last one."""
        if direction is not None:
            self.changes = self._forward(direction)
        self.slopes = None
        weighted = np.empty_like(self.scores)
        values: Any = 0.0
        rates: Any = 0.0
        for rows in self.blocks:
            scores, weights = self.scores[rows], self.samples.weights[rows]
            if self.changes is not None:
                scores = steps * self.changes[rows] + scores
            losses, slopes = self._loss(rows, scores.astype(float, copy=False))
            slopes = np.multiply(slopes, weights[:, None], out=weighted[rows])
            values = weights @ losses + values
            if self.changes is not None:
                rates = np.vecdot(slopes.T, self.changes[rows].T, dtype=float) + rates
        self.slopes = weighted
        if self.calculus.coupled:
            rates = np.add.reduce(np.atleast_1d(rates), keepdims=True)
        return np.asarray(values), np.asarray(rates)

    def advance(self, steps: Array) -> Array:
        """Move to the last probe, and return the gradient there."""
        assert self.slopes is not None
        gradient, self.slopes = self.design.backward(self.slopes), None
        if self.changes is not None:
            moved, self.changes = self.changes * steps.astype(self.scores.dtype), None
            moved += self.scores
            self.scores = moved
        return gradient

    def tangent(self, shares: Array) -> float:
        """At the kept scores, the loss's tangent whose slopes are `shares` of the present ones."""
        total = 0.0
        for rows, weights in self._pieces():
            scores = self.scores[rows].astype(float, copy=False)
            slopes = shares * self._loss(rows, scores)[1]
            total += weights @ self.calculus.tangents(self.samples.targets[rows], slopes, scores)
        return float(total)

    def _curvature(self, rows: slice | Array, caution: Array) -> tuple[Array, Array | None]:
        """The diagonal of each row's Hessian in its scores, and its coupling, both weighted."""
        targets, weights = self.samples.targets[rows], self.samples.weights[rows][:, None]
        scores = self._shifted(rows, self.scores[rows])
        if self.smoothing:
            diagonal, coupling = self.calculus.envelope_curvature(
                targets, scores, self.smoothing, caution
            )
        else:
            diagonal, coupling = self.calculus.curvature(targets, scores)
        return np.abs(diagonal) * weights, coupling

    def curvatures(self, caution: Array) -> Array:
        """Each row's weighted curvature in each of its scores."""
        curvature = np.empty_like(self.scores)
        for rows in self.blocks:
            curvature[rows] = self._curvature(rows, caution)[0]
        return curvature

    def mean_curvature(self, caution: Array) -> Array:
        return self.curvatures(caution).sum(axis=0, dtype=float)

    def distinct_rows(self) -> int:
        self.sampler = self.sampler.sorted(self.samples, self.design)
        return self.sampler.n_distinct

    def hessian(self, joint: bool, n_rows: int, caution: Array) -> Array:
        """The Hessian from about `n_rows` rows of all partitions."""
        share = max(int(n_rows * self.samples.weight() + 0.5), min(n_rows, 2 * self.model.shape[1]))
        if self.samples.shape[0] > share:
            self.sampler = self.sampler.with_lengths(self.samples, self.design)
        if len(self.blocks) == 1:
            curvature, coupling = self._curvature(self.blocks[0], caution)
        else:
            curvature, coupling = self.curvatures(caution), None

        def couplings(rows: slice | Array) -> Array | None:
            found = self._curvature(rows, caution)[1] if coupling is None else coupling[rows]
            return None if found is None else found * np.sqrt(self.samples.weights[rows])[:, None]

        return sampled_hessian(
            self.design, self.sampler, curvature, couplings if joint else None, share
        )


class NetworkShard(Shard):
    """A network's loss, in batches that bound the memory of a pass."""

    borrowed = ("samples", "passes")

    def __init__(self, samples: Samples, calculus: Calculus, network: Network) -> None:
        from .._data.distinct import distinct_rows

        super().__init__(samples, calculus, network.sizes[-1])
        self.network = network
        rows, weights = distinct_rows(samples) if samples.weight() else (self.ignored[:0],) * 2
        cuts = row_blocks(len(rows), sum(network.sizes[1:]), 2**18, least=256)
        self.batches = [(rows[cut], weights[cut]) for cut in cuts]

    @cached_property
    def passes(self) -> Passes:
        return Passes(self.network, self.samples.matrix)

    def _pieces(self) -> list[tuple[Any, Array]]:
        return self.batches

    def evaluate(self, params: Array) -> tuple[Array, Array]:
        """The loss, as one block, and the gradient."""
        network = self.network
        layers, part = (
            network.layers(params.astype(network.dtype)),
            np.empty(params.size, network.dtype),
        )
        value, gradient = np.zeros(1), np.zeros(params.size)
        if self.smoothing:
            self.scores = np.zeros((self.samples.shape[0], network.sizes[-1]), order="F")
        for rows, weights in self.batches:
            scores = self.passes.forward(layers, rows).astype(float, copy=False)
            if self.smoothing:
                self.scores[rows] = scores
            losses, slopes = self._loss(rows, scores)
            value += (weights @ losses).sum()
            self.passes.backward(layers, slopes * weights[:, None], network.layers(part))
            gradient += part
        return value, gradient
