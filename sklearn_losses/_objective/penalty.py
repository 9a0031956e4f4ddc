"""The penalty on the parameters."""

from __future__ import annotations

import numpy as np

from .._typing import Array


class Penalty:
    """sum(l2 / 2 * x^2 + l1 * |x|), for parameters x of shape (blocks, size).

    For L-BFGS the kink of |x| is smoothed as a loss's is, with multipliers of its own.
    """

    def __init__(self, l2: Array, l1: Array | None = None) -> None:
        self.l2, self.l1 = l2, l1
        self.multipliers: Array | float = 0.0  # each parameter's slope, from -1 to 1

    def repeated(self, times: int) -> Penalty:
        """The penalty of one block that holds the parameters of several."""
        return Penalty(
            np.tile(self.l2, times), None if self.l1 is None else np.tile(self.l1, times)
        )

    def value(self, x: Array) -> float:
        # Not by BLAS, whose idle threads would spin on the cores that a row solver needs.
        smooth = np.einsum("ij,ij,j", x, x, self.l2) / 2
        return float(smooth if self.l1 is None else smooth + (self.l1 * np.abs(x)).sum())

    def _signs(self, x: Array, smoothing: float) -> Array:
        return np.maximum(np.minimum(x / smoothing + self.multipliers, 1), -1)

    def smoothed(self, x: Array, smoothing: float) -> tuple[Array, Array]:
        """Each block's value, which is never above the true one, and the gradient."""
        gradient = self.l2 * x
        values = np.vecdot(gradient, x) / 2
        if self.l1 is not None:
            signs = self._signs(x, smoothing)
            values += (signs * x - smoothing / 2 * (signs - self.multipliers) ** 2) @ self.l1
            gradient += self.l1 * signs
        return values, gradient

    def curvature(self, x: Array, smoothing: float, caution: Array) -> Array:
        if self.l1 is None:
            return self.l2
        outside = np.maximum(np.abs(x + smoothing * self.multipliers) - smoothing, 0)
        return self.l2 + self.l1 * np.where(
            outside, 2 * caution / (outside + smoothing), 1 / smoothing
        )

    def shift(self, x: Array, smoothing: float) -> float:
        """What moving the multipliers to the present slopes gains."""
        if self.l1 is None:
            return 0.0
        return (
            smoothing
            / 2
            * float(((self._signs(x, smoothing) - self.multipliers) ** 2 @ self.l1).sum())
        )

    def tighten(self, x: Array, smoothing: float) -> None:
        if self.l1 is not None:
            self.multipliers = self._signs(x, smoothing)

    def with_zeros(self, x: Array, smoothing: float) -> Array:
        """x with exact zeros where it lies in the smoothed kink."""
        if self.l1 is None:
            return x
        return np.where((np.abs(self._signs(x, smoothing)) < 1) & (self.l1 > 0), 0.0, x)
