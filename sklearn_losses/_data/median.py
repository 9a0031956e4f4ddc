"""Exact weighted medians, in memory or over partitions."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .._arrays import all_true
from .._typing import Array
from .samples import Dataset, Samples

# Gives a partition's finite values and their weights, both of shape (rows, columns).
Select = Callable[[Samples], tuple[Array, Array]]

# The median is the mean of these two quantiles. They differ only where the values up to one of
# them hold half the weight, to within rounding.
MIDDLE = 0.5 + np.array([-1e-12, 1e-12])
DIGIT_BITS = 11  # six passes over the partitions, with 32 kB of sums for each column in each
SIGN_BIT = np.uint64(1 << 63)
_UNIFORM = np.random.default_rng(0).random(4096)


def weighted_medians(data: Dataset, select: Select) -> Array:
    """Each column's median, where a weight of k counts as k copies. 0 if nothing has weight."""
    if not isinstance(data, Samples):
        return _radix_select(data, select)
    values, weights = select(data)
    return np.array([_median(*column) for column in zip(values.T, weights.T)])


def _median(values: Array, weights: Array) -> float:
    if not all_true(weighs := weights > 0):
        values, weights = values[kept := np.flatnonzero(weighs)], weights[kept]
    if not len(values):
        return 0.0
    if weights.min() == weights.max():  # no sort is needed
        # NumPy's vectorised selection takes only one rank.
        parted = np.partition(values, upper := len(values) // 2)
        return float(parted[upper] + parted[: len(values) - upper].max()) / 2
    if len(values) > 2 * len(_UNIFORM):
        values, weights = _middle(values, weights)
    return float(np.quantile(values, MIDDLE, weights=weights, method="inverted_cdf").mean())


def _middle(values: Array, weights: Array) -> tuple[Array, Array]:
    """Fewer values with the same median. A sample brackets it, and the values beyond either end
    move to that end (Floyd and Rivest, 1975). If the bracket misses, all are kept."""
    sample = np.sort(values[drawn_rows(weights, len(_UNIFORM))])
    reach = 2 * math.isqrt(len(sample))  # four standard errors
    low, high = ends = sample[[len(sample) // 2 - reach, len(sample) // 2 + reach]]
    if max(weights @ (values < low), weights @ (values > high)) > 0.499 * weights.sum():
        return values, weights
    below, above = values <= low, values >= high
    inside = np.flatnonzero(~(below | above))
    pooled = weights @ below, weights @ above
    return np.append(values[inside], ends), np.append(weights[inside], pooled)


def drawn_rows(weights: Array, most: int) -> Array:
    """Rows at random, in proportion to their weights. Evenly spaced ones could all be alike."""
    shares = np.sort(_UNIFORM[:most])
    if len(weights) > len(_UNIFORM) and weights.min() == weights.max():  # it spares a slow pass
        return (shares * len(weights)).astype(np.intp)
    running = weights.cumsum()
    return running.searchsorted(running[-1] * shares)


def _radix_select(data: Dataset, select: Select) -> Array:
    """Find the bits of both middle quantiles, a digit at a time from the most significant.

    Each pass sums, for each possible next digit, the weight of the values that begin with the
    digits found so far. Arrays have the shape (columns, 2), and sums a last axis for the digit.
    """
    prefixes = np.zeros((1, 2), np.uint64)
    wanted = None  # the weight up to each quantile, among the values with its prefix
    for shift in reversed(range(0, 64, DIGIT_BITS)):
        sums = data.total(_weight_by_digit, select, prefixes, shift)
        running = sums.cumsum(axis=2)
        totals = running[..., -1]
        # A finer sum may round to less than the coarser one that it splits.
        wanted = MIDDLE * totals if wanted is None else np.minimum(wanted, totals)
        digits = (running >= wanted[..., None]).argmax(axis=2)
        wanted = wanted - np.where(running < wanted[..., None], running, 0).max(axis=2)
        prefixes = prefixes << DIGIT_BITS | digits.astype(np.uint64)
    return np.where(totals > 0, _from_keys(prefixes), 0).mean(axis=1)


def _weight_by_digit(samples: Samples, select: Select, prefixes: Array, shift: int) -> Array:
    values, weights = select(samples)
    sums = np.empty((values.shape[1], 2, 2**DIGIT_BITS))
    for column, pair in enumerate(np.broadcast_to(prefixes, sums.shape[:2])):
        leading = _to_keys(values[:, column]) >> shift
        for side, prefix in enumerate(pair):
            rows = leading >> DIGIT_BITS == prefix
            digits = (leading[rows] % 2**DIGIT_BITS).astype(np.intp)
            sums[column, side] = np.bincount(digits, weights[rows, column], 2**DIGIT_BITS)
    return sums


def _to_keys(values: Array) -> Array:
    """Unsigned integers in the order of these floats. IEEE 754 stores a sign and a magnitude."""
    bits = values.astype(float).view(np.uint64)
    return np.where(bits >= SIGN_BIT, ~bits, bits | SIGN_BIT)


def _from_keys(keys: Array) -> Array:
    return np.where(keys >= SIGN_BIT, keys ^ SIGN_BIT, ~keys).view(float)
