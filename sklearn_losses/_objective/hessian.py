"""A linear model's Hessian on one partition, from a sample of its rows.

Rows are drawn in proportion to curvature times squared length: a uniform sample would miss the
few rows that hold a rare column. They are drawn at even spacing along an order that depends only
on their contents, so that copies act as one weighted row and row order does not show.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._data.matrix import row_blocks
from .._data.samples import Samples
from .._models.linear import Design
from .._typing import Array

SORTED_ROWS = 2**17  # with more rows than this, sorting costs as much as several iterations


@dataclass(frozen=True)
class RowSampler:
    order: Array | slice | None = None
    starts: Array | None = None  # along `order`, where each run of copies starts; None if no copies
    n_distinct: int = 0
    lengths: Array | None = None

    def sorted(self, samples: Samples, design: Design) -> RowSampler:
        n, d = samples.shape
        if self.order is not None:
            return self
        if n > SORTED_ROWS:
            return replace(self, order=slice(None), n_distinct=n)
        rows = np.flatnonzero(samples.weights)
        keys = design.forward(np.sin(np.arange(1.0, d + 2) ** 2)[None])[:, 0].astype(float)
        targets = samples.targets.reshape(n, -1)
        keys += targets @ np.sin(np.arange(1.0, targets.shape[1] + 1))
        order = rows[np.argsort(keys[rows])]
        starts = np.flatnonzero(np.diff(keys[order], prepend=-np.inf) > 1e-11)
        copies = len(starts) < len(order)
        return replace(self, order=order, starts=starts if copies else None, n_distinct=len(starts))

    def with_lengths(self, samples: Samples, design: Design) -> RowSampler:
        if self.lengths is not None:
            return self
        ordered, scaler = self.sorted(samples, design), design.model.scaler
        lengths = samples.matrix.squared_norms(scaler.centre, scaler.factor) + 1
        return replace(ordered, lengths=lengths[ordered.order])

    def draw(self, curvature: Array, size: int) -> tuple[Array, Array | float]:
        """Rows, and the factor by which each stands for its copies and for those left out."""
        if self.lengths is None or np.count_nonzero(curvature > 0) <= size:
            return np.flatnonzero(curvature), 1.0
        own = importance = curvature[self.order] * self.lengths
        if self.starts is not None:
            importance = np.add.reduceat(own, self.starts)
            if np.count_nonzero(importance > 0) <= size:
                return np.flatnonzero(curvature), 1.0
        # A row is drawn at most once, so a few dominant ones leave the other draws to the rest.
        capped, spacing = importance, importance.sum() / size
        if importance.max() > spacing:
            for _ in range(8):
                sure = importance >= spacing
                rest = (importance @ ~sure) / max(size - np.count_nonzero(sure), 1)
                if not 0 < rest < 0.7 * spacing:
                    break
                spacing = rest
            capped = np.minimum(importance, spacing)
        running = np.cumsum(capped)
        hits = np.searchsorted(running, np.arange(0.4142 * spacing, running[-1], spacing))
        factors = np.maximum(importance[hits], spacing)
        hits = hits if self.starts is None else self.starts[hits]
        rows = self.order[hits] if isinstance(self.order, np.ndarray) else hits
        ascending = np.argsort(rows)
        return rows[ascending], (factors / own[hits])[ascending]


def _gram(design: Design, rows: Array, roots: Array) -> Array:
    """sum over rows of (root x)(root x)', with x repeated for each column of `roots`."""
    size = design.model.shape[1] * roots.shape[1]
    total = np.zeros((size, size))
    for cut in row_blocks(len(rows), size, 2**18, least=1024):
        block = (roots[cut].T[:, None, :] * design.columns(rows[cut])).reshape(size, -1)
        total += block @ block.T
    return total


def sampled_hessian(
    design: Design,
    sampler: RowSampler,
    curvature: Array,
    couplings: Callable[[Array | slice], Array | None] | None,
    size: int,
) -> Array:
    """One matrix for each output or, given `couplings`, one for all."""
    (n, k), width = curvature.shape, design.model.shape[1]
    if couplings is None:
        if n <= size and n * k * width <= 2**17:
            columns = design.columns(slice(None))
            return (curvature.T[:, None, :] * columns) @ columns.T
        blocks = np.empty((k, width, width))
        for block, column in zip(blocks, curvature.T):
            rows, factors = sampler.draw(column, size)
            block[:] = _gram(design, rows, np.sqrt(column[rows] * factors)[:, None])
        return blocks

    rows, factors = sampler.draw(curvature.sum(axis=1), size)
    roots = np.sqrt(np.reshape(factors, (-1, 1)))
    coupling = couplings(rows) if len(rows) else None
    joint = (
        np.zeros((k * width,) * 2) if coupling is None else -_gram(design, rows, coupling * roots)
    )
    for j, own in enumerate(row_blocks(k * width, 1, width, least=1)):
        joint[own, own] = _gram(design, rows, np.sqrt(curvature[rows, j : j + 1]) * roots)
    return joint[None]
