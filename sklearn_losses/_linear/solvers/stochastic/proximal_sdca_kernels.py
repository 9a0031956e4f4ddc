"""The compiled sweep of proximal dual ascent."""

from __future__ import annotations

import numpy as np

from ...._runtime import kernel
from ...._simd import helper
from ...._typing import Array
from .step_kernels import RowLoss, prox_step, scalar_slope

# The fields of a column: its weight is prox(SUM), with the other four as the prox's terms.
WEIGHT, SUM, L1, FACTOR, LOWER, UPPER = range(COLUMN_FIELDS := 6)
# The fields of a row. CHANGE is the squared move of its slope at the last visit, times its reach.
TARGET, OFFSET, SHARE, SLOPE, CHANGE = range(5)


@helper
def _weight(table: Array, j: int, total: float) -> float:
    return prox_step(total, (table[j, L1], table[j, FACTOR], table[j, LOWER], table[j, UPPER]))


@kernel
def renew_weights(table: Array) -> None:
    for j in range(len(table)):
        table[j, WEIGHT] = _weight(table, j, table[j, SUM])


@kernel
def sweep(
    values: Array, columns: Array, starts: Array, order: Array, loss: RowLoss, rows: Array,
    table: Array,
) -> None:  # fmt: skip
    """Raise the dual objective in the slope of each row of the `order`.

    A weight that L1 or a bound holds adds no curvature. So a first step counts only the weights
    that are not zero. The step that is taken counts all that the first would move, which bounds the
    curvature along the way.
    """
    for i in order:
        score, length = rows[i, OFFSET], 0.0
        for e in range(starts[i], starts[i + 1]):
            weight = table[columns[e], WEIGHT]
            score += values[e] * weight
            length += values[e] * values[e] * table[columns[e], FACTOR] * (weight != 0)
        target, share, old = rows[i, TARGET], rows[i, SHARE], rows[i, SLOPE]
        reach = share * length
        first = scalar_slope(loss, target, score + reach * old, reach) - old
        rows[i, CHANGE] = 0.0
        if first == 0:
            continue
        length = 0.0
        for e in range(starts[i], starts[i + 1]):
            j = columns[e]
            moves = _weight(table, j, table[j, SUM] - share * first * values[e]) != table[j, WEIGHT]
            length += values[e] * values[e] * table[j, FACTOR] * moves
        reach = share * length
        change = scalar_slope(loss, target, score + reach * old, reach) - old
        change = change if np.abs(change) < np.abs(first) else first
        rows[i, SLOPE], rows[i, CHANGE] = old + change, reach * change * change
        for e in range(starts[i], starts[i + 1]):
            j = columns[e]
            table[j, SUM] -= share * change * values[e]
            table[j, WEIGHT] = _weight(table, j, table[j, SUM])
