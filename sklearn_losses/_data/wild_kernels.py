"""The compiled pass of the screen for wild cells, over a CSR matrix."""

from __future__ import annotations

from .._runtime import kernel
from .._typing import Array


@kernel
def add_capped_squares(
    values: Array, columns: Array, starts: Array, weights: Array, caps: Array, sums: Array
) -> None:
    """Add to each column's sum the weighted min(entry^2 / its cap, 1)."""
    for i in range(len(weights)):
        for entry in range(starts[i], starts[i + 1]):
            column, square = columns[entry], float(values[entry]) ** 2
            sums[column] += weights[i] * min(square / caps[column], 1.0)
