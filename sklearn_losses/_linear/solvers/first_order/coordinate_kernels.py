"""Coordinate descent on a quadratic model with an L1 penalty, as in glmnet."""

from __future__ import annotations

import numba
import numpy as np

from ...._runtime import JIT_OPTIONS, kernel
from ...._typing import Array

# The fields of the table. The last two are filled in here: the sums of h * x and of h * x^2.
WEIGHT, SLOPE, L1, L2, LOWER, UPPER, MASS, CURVATURE = range(FIELDS := 8)
ACCURACY = 3e-3  # the share of the gain so far below which a pass ends the descent


# A column with an entry in every row needs no indices, and is then four times as quick.


@numba.njit(inline="always", **JIT_OPTIONS)
def _product(entries: Array, where: Array, vector: Array) -> float:
    total = 0.0
    if len(entries) == len(vector):
        for i in range(len(entries)):
            total += entries[i] * vector[i]
    else:
        for e in range(len(entries)):
            total += entries[e] * vector[where[e]]
    return total


@numba.njit(inline="always", **JIT_OPTIONS)
def _push(entries: Array, where: Array, move: float, curvature: Array, pushed: Array) -> None:
    if len(entries) == len(pushed):
        for i in range(len(entries)):
            pushed[i] += move * curvature[i] * entries[i]
    else:
        for e in range(len(entries)):
            pushed[where[e]] += move * curvature[where[e]] * entries[e]


@kernel
def descend(
    values: Array, rows: Array, starts: Array, order: Array, curvature: Array, table: Array,
    bias_slope: float, bias_freedom: float, budget: int,
) -> tuple[float, int]:  # fmt: skip
    """Minimise over the sorted CSC columns in `order`, and return the step of the intercept and
    what is left of the `budget`.

    `table` has a row for each column: the weight in it is updated. The intercept is always at its
    best for the weights: `bias_freedom` is 1 over its curvature, or 0 without one. At most
    `budget` entries are read.
    """
    pushed, pushed_sum = np.zeros(len(curvature)), bias_slope  # curvature * change in the scores
    for j in order:
        first, second = 0.0, 0.0
        for entry in range(starts[j], starts[j + 1]):
            first += curvature[rows[entry]] * values[entry]
            second += curvature[rows[entry]] * values[entry] * values[entry]
        table[j, MASS] = first
        table[j, CURVATURE] = abs(second - first * first * bias_freedom) + 1e-9 * second + 1e-100
    gained, count, state, whole = 0.0, len(order), 1, True
    while budget > 0:
        gain, place = 0.0, 0
        while place < count:
            # A shuffle as it goes: in a fixed order, correlated columns converge far more slowly.
            state = (state * 48271) % 2147483647
            other = place + state % (count - place)
            j = order[other]
            order[other], order[place] = order[place], j
            weight, slope = (
                table[j, WEIGHT],
                table[j, SLOPE] - table[j, MASS] * pushed_sum * bias_freedom,
            )
            entries, where = values[starts[j] : starts[j + 1]], rows[starts[j] : starts[j + 1]]
            slope += _product(entries, where, pushed)
            target = weight * table[j, CURVATURE] - slope
            # `ElasticNet.prox`, of target / curvature with a step of 1 / curvature.
            size = (abs(target) - table[j, L1]) / (table[j, CURVATURE] + table[j, L2])
            best = (size if target > 0 else -size) if size > 0 else 0.0
            table[j, WEIGHT] = min(max(best, table[j, LOWER]), table[j, UPPER])
            budget -= len(entries) + 8
            move = table[j, WEIGHT] - weight
            if move != 0:
                _push(entries, where, move, curvature, pushed)
                pushed_sum += move * table[j, MASS]
                gain += move * move * (table[j, CURVATURE] + table[j, L2])
            elif weight == 0:  # left out until the others have settled
                count -= 1
                order[place], order[count] = order[count], j
                continue
            place += 1
        gained += gain
        settled = gain <= ACCURACY * gained
        if settled and whole:
            break
        whole, count = settled, len(order) if settled else count
    return -pushed_sum * bias_freedom, budget
