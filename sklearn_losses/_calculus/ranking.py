"""A ranking loss as solvers need it: checked, and with its derivative filled in."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._typing import Array
from ..losses.ranking import RankingLoss
from .checks import described, require_match


class RankingCalculus:
    """`exact` asks for the true derivative, where the loss would rather be descended otherwise."""

    def __init__(self, loss: RankingLoss, exact: bool) -> None:
        self.loss = loss
        names = ("value", "derivative", "value_and_derivative", "value_and_descent")
        self._formulas = {name: found for name in names if (found := loss.formula(name))}
        self._check()
        if exact:
            self._formulas.pop("value_and_descent", None)

    def _call(self, name: str, matrix: Array, *masks: Array) -> Any:
        """Call a formula, and name the loss if anything is wrong with it."""
        try:
            result = self._formulas[name](matrix, *masks)
        except Exception as error:
            raise ValueError(
                f"The {name} of loss {self.loss!r} raised {type(error).__name__}: {error}. It must "
                "accept a matrix and its positive and negative masks."
            ) from error
        shapes = {"value": [matrix.shape[:1]], "derivative": [matrix.shape]}
        expected = shapes.get(name, [matrix.shape[:1], matrix.shape])
        parts = result if isinstance(result, tuple) and name not in shapes else (result,)
        if [getattr(part, "shape", ()) for part in parts] != expected:
            wrong = (p for p in zip(parts, expected) if getattr(p[0], "shape", ()) != p[1])
            fault = described(*pair) if (pair := next(wrong, None)) else "not a pair of arrays"
            raise ValueError(
                f"The {name} of loss {self.loss!r} returned the wrong shape: {fault}. Return one "
                "loss for each anchor (row), and one slope for each entry of the matrix."
            )
        if not math.isfinite(parts[0].sum()) and np.isfinite(matrix).all():
            raise ValueError(
                f"The {name} of loss {self.loss!r} returned NaN or infinity for a finite matrix. "
                "Allow for an anchor with no positive or no negative, and for a distance of 0."
            )
        return result

    def _check(self) -> None:
        """Compare the slopes with the change in value when every anchor's row moves at once."""
        steps = np.arange(42.0).reshape(7, 6)
        matrix = 0.5 + 0.45 * np.sin(steps**2 + 0.1)
        masks = steps % 5 < 2, steps % 5 > 2
        masks[0][0] = masks[1][1] = False  # real batches have such anchors too
        nudge = 1e-6 * np.cos(7 * steps)
        above, below = (self._call("value", matrix + side, *masks) for side in (nudge, -nudge))
        # A count of the batch's pairs may scale every anchor's loss: it has no slope.
        moved = self._call("value", matrix + nudge + 1e-4 * (steps >= 18), *masks)
        if np.abs(moved - above)[:3].max() > 1e-10 * np.abs(above).max():
            raise ValueError(
                f"The value of loss {self.loss!r} must give each anchor a loss that depends only "
                "on that anchor's row of the matrix."
            )
        slopes = self._exact(matrix, *masks)[1]
        if not np.isfinite(slopes).all():
            raise ValueError(f"The derivative of loss {self.loss!r} returned NaN or infinity.")
        if self._formulas.keys() & {"derivative", "value_and_derivative"}:
            changes = 1e6 * np.vecdot(slopes, nudge), 5e5 * (above - below)
            size = np.abs(changes[1]).mean() or 1.0
            require_match(self.loss, "derivative", changes[0] / size, changes[1] / size)

    def _exact(self, matrix: Array, *masks: Array) -> tuple[Array, Array]:
        if "value_and_derivative" in self._formulas:
            return self._call("value_and_derivative", matrix, *masks)
        values = self._call("value", matrix, *masks)
        if "derivative" in self._formulas:
            return values, self._call("derivative", matrix, *masks)
        # Anchors are independent, so one nudge serves a whole column.
        moved, slopes = matrix.astype(float), np.empty_like(matrix)
        base = self._call("value", moved, *masks)
        for j, width in enumerate(1e-8 * (1 + np.abs(moved.T))):
            moved[:, j] += width
            slopes[:, j] = (self._call("value", moved, *masks) - base) / width
            moved[:, j] = matrix[:, j]
        return values, slopes

    def value(self, matrix: Array, *masks: Array) -> float:
        """The mean of the anchors' losses."""
        return float(self._call("value", matrix, *masks).mean())

    def value_and_slope(self, matrix: Array, *masks: Array) -> tuple[float, Array]:
        """The mean of the anchors' losses, and the slopes of their sum."""
        if "value_and_descent" in self._formulas:
            values, slopes = self._call("value_and_descent", matrix, *masks)
        else:
            values, slopes = self._exact(matrix, *masks)
        return float(values.sum()) / len(values), slopes.astype(matrix.dtype, copy=False)
