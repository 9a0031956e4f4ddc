"""Dask collections at an estimator's door: X, y and weights in, lazy outputs out."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any

import dask
import numpy as np
import pandas as pd
from distributed import futures_of
from sklearn.base import BaseEstimator

from .._data.matrix import as_matrix
from .._data.partitions import Labels, Partitions, each, kept, stacked
from .._data.samples import density
from .._typing import Array
from .features import as_numbers, is_dask, read_features
from .offsets import read_offset
from .targets import read_targets, read_weights


def _blocks(collection: Any) -> list[Any]:
    """Lazy blocks of whole rows."""
    if not hasattr(collection, "chunks"):
        return list(collection.to_delayed())
    if collection.ndim > 1 and collection.numblocks[1] > 1:
        collection = collection.rechunk({1: -1})
    return list(collection.to_delayed().ravel())


def _held(X: Any) -> list[Any]:
    """X's blocks on the workers: the caller's own if they are persisted, and else under new keys.

    Under their old keys, an earlier fit's release of them could overtake this fit's request.
    """
    blocks, persisted = _blocks(X), {future.key for future in futures_of(X)}
    return kept(blocks if {b.key for b in blocks} <= persisted else each(lambda b: b, blocks))


def _blank_row(estimator: BaseEstimator, X: Any, reset: bool) -> Any:
    """Check X's columns as if it were in memory, and return a row of zeros like its own."""
    if getattr(X, "ndim", None) != 2 or not (hasattr(X, "columns") or X.shape[1] >= 1):
        raise ValueError(
            "X must be a Dask DataFrame, or a 2D Dask array with a known number of columns; got "
            f"{type(X).__name__} with {getattr(X, 'ndim', 'no')} dimensions."
        )
    dtypes = X.dtypes if hasattr(X, "columns") else [X.dtype]
    row = np.zeros((1, X.shape[1]), np.float32 if set(dtypes) == {np.dtype("f4")} else float)
    shown = pd.DataFrame(row, columns=X.columns) if hasattr(X, "columns") else row
    return read_features(estimator, shown, reset)


def _describe(ordered: bool, block: Any) -> tuple[int, int, bool, bool]:
    """Rows, stored entries, whether they are sparse, and whether the block can be used as it is."""
    if not block.shape[0]:
        return 0, 0, False, True
    matrix = as_matrix(as_numbers(block, ordered))
    return block.shape[0], matrix.stored, matrix.sparse, matrix.X is block


def _converted(ordered: bool, dtype: np.dtype, block: Any) -> Any:
    block = as_numbers(block, ordered)
    return block.astype(dtype, copy=False) if block.dtype.kind == "f" else block


def _length(block: Any) -> int:
    return block.shape[0]


def _aligned(values: Any, lengths: list[int], read: Callable[..., Array], name: str) -> list[Any]:
    """`values`, checked by `read`, in lazy blocks of these lengths."""
    cuts = list(pairwise(accumulate(lengths, initial=0)))
    if not is_dask(values):
        array = read(values, sum(lengths), name)
        return [dask.delayed(array[start:stop], traverse=False) for start, stop in cuts]
    blocks = kept(each(lambda block: read(block, block.shape[0], name), _blocks(values)))
    found = dask.compute(*each(_length, blocks))
    if sum(found) != sum(lengths):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {sum(lengths)} rows, {name} has "
            f"{sum(found)}."
        )
    edges, aligned = np.cumsum([0, *found]), []
    for start, stop in cuts:
        sources = range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        pieces = [
            dask.delayed(getitem)(blocks[i], slice(max(start - edges[i], 0), stop - edges[i]))
            for i in sources
            if found[i]
        ]
        aligned.append(dask.delayed(_joined)(*pieces) if len(pieces) > 1 else pieces[0])
    return aligned


def _joined(*pieces: Array) -> Array:
    """Not from a list: Dask would drop its hold on the blocks that the pieces are cut from."""
    return np.concatenate(pieces)


def _labels(block: Any, y: Array, weights: Array | None, offset: Array | None) -> Labels:
    """It takes the block so that Dask keeps the result beside it."""
    return None, y, read_weights(None, block.shape[0]) if weights is None else weights, offset


def read_partitions(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    reset: bool,
    ordered: bool,
    suffix: str,
) -> Partitions:
    """Keep the rows on the workers, with the rest cut as X is. Empty blocks are dropped."""
    row, blocks = _blank_row(estimator, X, reset), _held(X)
    facts = dask.compute(*each(partial(_describe, ordered), blocks))
    blocks = [block for block, fact in zip(blocks, facts) if fact[0]]
    if not blocks:
        raise ValueError(f"X{suffix} has 0 samples; at least 1 is required.")
    lengths, stored, sparse, ready = map(list, zip(*(fact for fact in facts if fact[0])))
    if not all(ready):
        blocks = kept(each(partial(_converted, ordered, row.dtype), blocks))
    columns = [blocks, _aligned(y, lengths, read_targets, "y" + suffix)]
    for values, read, name in (
        (weights, read_weights, "sample_weight"),
        (offset, read_offset, "offset"),
    ):
        given = values is not None
        columns.append(
            _aligned(values, lengths, read, name + suffix) if given else [None] * len(blocks)
        )
    shape = sum(lengths), row.shape[1]
    share = density(sum(stored), shape) if any(sparse) else 1.0
    return Partitions(blocks, kept(each(_labels, *columns)), lengths, shape, row.dtype, share)


def map_rows(
    estimator: BaseEstimator, X: Any, function: Callable[..., Array], offset: Any = None
) -> Any:
    """`function` of each block of rows and its offset, as a lazy array. X must have the
    estimator's columns."""
    like = function(_blank_row(estimator, X, reset=False))

    def predict(block: Any, offset: Array | None = None) -> Array:
        if not block.shape[0]:
            return like[:0]
        return function(as_numbers(block), offset).astype(like.dtype, copy=False)

    blocks = _blocks(X)
    lengths: Any = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(blocks)
    if offset is None:
        return stacked(each(predict, blocks), lengths, like)
    if np.isnan(lengths).any():
        lengths = dask.compute(*each(_length, blocks))
    filled = iter(_aligned(offset, [n for n in lengths if n], read_offset, "offset"))
    offsets = [next(filled) if n else None for n in lengths]
    return stacked(each(predict, blocks, offsets), lengths, like)
