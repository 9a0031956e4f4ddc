"""Calls of a loss's formulas that name the loss if anything is wrong with it."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from .._typing import Array
from ..losses import Loss
from .shape import Shape


def guarded(
    loss: Loss,
    name: str,
    shape: tuple[int, ...],
    function: Callable[..., Array],
    *args: object,
    allow_nan: bool = False,
) -> Array:
    """Call the formula `name`, which must return numbers in an array of this shape."""
    try:
        result = function(*args)
    except Exception as error:
        # The shapes of the trial arrays would mean nothing to the user.
        cause = re.sub(rf"\({shape[0]},[\d, ]*\)", "(its argument's)", str(error))
        raise ValueError(
            f"The {name} of loss {loss!r} raised {type(error).__name__}: {cause}. It must accept "
            "NumPy arrays with any number of rows, in any order. To weigh rows, use sample_weight."
        ) from error
    if not isinstance(result, np.ndarray) or result.shape != shape:
        raise ValueError(
            f"The {name} of loss {loss!r} returned the wrong shape: {described(result, shape)}. "
            f"It must return an array with one number for each {'score' if shape[1:] else 'row'}. "
            "The estimator takes the mean over the rows itself."
        )
    if not allow_nan and np.isnan(result).any():
        raise ValueError(f"The {name} of loss {loss!r} returned NaN for finite scores.")
    return result


def described(result: object, expected: tuple[int, ...]) -> str:
    """How a result differs from an array of the `expected` shape, which the user never sees."""
    if np.isscalar(result) or getattr(result, "shape", None) == ():
        return "a single number for all the rows, as from a sum or a mean"
    if not isinstance(result, np.ndarray):
        return f"a {type(result).__name__}, not a NumPy array"
    if result.size < np.prod(expected):
        return "too few numbers, as from a sum or a mean along an axis, or a selection of rows"
    if result.size > np.prod(expected):
        return "several numbers in the place of each one"
    return "the right count of numbers, but flattened, transposed or with an extra axis"


def require_separate_rows(loss: Loss, among_others: Array, apart: Array) -> None:
    """Refuse a loss whose values for some rows change when they are reordered and the other rows
    are left out. Every solver and the proof take the objective to be a sum over the rows."""
    if (among_others == apart).all():
        return
    sizes = np.abs(among_others[np.isfinite(among_others)])
    if not np.allclose(apart, among_others, 0, 1e-9 * sizes.max(initial=0), equal_nan=True):
        raise ValueError(
            f"loss {loss!r} cannot be fitted: a row's loss may depend on that row alone, but its "
            "value changes with the other rows that it is given, or from call to call. Compute any "
            "statistic, such as a mean or a class's share, beforehand and use it as a constant."
        )


def require_match(
    loss: Loss, name: str, supplied: Array, expected: Array, within: float = 1e-2
) -> None:
    """Refuse a supplied formula that contradicts the numerical one."""
    wrong = np.abs(supplied - expected) > within * (np.abs(expected) + 1e-2)
    if wrong.sum() > 1:  # one probe may sit on a kink
        raise ValueError(
            f"The {name} of loss {loss!r} does not match its value: it gives "
            f"{supplied[wrong][0]:.6g} where the value implies {expected[wrong][0]:.6g}. "
            f"Correct the {name}, or remove it."
        )


def require_minimum(loss: Loss, shape: Shape) -> None:
    """Refuse a loss that has no best score."""
    if shape.flat:
        raise ValueError(
            f"loss {loss!r} cannot be fitted: it is flat, so no slope leads to a better model. Use "
            "a loss that falls as predictions improve."
        )
    if shape.unbounded:
        raise ValueError(f"loss {loss!r} cannot be fitted: it falls without limit.")


def require_no_overflow(loss: Loss, arguments: Array, values: Array) -> None:
    """Refuse a loss that is infinite at arguments as ordinary as these."""
    if np.isinf(values).any():
        raise ValueError(
            f"loss {loss!r} overflows: it is infinite at {arguments[np.isinf(values)][0]:.3g}, "
            "which is an ordinary size for these data. Write it with functions that do not "
            "overflow, such as np.logaddexp, or rescale y."
        )
