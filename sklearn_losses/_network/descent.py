"""Adam and SGD with momentum, for a network."""

from __future__ import annotations

import math

import numpy as np

from .._typing import Array
from .batches import Batches
from .model import AnyPasses


class MinibatchDescent:
    """`state` (2, parameters) and `steps` carry the optimiser from one call to the next.

    Each member descends its own objective. What is reported is their mean.
    """

    def __init__(
        self,
        method: str,
        passes: AnyPasses,
        batches: Batches,
        params: Array,
        alpha: float,
        rate: float,
        rng: np.random.Generator,
    ) -> None:
        from . import batch_kernels

        self.kernels, self.rate, self.rng = batch_kernels, rate, rng
        self.update = self._adam if method == "adam" else self._momentum
        self.passes, self.batches, self.alpha = passes, batches, alpha
        self.params, self.gradient, network = params, np.empty_like(params), passes.network
        self.state, self.steps = np.zeros((2, params.size), params.dtype), 0
        self.layers, self.gradients = network.layers(params), network.layers(self.gradient)
        self.spans, self.members = network.spans, network.members
        self.curve: list[float] = []
        self.best = np.inf
        self.initial = np.inf  # the objective on the first batch, before any step

    def solution(self) -> Array:
        return self.params.copy()

    def epoch(self, first: float, last: float) -> float:
        total, count = 0.0, self.batches.count
        for i, (rows, about) in enumerate(self.batches.epoch(self.rng)):
            loss, slopes = self.batches.loss(
                self.passes.forward(self.layers, rows, self.rng), about
            )
            loss /= self.members
            if not (i or self.curve):
                self.initial = loss + self.penalty()
            if abs(loss) > 1e4:  # an exponential loss could overflow Adam's squares
                slopes = slopes * min(1, 1e4 / np.abs(slopes).max())
            self.passes.backward(self.layers, slopes, self.gradients)
            self.steps += 1
            self.update(self.rate * (first + (last - first) * i / count))
            total += loss
        self.curve.append(total / count + self.penalty())
        return self.curve[-1]

    def penalty(self) -> float:
        weights = (self.params[start:intercepts] for start, intercepts, _ in self.spans)
        return self.alpha / 2 * sum(float(own @ own) for own in weights) / self.members

    def _adam(self, rate: float) -> None:
        rate *= math.sqrt(1 - 0.999**self.steps) / (1 - 0.9**self.steps)
        numbers = np.array([rate, self.alpha, 0.1, 0.001, 1e-8, 1e-25, 0], self.params.dtype)
        self.kernels.adam(self.params, self.gradient, self.state, self.spans, numbers)

    def _momentum(self, rate: float) -> None:
        clip = 1 / max(math.sqrt(self.gradient @ self.gradient / self.members), 1)
        numbers = np.array([rate, self.alpha, 0.9, clip, 1e-20, 1, 0], self.params.dtype)
        self.kernels.momentum(self.params, self.gradient, self.state, self.spans, numbers)

    def settled(self, tol: float) -> bool:
        """Whether the cycle gained little on the one before or, if it is the first, on its own
        first half, beside all that has been gained."""
        value = self.curve[-1]
        previous = self.best if self.best < np.inf else self.curve[(len(self.curve) - 1) // 2]
        self.best = min(value, self.best)
        return len(self.curve) > 2 and previous - value <= tol * max(abs(self.curve[0]), abs(value))
