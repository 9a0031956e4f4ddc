"""Races of regressors and of L1 logistic regression, each to within 1e-4, for the suites to use."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from ladder import Entrant, race
from optimum import estimator, installed, liblinear, ours, with_constant
from problems import Data, objective
from timing import Row

from sklearn_losses import losses


def standardised(data: Data) -> Data:
    """X and y, as the peers need them, and a column of ones."""
    return replace(with_constant(data.scaled()), y=(data.y - data.y.mean()) / data.y.std())


def regression_peers(data: Data, loss: Any, l1: bool) -> dict[str, Entrant]:
    linear, rehline = "sklearn.linear_model.", "rehline.plq_Ridge_Regressor"
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    match loss:
        case losses.SquaredError() if l1:
            options = {"alpha": 1 / len(data.y)}
            found["Lasso"] = linear + "Lasso", options
            found["Lasso, Gram matrix"] = linear + "Lasso", options | {"precompute": True}
            found["skglm"] = "skglm.Lasso", options
        case losses.SquaredError():
            for solver in "cholesky", "lsqr", "sparse_cg":
                found[f"Ridge, {solver}"] = linear + "Ridge", {"solver": solver}
        case losses.Huber(delta=delta):
            found["ReHLine"] = rehline, {"loss": {"name": "huber", "tau": delta}}
        case losses.Quantile(quantile=quantile):
            found["ReHLine"] = rehline, {"loss": {"name": "QR", "qt": quantile}}
        case losses.AbsoluteError():
            found["ReHLine"] = rehline, {"loss": {"name": "MAE"}}
            found["LinearSVR"] = "sklearn.svm.LinearSVR", {"epsilon": 0.0}
        case losses.EpsilonInsensitive(epsilon=epsilon):
            found["ReHLine"] = rehline, {"loss": {"name": "svr", "epsilon": epsilon}}
            found["LinearSVR"] = "sklearn.svm.LinearSVR", {"epsilon": epsilon}
    return installed(data, found)


def regression_race(shown: Data, loss: Any, l1: bool = False, **rules: Any) -> Row:
    data, alpha = standardised(shown), 1 / len(shown.y)

    def value(coef: Any) -> float:
        penalty = np.abs(coef).sum() if l1 else np.vdot(coef, coef) / 2
        return loss(data.y, data.X @ np.ravel(coef)).mean() + alpha * penalty

    options = {"loss": loss, "alpha": alpha, "l1_ratio": int(l1), "fit_intercept": False}
    mine = partial(estimator, data, "sklearn_losses.LinearLossRegressor", **options)
    work = f"{shown}, {'L1 ' * l1}{loss!r}"
    return race(work, mine, regression_peers(data, loss, l1), value, **rules)


def lasso(shown: Data, **rules: Any) -> Row:
    data, peers = with_constant(shown), {}
    if find_spec("liblinear"):
        peers["LIBLINEAR -s 6"] = partial(liblinear, data, 6)
    found = {
        "skglm": ("skglm.SparseLogisticRegression", {"alpha": 1 / len(data.y)}),
        "LogisticRegression, liblinear": (
            "sklearn.linear_model.LogisticRegression",
            {"solver": "liblinear", "l1_ratio": 1},
        ),
    }
    mine, value = ours(data, "logistic", l1_ratio=1), partial(objective, "logistic", data, l1=True)
    return race(f"{shown}, L1 logistic", mine, peers | installed(data, found), value, **rules)
