"""One loss's alphas on one set of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone

from .._estimators.path import fit_path, has_path
from .._estimators.progress import has_callbacks
from .._estimators.supervised import SupervisedEstimator
from ..linear import LinearLossClassifier, LinearLossRegressor
from .wrappers import Params

# A warm start ends within `tol` of a fresh one, which can move a row across the boundary. On
# fewer rows than this, that one row would show in the score, and fresh starts are quick anyway.
WARM_ROWS = 1000


def is_linear(model: Any) -> bool:
    return isinstance(model, LinearLossClassifier | LinearLossRegressor)


def runs_to_optimum(model: Any) -> bool:
    """Whether, under a convex loss, the model ends at the same place wherever it starts."""
    return (
        is_linear(model)
        and type(model).fit is SupervisedEstimator.fit  # a subclass's own may do anything
        and model.solver not in ("sgd", "sdca")
        and not model.early_stopping
        and model.max_iter is None
        and (model.tol is None or (isinstance(model.tol, Real) and 0 < float(model.tol) <= 1e-4))
    )


def fit_alphas(
    model: Any, X: Any, y: Any, params: Params, alphas: Sequence[Any], calibrated: bool
) -> Iterator[Any]:
    """Yield a fitted copy of the unfitted `model` for each of `alphas`, which fall.

    Its probabilities are of use only if `calibrated`.
    """
    # Without a penalty the optimum may not be unique, and the way to it would show.
    shared = [alpha for alpha in alphas if alpha != "auto" and alpha > 0]
    watched = model.verbose or has_callbacks(model) or "X_val" in params
    if shared and runs_to_optimum(model) and not watched:
        reader = clone(model).set_params(alpha=shared[0])
        with np.errstate(all="ignore"):
            task, targets, _ = reader._read_task(X, y, **params)
        if has_path(task):
            warm = task.data.shape[0] >= WARM_ROWS
            for fitted, _ in fit_path(reader, task, targets, shared, warm, calibrated):
                yield fitted
            alphas = alphas[len(shared) :]
    for alpha in alphas:
        yield clone(model).set_params(alpha=alpha).fit(X, y, **params)
