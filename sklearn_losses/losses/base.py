"""The kinds of loss with a target, by what their formulas take.

Saved models name these classes by this module, so they must stay importable from it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array
from ._arguments import as_columns, closed_ends, indicators
from ._loss import Loss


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
        low, high = closed_ends(self.y_range)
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


def is_general(loss: Loss) -> TypeGuard[PointwiseLoss]:
    """Whether the loss is pointwise, and its formulas take y and the score apart."""
    return isinstance(loss, PointwiseLoss) and not isinstance(loss, MarginLoss | ResidualLoss)
