"""Calls of a loss's formulas that name the loss if anything is wrong with it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._typing import Array
from .base import Loss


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
        raise ValueError(
            f"The {name} of loss {loss!r} raised {type(error).__name__}: {error}. It must accept "
            "NumPy arrays."
        ) from error
    if not isinstance(result, np.ndarray) or result.shape != shape:
        raise ValueError(
            f"The {name} of loss {loss!r} returned shape {np.shape(result)} where an array of "
            f"shape {shape} was expected. Return one number per element, not a sum or a mean."
        )
    if not allow_nan and np.isnan(result).any():
        raise ValueError(f"The {name} of loss {loss!r} returned NaN for finite scores.")
    return result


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


def require_minimum(loss: Loss, flat: bool, unbounded: bool) -> None:
    """Refuse a loss that has no best score."""
    if flat:
        raise ValueError(
            f"loss {loss!r} cannot be fitted: it is flat, so no slope leads to a better model. Use "
            "a loss that falls as predictions improve."
        )
    if unbounded:
        raise ValueError(f"loss {loss!r} cannot be fitted: it falls without limit.")


def require_no_overflow(loss: Loss, arguments: Array, values: Array) -> None:
    """Refuse a loss that is infinite at arguments as ordinary as these."""
    if np.isinf(values).any():
        raise ValueError(
            f"loss {loss!r} overflows: it is infinite at {arguments[np.isinf(values)][0]:.3g}, "
            "which is an ordinary size for these data. Write it with functions that do not "
            "overflow, such as np.logaddexp, or rescale y."
        )
