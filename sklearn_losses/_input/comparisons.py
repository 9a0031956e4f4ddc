"""Labels, pairs and triplets, from the forms that users hold them in to checked comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._data.distinct import grouped_rows
from .._data.matrix import as_matrix
from .._data.samples import Samples
from .._embedding.comparisons import Comparisons, Labels, Pairs, ProxyLabels, Triplets
from .._typing import Array
from .datasets import checked_moments
from .features import is_dask, read_features
from .labels import factorise
from .targets import read_targets


@dataclass(frozen=True)
class Classes:
    """The sorted labels, and the number that each has in the comparisons."""

    labels: Array
    numbers: Array


def read_rows(estimator: BaseEstimator, X: Any, reset: bool) -> Samples:
    """X as samples that have no targets and equal weights."""
    X = read_features(estimator, X, reset, ordered=True)
    return Samples(as_matrix(X), np.zeros(X.shape[0]), np.ones(X.shape[0]))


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


def _label_comparisons(samples: Samples, codes: Array) -> tuple[Labels, Array]:
    """Classes are renumbered as they appear, so their names do not show. Also their new numbers."""
    rows = np.lexsort((codes, _ranks(samples)))
    firsts = np.unique(codes[rows], return_index=True)[1]
    numbers = np.argsort(np.argsort(firsts)).astype(np.int16 if len(firsts) < 2**15 else np.int32)
    return Labels(rows, numbers[codes[rows]]), numbers


def class_comparisons(samples: Samples, y: Any, proxies: bool) -> tuple[Labels, Classes | None]:
    """Rows against rows or, with `proxies`, against the vectors of the classes that it returns."""
    classes, codes = read_labels(y, samples.shape[0])
    labels, numbers = _label_comparisons(samples, codes)
    if lacking := labels.lacking():
        raise ValueError(
            f"y gives no {lacking} pair of rows: it has {len(classes)} class(es) in "
            f"{len(codes)} sample(s). It needs two classes, and two rows that share one."
        )
    if not proxies:
        return labels, None
    return ProxyLabels(labels.rows, labels.codes, len(classes)), Classes(classes, numbers)


def read_validation(
    estimator: Any, X: Any, y: Any, proxies: Classes | None
) -> tuple[Samples, Labels] | None:
    """The rows of X_val and their comparisons, against the classes' vectors if there are such."""
    if X is None:
        if y is not None:
            raise ValueError("y_val needs X_val.")
        return None
    samples = read_rows(estimator, X, reset=False)
    checked_moments(samples, estimator._names)
    classes, codes = read_labels(y, samples.shape[0], "y_val")
    labels = _label_comparisons(samples, codes)[0]
    if proxies:
        known = dict(zip(proxies.labels.tolist(), proxies.numbers))
        if unknown := [label for label in classes.tolist() if label not in known]:
            raise ValueError(
                f"y_val holds the label {unknown[0]!r}, which is not in y, so "
                f"loss={estimator.loss!r} has no vector for it. Use a loss that compares rows."
            )
        numbers = np.array([known[label] for label in classes.tolist()])
        labels = ProxyLabels(labels.rows, numbers[codes[labels.rows]], len(known))
    if lacking := labels.lacking():
        raise ValueError(f"y_val gives no {lacking} pair of rows; it needs both kinds.")
    return samples, labels


def split_comparisons(
    comparisons: Comparisons, fraction: float, rng: np.random.Generator
) -> tuple[Comparisons, Comparisons]:
    """Comparisons to train on, and `fraction` of them to validate on."""
    kept, held_out = comparisons.split(fraction, rng)
    if lacking := kept.lacking() or held_out.lacking():
        raise ValueError(
            f"A validation_fraction of {fraction} leaves one side of the "
            f"split with no {lacking} pair. Use more data, or set early_stopping=False."
        )
    return kept, held_out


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
    comparisons = Pairs(_in_order(pairs[flags == 1], ranks), _in_order(pairs[flags != 1], ranks))
    if lacking := comparisons.lacking():
        raise ValueError(f"similar marks no {lacking} pair; training needs both kinds.")
    return comparisons


def triplet_comparisons(samples: Samples, triplets: Any) -> Triplets:
    triplets = _read_indices(triplets, "triplets", 3, samples.shape[0])
    return Triplets(_in_order(triplets, _ranks(samples)))
