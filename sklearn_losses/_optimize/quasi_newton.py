"""The memory of L-BFGS (Nocedal and Wright, algorithm 7.4), for independent blocks at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._typing import Array

MEMORY = 10  # pairs; more rarely save an iteration


class Pair(NamedTuple):
    step: Array
    change: Array  # of the gradient
    inverse: Array  # 1 / (step . change), or 0 where that is not positive


class History:
    """The last steps and what each did to the gradient. Arrays have shape (blocks, size)."""

    def __init__(self) -> None:
        self.pairs: deque[Pair] = deque(maxlen=MEMORY)

    def remember(self, step: Array, change: Array) -> None:
        product = np.vecdot(step, change)[:, None]
        self.pairs.append(Pair(step, change, (product > 1e-290) / np.maximum(product, 1e-290)))

    def direction(self, gradient: Array, solve: Callable[[Array], Array], rescale: bool) -> Array:
        """The two-loop recursion around `solve`, a first guess at the inverse Hessian. With
        `rescale`, that is scaled to the curvature which the last step met."""
        direction, shares = -gradient, []
        for step, change, inverse in reversed(self.pairs):
            shares.append(inverse * np.vecdot(step, direction)[:, None])
            direction -= shares[-1] * change
        direction = solve(direction)
        if self.pairs and rescale:
            _, change, inverse = self.pairs[-1]
            curvature = inverse * np.vecdot(change, solve(change))[:, None]
            direction = direction / np.where(curvature > 0, curvature, 1)
        for (step, change, inverse), share in zip(self.pairs, reversed(shares)):
            direction += (share - inverse * np.vecdot(change, direction)[:, None]) * step
        return direction
