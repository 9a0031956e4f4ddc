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
from networks import adam_models
from other_races import lasso
from probabilities import predictions
from problems import LOSSES, Data, clusters, measurements, one_hot, table, text
from sgd import epoch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor, Ridge, SGDClassifier, SGDRegressor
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


def other_losses(data: Data, easy: str, hard: list[str], l1: bool = False) -> Iterator[Row]:
    model = partial(LinearLossClassifier, l1_ratio=int(l1), random_state=0)
    theirs = fitted(model(easy), data)[0]
    for loss in hard:
        seconds, note = fitted(model(loss), data)
        yield Row(f"{data}, {'L1 ' * l1}{loss}", seconds, f"our {easy}", theirs, note)


def wide_ridge() -> Row:
    data = measurements(300, 3000)
    seconds, note = fitted(LinearLossRegressor(), data)
    return Row(f"{data}, squared_error", seconds, "Ridge", fitted(Ridge(), data)[0], note)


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


def unscaled_lasso() -> Row:
    data = table(500, 3000)
    units = 10 ** np.random.default_rng(1).uniform(-1, 3, data.X.shape[1])
    return lasso(replace(data, X=data.X * units).raw(), lead=5)


def more_columns() -> Row:
    narrow, wide = one_hot(10_000, 2900), one_hot(10_000, 3100)
    model = LinearLossClassifier("hinge", random_state=0)
    seconds, note = fitted(model, narrow)
    return Row(f"{narrow}, hinge", seconds, "ours on 3,100 columns", fitted(model, wide)[0], note)


def hashed(X: Any) -> Any:
    """The same entries, spread over as many columns as `HashingVectorizer` has."""
    return sp.csr_array((X.data, 2**20 // X.shape[1] * X.indices, X.indptr), (X.shape[0], 2**20))


def forms_of_text() -> Iterator[Row]:
    """As vectorisers and column transformers give it, each against plain tf-idf."""
    counts = text(5000, 20_000, 2, length=40)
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


def streams_of_text() -> Iterator[Row]:
    for classes in 2, 20:
        data = text(1000, 20_000, classes, length=40).scaled()
        for name, X in ("tf-idf", data.X), ("hashed to 2**20 columns", hashed(data.X)):
            ours, theirs = (
                best_time(partial(model.partial_fit, X, data.y, range(classes)))[0]
                for model in (LinearLossClassifier("hinge"), SGDClassifier())
            )
            yield Row(f"partial_fit, {data}, {name}, hinge", ours, "SGDClassifier", theirs)


def small_batches() -> Iterator[Row]:
    data = table(32, 50)
    for work, models, options in [
        ("logistic", (LinearLossClassifier(), SGDClassifier("log_loss")), {"classes": [0, 1]}),
        ("hinge", (LinearLossClassifier("hinge"), SGDClassifier()), {"classes": [0, 1]}),
        ("squared_error", (LinearLossRegressor(), SGDRegressor()), {}),
    ]:
        for model in models:
            model.partial_fit(data.X, data.y, **options)
        ours, theirs = (best_time(partial(m.partial_fit, data.X, data.y))[0] for m in models)
        yield Row(f"partial_fit, 32 x 50, {work}", ours, type(models[1]).__name__, theirs)


def wide_network() -> Row:
    data = table(10_000, 500, 10).scaled()
    ours, theirs = (fitted(model, data)[0] for model in adam_models((100,), 5))
    return Row(f"{data}, hidden 100, 5 epochs, float64", ours, "MLPClassifier", theirs)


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
    yield wide_ridge()
    yield from other_losses(text(4000, 20_000, 2), "squared_hinge", ["hinge"], l1=True)
    yield from other_losses(clusters(10_000, 64, 500), "logistic", ["hinge", "multiclass_hinge"])
    yield sparse_median()
    yield unscaled_lasso()
    yield more_columns()
    yield from forms_of_text()
    for classes in 5, 10:
        yield from (epoch(clusters(20_000, 10, classes).scaled(), loss) for loss in LOSSES)
    yield from predictions()
    yield from small_batches()
    yield from streams_of_text()
    yield wide_network()
    for model in "MLPLossClassifier(random_state=0)", "LinearLossClassifier('hinge')":
        work = f"two scripts at once, 5,000 x 50, {model}"
        yield Row(work, at_once(model, 2), "one alone", at_once(model, 1))
