"""The base classes, which turn a formula into a loss."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import re
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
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

    Subclass `PointwiseLoss`, its special cases `MarginLoss` and `ResidualLoss`, `MulticlassLoss` or
    `RankingLoss`, not this class.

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


def as_columns(values: ArrayLike) -> Array:
    """Floats of shape (n, k), float32 if they were."""
    array = np.asarray(values)
    array = array if array.dtype == np.float32 else array.astype(float, copy=False)
    return array.reshape(len(array), -1) if array.ndim else array.reshape(1, 1)


def indicators(y: ArrayLike, scores: Array) -> Array:
    """Class indices as a one-hot matrix shaped like `scores`. A matrix stays as it is."""
    y = np.asarray(y)
    if y.ndim == 2 and y.shape == scores.shape:
        return y
    n_classes = max(scores.shape[1], 2)
    if y.shape != scores.shape[:1] or not np.isin(y, np.arange(n_classes)).all():
        raise ValueError(
            f"y must hold a class index from 0 to {n_classes - 1} for each of the {len(scores)} "
            f"rows of scores; got shape {y.shape} with values such as {np.unique(y)[:5]}."
        )
    return y[:, None] == np.arange(n_classes)[-scores.shape[1] :]


class PointwiseLoss(Loss):
    """A loss of one target and its score, f(x).

    Define `value(y, score, **parameters)` with NumPy, element by element. A classifier passes y as
    0 or 1, and predicts 1 where the score is positive. Optional, for speed, with the same
    arguments: `derivative` and `curvature`, the first two derivatives in the score; and
    `value_and_derivative`, which returns both where they share work.

    Attributes
    ----------
    link : {"identity", "log", "logit"}
        What the score is of a regressor's prediction: `predict` applies the inverse.
    y_range : str
        The interval that a regressor's y must lie in, such as "[0, 1]" or "(0, inf)".

    Examples
    --------
    >>> import numpy as np
    >>> class PercentageError(PointwiseLoss):
    ...     y_range = "(0, inf)"
    ...
    ...     @staticmethod
    ...     def value(y, score):
    ...         return np.abs(y - score) / y
    >>> PercentageError()([10, 100], [11.0, 101.0])
    array([0.1 , 0.01])
    """

    value_and_derivative: Any = None
    link: ClassVar[str] = "identity"
    y_range: ClassVar[str] = "(-inf, inf)"

    def accepts(self, y: Array) -> Array:
        """Whether each target lies in `y_range`.

        Parameters
        ----------
        y : ndarray
            Real targets.

        Returns
        -------
        accepted : ndarray of bool
            Of the same shape.
        """
        low, high = _closed_ends(self.y_range)
        return (low <= y) & (y <= high)

    def __call__(self, y: ArrayLike, scores: ArrayLike) -> Array:
        """Each row's loss, summed over outputs, for real targets `y`.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        scores : array-like of shape (n_samples,) or (n_samples, n_outputs)
            A model's outputs before its link, as `raw_predict` gives them.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            One for each row, in float32 if the scores are.
        """
        y, scores = as_columns(y), as_columns(scores)
        if self.levels is not None and y.shape[1] == 1:
            y = y.repeat(len(self.levels), axis=1)
        if y.shape != scores.shape:
            raise ValueError(f"y has shape {y.shape}, but scores have shape {scores.shape}.")
        value = self.resolved().formula("value")
        return value(*self._arguments(y, scores)).sum(axis=1).astype(scores.dtype, copy=False)

    @staticmethod
    def _arguments(y: Array, scores: Array) -> tuple[Array, ...]:
        """What the formulas take."""
        return y.astype(float, copy=False), scores.astype(float, copy=False)


def _closed_ends(interval: str) -> tuple[float, float]:
    """The least and the greatest float in an interval such as "(0, 1]"."""
    number = r"\s*([-+]?(?:inf|\d*\.?\d+(?:e[-+]?\d+)?))\s*"
    if not (found := re.fullmatch(rf"([(\[]){number},{number}([)\]])", str(interval))):
        raise ValueError(f"y_range must be a string such as '[0, inf)'; got {interval!r}.")
    low, high = float(found[2]), float(found[3])
    return (
        math.nextafter(low, high) if found[1] == "(" else low,
        math.nextafter(high, low) if found[4] == ")" else high,
    )


class MarginLoss(PointwiseLoss):
    """A pointwise loss that depends only on the margin, m = y * f(x) for y = -1 or +1.

    Define `value(margin, **parameters)` with NumPy, element by element. Optional, for speed:
    `derivative` and `curvature` (the first two derivatives, with the same arguments), and for a
    loss with a kink `prox(margin, step, **parameters)`, the p that minimises
    `value(p) + (p - margin)**2 / (2 * step)`. Beside a `derivative`, `conjugate(slope, ...)`,
    the most that `slope * m - value(m)` can be, speeds up the proof of the optimum.
    `breakpoints(**parameters)`, the rising margins at which the formula changes, saves each fit
    the search for them.

    Attributes
    ----------
    multiclass : type or None
        The `MulticlassLoss` that generalises this loss to three or more classes. Without one,
        each class is trained against the rest.

    Examples
    --------
    >>> import numpy as np
    >>> class SoftHinge(MarginLoss):
    ...     def __init__(self, sharpness=3.0):
    ...         self.sharpness = sharpness
    ...
    ...     @staticmethod
    ...     def value(margin, sharpness):
    ...         return np.logaddexp(0, sharpness * (1 - margin)) / sharpness
    >>> SoftHinge()([1, 0], [1.0, 1.0]).round(3)
    array([0.231, 2.001])
    """

    multiclass: ClassVar[type[MulticlassLoss] | None] = None

    def for_classes(self, n_classes: int) -> Loss:
        return self.multiclass() if self.multiclass and n_classes > 2 else self

    def __call__(self, y: ArrayLike, scores: ArrayLike) -> Array:
        """Each row's loss, summed over outputs, for class indices or a 0/1 matrix `y`.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            Positions in `classes_`, or whether each row has each label.
        scores : array-like of shape (n_samples,) or (n_samples, n_outputs)
            A model's outputs, as `raw_predict` gives them.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            One for each row, in float32 if the scores are.
        """
        scores = as_columns(scores)
        if np.ndim(y) == 1 and (loss := self.for_classes(scores.shape[1])) is not self:
            return loss(y, scores)
        margin = np.where(indicators(y, scores) > 0, scores, -scores)
        return self.resolved().formula("value")(margin).sum(axis=1)


class ResidualLoss(PointwiseLoss):
    """A pointwise loss that depends only on the residual, r = y - f(x).

    It is written as a `MarginLoss` is, with `residual` in the place of `margin`. A classifier
    applies it to targets of -1 and +1.
    """

    @staticmethod
    def _arguments(y: Array, scores: Array) -> tuple[Array, ...]:
        return (y.astype(scores.dtype) - scores,)


class MulticlassLoss(Loss):
    """A loss of all the class scores of a row.

    Define `value(y, scores, **parameters)`, which maps class indices of shape (n,) and scores of
    shape (n, k) to losses of shape (n,). Optional, for speed, with the same arguments and the
    shape of `scores`: `derivative`; `curvature`, the diagonal of each row's Hessian; `coupling`,
    a vector v such that the other entries are `-v[j] * v[k]`; and `value_and_derivative`, which
    returns both where they share work. A loss with a kink needs `prox(y, scores, step)` to be
    trained to its exact optimum, and is trained faster if it is a maximum over classes and gives
    the terms of that maximum as `pieces`.

    Attributes
    ----------
    soft_labels : bool
        If true, `y` is a distribution over the classes, of shape (n, k), instead of indices.
    log_likelihood : bool
        If true, the derivative is `softmax(scores)` minus a distribution that depends on `y` only.

    Examples
    --------
    >>> import numpy as np
    >>> class Brier(MulticlassLoss):
    ...     soft_labels = True
    ...
    ...     @staticmethod
    ...     def value(y, scores):
    ...         odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    ...         return ((odds / odds.sum(axis=1, keepdims=True) - y) ** 2).sum(axis=1)
    >>> Brier()([0], [[0.0, 0.0]])
    array([0.5])
    """

    coupling: Any = None
    pieces: Any = None
    value_and_derivative: Any = None
    soft_labels: ClassVar[bool] = False

    def __call__(self, y: ArrayLike, scores: ArrayLike) -> Array:
        """Each row's loss, for class indices or, with `soft_labels`, distributions `y`.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Positions in `classes_`, or a distribution in each row.
        scores : array-like of shape (n_samples, n_classes)
            A model's outputs, as `raw_predict` gives them.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            One for each row, in float32 if the scores are.
        """
        scores = as_columns(np.atleast_2d(scores))
        if scores.shape[1] < 2:
            raise ValueError(f"{self!r} needs a score for each class; got shape {scores.shape}.")
        if np.ndim(y) == 2 and not self.soft_labels:
            raise ValueError(f"{self!r} takes class indices, not a matrix y.")
        target = indicators(np.atleast_1d(y), scores)
        target = target.astype(scores.dtype) if self.soft_labels else target.argmax(axis=1)
        return self.resolved().formula("value")(target, scores)


class _Function:
    """Make a bare function the value of a loss."""

    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function

    @staticmethod
    def value(argument: Array, function: Callable[[Array], Array]) -> Array:
        return function(argument)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", None) or repr(self.function)


class MarginFunction(_Function, MarginLoss):
    """What a classifier's `loss_` is when `loss` is a bare function of the margin.

    Parameters
    ----------
    function : callable
        A NumPy function of the margin, element by element.
    """


class ResidualFunction(_Function, ResidualLoss):
    """What a regressor's `loss_` is when `loss` is a bare function of the residual.

    Parameters
    ----------
    function : callable
        A NumPy function of the residual, element by element.
    """


class PointwiseFunction(_Function, PointwiseLoss):
    """What `loss_` is when `loss` is a bare function of y and the score.

    Parameters
    ----------
    function : callable
        A NumPy function of y and the score, element by element.
    """

    @staticmethod
    def value(y: Array, score: Array, function: Callable[..., Array]) -> Array:  # type: ignore[override]
        return function(y, score)


def takes_y_and_score(function: Callable[..., Any]) -> bool:
    """Whether a bare function needs two arguments, and not a margin or residual alone."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # compiled functions may have no signature
        return getattr(function, "nin", 1) == 2
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(p.kind in kinds and p.default is p.empty for p in parameters) == 2


def is_general(loss: Loss) -> TypeGuard[PointwiseLoss]:
    """Whether the loss is pointwise, and its formulas take y and the score apart."""
    return isinstance(loss, PointwiseLoss) and not isinstance(loss, MarginLoss | ResidualLoss)
