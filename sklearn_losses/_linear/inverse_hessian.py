"""The inverse of the objective's Hessian H in the free weights, and each row's x' inv(H) x."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

from .._calculus.base import Curvature
from .._data.matrix import row_blocks
from .._threads import blas_threads_for
from .._typing import Array
from .design import GRAM_CELLS, Design
from .newton_system import cholesky
from .problem import EPSILON, Problem
from .shard import HessianRequest, LinearShard


class Block(NamedTuple):
    """inv(H) = root' root, in some outputs and columns. A weight that is not free has zeros.

    A product with the root keeps its digits where columns are collinear. One with inv(H) does not.
    """

    outputs: Array
    columns: Array
    root: Array
    rounding: Array  # how far each entry of H's diagonal may be off


class InverseHessian:
    """For rows with this `curvature`, which need not be the loss's own second derivative. A weight
    is free unless its `penalty_curvature` is infinite."""

    def __init__(
        self, problem: Problem, shard: LinearShard, curvature: Curvature, penalty_curvature: Array
    ) -> None:
        free = np.isfinite(penalty_curvature)
        self.design, self.blocks = shard.features.design, []
        for outputs in np.arange(problem.n_outputs).reshape(problem.n_blocks, -1):
            columns = np.append(np.flatnonzero(free[outputs, :-1].any(axis=0)), free.shape[1] - 1)
            request = HessianRequest(problem.calculus.coupled, self._chosen(columns))
            own = curvature if request.joint else Curvature(curvature.diagonal[:, outputs])
            (hessian,) = shard.hessians(request, own)
            place = np.ix_(outputs, columns)
            if problem.calculus.shift_invariant:
                hessian = _with_shifts_held(hessian, free[place])
            root, rounding = free_root(hessian, penalty_curvature[place].ravel())
            self.blocks.append(Block(outputs, columns, root, rounding))

    def _chosen(self, columns: Array) -> Array | None:
        return None if len(columns) == self.design.width else columns

    def times(self, vectors: Array) -> Array:
        """inv(H) times each of `vectors`, of shape (count, outputs, width)."""
        products = np.zeros(vectors.shape)
        for outputs, columns, root, _ in self.blocks:
            part = vectors[:, outputs[:, None], columns]
            solved = part.reshape(len(vectors), -1) @ root.T @ root
            products[:, outputs[:, None], columns] = solved.reshape(part.shape)
        return products

    def quadratic_forms(self) -> tuple[Array, Array]:
        """q = x' inv(H) x, of shape (rows, blocks, k, k) for blocks of k outputs; and the share by
        which rounding may have changed it, of shape (rows, blocks).

        A row's leverage is q times its weight and its curvature.
        """
        forms, shares = zip(*map(self._forms_of, self.blocks))
        return np.stack(forms, axis=1), np.stack(shares, axis=1)

    def _forms_of(self, block: Block) -> tuple[Array, Array]:
        n_rows, k, root = self.design.n_rows, len(block.outputs), block.root
        # A change E in H changes q by v' E v, where v = inv(H) x. That is at most this share of q,
        # and far less for a row that has no part in the directions that H hardly holds.
        most = np.vecdot(root, root * block.rounding).sum()
        forms, shares = np.empty((n_rows, k, k)), np.full(n_rows, most)
        for rows in row_blocks(n_rows, k * len(root), GRAM_CELLS, least=256):
            with blas_threads_for(root.size * len(shares[rows])):
                cells = whitened(self.design, block, rows)
                forms[rows] = cells @ cells.mT
                if most > EPSILON**0.5:
                    changes = (cells.reshape(-1, len(root)) @ root) ** 2 @ block.rounding
                    sizes = np.trace(forms[rows], axis1=1, axis2=2) + 1e-300
                    shares[rows] = changes.reshape(-1, k).sum(axis=1) / sizes
        return forms, shares


def whitened(design: Design, block: Block, rows: slice) -> Array:
    """root x, for each of the rows x and each output: of shape (rows, k, side)."""
    columns, root = block.columns, block.root
    cells = design.cells(rows, None if len(columns) == design.width else columns)
    return (cells.T @ root.T.reshape(len(block.outputs), len(columns), len(root))).swapaxes(0, 1)


def row_hessians(curvature: Curvature, shape: tuple[int, ...]) -> Array:
    """Of shape (rows, blocks, k, k), from the first three of those."""
    diagonal, identity = curvature.diagonal.reshape(*shape, 1), np.eye(shape[2])
    if curvature.coupling is None:
        return diagonal * identity
    coupling = curvature.coupling.reshape(*shape, 1)
    return np.where(identity, diagonal, -coupling * coupling.mT)


def gains(leverages: Array) -> Array:
    """1 / (1 - leverage), for matrices. A leverage of 1 gives huge or infinite entries."""
    identity = np.eye(leverages.shape[-1])
    if len(identity) == 1:
        return 1 / np.maximum(1 - leverages, 0)
    try:
        return np.linalg.inv(identity - leverages + EPSILON * identity)
    except np.linalg.LinAlgError:
        return np.full(leverages.shape, np.inf)


def _with_shifts_held(hessian: Array, free: Array) -> Array:
    """Adding one number to a column's weight for every class changes no loss. No gradient has a
    part that way, so curvature can be added there, which keeps H well conditioned."""
    k = len(free)
    typical = hessian.diagonal().reshape(k, -1).mean(axis=0)
    return hessian + np.tile(np.diag(typical * free.all(axis=0) / k), (k, k))


def free_root(hessian: Array, penalty_curvature: Array) -> tuple[Array, Array]:
    """`inverse_root` in the free weights, and zeros for the others."""
    if (free := np.isfinite(penalty_curvature)).all():
        return inverse_root(hessian, penalty_curvature)
    root, rounding, kept = np.zeros(hessian.shape), np.zeros(len(hessian)), np.ix_(free, free)
    if free.any():
        root[kept], rounding[free] = inverse_root(hessian[kept], penalty_curvature[free])
    return root, rounding


def inverse_root(hessian: Array, penalty_curvature: Array) -> tuple[Array, Array]:
    """For H, the loss's Hessian plus the penalty's diagonal: the inverse of its Cholesky factor,
    and the backward error of that factor on the diagonal (Higham, 2002, section 10.1)."""
    rounding = (len(hessian) + 16) * EPSILON * (hessian.diagonal() + penalty_curvature)
    return np.tril(dtrtri(cholesky(hessian, penalty_curvature + rounding), 1)[0]), 2 * rounding
