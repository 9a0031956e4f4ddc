"""One loss's alphas on one set of rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from numbers import Real
from typing import Any

import numpy as np

from ..linear import LinearLossClassifier, LinearLossRegressor
from .wrappers import Params

# A warm start ends within `tol` of a fresh one, which can move a row across the boundary. On
# fewer rows than this, that one row would show in the score, and fresh fits are quick anyway.
WARM_ROWS = 2000
# A fresh fit's last step overshoots its tolerance; a warm one may begin just inside it.
WARM_TOL = 1e-5


def is_linear(model: Any) -> bool:
    return isinstance(model, LinearLossClassifier | LinearLossRegressor)


def runs_to_optimum(model: Any) -> bool:
    """Whether, under a convex loss, the model ends at the same place wherever it starts."""
    return (
        is_linear(model)
        and model.solver in ("auto", "lbfgs")
        and not model.early_stopping
        and model.max_iter is None
        and (model.tol is None or (isinstance(model.tol, Real) and 0 < float(model.tol) <= 1e-4))
    )


def fit_path(model: Any, X: Any, y: Any, params: Params, alphas: Sequence[Any]) -> Iterator[Any]:
    """Yield a fitted copy of the unfitted `model` for each of `alphas`, which fall."""
    may_start_warm, start = np.shape(y)[0] >= WARM_ROWS and runs_to_optimum(model), None
    for alpha in alphas:
        # Without a penalty the optimum may not be unique, and the start would show.
        if start is not None and alpha > 0:
            fitted = copy(start)
            fitted.warm_start = True
            if fitted.coef_.dtype == np.float64:
                fitted.tol = min(fitted.tol or WARM_TOL, WARM_TOL)
        else:
            fitted = copy(model)
            fitted.random_state = deepcopy(model.random_state)
        fitted.alpha = alpha
        yield fitted.fit(X, y, **params)
        if may_start_warm and getattr(fitted, "dual_gap_", None) is not None:
            start = fitted
