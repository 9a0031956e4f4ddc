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
    for jitter in JITTERS:
        work = matrix.copy()
        diagonal = work.ravel()[:: len(work) + 1]
        diagonal += added + TINY
        diagonal *= 1 + jitter
        with threads_to_factor(len(work)):
            factor, failed = dpotrf(work.T, 1, 0, 1)  # lower, not cleaned, in place
        if not failed:
            return factor
    return np.eye(len(matrix))  # it holds NaN or infinity, which the objective will show


def solve_factored(factor: Array, rhs: Array) -> Array:
    return dtrsv(factor, dtrsv(factor, rhs, 1, 0, 1), 1, 0, 1, 1)  # lower, then its transpose


def solve_factored_for_each(factor: Array, rows: Array) -> Array:
    return dpotrs(factor, rows.T, lower=1)[0].T


@dataclass(frozen=True)
class NewtonSystem:
    """Factored matrices, each for some `places` in the flattened parameters.

    `stiffness` is the penalty's second derivative, of the shape of the parameters.
    """

    places: list[Array | slice]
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
        if len(self.factors) == 1 and isinstance(self.places[0], slice):  # it has every weight
            return solve_factored(self.factors[0], rhs.ravel()).reshape(rhs.shape)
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
