"""Regression, multi-label targets, the multi-class hinge and L1, each to within 1e-4."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from ladder import race
from optimum import PATIENT, estimator, liblinear, ours, with_constant
from problems import Data, bundled, load, objective, table
from sklearn.linear_model import HuberRegressor, LogisticRegression, QuantileRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses


def regression(data: Data) -> Iterator[Row]:
    """On standardised X and y, which the peers need."""
    name, data = str(data), with_constant(data.scaled())
    data = replace(data, y=(data.y - data.y.mean()) / data.y.std())
    X, y, alpha = data.X, data.y, 1 / len(data.y)
    for loss, svr, rehline in [
        (losses.AbsoluteError(), 0.0, {"name": "MAE"}),
        (losses.EpsilonInsensitive(0.1), 0.1, {"name": "svr", "epsilon": 0.1}),
        (losses.Quantile(0.9), None, {"name": "QR", "qt": 0.9}),
        (losses.Huber(0.5), None, {"name": "huber", "tau": 0.5}),
    ]:
        peers, path = {}, "sklearn_losses.LinearLossRegressor"
        if find_spec("rehline"):
            peers["ReHLine"] = partial(
                estimator, data, "rehline.plq_Ridge_Regressor", loss=rehline, **PATIENT
            )
        if svr is not None:
            peers["LinearSVR"] = partial(
                estimator, data, "sklearn.svm.LinearSVR", epsilon=svr, **PATIENT
            )

        def value(coef: Any, loss: Any = loss) -> float:
            return loss(y, X @ np.ravel(coef)).mean() + alpha / 2 * np.vdot(coef, coef)

        mine = partial(estimator, data, path, loss=loss, alpha=alpha, fit_intercept=False)
        yield race(f"{name}, {loss!r}", mine, peers, value, 2)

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
        yield Row(work + " with no penalty", mine, type(peer).__name__, theirs, 2, note)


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
    return race(work, lambda: at_once, peers, lambda fit: objective(loss, data, *fit), 3)


def crammer_singer(shown: Data) -> Row:
    data, loss = with_constant(shown), "multiclass_hinge"
    peer = partial(
        estimator, data, "sklearn.svm.LinearSVC", multi_class="crammer_singer", **PATIENT
    )
    value = partial(objective, loss, data)
    return race(f"{shown}, {loss}", ours(data, loss), {"LinearSVC": peer}, value, 2)


def lasso(shown: Data) -> Row:
    data, peers = with_constant(shown), {}
    if find_spec("liblinear"):
        peers["LIBLINEAR -s 6"] = partial(liblinear, data, 6)
    if find_spec("skglm"):
        options = {"alpha": 1 / len(data.y), "fit_intercept": False, "max_iter": 1000}
        peers["skglm"] = partial(estimator, data, "skglm.SparseLogisticRegression", **options)
    path, options = (
        "sklearn.linear_model.LogisticRegression",
        {"solver": "liblinear", "l1_ratio": 1},
    )
    peers["LogisticRegression, liblinear"] = partial(estimator, data, path, **options, **PATIENT)
    value = partial(objective, "logistic", data, l1=True)
    return race(f"{shown}, L1 logistic", ours(data, "logistic", l1_ratio=1), peers, value, 1)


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
