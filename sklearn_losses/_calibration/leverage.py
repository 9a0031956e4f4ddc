"""The leverage x' inv(H) x of a linear classifier's rows, where H is the Hessian without that row.

Each output has its own H = l2 * I + the sum over rows of curvature * x x', in its nonzero weights
under L1. The intercept is the weight of a column of ones, with no penalty.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from .._data.matrix import row_blocks
from .._data.samples import Samples
from .._linear.design import GRAM_CELLS
from .._linear.inverse_hessian import inverse_root
from .._linear.problem import EPSILON
from .._linear.training import LinearTask
from .._task.task import Task
from .._typing import Array
from .scored_rows import Scores, ScoreShard

# H is factored if that takes no more arithmetic than this many gradients, as a fit might, and its
# side is within a limit that keeps it to a few megabytes.
MOST_GRADIENTS, MOST_SIDE = 256, 1000
# With more rows that have curvature for each column, `mean_field.py` gives as low a log loss.
MOST_ROWS_PER_COLUMN = 4


class LinearFit(NamedTuple):
    """The weights (outputs, columns), and their penalty and dual variables as in `LinearTask` and
    `Trained`."""

    weights: Array
    l2: float
    l1: float
    fit_intercept: bool
    duals: Array | None

    @classmethod
    def of(cls, task: LinearTask, weights: Array, duals: Array | None) -> LinearFit | None:
        """None for a stream, whose model is not at an optimum, and unless all the weights are
        unbounded and have the same penalty."""
        if task.stream or task.bounds or np.ptp(task.factors):
            return None
        factor = np.max(task.factors)
        l2, l1 = float(task.l2 * factor), float(task.l1 * factor)
        if task.ordered:  # the thresholds share one row of weights, and stand for an intercept
            return cls(weights[:1], l2, l1, True, duals)
        return cls(weights, l2, l1, task.fit_intercept, duals)


class Coordinates(NamedTuple):
    """Those in which H is formed: some centred columns, or a `basis` of part of their span; and
    last, the `constant` column, which is 0 where the intercept cannot move."""

    columns: Array
    centre: Array
    constant: float
    basis: Array | None = None

    def cells(self, shard: ScoreShard, rows: Array) -> Array:
        matrix = shard.samples.matrix
        if 2 * len(self.columns) < matrix.shape[1]:
            return matrix.dense_cells(rows, self.columns) - self.centre
        # Whole rows are far quicker to gather.
        return matrix.dense_cells(rows, slice(None)).take(self.columns, axis=1) - self.centre

    def blocks(self, shard: ScoreShard, rows: Array) -> Iterator[tuple[Array, Array, Array]]:
        """A few of these rows at a time, their coordinates, and the squared length of the rest."""
        if not len(rows):
            return
        for block in row_blocks(len(rows), len(self.columns), GRAM_CELLS, least=256):
            cells = self.cells(shard, rows[block])
            inside, outside = cells, np.zeros(len(cells))
            if self.basis is not None:
                inside = cells @ self.basis
                cells -= inside @ self.basis.T
                outside = np.vecdot(cells, cells)
            constant = np.full(len(cells), self.constant)
            yield rows[block], np.column_stack([inside, constant]), outside


def set_exact_leverages(scores: Scores, task: Task, fit: LinearFit) -> bool:
    """Set the shards' `leverages` from their `curvature`; False if that is needless or costly."""
    moments, in_memory = task.columns.typical, isinstance(task.data, Samples)
    centre = moments.mean * fit.fit_intercept
    free = ((moments.variance > 0) | (moments.mean != centre)) & ((fit.weights != 0) | (not fit.l1))
    n_curved, sloping_share = scores.sum(_count_rows)
    if n_curved.sum() > MOST_ROWS_PER_COLUMN * free.sum():
        return False
    # H is l2 * I outside the span of the rows that have curvature, so few of them make it small.
    in_span = (n_curved < free.sum(axis=1) / 2) & (in_memory and fit.l2 > 0)
    sides = np.where(in_span, n_curved, free.sum(axis=1))
    gradients = (sides * sloping_share * free.mean(axis=1)).mean() / task.data.density
    if gradients > MOST_GRADIENTS or sides.max() > MOST_SIDE:
        return False
    for output, columns in enumerate(map(np.flatnonzero, free)):
        # Without a second row that has curvature, nothing would hold a free intercept.
        constant = float(fit.fit_intercept and round(n_curved[output]) >= 2)
        coordinates = Coordinates(columns, centre[columns], constant)
        if in_span[output]:
            cells = coordinates.cells(scores.local, _curved(scores.local, output))
            coordinates = coordinates._replace(basis=qr(cells.T, mode="economic")[0])
        hessian = scores.sum(_hessian, output, coordinates)
        root, _ = inverse_root(hessian, np.append(np.full(len(hessian) - 1, fit.l2), 0))
        scores.sum(_add_leverages, output, coordinates, root, fit.l2)
    return True


def _sloping(shard: ScoreShard, output: int | slice) -> Array:
    """A mask of the rows that may have a slope. No other row's leverage matters."""
    better, worse = shard.state.slopes
    return ((better[output] != 0) | (worse[output] != 0)) & (shard.samples.weights > 0)


def _curved(shard: ScoreShard, output: int) -> Array:
    return np.flatnonzero(shard.state.curvature[output] * shard.state.copies[output])


def _count_rows(shard: ScoreShard) -> tuple[Array, Array]:
    state = shard.state
    n_curved = np.vecdot(state.curvature > 0, state.copies)
    return n_curved, state.rows.total(_sloping(shard, slice(None)))


def _hessian(shard: ScoreShard, output: int, coordinates: Coordinates) -> Array:
    """Of the loss alone."""
    state, basis = shard.state, coordinates.basis
    side = len(coordinates.columns) if basis is None else basis.shape[1]
    hessian = np.zeros((side + 1, side + 1))
    for rows, cells, _ in coordinates.blocks(shard, _curved(shard, output)):
        cells *= np.sqrt(state.curvature[output, rows] * state.copies[output, rows])[:, None]
        hessian += cells.T @ cells
    return hessian


def _add_leverages(
    shard: ScoreShard, output: int, coordinates: Coordinates, root: Array, l2: float
) -> int:
    state, forms = shard.state, np.zeros(shard.samples.shape[0])
    for rows, cells, outside in coordinates.blocks(shard, np.flatnonzero(_sloping(shard, output))):
        whitened = cells @ root.T
        forms[rows] = np.vecdot(whitened, whitened) + outside / (l2 or 1)
    # Sherman and Morrison's formula takes the left-out copy's curvature out of H.
    left_out, weights = (
        np.broadcast_to(each, state.curvature.shape)[output]
        for each in (state.left_out, state.rows.weights)
    )
    own = state.curvature[output] * state.copies[output] * left_out / np.where(weights, weights, 1)
    state.leverages = (*state.leverages[:output], forms / np.maximum(1 - own * forms, EPSILON))
    return 0
