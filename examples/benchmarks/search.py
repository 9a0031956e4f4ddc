"""Searches over three losses, seven alphas and five folds, behind a scaler."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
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


def problems(folder: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    yield "generated", *make_classification(200, 10, n_informative=5, random_state=0)
    yield "3 classes", *make_classification(200, 10, n_informative=5, n_classes=3, random_state=0)
    yield "breast cancer", *load_breast_cancer(return_X_y=True)
    yield "digits", *load_digits(return_X_y=True)
    yield "generated", *make_classification(4000, 30, n_informative=15, random_state=0)
    yield "5 classes", *make_classification(5000, 20, n_informative=10, n_classes=5, random_state=0)
    yield "generated", *make_classification(50_000, 20, n_informative=10, random_state=0)
    if folder is not None and (file := folder / "adult.npz").exists():
        with np.load(file) as data:
            yield "adult", data["X"][:10_000], data["y"][:10_000]  # LinearSVC is slow on more
    else:
        yield "generated", *make_classification(10_000, 50, n_informative=25, random_state=0)


def compare(name: str, X: np.ndarray, y: np.ndarray) -> Iterator[Row]:
    pipeline = Pipeline([("scale", StandardScaler()), ("model", LinearLossClassifier())])
    alphas = list(1 / (CS * len(y) * (FOLDS - 1) / FOLDS))  # the same penalties on a fold
    ours = {"model__loss": LOSSES, "model__alpha": alphas}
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
    grid, peer_grid = (
        GridSearchCV(pipeline, ours, cv=FOLDS),
        GridSearchCV(pipeline, theirs, cv=FOLDS),
    )
    seconds, grid_seconds = timed(search), timed(grid)
    results = search.cv_results_
    gap = max(
        abs(score - results["mean_test_score"][results["params"].index(params)])
        for params, score in zip(grid.cv_results_["params"], grid.cv_results_["mean_test_score"])
    )
    work = f"LossSearchCV, {size}"
    yield Row(work, seconds, "GridSearchCV over ours", grid_seconds, 3, f"scores within {gap:.4f}")
    yield Row(work, seconds, peer, timed(peer_grid), 5, note(search, peer_grid))
    # This peer scales all the rows once, where the search scales each fold's.
    path = LogisticRegressionCV(
        Cs=CS, cv=FOLDS, l1_ratios=(0.0,), scoring="accuracy", use_legacy_attributes=False
    )
    peer_seconds = timed(Pipeline([("scale", StandardScaler()), ("model", path)]))
    seconds = timed(search.set_params(losses=["logistic"]))
    yield Row(f"{work}, logistic alone", seconds, "LogisticRegressionCV", peer_seconds, 3)
    seconds, peer_seconds = (timed(each.set_params(n_jobs=2)) for each in (grid, peer_grid))
    yield Row(
        f"GridSearchCV(n_jobs=2), {size}", seconds, peer, peer_seconds, 3, note(grid, peer_grid)
    )


def run(folder: Path | None) -> Iterator[Row]:
    for problem in problems(folder):
        yield from compare(*problem)
