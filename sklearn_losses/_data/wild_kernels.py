"""The compiled pass of the screen for wild cells, over a CSR matrix."""

from __future__ import annotations

from .._runtime import kernel
from .._typing import Array


@kernel
def add_weight_within(
    values: Array, columns: Array, starts: Array, weights: Array, limits: Array, sums: Array
) -> None:
    """Add to each column's sum the weights of the rows in which 0 < |entry| < its limit."""
    for i in range(len(weights)):
        for entry in range(starts[i], starts[i + 1]):
            if 0 < abs(values[entry]) < limits[columns[entry]]:
                sums[columns[entry]] += weights[i]
