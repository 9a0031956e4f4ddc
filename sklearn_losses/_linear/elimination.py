"""A Newton system on a sparse X, with most of its columns eliminated beforehand.

Columns that share no row, such as the levels of one factor, have a diagonal block in the Hessian.
With A for those columns, B for the others and the intercept, and D for the rows' curvature,

    [ a   C ]      a = diag(A' D A),      C = A' D B,
    [ C'  H ]      H = B' D B,

only the Schur complement H - C' inv(a) C needs factoring (Nocedal and Wright, section 16.2). So a
factor of 50,000 levels costs no more than one of 50.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from .._data.matrix import Sparse
from .._data.moments import Scaler
from .._typing import Array
from .design import ALL, Design
from .designs import SparseDesign
from .newton_system import TINY, cholesky_of_difference, solve_factored


def disjoint_columns(X: sp.csr_array) -> Array:
    """A mask of columns that share no row: those that are the rarest in each of their rows."""
    d, lengths = X.shape[1], np.diff(X.indptr)
    ranks = (np.bincount(X.indices, minlength=d) * d + np.arange(d))[X.indices]
    rarest = np.minimum.reduceat(ranks, X.indptr[:-1][lengths > 0])
    beaten = X.indices[ranks > rarest.repeat(lengths[lengths > 0])]
    return np.bincount(beaten, minlength=d) == 0


class Elimination:
    """The parts A and B of a sparse design, scaled but not centred."""

    def __init__(self, design: Design) -> None:
        scaler, X = design.scaler, sp.csr_array(design.matrix.X)
        self.disjoint = np.append(disjoint_columns(X), False)
        constant = np.full((X.shape[0], 1), design.constant)
        X = sp.hstack([X * scaler.factor, constant], "csr")
        self.A_transposed, self.B = X[:, self.disjoint].T.tocsr(), X[:, ~self.disjoint]
        # A weight of 1 on a centred column is one on the column, less this much of the intercept.
        self.shifts = np.append(scaler.centre * scaler.factor / (design.constant or 1), 0)


class EliminatedSystem:
    """For each output's `curvature`, which has the rows' weights in it, and the penalty's
    `stiffness`. The intercept has none, so that centring leaves it diagonal."""

    def __init__(self, parts: Elimination, curvature: Array, stiffness: Array) -> None:
        self.parts, self.stiffness = parts, stiffness
        self.factors = list(map(self._factor, curvature.T, stiffness))

    def _factor(self, curvature: Array, stiffness: Array) -> tuple[Array, sp.csr_array, Array]:
        At, B, disjoint = self.parts.A_transposed, self.parts.B, self.parts.disjoint
        weighted = sp.csr_array((At.data * curvature[At.indices], At.indices, At.indptr), At.shape)
        a = At.power(2) @ curvature + stiffness[disjoint] + TINY
        C, H = weighted @ B, _gram(B, curvature)
        return a, C, cholesky_of_difference(H - _gram(C, 1 / a), stiffness[~disjoint], H.diagonal())

    def solve(self, rhs: Array) -> Array:
        disjoint, shifts, steps = self.parts.disjoint, self.parts.shifts, np.empty(rhs.shape)
        for (a, C, factor), own, step in zip(self.factors, rhs + rhs[:, -1:] * shifts, steps):
            rest = solve_factored(factor, own[~disjoint] - own[disjoint] / a @ C)
            step[~disjoint], step[disjoint] = rest, (own[disjoint] - C @ rest) / a
        steps[:, -1] += steps @ shifts
        return steps


def _gram(X: sp.csr_array, weights: Array) -> Array:
    """X' diag(weights) X."""
    X.sort_indices()
    design = SparseDesign(Sparse(X), Scaler(np.zeros(X.shape[1]), np.ones(X.shape[1])), 0.0)
    return design.gram(ALL, np.sqrt(weights)[:, None])[:-1, :-1]
