"""Time to within 1e-4 of the optimum at C = 1, against the fastest peer.

A column of ones stands in for the intercept, which most peers would penalise.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from ladder import Entrant, Fit, race
from problems import LOSSES, Data, load, objective
from threadpoolctl import threadpool_limits
from timing import Row

PATIENT = {"fit_intercept": False, "max_iter": 10**6}


def estimator(data: Data, path: str, threads: int | None = None, **options: Any) -> Fit:
    """Any estimator in scikit-learn's style."""
    module, name = path.rsplit(".", 1)
    kind = getattr(importlib.import_module(module), name)
    threadpool_limits(threads)
    turned = module.startswith("cyanure")  # its weights are (features, classes)

    def fit(tol: float) -> np.ndarray:
        coef = kind(tol=tol, **options).fit(data.X, data.y).coef_
        return coef.T if turned else coef

    return fit


def liblinear(data: Data, kind: int) -> Fit:
    from liblinear import liblinearutil

    rows = liblinearutil.problem(2.0 * data.y - 1, sp.csr_matrix(data.X))
    cores = "" if kind == 7 else " -m 2"  # that solver has no parallel form

    def fit(tol: float) -> np.ndarray:
        model = liblinearutil.train(rows, f"-s {kind} -e {tol} -q{cores}")
        weights = np.ctypeslib.as_array(model.w, data.X.shape[1:])
        return weights * model.get_labels()[0]

    return fit


def installed(data: Data, found: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Entrant]:
    """Entrants for those of the estimators, given by path and options, that can be imported."""
    entrants = {}
    for name, (path, options) in found.items():
        if find_spec(path.split(".")[0]):
            importlib.import_module(path.rsplit(".", 1)[0])  # once, and not in every race
            entrants[name] = partial(estimator, data, path, **PATIENT, **options)
    return entrants


def peers(data: Data, loss: str) -> dict[str, Entrant]:
    """Those that are installed and solve this problem, the likely winners first."""
    (n, d), classes = data.X.shape, data.y.max() + 1
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    if loss == "logistic":
        path = "sklearn.linear_model.LogisticRegression"
        found["scikit-learn-intelex"] = path.replace("sklearn", "sklearnex"), {}
        found["LogisticRegression, one thread"] = path, {"threads": 1}
        for solver in ["lbfgs", "newton-cg", "newton-cholesky"][: 2 + (d * classes <= 2000)]:
            found[f"LogisticRegression, {solver}"] = path, {"solver": solver}
    for dual in {"logistic": [], "squared_hinge": [False, True], "hinge": [True]}[loss]:
        options = {"loss": loss, "dual": dual, "random_state": 0}
        found[f"LinearSVC, {'dual' if dual else 'primal'}"] = "sklearn.svm.LinearSVC", options
    if loss != "hinge":  # Cyanure's squared hinge is half of ours
        name, alpha = ("logistic", 1 / n) if loss == "logistic" else ("sqhinge", 0.5 / n)
        options = {"loss": name, "lambda_1": alpha, "verbose": False, "duality_gap_interval": 2}
        found["Cyanure"] = "cyanure.estimators.Classifier", options
    if classes == 2:
        options = {"n_jobs": 2} | ({} if loss == "logistic" else {"loss": loss})
        name = "LogisticRegression" if loss == "logistic" else "SupportVectorMachine"
        found["Snap ML"] = f"snapml.{name}", options
        if loss == "hinge" and not sp.issparse(data.X):
            found["ReHLine"] = "rehline.plq_Ridge_Classifier", {"loss": {"name": "svm"}}
    entrants = {}
    if classes == 2 and find_spec("liblinear"):
        for kind in {"logistic": [0, 7], "squared_hinge": [2, 1], "hinge": [3]}[loss]:
            entrants[f"LIBLINEAR -s {kind}"] = partial(liblinear, data, kind)
    return entrants | installed(data, found)


def with_constant(data: Data) -> Data:
    ones = np.ones((len(data.y), 1))
    X = sp.hstack([data.X, ones], "csr") if sp.issparse(data.X) else np.hstack([data.X, ones])
    return replace(data, X=X)


def ours(data: Data, loss: str, **options: Any) -> Entrant:
    path, options = "sklearn_losses.LinearLossClassifier", {"fit_intercept": False} | options
    return partial(estimator, data, path, loss=loss, random_state=0, **options)


def problems(folder: Path | None) -> Iterator[Data]:
    adult, news = load(folder, "adult"), load(folder, "news20").scaled()
    yield from (adult.scaled(), adult.raw(), news.halved())
    yield load(folder, "orl_faces").scaled().halved()


def run(folder: Path | None) -> Iterator[Row]:
    for shown in problems(folder):
        data = with_constant(shown)
        for loss in LOSSES:
            value = partial(objective, loss, data)
            yield race(f"{shown}, {loss}", ours(data, loss), peers(data, loss), value)
