"""Regression, multi-label targets, the multi-class hinge and L1, each to within 1e-4."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from ladder import Entrant, race
from optimum import PATIENT, estimator, installed, liblinear, ours, with_constant
from problems import Data, bundled, load, objective, table
from sklearn.linear_model import HuberRegressor, LogisticRegression, QuantileRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses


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


def regression(shown: Data) -> Iterator[Row]:
    for loss in (
        losses.AbsoluteError(),
        losses.EpsilonInsensitive(0.1),
        losses.Quantile(0.9),
        losses.Huber(0.5),
    ):
        yield regression_race(shown, loss)

    name, data = str(shown), standardised(shown)
    X, y = data.X, data.y
    # These two solve problems of their own, so ours is set to match.
    for peer in (
        HuberRegressor(alpha=0),
        QuantileRegressor(quantile=0.9, alpha=0, solver="highs-ipm"),
    ):
        theirs = best_time(partial(peer.fit, X[:, :-1], y))[0]
        huber = isinstance(peer, HuberRegressor)
        loss = losses.Huber(peer.epsilon * peer.scale_) if huber else losses.Quantile(0.9)
        mine, model = best_time(partial(LinearLossRegressor(loss, alpha=0).fit, X[:, :-1], y))
        reached, other = (loss(y, m.predict(X[:, :-1])).mean() for m in (model, peer))
        work, note = (
            f"{name}, {type(loss).__name__}",
            f"peer's objective {other / reached - 1:+.0e}",
        )
        yield Row(work + " with no penalty", mine, type(peer).__name__, theirs, note)


def multilabel(shown: Data, loss: str, peer: Any) -> Row:
    intercept = loss == "logistic"  # LinearSVC would penalise one
    data = shown if intercept else with_constant(shown)

    def each_label(tol: float) -> tuple[Any, Any]:
        model = OneVsRestClassifier(peer(tol=tol, max_iter=10**5, fit_intercept=intercept))
        parts = model.fit(data.X, data.y).estimators_
        return [m.coef_[0] for m in parts], np.ravel([m.intercept_ for m in parts])

    def at_once(tol: float) -> tuple[Any, Any]:
        model = LinearLossClassifier(loss, tol=tol, fit_intercept=intercept, random_state=0)
        return model.fit(data.X, data.y).coef_, model.intercept_

    work = f"{shown}, {data.y.shape[1]} labels, {loss}"
    peers = {f"OneVsRestClassifier({peer.__name__})": lambda: each_label}
    return race(work, lambda: at_once, peers, lambda fit: objective(loss, data, *fit))


def crammer_singer(shown: Data) -> Row:
    data, loss = with_constant(shown), "multiclass_hinge"
    peer = partial(
        estimator, data, "sklearn.svm.LinearSVC", multi_class="crammer_singer", **PATIENT
    )
    value = partial(objective, loss, data)
    return race(f"{shown}, {loss}", ours(data, loss), {"LinearSVC": peer}, value)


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


def run(folder: Path | None) -> Iterator[Row]:
    yield from regression(load(folder, "california"))
    for name in "yeast", "bibtex":
        yield multilabel(load(folder, name), "logistic", LogisticRegression)
        yield multilabel(load(folder, name), "squared_hinge", LinearSVC)
    news = load(folder, "news20").scaled()
    for data in bundled("digits").scaled(), table(5000, 30, 5), news:
        yield crammer_singer(data)
    yield lasso(load(folder, "adult").scaled())
    yield lasso(news.halved())
