"""Piecewise-linear curves by table look-up, for `CurveLayer`.

Arrays have the shapes: cells (rows, columns), knots (columns, bins + 1), bins and fractions
(columns, rows), rises (columns, bins, curves), and values (members, columns, curves of one, rows).
"""

from __future__ import annotations

import numpy as np

from .._runtime import kernel
from .._typing import Array


@kernel
def locate(cells: Array, knots: Array, bins: Array, fractions: Array) -> None:
    """Each cell's bin, and how far along that it lies, from 0 to 1."""
    for j in range(len(knots)):
        own, column, found = knots[j], cells[:, j].copy(), bins[j]
        found[:], span = 0, len(own) - 1
        while span > 1:  # bisection, of all the rows at once and with no branch to mispredict
            half = np.uint32(span // 2)
            for i in range(len(column)):
                found[i] += half * np.uint32(own[found[i] + half] <= column[i])
            span -= span // 2
        for i in range(len(column)):
            low, high = own[found[i]], own[found[i] + np.uint32(1)]
            fractions[j, i] = (min(max(column[i], low), high) - low) / max(high - low, 1e-300)


@kernel
def evaluate(bins: Array, fractions: Array, rises: Array, above: Array, values: Array) -> None:
    """A curve starts at -sum(above * rises), and gains a rise along each bin."""
    _, n_bins, n_curves = rises.shape
    heights, each = np.empty((n_bins, n_curves), rises.dtype), values.shape[2]
    for j in range(len(rises)):
        own, where, along = rises[j], bins[j], fractions[j]
        heights[0] = 0
        for b in range(n_bins):
            for k in range(n_curves):
                heights[0, k] -= above[j, b] * own[b, k]
        for b in range(1, n_bins):
            for k in range(n_curves):
                heights[b, k] = heights[b - 1, k] + own[b - 1, k]
        for k in range(n_curves):
            out = values[k // each, j, k % each]
            for i in range(len(out)):
                out[i] = heights[where[i], k] + along[i] * own[where[i], k]


@kernel
def differentiate(bins: Array, fractions: Array, slopes: Array, above: Array, out: Array) -> None:
    """The gradient in the rises, from that in the values: the transpose of `evaluate`."""
    _, n_bins, n_curves = out.shape
    sums, each = np.empty((n_bins + 1, n_curves), out.dtype), slopes.shape[2]
    for j in range(len(out)):
        own, where, along = out[j], bins[j], fractions[j]
        own[:], sums[:] = 0, 0
        for k in range(n_curves):
            line = slopes[k // each, j, k % each]
            for i in range(len(line)):
                sums[where[i], k] += line[i]
                own[where[i], k] += along[i] * line[i]
        for b in range(n_bins - 1, -1, -1):  # over each bin and all later ones
            for k in range(n_curves):
                sums[b, k] += sums[b + 1, k]
        for b in range(n_bins):
            for k in range(n_curves):
                own[b, k] += sums[b + 1, k] - above[j, b] * sums[0, k]
