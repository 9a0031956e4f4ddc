"""What should be near and what far: labels, pairs or triplets, and how each makes up a batch.

Each holds its items in an order that does not depend on the order of X's rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from .._typing import Array
from ..losses.ranking import class_masks, label_masks
from .geometry import Back, Geometry

GROUP = 4  # the rows of one class that enter a batch together
Batch = tuple[Array, Any]  # rows of X, and what `compare` needs to know of them
Compared = tuple[Array, Back, tuple[Array, Array]]  # a matrix, its way back, and its masks


class Comparisons(Protocol):
    def __len__(self) -> int: ...

    def draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        """One epoch, as `count` batches of about one size."""

    def extent(self, size: int) -> tuple[int, int]:
        """The rows of X in a batch of `size` items, and the entries of its matrix."""

    def compare(self, geometry: Geometry, outputs: Array, about: Any) -> Compared: ...

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Those to train on, and `fraction` to validate with."""

    def lacking(self) -> str | None:
        """The kind of pair, "similar" or "dissimilar", of which there is none."""


def _held(n: int, fraction: float, least: int = 1) -> int:
    return min(max(round(fraction * n), least), n // 2 if least > 1 else n - 1)


@dataclass
class Labels:
    """Rows are similar if they share a class."""

    rows: Array
    codes: Array

    def __len__(self) -> int:
        return len(self.rows)

    def _grouped(self, group: int, rng: np.random.Generator) -> Array:
        """A random order in which rows come in groups from one class, so anchors have positives."""
        order = rng.permutation(len(self))
        order = order[np.argsort(self.codes[order], kind="stable")]
        sizes = np.bincount(self.codes)
        codes, groups = self.codes[order], -(-sizes // group)
        groups = np.minimum(groups, np.maximum(sizes // 2, 1))  # leave no row on its own
        places = np.arange(len(self)) - (np.cumsum(sizes) - sizes)[codes]
        members = (np.cumsum(groups) - groups)[codes] + places % groups[codes]
        return order[np.argsort(rng.permutation(groups.sum())[members], kind="stable")]

    def _batches(self, order: Array, count: int) -> list[Batch]:
        rows, codes = self.rows[order], self.codes[order]
        cuts = [slice(i * len(self) // count, (i + 1) * len(self) // count) for i in range(count)]
        return [(rows[cut], codes[cut]) for cut in cuts]

    def draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        group = min(GROUP, max(len(self) // count // 4, 2))
        order = self._grouped(group, rng) if count > 1 else np.arange(len(self))
        return self._batches(order, count)

    def extent(self, size: int) -> tuple[int, int]:
        return size, size**2

    def compare(self, geometry: Geometry, outputs: Array, about: Any) -> Compared:
        return *geometry.within(outputs), label_masks(about)

    def _take(self, items: Array) -> Self:
        return replace(self, rows=self.rows[items], codes=self.codes[items])

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Hold out rows two by two from one class, beginning with two different classes."""
        order = self._grouped(2, rng)
        _, firsts = np.unique(self.codes[order], return_index=True)
        firsts = np.sort(firsts)[:2]
        leading = np.zeros(len(self), bool)
        leading[firsts] = leading[np.minimum(firsts + 1, len(self) - 1)] = True
        order, n = np.append(order[leading], order[~leading]), _held(len(self), fraction, least=4)
        return self._take(order[n:]), self._take(order[:n])

    def lacking(self) -> str | None:
        largest = np.bincount(self.codes).max(initial=0)
        return "dissimilar" if largest == len(self) else "similar" if largest < 2 else None


@dataclass
class ProxyLabels(Labels):
    """Each row is similar to its own class's vector. The network's outputs are the matrix."""

    n_classes: int

    def draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        return self._batches(rng.permutation(len(self)), count)

    def extent(self, size: int) -> tuple[int, int]:
        return size, size * self.n_classes

    def compare(self, geometry: Geometry, outputs: Array, about: Any) -> Compared:
        return outputs, lambda slopes: slopes, class_masks(about, self.n_classes)

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        """Every class keeps a row, for its vector to learn from."""
        order = rng.permutation(len(self))
        spare = np.delete(order, np.unique(self.codes[order], return_index=True)[1])
        held = spare[: _held(len(self), fraction)]
        return self._take(np.setdiff1d(order, held)), self._take(held)

    def lacking(self) -> str | None:
        return "dissimilar" if self.n_classes < 2 else None if len(self) else "similar"


def _dealt(items: Array, count: int, rng: np.random.Generator) -> Array:
    """Shuffled items as (count, size, width). The first few come again to fill the last batch."""
    order = np.resize(rng.permutation(len(items)), (count, -(-len(items) // count)))
    return items[order]


@dataclass
class Pairs:
    """A batch is one anchor, with all its similar pairs as positives and the rest as negatives."""

    similar: Array
    dissimilar: Array

    def __len__(self) -> int:
        return len(self.similar) + len(self.dissimilar)

    def draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        near, far = _dealt(self.similar, count, rng), _dealt(self.dissimilar, count, rng)
        positive = np.arange(near.shape[1] + far.shape[1])[None] < near.shape[1]
        return [(pairs.T.ravel(), (positive, ~positive)) for pairs in np.hstack([near, far])]

    def extent(self, size: int) -> tuple[int, int]:
        return 2 * size, size

    def compare(self, geometry: Geometry, outputs: Array, about: Any) -> Compared:
        column, back = geometry.listed(outputs, len(outputs) // 2)
        return column.T, lambda slopes: back(slopes.T), about

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        near, far = (_split(pairs, fraction, rng) for pairs in (self.similar, self.dissimilar))
        return type(self)(near[0], far[0]), type(self)(near[1], far[1])

    def lacking(self) -> str | None:
        if not len(self.similar):
            return "similar"
        return None if len(self.dissimilar) else "dissimilar"


def _split(items: Array, fraction: float, rng: np.random.Generator) -> tuple[Array, Array]:
    items, n = rng.permutation(items), _held(len(items), fraction)
    return items[n:], items[:n]


@dataclass
class Triplets:
    """Each triplet is an anchor with one positive and one negative."""

    triplets: Array

    def __len__(self) -> int:
        return len(self.triplets)

    def draw(self, count: int, rng: np.random.Generator) -> list[Batch]:
        batches = _dealt(self.triplets, count, rng)
        positive = np.tile([True, False], (batches.shape[1], 1))
        return [(triplets.T.ravel(), (positive, ~positive)) for triplets in batches]

    def extent(self, size: int) -> tuple[int, int]:
        return 3 * size, 2 * size

    def compare(self, geometry: Geometry, outputs: Array, about: Any) -> Compared:
        return *geometry.listed(outputs, len(outputs) // 3), about

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[Self, Self]:
        kept, held = _split(self.triplets, fraction, rng)
        return type(self)(kept), type(self)(held)

    def lacking(self) -> str | None:
        return None if len(self) else "similar"
