"""The Hessian of one block's loss at the fitted weights, in those that are not at a bound."""

from __future__ import annotations

import numpy as np

from .._linear.constants import held_parameters
from .._linear.design import ALL
from .._linear.inverse_hessian import Block, free_root
from .._typing import Array
from .fitted import Fit
from .null_space import NullSpace, tolerance_of
from .rows import BlockRows
from .window import kink_window

SMOOTH_WINDOW = 1e-3  # of a difference of slopes, which may be differences themselves
NEAR_BOUND = 1e-6  # a standardised weight may be so far from its bound, once rounded to float32


class Hessian:
    """Vectors here are flat, with an entry for each output and each of `columns`.

    Attributes
    ----------
    held : which of all the parameters are at a bound, or are no part of the model.
    columns : those of the design in which some output's weight is not, and the constant.
    free : which entries of a vector are not.
    window : across which slopes tell the curvature; None where the calculus has the true one.
    matrix, stiffness : the loss's Hessian, and the diagonal of the penalty's.
    flat : the null space of the matrix, in the free entries.
    """

    def __init__(self, fit: Fit) -> None:
        self.fit, penalty = fit, fit.problem.penalty
        free = penalty.is_free(fit.params - NEAR_BOUND) & penalty.is_free(fit.params + NEAR_BOUND)
        free &= ~held_parameters(fit.problem.calculus, *free.shape)
        self.held = ~free
        self.columns = np.append(np.flatnonzero(free[:, :-1].any(axis=0)), free.shape[1] - 1)
        self.free, self.stiffness = self.narrowed(free), self.narrowed(penalty.l2 + 0.0 * free)
        self.window = self._window()
        self.matrix = fit.sum(BlockRows.hessian, self.columns, self.window)
        self.flat = self._null_space(self.matrix)
        self.rank = int(self.free.sum()) - self.flat.dimension

    def narrowed(self, params: Array) -> Array:
        """Vectors, from arrays whose last two axes are those of the parameters."""
        return params[..., self.columns].reshape(*params.shape[:-2], -1)

    def widened(self, vector: Array) -> Array:
        params = np.zeros(self.held.shape)
        params[:, self.columns] = vector.reshape(len(params), -1)
        return params

    def _window(self) -> float | None:
        """For a loss that is not convex or couples its scores, the calculus may have only a
        curvature that serves a solver."""
        calculus, k = self.fit.problem.calculus, len(self.held)
        if calculus.kinked:
            return kink_window(self.fit, len(self.columns) * (k - calculus.shift_invariant))
        exact = getattr(calculus, "softmax_link", calculus.convex and not calculus.coupled)
        return None if exact else SMOOTH_WINDOW

    def _null_space(self, matrix: Array) -> NullSpace:
        return NullSpace.of(matrix[np.ix_(self.free, self.free)], tolerance_of(self.fit.problem))

    def inverse(self, penalised: bool = True, matrix: Array | None = None) -> Block:
        """Of the Hessian, or of another `matrix` with its null space."""
        matrix = (self.matrix if matrix is None else matrix) + np.diag(penalised * self.stiffness)
        flat = self._null_space(matrix) if penalised and self.flat.dimension else self.flat
        matrix[np.ix_(self.free, self.free)] += flat.filling()
        root = free_root(matrix, np.where(self.free, 0.0, np.inf))
        return Block(np.arange(len(self.held)), self.columns, *root)

    def undetermined(self, combinations: Array) -> tuple[Array, Array]:
        """Which of these linear combinations of the parameters can change with no change in any
        score; and which others can, as far as the loss's curvature tells."""
        combinations = combinations[:, self.free]
        collinear, flat = ~combinations.any(axis=1), self.flat.moves(combinations)
        if flat.any():
            gram = np.kron(np.eye(len(self.held)), self.fit.sum(_gram, self.columns))
            collinear |= self._null_space(gram).moves(combinations)
        return np.asarray(collinear), flat & ~collinear

    def flat_part(self) -> Array:
        """The part of the parameters that lies in the null space."""
        part = np.zeros(len(self.free))
        part[self.free] = self.flat.part_of(self.narrowed(self.fit.params)[self.free])
        return self.widened(part)


def _gram(rows: BlockRows, columns: Array) -> Array:
    return rows.features.design.gram(ALL, np.sqrt(rows.weights)[:, None], columns)
