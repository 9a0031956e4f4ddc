"""The values that each constructor parameter may take."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._task.layers import ACTIVATIONS

Rule = tuple[Callable[[Any], bool | np.bool_], str]
# Built once: making these unions at each check would show in a call to `partial_fit`.
_INTEGERS, _FLOATS, _BOOLEANS = (int, np.integer), (float, np.floating), (bool, np.bool_)


def _integer(value: Any) -> bool:
    return isinstance(value, _INTEGERS) and not isinstance(value, bool)


def _number(value: Any) -> bool:
    return (isinstance(value, _FLOATS) and math.isfinite(value)) or _integer(value)


def _auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def unless_auto(value: Any) -> Any:
    """None for "auto", which is how inner layers ask for a default."""
    return None if _auto(value) else value


def or_auto(rule: Rule) -> Rule:
    return lambda v: _auto(v) or rule[0](v), f"'auto' or {rule[1]}"


def one_of(options: Iterable[str]) -> Rule:
    options = tuple(options)
    return lambda v: isinstance(v, str) and v in options, "one of " + ", ".join(map(repr, options))


def layer_sizes(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list | np.ndarray | range) else (value,)


_FLAG: Rule = (lambda v: isinstance(v, _BOOLEANS), "True or False")
_COUNT_OR_NONE: Rule = (lambda v: v is None or (_integer(v) and v > 0), "None or an integer >= 1")
RULES: dict[str, Rule] = {
    "activation": one_of(ACTIVATIONS),
    "alpha": (lambda v: _auto(v) or (_number(v) and v >= 0), "'auto' or a number >= 0"),
    "batch_size": (lambda v: _auto(v) or (_integer(v) and v > 0), "'auto' or an integer >= 1"),
    "class_weight": (
        lambda v: v is None or isinstance(v, dict) or (isinstance(v, str) and v == "balanced"),
        "None, 'balanced' or a dict from label to weight",
    ),
    "dropout": (lambda v: _number(v) and 0 <= v < 1, "a number from 0 to below 1"),
    "early_stopping": _FLAG,
    "feature_curves": or_auto(_FLAG),
    "fit_intercept": _FLAG,
    "hidden_layer_sizes": (
        lambda v: all(_integer(size) and size > 0 for size in layer_sizes(v)),
        "a tuple of integers >= 1",
    ),
    "l1_ratio": (lambda v: _number(v) and 0 <= v <= 1, "a number from 0 to 1"),
    "learning_rate_init": (lambda v: _auto(v) or (_number(v) and v > 0), "'auto' or a number > 0"),
    "max_iter": _COUNT_OR_NONE,
    "n_components": _COUNT_OR_NONE,
    "n_iter_no_change": (lambda v: _integer(v) and v > 0, "an integer >= 1"),
    "normalize": _FLAG,
    "offset_column": (
        lambda v: v is None or isinstance(v, str) or _integer(v),
        "None, or the name or position of a column of X",
    ),
    "random_state": (
        lambda v: v is None or (_integer(v) and v >= 0) or isinstance(v, np.random.RandomState),
        "None, an integer >= 0 or a numpy RandomState",
    ),
    "tol": (lambda v: v is None or (_number(v) and v >= 0), "None or a number >= 0"),
    "validation_fraction": (lambda v: _number(v) and 0 < v < 1, "a number between 0 and 1"),
    "verbose": (lambda v: isinstance(v, (_INTEGERS, _BOOLEANS)) and v >= 0, "0 or 1"),
    "warm_start": _FLAG,
}


def check(estimator: Any, rules: dict[str, Rule]) -> None:
    for name, value in vars(estimator).items():
        if (rule := rules.get(name)) and not rule[0](value):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule[1]}; "
                f"got {value!r}."
            )


def seed_of(random_state: Any) -> int:
    """An integer is used as it is: making a RandomState of it would take as long as a small fit."""
    if _integer(random_state):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))
