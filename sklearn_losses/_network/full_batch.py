"""A network's loss over all its rows at once, for L-BFGS."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from .._calculus.base import Calculus
from .._data.matrix import row_blocks
from .._data.samples import Samples, ShardState
from .._typing import Array
from .model import AnyNetwork, AnyPasses

About = TypeVar("About")


def summed_gradient(
    passes: AnyPasses,
    params: Array,
    batches: Iterable[tuple[Array, About]],
    loss: Callable[[Array, About], tuple[float, Array]],
) -> tuple[float, Array]:
    """The sum of the batches' losses, and its gradient. `loss` gives one batch's, from outputs."""
    network = passes.network
    layers = network.layers(params.astype(network.dtype))
    value, gradient, part = 0.0, np.zeros(params.size), np.empty(params.size, network.dtype)
    for rows, about in batches:
        own, slopes = loss(passes.forward(layers, rows).astype(float, copy=False), about)
        passes.backward(layers, slopes, network.layers(part))
        value += own
        gradient += part
    return value, gradient


@dataclass
class NetworkState(ShardState):
    rows: Array | None = None  # the distinct ones, in an order of their own
    weights: Array | None = None
    smoothing: Array | None = None  # of the augmented Lagrangian
    multipliers: Array | None = None  # batch by batch, and in each member by member
    slopes: Array | None = None  # at the last parameters that were evaluated


class NetworkShard:
    """One partition's share, summed over the members, in batches that bound a pass's memory."""

    def __init__(self, calculus: Calculus, network: AnyNetwork, samples: Samples) -> None:
        self.calculus, self.network, self.samples = calculus, network, samples
        self.state = NetworkState()

    @cached_property
    def passes(self) -> AnyPasses:
        return self.network.passes(self.samples.matrix)

    @cached_property
    def batches(self) -> list[tuple[Array, slice]]:
        from .._data.distinct import distinct_rows

        if not self.samples.weight():
            return []
        if self.state.rows is None:
            self.state.rows, self.state.weights = distinct_rows(self.samples)
        cuts = row_blocks(len(self.state.rows), self.network.activations, 2**18, least=256)
        return [(self.state.rows[cut], cut) for cut in cuts]

    def evaluate(self, params: Array) -> tuple[Array, Array]:
        """The smoothed loss, the true one and what moving the multipliers would gain, in one
        array; and the gradient."""
        state, calculus, others, found = self.state, self.calculus, np.zeros(2), []
        members = self.network.members

        def loss(scores: Array, cut: slice) -> tuple[float, Array]:
            assert state.rows is not None and state.weights is not None
            rows, weights = np.tile(state.rows[cut], members), np.tile(state.weights[cut], members)
            targets, scores = self.samples.targets[rows], self.samples.plus_offset(scores, rows)
            if state.smoothing is None:
                values, slopes = calculus.value_and_slope(targets, scores)
                others[0] += (weights @ values).sum()
            else:
                own = slice(members * cut.start, members * cut.stop)
                multipliers = None if state.multipliers is None else state.multipliers[own]
                values, slopes = calculus.augmented(targets, scores, state.smoothing, multipliers)
                moves = slopes if multipliers is None else slopes - multipliers
                others[0] += (weights @ calculus.value(targets, scores)).sum()
                others[1] += (weights @ (moves * moves * state.smoothing / 2)).sum()
                found.append(slopes)
            return (weights @ values).sum(), slopes * weights[:, None]

        value, gradient = summed_gradient(self.passes, params, self.batches, loss)
        state.slopes = np.concatenate(found) if found else None
        return np.array([value, *others]), gradient

    def smooth(self, smoothing: Array) -> int:
        """Take the last slopes, if there are any, as multipliers, and change the smoothing."""
        self.state.smoothing, self.state.multipliers = smoothing, self.state.slopes
        return 0
