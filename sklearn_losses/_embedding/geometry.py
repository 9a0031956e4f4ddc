"""From a network's outputs to their distances or cosines, and the gradient back.

Each map returns its result and a function that takes slopes in that result to slopes in its input.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._network.model import Network, Passes
from .._typing import Array
from ..losses.ranking import unit_rows

Back = Callable[[Array], Array]
BackToBoth = Callable[[Array], tuple[Array, Array]]


@dataclass
class Geometry:
    cosine: bool  # or else Euclidean distance
    normalize: bool

    def _points(self, outputs: Array) -> tuple[Array, Back]:
        if not (self.normalize or self.cosine):
            return outputs, lambda slopes: slopes
        points, factors = unit_rows(outputs)

        def back(slopes: Array) -> Array:
            return (slopes - points * np.einsum("ij,ij->i", points, slopes)[:, None]) * factors

        return points, back

    def within(self, outputs: Array) -> tuple[Array, Back]:
        """Every row against every row."""
        points, back = self._points(outputs)
        matrix, both = (_products if self.cosine else distances)(points, points)
        return matrix, lambda slopes: back(np.add(*both(slopes)))

    def between(self, outputs: Array, vectors: Array) -> tuple[Array, BackToBoth]:
        """Every row against every vector."""
        (left, left_back), (right, right_back) = self._points(outputs), self._points(vectors)
        matrix, both = (_products if self.cosine else distances)(left, right)

        def back(slopes: Array) -> tuple[Array, Array]:
            first, second = both(slopes)
            return left_back(first), right_back(second)

        return matrix, back

    def listed(self, outputs: Array, n_anchors: int) -> tuple[Array, Back]:
        """The first `n_anchors` rows, each against the row in its place in every later block."""
        points, back = self._points(outputs)
        blocks = points.T.reshape(points.shape[1], -1, n_anchors)
        anchors, others = blocks[:, :1], blocks[:, 1:]
        if self.cosine:
            matrix, by_anchor, by_other = (anchors * others).sum(axis=0), others, anchors
        else:
            offsets = anchors - others
            matrix = np.sqrt(np.einsum("ijk,ijk->jk", offsets, offsets))
            by_anchor = offsets / np.where(matrix > 0, matrix, 1)
            by_other = -by_anchor

        def spread(slopes: Array) -> Array:
            parts = (by_anchor * slopes.T).sum(axis=1, keepdims=True), by_other * slopes.T
            return back(np.concatenate(parts, axis=1).reshape(len(blocks), -1).T)

        return np.ascontiguousarray(matrix.T), spread


def _products(left: Array, right: Array) -> tuple[Array, BackToBoth]:
    # NumPy's route for an array times its own transpose is slower at these sizes.
    return left @ right.T.copy(), lambda slopes: (slopes @ right, slopes.T @ left)


def distances(left: Array, right: Array) -> tuple[Array, BackToBoth]:
    """Euclidean distances from one product. Those lost in its rounding are 0, and have no slope."""
    origin = right[0]  # a far origin would cost digits
    left, right = (np.subtract(side, origin, order="C") for side in (left, right))
    lengths = np.vecdot(left, left)[:, None] + np.vecdot(right, right)
    squares = left @ (-2 * right.T)  # |a - b|^2 = |a|^2 + |b|^2 - 2 a . b
    squares += lengths
    squares[squares < 4 * np.finfo(squares.dtype).eps * lengths] = 0
    matrix = np.sqrt(squares, out=squares)

    def back(slopes: Array) -> tuple[Array, Array]:
        """The gradient of |a - b| in a is (a - b) / |a - b|."""
        ratios = np.divide(slopes, np.where(matrix > 0, matrix, np.inf), dtype=matrix.dtype)
        by_left = ratios.sum(axis=1)[:, None] * left - ratios @ right
        return by_left, ratios.sum(axis=0)[:, None] * right - ratios.T @ left

    return matrix, back


class ProxyPasses(Passes):
    """Passes of a network whose last layer holds a vector for each class, and no intercept.

    Its outputs compare those vectors with the embeddings, which are the outputs of `below`.
    """

    def __init__(self, network: Network, below: Passes, geometry: Geometry) -> None:
        self.network, self.below, self.geometry = network, below, geometry

    def forward(
        self, layers: list[Array], rows: Array, rng: np.random.Generator | None = None
    ) -> Array:
        embeddings = self.below.forward(layers[:-1], rows, rng)
        matrix, self._back = self.geometry.between(embeddings, layers[-1][:-1].T)
        return matrix

    def backward(self, layers: list[Array], slopes: Array, gradients: list[Array]) -> None:
        by_embedding, by_vector = self._back(slopes)
        gradients[-1][:-1], gradients[-1][-1] = by_vector.T, 0
        self.below.backward(layers[:-1], by_embedding, gradients[:-1])
