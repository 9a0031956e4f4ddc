"""What every loss has: parameters, and formulas that take them by name."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from .._typing import Array

# What describes one `value`, with its default. A subclass with a new value inherits none of it.
_TIED_TO_VALUE = {
    "derivative": None,
    "curvature": None,
    "prox": None,
    "conjugate": None,
    "breakpoints": None,
    "coupling": None,
    "pieces": None,
    "value_and_derivative": None,
    "multiclass": None,
    "log_likelihood": False,
    "untrainable": None,
}


def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    """Those that can be passed by name."""
    if inspect.isfunction(function) and not vars(function):  # a signature takes 20 times as long
        code = function.__code__
        return code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return tuple(p.name for p in inspect.signature(function).parameters.values() if p.kind in kinds)


class Loss(BaseEstimator):
    """What every loss has: parameters, and formulas that take them by name.

    Subclass `PointwiseLoss`, its special cases `MarginLoss` and `ResidualLoss`, `MulticlassLoss`,
    `MultiScoreLoss` or `RankingLoss`, not this class.

    Attributes
    ----------
    log_likelihood : bool
        Whether the scores are log-odds, so that probabilities need no calibration.
    untrainable : str or None
        For a loss that only evaluates: why it cannot be fitted, and what to use.
    ranges : dict
        The closed interval that each numeric parameter must lie in.
    relative_defaults : dict
        For each parameter that may be `None`, the multiple of the target's scale it then takes.
    levels_parameter : str or None
        The name of a parameter that may be a rising list. A regressor then has an output for each.
    """

    value: Any = None
    derivative: Any = None
    curvature: Any = None
    prox: Any = None
    conjugate: Any = None
    breakpoints: Any = None
    log_likelihood: ClassVar[bool] = False
    untrainable: ClassVar[str | None] = None
    ranges: ClassVar[dict[str, tuple[float, float]]] = {}
    relative_defaults: ClassVar[dict[str, float]] = {}
    levels_parameter: ClassVar[str | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "value" in vars(cls):
            for name, default in _TIED_TO_VALUE.items():
                if name not in vars(cls) and hasattr(cls, name):
                    setattr(cls, name, default)

    def resolved(self, scale: Array | float = 1.0) -> Self:
        """Return a checked copy in which parameters left at `None` follow `scale`.

        Parameters
        ----------
        scale : float or ndarray of shape (n_outputs,), default=1.0
            The scale of the targets.

        Returns
        -------
        loss : Loss
            With a value for every parameter.
        """
        if self.value is None:
            raise TypeError(f"{type(self).__name__} must define value().")
        loss = object.__new__(type(self))
        loss.__dict__.update({name: copy.copy(value) for name, value in vars(self).items()})
        for name, multiple in self.relative_defaults.items():
            if getattr(loss, name) is None:
                setattr(loss, name, multiple * scale)
        if self.levels_parameter and (levels := self.levels) is not None:
            setattr(loss, self.levels_parameter, levels)
        for name, (low, high) in self.ranges.items():
            number = getattr(loss, name)
            numbers = number.tolist() if loss._per_output(name) else [number]
            if not all(
                isinstance(n, Real) and low <= float(n) <= high and n < np.inf for n in numbers
            ):
                raise ValueError(
                    f"{name} of {type(self).__name__} must be a number from {low:g} to {high:g}; "
                    f"got {number!r}."
                )
        return loss

    def _per_output(self, name: str) -> bool:
        value = getattr(self, name)
        may_vary = name in self.relative_defaults or name == self.levels_parameter
        return may_vary and isinstance(value, np.ndarray) and value.ndim == 1

    @property
    def levels(self) -> Array | None:
        """The entries of `levels_parameter`, or None unless it is a list."""
        if not (self.levels_parameter and np.ndim(given := getattr(self, self.levels_parameter))):
            return None
        levels = np.array(given)
        numbers = levels.ndim == 1 and len(levels) and levels.dtype.kind in "iuf"
        if not (numbers and (np.diff(levels) > 0).all()):
            raise ValueError(
                f"{self.levels_parameter} of {type(self).__name__} must be a number, or a list of "
                f"numbers in rising order; got {given!r}."
            )
        return levels.astype(float)

    def for_output(self, index: int) -> Self:
        """Return the loss of one output, where a parameter has an entry for each.

        Parameters
        ----------
        index : int
            The output's position.

        Returns
        -------
        loss : Loss
            A copy, with a number for each such parameter.
        """
        loss = object.__new__(type(self))
        own = {
            name: float(getattr(self, name)[index]) for name in vars(self) if self._per_output(name)
        }
        loss.__dict__.update(vars(self) | own)
        return loss

    def formula(self, name: str) -> Any:
        """Return the formula called `name` with the parameters filled in, or None.

        Parameters
        ----------
        name : str
            Such as "value" or "derivative".

        Returns
        -------
        formula : callable or None
            A function of the remaining arguments.
        """
        function = getattr(self, name, None)
        if function is None or not (parameters := vars(self)):
            return function
        names = _argument_names(getattr(function, "__func__", function))
        return functools.partial(function, **{n: parameters[n] for n in names if n in parameters})

    def for_classes(self, n_classes: int) -> Loss:
        """Return the loss that is minimised when each row has one of `n_classes` labels.

        Parameters
        ----------
        n_classes : int
            The number of classes.

        Returns
        -------
        loss : Loss
            This loss, or its form for many classes.
        """
        return self
