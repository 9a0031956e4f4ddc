"""The kind of loss that takes several targets, several scores and learnt constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._typing import Array
from ._arguments import as_columns
from ._loss import Loss, _argument_names
from .base import PointwiseLoss


class MultiScoreLoss(Loss):
    """A regressor's loss of several columns of y, several scores, and constants that are learnt.

    Define `value(y, *scores, *constants, **parameters)` with NumPy. Each score and each constant
    comes as an array of shape (n,), and so does y if it has one column; otherwise y has the shape
    (n, n_targets). It returns n losses. Optional, for speed, with the same arguments: `derivative`
    and `curvature`, each of which returns a tuple with an array for each score and each constant.

    Attributes
    ----------
    scores : tuple of str
        The names of the arguments that are functions of X. `predict` gives the first.
    constants : tuple of str
        The names of those that are learnt too, and are the same in every row.
    n_targets : int
        The number of columns of y. The first is the one that is predicted.
    link : {"identity", "log", "logit"}
        What the first score is of the prediction: `predict` applies the inverse.
    y_range : str
        The interval that the first column of y must lie in, such as "[0, inf)".
    log_likelihood : bool
        Whether the value is a negative log-likelihood, as `coef_table(robust=False)` needs.

    Examples
    --------
    >>> import numpy as np
    >>> class Laplace(MultiScoreLoss):
    ...     scores = ("median",)
    ...     constants = ("log_scale",)
    ...
    ...     @staticmethod
    ...     def value(y, median, log_scale):
    ...         return np.abs(y - median) * np.exp(-log_scale) + log_scale
    >>> Laplace()([1.0, 4.0], [2.0, 2.0], {"log_scale": 0.0})
    array([1., 2.])
    """

    scores: ClassVar[tuple[str, ...]] = ("score",)
    constants: ClassVar[tuple[str, ...]] = ()
    n_targets: ClassVar[int] = 1
    link: ClassVar[str] = "identity"
    y_range: ClassVar[str] = PointwiseLoss.y_range
    accepts = PointwiseLoss.accepts

    def resolved(self, scale: Array | float = 1.0) -> Self:
        kind = type(self).__name__
        for attribute in "scores", "constants":
            names = getattr(self, attribute)
            if not (isinstance(names, tuple | list) and all(isinstance(n, str) for n in names)):
                raise ValueError(
                    f"{attribute} of {kind} must be a tuple of names, such as ('mean',); got "
                    f"{names!r}."
                )
        names = [*self.scores, *self.constants, *vars(self)]
        if not self.scores or len(set(names)) < len(names):
            raise ValueError(
                f"{kind} needs at least one score, and different names for its scores, constants "
                f"and parameters; got scores={self.scores!r} and constants={self.constants!r}."
            )
        if not (isinstance(self.n_targets, int) and self.n_targets > 0):
            raise ValueError(
                f"n_targets of {kind} must be the number of columns of y; got {self.n_targets!r}."
            )
        return super().resolved(scale)

    def __call__(
        self, y: ArrayLike, scores: ArrayLike, constants: Mapping[str, float] | None = None
    ) -> Array:
        """Each row's loss.

        Parameters
        ----------
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        scores : array-like of shape (n_samples,) or (n_samples, n_scores)
            A model's outputs, as `raw_predict` gives them.
        constants : dict, default=None
            Each constant by its name, as in a model's `constants_`.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            One for each row, in float32 if the scores are.
        """
        loss, y, scores, given = self.resolved(), as_columns(y), as_columns(scores), constants or {}
        require_columns(loss, y.shape[1])
        if scores.shape != (len(y), len(self.scores)):
            raise ValueError(
                f"{self!r} needs a row of scores for each of the {len(y)} rows of y, and a column "
                f"for each of {self.scores}; got shape {scores.shape}."
            )
        if set(given) != set(self.constants):
            raise ValueError(
                f"{self!r} needs constants with the names {self.constants}, as a fitted model's "
                f"constants_ has them; got {constants!r}."
            )
        columns = [scores, *(np.full(len(y), given[name]) for name in self.constants)]
        values = of_columns(loss, "value")(y, np.column_stack(columns).astype(float))
        return values.astype(scores.dtype, copy=False)


def require_columns(loss: MultiScoreLoss, n_columns: int) -> None:
    if n_columns != loss.n_targets:
        raise ValueError(
            f"loss {loss!r} needs y with {loss.n_targets} column{'s' * (loss.n_targets > 1)}, as "
            f"its n_targets says, but y has {n_columns}."
        )


def of_columns(loss: MultiScoreLoss, name: str) -> Any:
    """The formula, or None, as a function of two matrices: y, and the scores and constants."""
    if (formula := loss.formula(name)) is None:
        return None
    names = (*loss.scores, *loss.constants)
    by_name = set(names) <= set(_argument_names(getattr(loss, name)))
    return partial(_call, formula, names if by_name else None)


def _call(formula: Callable[..., Any], names: tuple[str, ...] | None, y: Array, at: Array) -> Any:
    y = (y[:, 0] if y.shape[1] == 1 else y).astype(float, copy=False)
    return formula(y, **dict(zip(names, at.T))) if names else formula(y, *at.T)
