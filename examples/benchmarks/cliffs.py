"""Shapes and calls at which a solver can be far slower than on their neighbours."""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from other_races import lasso
from problems import Data, clusters, load, measurements, one_hot
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor, Ridge, SGDClassifier
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier, LinearLossRegressor

PEER_LIMIT = 30  # seconds
# Prints the mean time of a fit over two seconds, which begin when its input is closed.
SCRIPT = """
import sys, time
from problems import table
from sklearn_losses import LinearLossClassifier, MLPLossClassifier
data, model = table(5000, 50).scaled(), {}
model.fit(data.X, data.y)
print("ready", flush=True)
sys.stdin.read()
start, fits = time.perf_counter(), 0
while time.perf_counter() < start + 2:
    model.fit(data.X, data.y)
    fits += 1
print((time.perf_counter() - start) / fits)
"""


def fitted(model: Any, data: Data) -> tuple[float, str]:
    """The seconds of a fit, and a note if it warns that it did not converge."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        seconds = best_time(partial(model.fit, data.X, data.y))[0]
    warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    return seconds, "did not converge" * warned


def against(data: Data, hard: Any, easy: Any) -> Row:
    seconds, note = fitted(hard, data)
    return Row(f"{data}, {hard}", seconds, str(easy), fitted(easy, data)[0], note)


def some_rows(data: Data, n_rows: int, share: float = 1.0) -> Data:
    """Of a text, with this `share` of their words, as in titles or posts."""
    rng = np.random.default_rng(0)
    X = data.X[rows := rng.permutation(len(data.y))[:n_rows]]
    X.data *= rng.random(X.nnz) < share
    X.eliminate_zeros()
    return Data(f"{'short ' * (share < 1)}{data.name}", X, data.y[rows])


def neighbours(folder: Path | None, news: Data) -> Iterator[Row]:
    Classifier, hinge = LinearLossClassifier, LinearLossClassifier("hinge")
    short, l1 = some_rows(news, 9000, 1 / 7).halved(), {"l1_ratio": 1}
    yield against(short, Classifier("hinge", **l1), Classifier("squared_hinge", **l1))
    texts = some_rows(news, 6000).scaled().halved()
    yield against(texts, Classifier("hinge", lower_bounds=0), hinge)
    yield against(load(folder, "jobs").scaled(), Classifier("multiclass_hinge"), hinge)
    yield against(clusters(10_000, 64, 100), Classifier("multiclass_hinge"), hinge)
    faces = load(folder, "orl_faces").raw()
    yield against(faces, LinearLossRegressor(), Ridge())
    yield lasso(faces.halved(), lead=5)
    data, rng = measurements(5000, 50), np.random.default_rng(0)
    y = data.X @ rng.normal(size=(50, 1000)) + rng.normal(size=(5000, 1000))
    yield against(Data("1,000 targets of generated", data.X, y), LinearLossRegressor(), Ridge())


def sparse_median() -> Row:
    data = measurements(2000, 1100)
    alpha, work = 1 / len(data.y), f"{data}, L1 absolute_error"
    seconds, note = fitted(LinearLossRegressor("absolute_error", alpha=alpha, l1_ratio=1), data)
    peer = QuantileRegressor(alpha=alpha / 2)  # its loss is half the absolute error
    with multiprocessing.get_context("fork").Pool(1) as pool:
        start = time.perf_counter()
        try:
            pool.apply_async(peer.fit, (data.X, data.y)).get(PEER_LIMIT)
        except multiprocessing.TimeoutError:
            note = "; ".join(filter(None, [note, "the peer was stopped at this time"]))
        return Row(work, seconds, "QuantileRegressor", time.perf_counter() - start, note)


def more_columns() -> Row:
    narrow, wide = one_hot(10_000, 2900), one_hot(10_000, 3100)
    model = LinearLossClassifier("hinge", random_state=0)
    seconds, note = fitted(model, narrow)
    return Row(f"{narrow}, hinge", seconds, "ours on 3,100 columns", fitted(model, wide)[0], note)


def hashed(X: Any) -> Any:
    """The same entries, spread over as many columns as `HashingVectorizer` has."""
    return sp.csr_array((X.data, 2**20 // X.shape[1] * X.indices, X.indptr), (X.shape[0], 2**20))


def forms_of_text(news: Data) -> Iterator[Row]:
    """As vectorisers and column transformers give it, each against plain tf-idf."""
    counts = some_rows(news, 5000).halved()
    plain, model = counts.scaled(), LinearLossClassifier("hinge", random_state=0)
    X, amounts = plain.X, np.random.default_rng(1).lognormal(8, size=(len(plain.y), 1))
    forms = {
        "as counts": counts.X,
        "beside a column of prices": sp.hstack([X, amounts], "csr"),
        "hashed to 2**20 columns": hashed(X),
    }
    theirs = fitted(model, plain)[0]
    for name, form in forms.items():
        seconds, note = fitted(model, replace(plain, X=form))
        yield Row(f"{plain}, {name}, hinge", seconds, "ours on tf-idf", theirs, note)


def streams_of_text(news: Data) -> Iterator[Row]:
    batch = some_rows(news, 500, 1 / 7).scaled()
    for data, classes in (batch.halved(), 2), (batch, 20):
        for name, X in ("tf-idf", data.X), ("hashed to 2**20 columns", hashed(data.X)):
            ours, theirs = (
                best_time(partial(model.partial_fit, X, data.y, range(classes)))[0]
                for model in (LinearLossClassifier("hinge"), SGDClassifier())
            )
            yield Row(f"partial_fit, {data}, {name}, hinge", ours, "SGDClassifier", theirs)


def at_once(model: str, scripts: int) -> float:
    """The seconds of a fit in the slowest of so many scripts that run side by side."""
    command = [sys.executable, "-W", "ignore", "-c", SCRIPT.format(model)]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parent}
    children = [subprocess.Popen(command, **options) for _ in range(scripts)]
    for child in children:
        child.stdout.readline()
    for child in children:
        child.stdin.close()
    for child in children:
        child.wait()
    return max(float(child.stdout.read()) for child in children)


def run(folder: Path | None) -> Iterator[Row]:
    news = load(folder, "news20")
    yield from neighbours(folder, news)
    yield sparse_median()
    yield more_columns()
    yield from forms_of_text(news)
    yield from streams_of_text(news)
    for model in "MLPLossClassifier(random_state=0)", "LinearLossClassifier('hinge')":
        work = f"two scripts at once, 5,000 x 50, {model}"
        yield Row(work, at_once(model, 2), "one alone", at_once(model, 1))
