"""Samples in the partitions of a Dask collection. Sums come back from them, and small samples.

Every task is a pure function of the results of others, so Dask can run it again after losing a
worker. Results are tuples of arrays, or states, whose size Dask can see and so does not move.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, Concatenate

import dask
import dask.array as da
import numpy as np

from .._runtime import ignoring_float_errors
from .._threads import run_held
from .._typing import Array
from .matrix import as_matrix
from .samples import P, S, Samples, Shards, ShardState, T

FAN_IN = 8  # of the tree that adds up the partitions' results
# What stands in for the block of X, or None; targets; weights; the offset.
Labels = tuple[Any, Array, Array, Array | None]


def each(function: Callable[..., Any], *columns: list[Any]) -> list[Any]:
    """A lazy call of `function` on each partition's item of `columns`."""
    task = dask.delayed(_on_worker, pure=False)
    shared = dask.delayed(function, pure=False, traverse=False)
    return [task(shared, *items) for items in zip(*columns)]


@ignoring_float_errors
def _on_worker(function: Callable[..., Any], *items: Any) -> Any:
    """With NumPy and BLAS set as in the fit that asks."""
    return run_held(partial(function, *items))


def kept(results: list[Any]) -> list[Any]:
    """Start computing, and leave the results on the workers."""
    return list(dask.persist(*results, optimize_graph=False))


def summed(results: list[Any]) -> Any:
    while len(results) > 1:
        groups = (results[i : i + FAN_IN] for i in range(0, len(results), FAN_IN))
        results = [dask.delayed(_add)(*group) for group in groups]
    return results[0].compute(optimize_graph=False)


def _add(first: Any, *others: Any) -> Any:
    if isinstance(first, tuple):
        return tuple(map(_add, first, *others))
    return sum(others, first)


def stacked(blocks: list[Any], lengths: Any, like: Array) -> da.Array:
    """Lazy arrays, whose rows are like those of `like`, as one Dask array."""
    shapes = ((length, *like.shape[1:]) for length in lengths)
    return da.concatenate([da.from_delayed(*pair, meta=like[:0]) for pair in zip(blocks, shapes)])


def _samples(block: Any, labels: Labels) -> Samples:
    return Samples(as_matrix(block if labels[0] is None else labels[0]), *labels[1:])


def _apply(function: Callable[..., Any], args: tuple[Any, ...], block: Any, labels: Labels) -> Any:
    return function(_samples(block, labels), *args)


def _mapped(function: Callable[..., Samples], args: Any, block: Any, labels: Labels) -> Labels:
    samples = _apply(function, args, block, labels)
    # Dask would count the block's memory once more for each result that held it.
    X = None if samples.matrix.X is block else samples.matrix.X
    return X, samples.targets, samples.weights, samples.offset


@dataclass
class Partitions:
    """A `Dataset` of blocks of X, each with its `Labels`."""

    blocks: list[Any]
    labels: list[Any]
    lengths: list[int]
    shape: tuple[int, int]
    dtype: np.dtype
    density: float

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        return summed(each(partial(_apply, function, args), self.blocks, self.labels))

    def map(self, function: Callable[..., Samples], *args: Any) -> Partitions:
        labels = each(partial(_mapped, function, args), self.blocks, self.labels)
        return replace(self, labels=kept(labels))

    def per_row(self, function: Callable[[Samples], Array]) -> da.Array:
        results = each(partial(_apply, function, ()), self.blocks, self.labels)
        return stacked(results, self.lengths, np.empty(0, self.dtype))

    def attach(self, make: Callable[[Samples], S]) -> Shards[S]:
        return ClusterShards(self, make)


class ClusterShards(Shards[S]):
    """Each task makes its shard anew, from the partition and the state that the last task left."""

    def __init__(self, data: Partitions, make: Callable[[Samples], S]) -> None:
        self.data, self.make = data, make
        self.results: list[Any] = [None] * len(data.blocks)  # each a state and a sum, on a worker

    def sum(self, method: Callable[Concatenate[S, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        task = partial(_on_shard, self.make, method, args, kwargs)
        self.results = kept(each(task, self.data.blocks, self.data.labels, self.results))
        return summed([dask.delayed(itemgetter(1))(result) for result in self.results])


def _on_shard(
    make: Callable[[Samples], S],
    method: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    block: Any,
    labels: Labels,
    before: tuple[ShardState, Any] | None,
) -> tuple[ShardState, T]:
    shard = make(_samples(block, labels))
    if before is not None:
        shard.state = copy.copy(before[0])
    result = method(shard, *args, **kwargs)
    return shard.state, result
