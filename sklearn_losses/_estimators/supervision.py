"""Labels, pairs and triplets, from the forms that users hold them in to checked comparisons."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.distinct import grouped_rows
from .._data.samples import Samples
from .._objective.comparisons import Labels, Pairs, Triplets
from .._typing import Array
from .inputs import is_dask
from .labels import factorise
from .supervised import read_targets


def _refuse_dask(values: Any, name: str) -> None:
    if is_dask(values):
        raise ValueError(f"{name} is a Dask collection. Call .compute() on it first.")


def read_labels(y: Any, n_rows: int, name: str = "y") -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's index into them."""
    if y is None:
        raise ValueError(
            f"Learning from classes requires {name} to be passed, but the target {name} is None. "
            "Without class labels, use fit_pairs or fit_triplets."
        )
    _refuse_dask(y, name)
    y = read_targets(y, n_rows, name)
    if y.size != n_rows:
        raise ValueError(f"{name} should be a 1d array of class labels; got shape {y.shape}.")
    return factorise(y.ravel())


def _ranks(samples: Samples) -> Array:
    """Each row's place in an order that depends only on the rows' values. Copies share one."""
    rows, starts = grouped_rows(samples)
    ranks = np.empty(len(rows), np.intp)
    ranks[rows] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(rows)))
    return ranks


def label_comparisons(samples: Samples, codes: Array) -> tuple[Labels, Array]:
    """Classes are renumbered as they appear, so their names do not show. Also their new numbers."""
    rows = np.lexsort((codes, _ranks(samples)))
    firsts = np.unique(codes[rows], return_index=True)[1]
    numbers = np.argsort(np.argsort(firsts)).astype(np.int16 if len(firsts) < 2**15 else np.int32)
    return Labels(rows, numbers[codes[rows]]), numbers


def _read_indices(values: Any, name: str, width: int, n_rows: int) -> Array:
    _refuse_dask(values, name)
    try:
        indices = np.asarray(values)
    except ValueError:
        raise ValueError(f"Every row of {name} must hold {width} row indices of X.") from None
    if indices.ndim != 2 or indices.shape[1] != width or not len(indices):
        raise ValueError(
            f"{name} must have shape (n_{name}, {width}), with at least one row, and hold row "
            f"indices of X; got shape {indices.shape}."
        )
    if indices.dtype.kind == "O":  # from pandas' nullable integers
        indices = np.array(indices.tolist())
    if indices.dtype.kind not in "iuf" or (indices != np.rint(indices)).any():
        raise ValueError(
            f"{name} must hold whole row indices of X, with none missing; got {indices.dtype}."
        )
    if (outside := (indices < 0) | (indices >= n_rows)).any():
        raise ValueError(
            f"{name} holds the index {indices[outside][0]}, which is out of range: X has "
            f"{n_rows} rows, so indices run from 0 to {n_rows - 1}."
        )
    return indices.astype(np.intp)


def _in_order(items: Array, ranks: Array) -> Array:
    return items[np.lexsort(ranks[items].T)]


def pair_comparisons(samples: Samples, pairs: Any, similar: Any) -> Pairs:
    pairs, ranks = _read_indices(pairs, "pairs", 2, samples.shape[0]), _ranks(samples)
    _refuse_dask(similar, "similar")
    flags = np.asarray(similar)
    if flags.shape != (len(pairs),):
        raise ValueError(
            f"similar has shape {flags.shape}; expected ({len(pairs)},), one for each pair."
        )
    if not ((found := set(flags.tolist())) <= {0, 1} or found <= {-1, 1}):
        raise ValueError(
            "similar must hold True and False, 1 and 0, or 1 and -1; "
            f"got values such as {sorted(found, key=str)[:5]}."
        )
    pairs = np.take_along_axis(pairs, np.argsort(ranks[pairs], axis=1), axis=1)
    return Pairs(_in_order(pairs[flags == 1], ranks), _in_order(pairs[flags != 1], ranks))


def triplet_comparisons(samples: Samples, triplets: Any) -> Triplets:
    triplets = _read_indices(triplets, "triplets", 3, samples.shape[0])
    return Triplets(_in_order(triplets, _ranks(samples)))
