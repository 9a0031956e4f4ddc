"""Parameters that name columns of X: penalty factors, bounds and the offset's column."""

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
        index = _index(names)
        found = [(_places(key, parameter, n_columns, index), value) for key, value in given.items()]
        found.sort(key=lambda pair: -len(pair[0]))  # a key for fewer columns overrides one for more
        by_place = {j: value for own, value in found for j in own}
        places, entries = list(by_place), list(by_place.values())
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


def read_position(key: Any, parameter: str, n_columns: int, names: Array | None) -> int:
    """Of the one column that has this name or position, which may count from the end."""
    if isinstance(key, Integral) and -n_columns <= int(key) < 0:
        key = n_columns + int(key)
    first, *others = _places(key, parameter, n_columns, _index(names), levels=False)
    if others and names is not None:
        raise ValueError(
            f"{parameter}={key!r} could be any of {names[[first, *others]].tolist()}. Name one."
        )
    return first


def _index(names: Array | None) -> dict[str, int]:
    return {} if names is None else {name: j for j, name in enumerate(names.tolist())}


def _places(
    key: Any, parameter: str, n_columns: int, index: dict[str, int], levels: bool = True
) -> list[int]:
    """The column of that name or position. Failing that, those that an encoder has made of it:
    `ColumnTransformer` calls them step__key, and `OneHotEncoder` calls the `levels` key_level."""
    if key in index:
        return [index[key]]
    if isinstance(key, Integral) and 0 <= int(key) < n_columns:
        return [int(key)]
    if isinstance(key, str) and key:
        found = [j for name, j in index.items() if name.endswith(f"__{key}")]
        if levels and not found:
            found = [j for name, j in index.items() if f"__{key}_" in f"__{name}"]
        if found:
            return found
    known = f"Its columns are {list(index)[:20]}{' and more' * (len(index) > 20)}."
    if not index:
        known = (
            f"X has no column names: use positions from 0 to {n_columns - 1}, or pass a DataFrame "
            "(in a pipeline, with set_output(transform='pandas'))."
        )
    raise ValueError(f"{parameter} names the column {key!r}, which X does not have. {known}")
