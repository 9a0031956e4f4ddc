"""A loss's constants, as outputs whose weights stay at zero: they start there, and get no step.

Their entries of the gradient are zero, and their rows and columns of a Hessian are the identity's.
"""

from __future__ import annotations

import numpy as np

from .._calculus.base import Calculus
from .._typing import Array


def held_parameters(calculus: Calculus, n_outputs: int, width: int) -> Array:
    """Which parameters are held, of columns whose last is the intercept's."""
    held, first = np.zeros((n_outputs, width), bool), n_outputs - calculus.n_constants
    held[first:, :-1], held[:first, -1] = True, not calculus.scores_have_intercept
    return held


def without_held(calculus: Calculus, hessians: Array, n_outputs: int) -> Array:
    """These Hessians, (count, side, side), changed in place."""
    count, side = hessians.shape[:2]
    held = held_parameters(calculus, n_outputs, count * side // n_outputs)
    block, at = np.nonzero(held.reshape(count, side))
    hessians[block, at] = hessians[block, :, at] = 0
    hessians[block, at, at] = 1
    return hessians


def needs_intercept(calculus: Calculus) -> str | None:
    """The refusal of a solver whose kernel moves every output's intercept."""
    if calculus.scores_have_intercept:
        return None
    return "it needs fit_intercept=True for a loss with constants"


def require_shared_bounds(calculus: Calculus, n_outputs: int, lower: Array, upper: Array) -> None:
    """Refuse bounds that cannot be the same for every one of these coupled outputs."""
    if calculus.n_constants and ((lower > 0) | (upper < 0)).any():
        raise ValueError(
            f"Loss {calculus.loss!r} has constants, so lower_bounds and upper_bounds must allow a "
            "weight of 0. To fix a column's weight, put its part of the score in the offset."
        )
    only_signs = np.isin(np.abs([lower, upper]), [0, np.inf]).all()
    if n_outputs - calculus.n_constants > 1 and not only_signs:
        raise ValueError(
            f"The scores of loss {calculus.loss!r} have different units, so lower_bounds and "
            "upper_bounds can hold only the signs of their weights: each must be 0 or infinite."
        )
