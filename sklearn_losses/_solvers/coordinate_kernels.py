"""Coordinate descent on a quadratic model with an L1 penalty, as in glmnet."""

from __future__ import annotations

import numpy as np

from .._runtime import kernel
from .._typing import Array

ACCURACY = 3e-3  # the share of the gain so far below which a pass ends the descent


@kernel
def descend(
    values: Array, rows: Array, starts: Array, order: Array, curvature: Array, table: Array,
    bias_slope: float, bias_freedom: float, budget: int,
) -> float:  # fmt: skip
    """Minimise over the CSC columns in `order`, and return the step of the intercept.

    `table` has a row for each column: its weight, which is updated, its gradient, its L1 and L2
    strengths, and two places to work in. The intercept is always at its best for the weights:
    `bias_freedom` is 1 over its curvature, or 0 without one. At most `budget` entries are read.
    """
    pushed, pushed_sum = np.zeros(len(curvature)), bias_slope  # curvature * change in the scores
    for j in order:
        first, second = 0.0, 0.0
        for entry in range(starts[j], starts[j + 1]):
            first += curvature[rows[entry]] * values[entry]
            second += curvature[rows[entry]] * values[entry] * values[entry]
        table[j, 4] = first
        table[j, 5] = abs(second - first * first * bias_freedom) + 1e-9 * second + 1e-100
    gained, count, state, whole = 0.0, len(order), 1, True
    while budget > 0:
        gain, place = 0.0, 0
        while place < count:
            # A shuffle as it goes: in a fixed order, correlated columns converge far more slowly.
            state = (state * 48271) % 2147483647
            other = place + state % (count - place)
            j = order[other]
            order[other], order[place] = order[place], j
            weight, slope = table[j, 0], table[j, 1] - table[j, 4] * pushed_sum * bias_freedom
            for entry in range(starts[j], starts[j + 1]):
                slope += values[entry] * pushed[rows[entry]]
            target = weight * table[j, 5] - slope
            size = (abs(target) - table[j, 2]) / (table[j, 5] + table[j, 3])
            table[j, 0] = (size if target > 0 else -size) if size > 0 else 0.0
            budget -= int(np.intp(starts[j + 1] - starts[j])) + 8
            move = table[j, 0] - weight
            if move != 0:
                for entry in range(starts[j], starts[j + 1]):
                    pushed[rows[entry]] += move * curvature[rows[entry]] * values[entry]
                pushed_sum += move * table[j, 4]
                gain += move * move * (table[j, 5] + table[j, 3])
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
    return -pushed_sum * bias_freedom
