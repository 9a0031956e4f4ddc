"""Compiled passes over a pairwise matrix.

Constants come in an array of the matrix's type, since a literal would widen float32 to float64.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from .._runtime import JIT_OPTIONS, kernel
from .._typing import Array


def contrastive(
    distances: Array, positive: Array, negative: Array, margin: float, weights: tuple[float, ...]
) -> tuple[Array, Array]:
    """Each anchor's contrastive loss, and its slopes.

    `weights` are those of a similar pair, of a dissimilar one, and of the latter in the slopes.
    """
    numbers = np.array([margin, *weights, 0], distances.dtype)
    values, slopes = np.empty(len(distances)), np.empty_like(distances)
    _contrastive(distances, positive, negative, numbers, values, slopes)
    return values, slopes


@kernel
def _contrastive(
    distances: Array, positive: Array, negative: Array, numbers: Array, values: Array, out: Array
) -> None:
    margin, pull, push, descent, zero = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    for a in range(len(distances)):
        row, near, far, slopes, total = distances[a], positive[a], negative[a], out[a], zero
        for j in range(len(row)):
            close = far[j] & (row[j] < margin)
            slopes[j] = (pull if near[j] else zero) - (descent if close else zero)
        for j in range(len(row)):
            distance = row[j]
            total += pull * distance if near[j] else zero
            total += push * (margin - distance) if far[j] & (distance < margin) else zero
        values[a] = total


def gap_range(kind: str, margin: float, dtype: np.dtype) -> tuple[float, float]:
    """The open interval in which d(a, n) - d(a, p) lies for triplets of this kind."""
    if kind == "easy":
        return max(float(np.nextafter(dtype.type(margin), dtype.type(0))), 0), np.inf
    above_zero = float(np.finfo(dtype).tiny)
    return {"all": (-np.inf, np.inf), "hard": (-np.inf, above_zero), "semihard": (0, margin)}[kind]


def count_triplets(
    distances: Array, positive: Array, negative: Array, low: float, high: float
) -> tuple[Array, Array]:
    """Count the triplets whose gap is between `low` and `high`, without listing them.

    Returns how many each pair is in, with a minus sign for negatives; and for each anchor their
    number, the sum of their gaps, and its number of triplets of any gap.
    """
    numbers = np.array([low, high, 0, 1, np.inf], distances.dtype)
    counts, sums = np.zeros_like(distances), np.empty((len(distances), 3))
    step = max(2**30 // distances.shape[1] ** 2, 1)  # return to Python in time for Ctrl-C
    for start in range(0, len(distances), step):
        rows = slice(start, start + step)
        _count(distances[rows], positive[rows], negative[rows], numbers, counts[rows], sums[rows])
    return counts, sums


@kernel
def _count(
    distances: Array, positive: Array, negative: Array, numbers: Array, out: Array, sums: Array
) -> None:
    # Comparisons vectorise and a sort does not: this is the faster up to hundreds of positives.
    low, high, zero, one, infinity = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    width = distances.shape[1]
    negatives, positives = np.empty(width, distances.dtype), np.empty(width, np.uintp)
    for a in range(len(distances)):
        row, near, far, counts = distances[a], positive[a], negative[a], out[a]
        n_positive, n_negative, found, gaps = 0, 0, 0.0, 0.0
        for j in range(width):
            distance = row[j]
            negatives[j] = distance if far[j] else infinity
            n_negative += far[j]
        for j in range(width):
            positives[n_positive] = j
            n_positive += near[j]
        for p in positives[:n_positive]:
            reach, count = row[p], zero
            for j in range(width):
                gap = negatives[j] - reach
                hit = one if (gap > low) & (gap < high) else zero
                counts[j] -= hit
                count += hit
            counts[p] = count
            found += count
        for j in range(width):
            gaps -= np.float64(counts[j]) * row[j]
        sums[a, 0], sums[a, 1], sums[a, 2] = found, gaps, n_positive * n_negative


@kernel
def nth_negatives(
    distances: Array, negative: Array, triplets: Array, low: float, high: float
) -> None:
    """Turn each row (a, p, k) into (a, p, n), for the k-th negative n with a gap in range."""
    for triplet in triplets:
        a, p, left = triplet[0], triplet[1], triplet[2]
        for n in range(distances.shape[1]):
            gap = distances[a, n] - distances[a, p]
            left -= negative[a, n] & (gap > low) & (gap < high)
            if left < 0:
                triplet[2] = n
                break


def circle(
    cosines: Array, positive: Array, negative: Array, margin: float, gamma: float, exact: bool
) -> tuple[Array, Array]:
    """Each anchor's circle loss, and its slopes: the true ones, or with a_p and a_n constant."""
    # Odds below exp(-40) of the largest change no sum, and as denormals they would be slow.
    numbers = np.array([margin, gamma, 0, 1, -40, exact], cosines.dtype)
    values, odds = np.empty(len(cosines)), np.empty_like(cosines)
    _circle_logits(cosines, positive, negative, numbers, values, odds)
    np.exp(odds, out=odds)  # NumPy's is vectorised, and Numba's is not
    _circle_slopes(cosines, positive, negative, numbers, values, odds)
    return values, odds


@numba.njit(**JIT_OPTIONS, forceinline=True)
def _circle_factors(
    cosine: Any, similar: bool, margin: Any, zero: Any, one: Any
) -> tuple[Any, Any]:
    """A pair's logit is gamma times these: its weight a_p or a_n, and its distance past the margin.

    Both fall as a similar pair's cosine rises, and rise with a dissimilar pair's.
    """
    weight = one + margin - cosine if similar else cosine + margin
    return max(weight, zero), one - margin - cosine if similar else cosine - margin


@kernel
def _circle_logits(
    cosines: Array, positive: Array, negative: Array, numbers: Array, tops: Array, out: Array
) -> None:
    """Each pair's logit less the largest of its kind, and the sum of those two largest."""
    margin, gamma, zero, one, least = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    for a in range(len(cosines)):
        row, near, far, logits = cosines[a], positive[a], negative[a], out[a]
        for j in range(len(row)):
            weight, excess = _circle_factors(row[j], near[j], margin, zero, one)
            logits[j] = gamma * (weight * excess)
        top_near = top_far = -gamma - one  # no logit is below -gamma * margin^2
        for j in range(len(row)):
            if far[j]:
                top_far = max(top_far, logits[j])
            elif near[j]:
                top_near = max(top_near, logits[j])
        for j in range(len(row)):
            logits[j] = min(max(logits[j] - (top_near if near[j] else top_far), least), zero)
        tops[a] = top_near + top_far


@kernel
def _circle_slopes(
    cosines: Array, positive: Array, negative: Array, numbers: Array, values: Array, out: Array
) -> None:
    """Turn the results of `_circle_logits`, with `out` exponentiated, into values and slopes."""
    margin, gamma, zero, one, exact = numbers[0], numbers[1], numbers[2], numbers[3], numbers[5]
    weights = np.empty(2, cosines.dtype)
    for a in range(len(cosines)):
        row, near, far, odds = cosines[a], positive[a], negative[a], out[a]
        sum_near = sum_far = zero
        for j in range(len(row)):
            share = odds[j]
            sum_near += share if near[j] else zero
            sum_far += share if far[j] else zero
        logit = values[a] + np.log(np.float64(sum_near) * sum_far)
        values[a] = max(logit, 0.0) + np.log1p(np.exp(-abs(logit)))
        rate = gamma / (1 + np.exp(-logit)) if logit > -30 else 0.0
        weights[0], weights[1] = rate / max(sum_near, one), rate / max(sum_far, one)
        inward, outward = weights[0], weights[1]
        for j in range(len(row)):
            weight, excess = _circle_factors(row[j], near[j], margin, zero, one)
            side = (outward if far[j] else zero) - (inward if near[j] else zero)
            odds[j] *= side * (weight + exact * excess) if weight > zero else zero
