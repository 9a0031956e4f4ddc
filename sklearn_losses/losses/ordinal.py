"""A loss for classes that have an order, made of any loss for two classes."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array
from ._arguments import as_columns
from ._loss import Loss
from ._names import NAMES, resolve
from .base import MarginFunction, MarginLoss, PointwiseLoss, ResidualLoss


class Ordinal(Loss):
    """The all-threshold loss for k ordered classes, such as ratings.

    The model has one score f(x) and k - 1 rising thresholds t, and predicts the class between the
    two thresholds that the score lies between. A row of the class in place c pays

        sum(loss(f - t[j]) for j < c) + sum(loss(t[j] - f) for j >= c).

    Parameters
    ----------
    loss : str, Loss or callable, default="logistic"
        A loss for two classes: a name such as "hinge", a loss object, or a function of the margin.

    References
    ----------
    Rennie, J. and Srebro, N. (2005). "Loss functions for preference levels: regression with
    discrete ordered labels."

    Examples
    --------
    >>> scores, thresholds = np.array([[0.5], [0.5], [0.5]]), np.array([-1.0, 1.0])
    >>> Ordinal("hinge")([0, 1, 2], scores - thresholds)
    array([3. , 0.5, 1.5])
    """

    def __init__(self, loss: Any = "logistic") -> None:
        self.loss = loss

    @property
    def two_class_loss(self) -> PointwiseLoss:
        """The checked loss object that is paid at each threshold."""
        families = MarginLoss, ResidualLoss, PointwiseLoss
        found = resolve(self.loss, families, MarginFunction, "Ordinal's thresholds").resolved()
        if found.levels is not None:
            raise ValueError(f"Ordinal takes one {found.levels_parameter}, not a list.")
        assert isinstance(found, PointwiseLoss)
        return found

    @property
    def log_likelihood(self) -> bool:  # type: ignore[override]
        """Whether a score less a threshold is the log-odds of lying above that threshold."""
        return self.two_class_loss.log_likelihood

    def resolved(self, scale: Array | float = 1.0) -> Self:
        return type(self)(self.two_class_loss)

    def __call__(self, y: ArrayLike, scores: ArrayLike) -> Array:
        """Each row's loss, summed over the thresholds.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            Positions in `class_order_`.
        scores : array-like of shape (n_samples, n_classes - 1)
            A model's `raw_predict` less its `thresholds_`.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            One for each row, in float32 if the scores are.
        """
        y, scores, loss = np.asarray(y), as_columns(scores), self.two_class_loss
        n_rows, n_thresholds = scores.shape
        if y.shape != (n_rows,) or not np.isin(y, np.arange(n_thresholds + 1)).all():
            raise ValueError(
                f"scores need a column for each threshold, and y a position from 0 to their number "
                f"for each row; got scores of shape {scores.shape}, and y of shape {y.shape} with "
                f"values such as {np.unique(y)[-5:]}."
            )
        above = y[:, None] > np.arange(n_thresholds)
        return loss(2 * above - 1 if isinstance(loss, ResidualLoss) else above, scores)


NAMES["ordinal"] = Ordinal  # named here, since it looks the other names up
