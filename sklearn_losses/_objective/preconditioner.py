"""An approximate inverse Hessian for a linear model, as good as the work so far can pay for.

There are three kinds: a diagonal, a matrix for each output and, where the loss couples the
outputs, one matrix for all. A better kind is taken, or the present one renewed, once the
iterations since have cost as much as that would. So an easy problem never pays for a Hessian, and
a hard one loses at most a factor of two by waiting. Costs are estimates from sizes, in
microseconds, never clock readings: the same input always takes the same path.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from .._data.moments import Moments
from .._models.linear import LinearModel
from .._typing import Array
from .shards import LinearShard

DIAGONAL, BLOCKS, JOINT = range(3)
MAX_ENTRIES = 2**25  # of the Hessian: 270 MB
MAX_SIDE = 3072
FEW_ROWS = 1024  # up to here, all rows are used and their number does not change the costs


def affordable(count: int, side: int) -> bool:
    """Whether `count` square matrices of this side are ever computed."""
    return side <= MAX_SIDE and count * side**2 <= MAX_ENTRIES


def _inverse_root(matrices: Array, root: Array) -> Array:
    """inv(cholesky(matrices)), mostly by matrix products, which NumPy does many times faster.

    It is written to the lower triangle of `root`, which starts at zero.
    """
    size = matrices.shape[-1]
    if size <= 48:
        root[:] = np.linalg.inv(np.linalg.cholesky(matrices))
        return root
    half = size // 2
    top = _inverse_root(matrices[:, :half, :half], root[:, :half, :half])
    side = matrices[:, half:, :half] @ top.mT
    rest = side @ side.mT
    np.subtract(matrices[:, half:, half:], rest, out=rest)
    bottom = _inverse_root(rest, root[:, half:, half:])
    np.matmul(bottom, side @ -top, out=root[:, half:, :half])
    return root


class Preconditioner:
    def __init__(
        self,
        shard: LinearShard,
        model: LinearModel,
        moments: Moments,
        n: int,
        density: float,
        coupled: bool,
    ) -> None:
        self.shard, self.model = shard, model
        scaler = model.scaler
        self.variance = np.concatenate([moments.variance * scaler.factor**2, [model.constant**2]])
        self.offset = np.concatenate([(moments.mean - scaler.centre) * scaler.factor, [0.0]])

        (k, width), n = model.shape, max(shard.distinct_rows() if n > FEW_ROWS else 0, FEW_ROWS)
        self.iteration = (
            100 + n * (density * width * (5e-4 + 5e-5 * k) + 0.012 * k) + 0.02 * k * width
        )
        self.costs, self.sizes = [n * k * 0.002], [0]
        for count, side in [(k, width), (1, k * width)][: 1 + coupled]:
            if affordable(count, side):
                per_row = count * side * (1.5e-5 * side + 0.003)
                size = int(np.clip(self.iteration / 2 / per_row, 5 * side, 60 * side))
                self.sizes.append(max(size, FEW_ROWS))
                inverse = count * side**2 * (2e-5 * side + 0.015)
                self.costs.append(min(self.sizes[-1], n) * per_row + inverse + n * k * 0.004)
        self.kind = DIAGONAL
        self.spent, self.idle = 4 * self.iteration, np.inf  # in all; since the last renewal

    @property
    def best(self) -> int:
        return len(self.costs) - 1

    @property
    def young(self) -> bool:
        """Whether the best kind is in use, and has served for a small part of what it cost."""
        return self.kind == self.best and 0 < self.idle < self.costs[-1] / 4 - self.iteration

    def count_iteration(self) -> None:
        self.spent += self.iteration
        self.idle += self.iteration

    def sample_more(self) -> None:
        self.sizes[self.kind] = min(2 * self.sizes[self.kind], 2**20)

    def due(self) -> int | None:
        """The kind to compute now, if any."""
        kind = max([self.kind, *(i for i, cost in enumerate(self.costs) if cost <= self.spent)])
        paid = self.idle > 0 and self.idle + self.iteration >= self.costs[kind]
        return kind if kind > self.kind or paid else None

    def renew(self, kind: int, diagonal: Array, caution: Array) -> None:
        """Compute the kind asked for, with `diagonal` (outputs, width) added to the Hessian."""
        self.kind, self.idle = kind, 0.0
        if kind == DIAGONAL:
            # curvature * (diag(variance) + offset offset'), by the Sherman-Morrison formula.
            curvature = self.shard.mean_curvature(caution)[:, None]
            spread = self.variance + 1e-10 * self.offset**2
            self.scale = 1 / (curvature * spread + diagonal)
            if self.offset.any():
                self.pull = self.scale * self.offset
                self.give = curvature / (1 + curvature * (self.pull @ self.offset)[:, None])
            return
        hessian = self.shard.hessian(kind == JOINT, self.sizes[kind], caution)
        count, side = hessian.shape[:2]
        diagonals = hessian.reshape(count, -1)[:, :: side + 1]
        diagonals += diagonal.reshape(count, side)
        for jitter in 1e-13, 1e-10, 1e-7, 1e-4, 1e-1, side:  # against rounding, as little as works
            diagonals *= 1 + jitter
            with suppress(np.linalg.LinAlgError):
                self.root = _inverse_root(hessian, np.zeros(hessian.shape))
                return
        self.renew(DIAGONAL, diagonal, caution)

    def solve(self, gradient: Array) -> Array:
        if self.kind != DIAGONAL:
            halfway = self.root @ gradient.reshape(len(self.root), -1, 1)
            return (halfway.mT @ self.root).reshape(gradient.shape)
        rows = gradient.reshape(self.model.shape)
        solved = self.scale * rows
        if self.offset.any():
            solved -= self.pull * (self.give * np.vecdot(self.pull, rows)[:, None])
        return solved.reshape(gradient.shape)
