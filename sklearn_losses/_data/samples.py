"""Rows of X with their targets and weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

import numpy as np

from .._typing import Array
from .matrix import Matrix, as_matrix

T = TypeVar("T")
P = ParamSpec("P")


@dataclass
class ShardState:
    """What a shard carries from one call to the next. It holds no view of X."""

    def __sizeof__(self) -> int:
        """Dask leaves a result where it is only if it knows it to be large."""
        values = [value if isinstance(value, tuple) else (value,) for value in vars(self).values()]
        return sum(getattr(array, "nbytes", 8) for arrays in values for array in arrays)


class Shard(Protocol):
    """A solver's work on one partition. It replaces the arrays of its `state`, never writes into
    them, and keeps nothing else that it cannot make anew."""

    state: Any


S = TypeVar("S", bound=Shard)


class Shards(Generic[S], ABC):
    """One shard for each partition."""

    local: S  # the only one, where the data are in memory

    @abstractmethod
    def sum(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The sum of `method(shard, *args)` over the shards. Tuples add by element."""

    def summing(self, method: Callable[Concatenate[S, P], T]) -> Callable[P, T]:
        return lambda *args, **kwargs: self.sum(method, *args, **kwargs)


class LocalShard(Shards[S]):
    def __init__(self, shard: S) -> None:
        self.local = shard

    def sum(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return method(self.local, *args, **kwargs)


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

    def attach(self, make: Callable[[Samples], S]) -> Shards[S]:
        """Keep `make(samples)` beside each partition."""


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
    offset: Array | None = None  # (rows, outputs), to add to the model's scores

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

    map = total

    def attach(self, make: Callable[[Samples], S]) -> Shards[S]:
        return LocalShard(make(self))

    def weight(self) -> float:
        return float(self.weights.sum())

    def reweighted(self, factor: Array | float) -> Samples:
        return Samples(self.matrix, self.targets, self.weights * factor, self.offset)

    def take(self, rows: Array) -> Samples:
        matrix, offset = as_matrix(self.matrix.take(rows)), self.offset
        offset = None if offset is None else offset[rows]
        return Samples(matrix, self.targets[rows], self.weights[rows], offset)

    def with_outputs(self, chosen: Array | slice) -> Samples:
        """The samples with these columns of the targets and the offset."""
        offset = None if self.offset is None else np.asfortranarray(self.offset[:, chosen])
        return Samples(
            self.matrix, np.asfortranarray(self.targets[:, chosen]), self.weights, offset
        )

    def plus_offset(self, scores: Array, rows: Array | slice = slice(None)) -> Array:
        """The whole scores of these rows, from the model's part of them."""
        if self.offset is None:
            return scores
        return scores + self.offset[rows].astype(scores.dtype, copy=False)
