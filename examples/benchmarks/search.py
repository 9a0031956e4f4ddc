"""Searches over three losses, seven alphas and five folds, behind a scaler; and L1 paths."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from problems import Data, bundled, load
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier, LossSearchCV

LOSSES = ["hinge", "squared_hinge", "logistic"]
CS = np.logspace(-4, 2, 7)
FOLDS = 5
MOST_GLUM_COLUMNS = 10_000  # it holds a dense Hessian of all the columns


def problems(folder: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    tables = [bundled(name) for name in ("wine", "breast_cancer", "digits")]
    tables += [load(folder, "jobs"), load(folder, "adult", 10_000)]  # LinearSVC is slow on more
    yield from ((data.name, data.X, data.y) for data in tables)


def compare(name: str, X: np.ndarray, y: np.ndarray) -> Iterator[Row]:
    pipeline = Pipeline([("scale", StandardScaler()), ("model", LinearLossClassifier())])
    alphas = list(1 / (CS * len(y) * (FOLDS - 1) / FOLDS))  # the same penalties on a fold
    peers = [LinearSVC(loss="hinge"), LinearSVC(), LogisticRegression()]
    theirs = {"model": peers, "model__C": CS}
    size, peer = f"{name} {X.shape[0]:,} x {X.shape[1]}", "LinearSVC and LogisticRegression"

    def timed(search: GridSearchCV | LossSearchCV | Pipeline) -> float:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # LinearSVC's hinge stops short
            return best_time(partial(search.fit, X, y))[0]

    def note(first: GridSearchCV | LossSearchCV, second: GridSearchCV) -> str:
        return f"best accuracy {first.best_score_:.4f} and {second.best_score_:.4f}"

    search = LossSearchCV(pipeline, LOSSES, alphas, cv=FOLDS)
    peer_grid = GridSearchCV(pipeline, theirs, cv=FOLDS)
    work, seconds = f"LossSearchCV, {size}", timed(search)
    peer_seconds = timed(peer_grid)
    yield Row(work, seconds, peer, peer_seconds, note(search, peer_grid))
    loo = LossSearchCV(pipeline, LOSSES, alphas, cv="loo")
    yield Row(f'{work}, cv="loo"', timed(loo), peer, peer_seconds, note(loo, peer_grid))
    # This peer scales all the rows once, where the search scales each fold's.
    path = LogisticRegressionCV(
        Cs=CS, cv=FOLDS, l1_ratios=(0.0,), scoring="accuracy", use_legacy_attributes=False
    )
    peer_seconds = timed(Pipeline([("scale", StandardScaler()), ("model", path)]))
    seconds = timed(search.set_params(losses=["logistic"]))
    yield Row(f"{work}, logistic alone", seconds, "LogisticRegressionCV", peer_seconds)


Fits = list[tuple[np.ndarray, float]]  # the weights and the intercept at each alpha


def our_path(data: Data, alphas: np.ndarray) -> Fits:
    """A search with one split that trains on all the rows, whose scorer keeps the models."""
    fits: Fits = []

    def keep(model: LinearLossClassifier, X: np.ndarray, y: np.ndarray) -> float:
        fits.append((model.coef_[0], model.intercept_[0]))
        return 0.0

    model, split = LinearLossClassifier(l1_ratio=1), (np.arange(len(data.y)), np.arange(2))
    search = LossSearchCV(model, ["logistic"], alphas, cv=[split], scoring=keep, refit=False)
    search.fit(data.X, data.y)
    return fits[: len(alphas)]  # the constant model is scored after them


def glum_path(data: Data, alphas: np.ndarray, tol: float) -> Fits:
    from glum import GeneralizedLinearRegressor

    options = {"alpha": list(alphas), "alpha_search": True, "l1_ratio": 1, "gradient_tol": tol}
    model = GeneralizedLinearRegressor(family="binomial", **options).fit(data.X, data.y)
    return list(zip(model.coef_path_, model.intercept_path_))


def skglm_path(data: Data, alphas: np.ndarray, tol: float) -> Fits:
    from skglm import SparseLogisticRegression

    model, fits = SparseLogisticRegression(tol=tol, max_iter=1000, warm_start=True), []
    for alpha in alphas:
        model.set_params(alpha=alpha).fit(data.X, data.y)
        fits.append((model.coef_[0].copy(), np.ravel(model.intercept_)[0]))
    return fits


def l1_path(data: Data, weakest: float) -> Row | None:
    """From the alpha that leaves no weights to `weakest` times that. Each peer gets the loosest
    tolerance at which all its objectives are within 1e-4 of ours, and X stored by column."""
    X, y = data.X, data.y
    alphas = np.abs(X.T @ (y - y.mean())).max() / len(y) * np.geomspace(1, weakest, 50)

    def objectives(fits: Fits) -> np.ndarray:
        losses = [np.logaddexp(0, (1 - 2 * y) * (X @ coef + bias)).mean() for coef, bias in fits]
        return losses + alphas * [np.abs(coef).sum() for coef, _ in fits]

    seconds, fits = best_time(partial(our_path, data, alphas))
    targets, times = (1 + 1e-4) * objectives(fits), {}
    by_column = Data(data.name, X.tocsc() if sp.issparse(X) else np.asfortranarray(X), y)
    for name, path in {"glum": glum_path, "skglm": skglm_path}.items():
        if not find_spec(name) or (name == "glum" and X.shape[1] > MOST_GLUM_COLUMNS):
            continue
        for tol in 10.0 ** -np.arange(2, 9):
            if (objectives(path(by_column, alphas, tol)) <= targets).all():
                times[name] = best_time(partial(path, by_column, alphas, tol))[0]
                break
    if not times:
        return None
    peer, note = min(times, key=times.get), ", ".join(f"{n} {t:.2f} s" for n, t in times.items())
    return Row(f"L1 logistic path of 50 alphas, {data}", seconds, peer, times[peer], note)


def run(folder: Path | None) -> Iterator[Row]:
    for problem in problems(folder):
        yield from compare(*problem)
    for name, weakest in ("adult", 1e-3), ("news20", 1e-2):
        if row := l1_path(load(folder, name).scaled().halved(), weakest):
            yield row
