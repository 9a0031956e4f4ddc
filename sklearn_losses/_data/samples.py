"""Rows of X with their targets and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from .._typing import Array
from .matrix import Matrix, as_matrix
from .moments import Moments

T = TypeVar("T")


class Dataset(Protocol):
    """Samples in one partition, or in many on a cluster. Whatever is asked of them is summed."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def density(self) -> float:
        """About how much of the work of a dense product one with X takes."""

    def total(self, function: Callable[..., T], *args: Any) -> T:
        """The sum of `function(samples, *args)` over the partitions. Tuples add by element."""

    def map(self, function: Callable[..., Samples], *args: Any) -> Any:
        """The data set whose partitions are `function(samples, *args)`."""

    def per_row(self, function: Callable[[Samples], Array]) -> Any:
        """One array of the numbers that `function` gives for each row."""

    def attach(self, factory: Callable[..., T], *args: Any) -> T:
        """Keep `factory(samples, *args)` beside each partition; its methods return sums."""


def density(stored: int, shape: tuple[int, int]) -> float:
    """A sparse entry costs four times a dense one. Rounded, so that copies of rows do not show."""
    share = 4 * max(stored, 1) / max(shape[0] * shape[1], 1)
    return min(4.0 ** np.round(np.log2(share) / 2), 1.0)


@dataclass
class Samples:
    """One partition, in memory."""

    matrix: Matrix
    targets: Array
    weights: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @property
    def density(self) -> float:
        return density(self.matrix.stored, self.shape) if self.matrix.sparse else 1.0

    def per_row(self, function: Callable[[Samples], Array]) -> Any:
        return function(self)

    def total(self, function: Callable[..., T], *args: Any) -> T:
        return function(self, *args)

    map = attach = total

    def moments(self) -> Moments:
        return self.matrix.moments(self.weights)

    def weight(self) -> float:
        return float(self.weights.sum())

    def reweighted(self, factor: Array | float) -> Samples:
        return Samples(self.matrix, self.targets, self.weights * factor)

    def take(self, rows: Array) -> Samples:
        return Samples(as_matrix(self.matrix.take(rows)), self.targets[rows], self.weights[rows])
