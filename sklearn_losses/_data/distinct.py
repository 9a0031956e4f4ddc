"""Distinct rows in an order of their own, so that neither copies nor row order show in a fit."""

from __future__ import annotations

import numpy as np

from .._threads import in_threads
from .._typing import Array
from .matrix import Dense
from .moments import coarse
from .samples import Samples
from .stacked import Stacked


def distinct_rows(samples: Samples) -> tuple[Array, Array]:
    """The index of one copy of each row that weighs something, and the weight of all its copies.

    Rows are told apart by a 64-bit hash of their values, targets and offset. X is not copied.
    """
    return merged(samples, *grouped_rows(samples))


def merged(samples: Samples, rows: Array, starts: Array) -> tuple[Array, Array]:
    """`distinct_rows`, from `grouped_rows`."""
    return rows[starts], coarse(np.add.reduceat(samples.weights[rows], starts))


def grouped_rows(samples: Samples) -> tuple[Array, Array]:
    """The rows that weigh something, in the order of their hashes, and where each run starts."""
    return runs_of_equal_keys(row_hashes(samples), samples.weights)


def row_hashes(samples: Samples) -> Array:
    from . import kernels

    matrix, (n, d) = samples.matrix, samples.shape
    labels = samples.targets.reshape(n, -1)
    labels = labels if samples.offset is None else np.hstack([labels, samples.offset])
    if isinstance(matrix, Stacked):  # its copies are told apart as labels are
        copies, matrix = np.arange(n) // matrix.base.shape[0], matrix.base
        labels = np.column_stack([labels, copies])
    hashes = np.zeros(matrix.shape[0], np.uint64)
    if isinstance(matrix, Dense):
        in_threads(lambda rows: kernels.hash_dense(matrix.X[rows], 0, hashes[rows]), matrix.bands())
    else:
        matrix.by_bands("hash_sparse", hashes)
    hashes = hashes if len(hashes) == n else np.resize(hashes, n)
    kernels.hash_dense(np.ascontiguousarray(labels, float), d, hashes)
    return hashes


def runs_of_equal_keys(keys: Array, weights: Array, within: float = 0) -> tuple[Array, Array]:
    """The rows that weigh something, in the order of their keys, and where each run starts."""
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(keys[rows])]
    return rows, np.flatnonzero(np.append(len(rows) > 0, np.diff(keys[rows]) > within))


def even_visits(rows: Array, weights: Array) -> tuple[Array, Array]:
    """Split heavy rows into several visits, so that no step is much larger than the others.

    The weights of the visits have mean 1.
    """
    visits = np.maximum(np.rint(weights / weights.mean()), 1).astype(np.intp)
    weights = np.repeat(weights / visits, visits)
    return np.repeat(rows, visits), weights / weights.mean()


def hold_out(samples: Samples, strata: Array, fraction: float, seed: int) -> Array:
    """A mask of about `fraction` of the distinct rows of each stratum, with all their copies.

    No stratum is held out whole.
    """
    rows, starts = grouped_rows(samples)
    groups = np.random.default_rng(seed).permutation(len(starts))
    groups = groups[np.argsort(strata[rows[starts[groups]]], kind="stable")]
    # Along the strata in turn, take a group each time the running share passes a whole number.
    share = max(fraction, 1 / max(len(groups) - 1, 1))
    taken = np.diff(np.floor(np.arange(len(groups) + 1) * share + 0.5)) > 0
    firsts = np.flatnonzero(np.diff(strata[rows[starts[groups]]], prepend=-1))
    taken[firsts[np.logical_and.reduceat(taken, firsts)]] = False
    chosen, held = np.zeros(len(starts), bool), np.zeros(samples.shape[0], bool)
    chosen[groups[taken]] = True
    held[rows] = np.repeat(chosen, np.diff(starts, append=len(rows)))
    return held
