"""The directions in which a Hessian is flat, and the weights that those leave undetermined."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from .._linear.problem import Problem
from .._typing import Array

# A column depends on the others if they leave this share of its variance: more than the rounding of
# a sum over a million rows.
COLLINEAR = 1e-10


def tolerance_of(problem: Problem) -> float:
    """That share, or more if the cells of X have too few digits to show it."""
    precision, moments = float(np.finfo(problem.data.dtype).eps), problem.moments.typical
    varies = moments.variance > 0
    coarsest = np.max(moments.mean[varies] ** 2 / moments.variance[varies], initial=0.0)
    return max(COLLINEAR, min(precision**2 * (1 + coarsest), precision))


@dataclass(frozen=True)
class NullSpace:
    """An orthonormal `basis`, in coordinates in which the matrix has a unit diagonal."""

    basis: Array
    scales: Array
    tolerance: float

    @classmethod
    def of(cls, matrix: Array, tolerance: float) -> NullSpace:
        """By Cholesky's method with pivots (Higham, 2002, section 10.3)."""
        diagonal = matrix.diagonal()
        scales = np.sqrt(np.where(diagonal > 0, diagonal, 1))
        factor, pivots, rank, _ = dpstrf(matrix / np.outer(scales, scales), tolerance)
        basis = np.zeros((len(matrix), len(matrix) - rank))
        basis[pivots[rank:] - 1] = np.eye(basis.shape[1])
        if rank and basis.size:
            basis[pivots[:rank] - 1] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
        return cls(np.linalg.qr(basis)[0], scales, tolerance)

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    def filling(self) -> Array:
        """Curvature in these directions only. With it added, the matrix has an inverse, which
        serves for every weight that is determined (Rao and Mitra, 1971)."""
        directions = self.basis * self.scales[:, None]
        return directions @ directions.T

    def moves(self, combinations: Array) -> Array:
        """Which of these linear combinations of the parameters change along the null space."""
        scaled = combinations / self.scales
        along = scaled @ self.basis
        return np.vecdot(along, along) > self.tolerance * np.vecdot(scaled, scaled)

    def part_of(self, params: Array) -> Array:
        return self.basis @ (self.basis.T @ (params * self.scales)) / self.scales
