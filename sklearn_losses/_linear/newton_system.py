"""The linear system of a Newton step, (Hessian of the loss + that of the penalty) step = rhs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf, dpotrs

from .._threads import blas_threads_for
from .._typing import Array

MAX_SIDE = 4096  # of a Hessian: factoring it takes about half a second
MAX_ENTRIES = 2**25  # of those that are held at once: 270 MB
# Rounding can leave a singular matrix short of positive definite. Its diagonal is raised by the
# least of these shares that works: any more would hide the difference of two similar columns.
JITTERS = (1e-15, 1e-13, 1e-10, 1e-6, 1e-2, 1e4)
TINY = 1e-100  # the curvature of a weight that has none


def affordable(count: int, side: int) -> bool:
    """Whether `count` square matrices of this side are ever computed."""
    return side <= MAX_SIDE and count * side**2 <= MAX_ENTRIES


def threads_to_factor(side: int) -> AbstractContextManager[None]:
    """SciPy has a BLAS of its own, whose threads compete with those of NumPy's. So it takes many
    times the work of a product to repay them."""
    return blas_threads_for(side**3 / 6 / 16)


def cholesky(matrix: Array, added: Array | float = 0.0) -> Array:
    """The factor of a positive semi-definite matrix with `added` on its diagonal."""
    return choleskys(matrix[None], added)[0]


def cholesky_of_difference(matrix: Array, added: Array, terms: Array) -> Array:
    """`cholesky` of a matrix that has the rounding of larger ones, whose diagonal is `terms`."""
    for jitter in JITTERS[1:]:
        with threads_to_factor(len(matrix)):
            factor, failed = dpotrf(matrix + np.diag(added + jitter * terms + TINY), lower=1)
        if not failed:
            return factor
    return np.eye(len(matrix))


def choleskys(
    matrices: Array, added: Array | float, jitters: tuple[float, ...] = JITTERS
) -> list[Array]:
    """`cholesky` of each matrix, with its own row of `added`."""
    work, (count, side, _) = matrices.copy(), matrices.shape
    diagonals = work.reshape(count, -1)[:, :: side + 1]
    diagonals += added + TINY
    diagonals *= 1 + jitters[0]
    with threads_to_factor(side):
        found = [dpotrf(own, 1, 0, 1) for own in work.mT]  # lower, not cleaned, in place

    def again(i: int) -> Array:
        if len(jitters) == 1:
            return np.eye(side)  # it holds NaN or infinity, which the objective will show
        return choleskys(matrices[i, None], np.broadcast_to(added, (count, side))[i], jitters[1:])[
            0
        ]

    return [again(i) if failed else factor for i, (factor, failed) in enumerate(found)]


def solve_factored(factor: Array, rhs: Array) -> Array:
    return dtrsv(factor, dtrsv(factor, rhs, 1, 0, 1), 1, 0, 1, 1)  # lower, then its transpose


def solve_factored_for_each(factor: Array, rows: Array) -> Array:
    return dpotrs(factor, rows.T, lower=1)[0].T


@dataclass(frozen=True)
class NewtonSystem:
    """Factored matrices, each for some `places` in the flattened parameters.

    `stiffness` is the penalty's second derivative, of the shape of the parameters.
    """

    places: list[Array | slice] | None  # None if they take all the parameters in turn
    factors: list[Array]
    stiffness: Array

    @classmethod
    def of(
        cls,
        hessians: Array,
        stiffness: Array,
        columns: Array | None = None,
        free: Array | None = None,
    ) -> NewtonSystem:
        """From the loss's Hessians in these `columns`, for the weights that are `free` to move."""
        if columns is None and free is None:
            return cls(None, choleskys(hessians, stiffness.reshape(len(hessians), -1)), stiffness)
        flat, places, factors = stiffness.ravel(), [], []
        for hessian, place in zip(hessians, places_of(len(hessians), stiffness.shape, columns)):
            if free is not None:
                kept = np.flatnonzero(free.ravel()[place])
                hessian, place = hessian[kept][:, kept], np.arange(flat.size)[place][kept]
            if len(hessian):
                places.append(place)
                factors.append(cholesky(hessian, flat[place]))
        return cls(places, factors, stiffness)

    def solve(self, rhs: Array, elsewhere: Array | None = None) -> Array:
        """The step. Weights outside the system take that of `elsewhere`, or none."""
        if self.places is None:
            steps = map(solve_factored, self.factors, rhs.reshape(len(self.factors), -1))
            return np.array(list(steps)).reshape(rhs.shape)
        step, flat = np.zeros(rhs.size) if elsewhere is None else elsewhere.flatten(), rhs.ravel()
        for place, factor in zip(self.places, self.factors):
            step[place] = solve_factored(factor, flat[place])
        return step.reshape(rhs.shape)


def places_of(count: int, shape: tuple[int, ...], columns: Array | None) -> list[Array | slice]:
    """Where each of `count` Hessians in these columns lies in parameters of this shape."""
    k, width = shape
    if columns is None:
        side = k * width // count
        return [slice(i * side, (i + 1) * side) for i in range(count)]
    return list((np.arange(k)[:, None] * width + columns).reshape(count, -1))
