"""Everything around a fit: prediction, streams, a user's loss, start-up, memory and scaling."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from problems import LOSSES, load, table
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neural_network import MLPClassifier
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier, MLPLossClassifier

WINE = """
from sklearn.datasets import load_wine
from {} import {} as Model
Model({}).fit(*load_wine(return_X_y=True))
"""


def calls() -> Iterator[Row]:
    for classes in 2, 10:
        data = table(200_000, 50, classes)
        X, y, labels = data.X, data.y, np.arange(classes)
        frame = pd.DataFrame(X[:2000]).add_prefix("x")
        linear = LinearLossClassifier(), LogisticRegression()
        networks = MLPLossClassifier(max_iter=5), MLPClassifier(max_iter=5)
        streams = LinearLossClassifier("hinge"), SGDClassifier()
        network_streams = MLPLossClassifier(), MLPClassifier()
        for models, train, work, method, args in [
            (linear, X, "predict, one row", "predict", [X[:1]]),
            (linear, frame, "predict, one row of a DataFrame", "predict", [frame[:1]]),
            (networks, X, "MLP predict, one row", "predict", [X[:1]]),
            (linear, X, "predict_proba, 200,000 rows", "predict_proba", [X]),
            (networks, X, "MLP predict_proba, 200,000 rows", "predict_proba", [X]),
            (streams, None, "partial_fit, 32 rows", "partial_fit", [X[:32], y[:32]]),
            (network_streams, None, "MLP partial_fit, 32 rows", "partial_fit", [X[:32], y[:32]]),
        ]:
            for model in models:
                if train is None:
                    model.partial_fit(*args, classes=labels)
                else:
                    model.fit(train[:2000], y[:2000])
            ours, theirs = (best_time(partial(getattr(m, method), *args), 0.5)[0] for m in models)
            yield Row(f"{work}, {classes} classes", ours, type(models[1]).__name__, theirs)


def own_losses(folder: Path | None) -> Iterator[Row]:
    data = load(folder, "adult")
    for name, function in [
        ("logistic", lambda m: np.logaddexp(0, -m)),
        ("hinge", lambda m: np.maximum(0, 1 - m)),
    ]:
        for solver in "lbfgs", "sgd":
            models = (LinearLossClassifier(loss, solver=solver) for loss in (function, name))
            own, built_in = (best_time(partial(m.fit, data.X, data.y))[0] for m in models)
            yield Row(f"{name} as a function, {solver}, {data}", own, "built in", built_in)


def start_up() -> Iterator[Row]:
    def script(code: str, cache: str) -> float:
        start = time.perf_counter()
        command = [sys.executable, "-W", "ignore", "-c", code]
        subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
        return time.perf_counter() - start

    peer = min(script(WINE.format("sklearn.svm", "LinearSVC", ""), "") for _ in range(5))
    for options in "'hinge'", "solver='sgd'":
        code, firsts, laters = (
            WINE.format("sklearn_losses", "LinearLossClassifier", options),
            [],
            [],
        )
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache:
                firsts.append(script(code, cache))
                laters.append(script(code, cache))
        for when, times in ("first", firsts), ("later", laters):
            work = f"a script that fits wine with {options}, {when} run"
            yield Row(work, min(times), "LinearSVC", peer)


def growth() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((400_000, 200), np.float32)
    y = X[:, :20].sum(axis=1) + 3 * rng.standard_normal(len(X)) > 0
    for loss, solver in [*((loss, "auto") for loss in LOSSES), ("hinge", "sgd")]:
        model = LinearLossClassifier(loss, solver=solver, random_state=0)
        small, large = (best_time(partial(model.fit, X[:n], y[:n]))[0] for n in (40_000, 400_000))
        work = f"400,000 x 200 float32, {loss}, {solver}"
        yield Row(work, large, "10 fits of a tenth", 10 * small)
        tracemalloc.start()
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Row(work, peak / 1e9, "X", X.nbytes / 1e9, "MB allocated at the peak")


def run(folder: Path | None) -> Iterator[Row]:
    for rows in calls(), own_losses(folder), start_up(), growth():
        yield from rows
