"""Compiled passes over a pairwise matrix.

Constants come in an array of the matrix's type, since a literal would widen float32 to float64.
"""

from __future__ import annotations

import numpy as np

from .._runtime import kernel
from .._typing import Array


@kernel
def contrastive(
    distances: Array, positive: Array, negative: Array, numbers: Array, values: Array, out: Array
) -> None:
    margin, pull, push, zero = numbers[0], numbers[1], numbers[2], numbers[3]
    for a in range(len(distances)):
        row, near, far, slopes, total = distances[a], positive[a], negative[a], out[a], zero
        for j in range(len(row)):
            slopes[j] = (pull if near[j] else zero) - (push if far[j] & (row[j] < margin) else zero)
        for j in range(len(row)):
            total += slopes[j] * (row[j] - (margin if far[j] else zero))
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


@kernel
def _circle_logits(
    cosines: Array, positive: Array, negative: Array, numbers: Array, tops: Array, out: Array
) -> None:
    """Each pair's logit less the largest of its kind, and the sum of those two largest."""
    margin, gamma, zero, one, least = numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
    for a in range(len(cosines)):
        row, near, far, logits = cosines[a], positive[a], negative[a], out[a]
        for j in range(len(row)):
            s = row[j]
            pull = max(one + margin - s, zero) * (one - margin - s)
            push = max(s + margin, zero) * (s - margin)
            logits[j] = gamma * (pull if near[j] else push)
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
            s = row[j]
            a_p, a_n = one + margin - s, s + margin
            pull = inward * (a_p + exact * (one - margin - s)) if near[j] & (a_p > zero) else zero
            push = outward * (a_n + exact * (s - margin)) if far[j] & (a_n > zero) else zero
            odds[j] *= push - pull
