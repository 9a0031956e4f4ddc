"""Parameters that have a value for each column of X: penalty factors and bounds."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._typing import Array


def read_factors(factors: Any, n_columns: int, names: Array | None) -> Array | float:
    if factors is None:
        return 1.0
    found = _per_column(factors, "penalty_factor", 1.0, n_columns, names)
    if (wrong := ~((found >= 0) & (found < np.inf))).any():
        j = wrong.argmax()
        raise ValueError(
            f"The 'penalty_factor' parameter must be finite and >= 0; got {found[j]:g} for "
            f"{_column(j, names)}."
        )
    return found


def read_bounds(
    lower: Any, upper: Any, n_columns: int, names: Array | None
) -> tuple[Array, Array] | None:
    """The least and the greatest weight of each column, or None if no column has either."""
    if lower is None and upper is None:
        return None
    lower = _per_column(lower, "lower_bounds", -np.inf, n_columns, names)
    upper = _per_column(upper, "upper_bounds", np.inf, n_columns, names)
    if (wrong := ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))).any():
        j = wrong.argmax()
        raise ValueError(
            f"No weight of {_column(j, names)} lies between its lower_bounds, {lower[j]:g}, and "
            f"its upper_bounds, {upper[j]:g}. For no bound, use -np.inf and np.inf."
        )
    return (lower, upper) if np.isfinite([lower, upper]).any() else None


def _column(index: Any, names: Array | None) -> str:
    return f"column {index}" if names is None else f"column {names[index]!r}"


def _per_column(
    given: Any, parameter: str, default: float, n_columns: int, names: Array | None
) -> Array:
    """From None, a number, an array, or a dict or Series by column name or position."""
    values = np.full(n_columns, default)
    if given is None:
        return values
    places: Any = slice(None)
    entries = given
    if isinstance(given, Mapping) or hasattr(given, "items"):
        index = {} if names is None else {name: j for j, name in enumerate(names.tolist())}
        places = [_place(key, parameter, n_columns, index) for key, _ in given.items()]
        entries = [value for _, value in given.items()]
    try:
        numbers = np.asarray(entries, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(
            f"The {parameter!r} parameter must be a number, an array with one for each column, or "
            f"a dict from column name to number; got {given!r}."
        ) from None
    if numbers.ndim and numbers.shape != values[places].shape:
        raise ValueError(
            f"{parameter} has shape {numbers.shape}, but X has {n_columns} columns. Give one "
            "number for each, or a dict for some."
        )
    values[places] = numbers
    if (missing := np.isnan(values)).any():
        raise ValueError(
            f"The {parameter!r} parameter must be a number for every column that it covers; got "
            f"nan for {_column(missing.argmax(), names)}, where the default is {default:g}."
        )
    return values


def _place(key: Any, parameter: str, n_columns: int, index: dict[str, int]) -> int:
    if key in index:
        return index[key]
    if isinstance(key, Integral) and 0 <= int(key) < n_columns:
        return int(key)
    known = f"Its columns are {list(index)[:20]}{' and more' * (len(index) > 20)}."
    if not index:
        known = (
            f"X has no column names: use positions from 0 to {n_columns - 1}, or pass a DataFrame "
            "(in a pipeline, with set_output(transform='pandas'))."
        )
    raise ValueError(f"{parameter} names the column {key!r}, which X does not have. {known}")
