"""Probabilities: held-out log loss beside `CalibratedClassifierCV`'s, and what they cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from problems import Data, bundled, load, table
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier


class Uncalibrated(LinearLossClassifier):
    def _calibrate(self, *args: object) -> dict:
        return {}


def thinned(data: Data, share: float) -> Data:
    """Two classes, without so many positives that they make up `share` of the rows."""
    kept = share / (1 - share) * (data.y == 0).sum() / data.y.sum()
    rows = (data.y == 0) | (np.random.default_rng(0).random(len(data.y)) < kept)
    name = f"{data.y[rows].mean():.0%} positives of {data.name}"
    return replace(data, name=name, X=data.X[rows], y=data.y[rows])


def problems(folder: Path | None) -> Iterator[Data]:
    yield from (bundled(name).scaled() for name in ("iris", "breast_cancer"))
    text = load(folder, "news20").scaled()
    for data in load(folder, "adult").scaled(), text.halved():
        yield from (thinned(data, share) for share in (0.5, 0.1, 0.01))
    yield text


def run(folder: Path | None) -> Iterator[Row]:
    for data in problems(folder):
        X, X_test, y, y_test = train_test_split(data.X, data.y, test_size=0.5, random_state=0)
        for loss in "hinge", "squared_hinge", "huber":
            models = LinearLossClassifier(loss, random_state=0), Uncalibrated(loss, random_state=0)
            with_it, without = (best_time(partial(m.fit, X, y), 0.3)[0] for m in models)
            peer = CalibratedClassifierCV(models[0]).fit(X, y)
            ours, theirs = (log_loss(y_test, m.predict_proba(X_test)) for m in (models[0], peer))
            note = f"log loss {ours:.3f}, {ours / theirs:.2f} times CalibratedClassifierCV's"
            yield Row(f"{data}, {loss}", with_it, "no calibration", without, note)
    yield from predictions()


def predictions() -> Iterator[Row]:
    data = table(20_000, 50, 25)
    peer = LogisticRegression().fit(data.X[:2000], data.y[:2000])
    for loss in "logistic", "squared_hinge":
        model = LinearLossClassifier(loss).fit(data.X[:2000], data.y[:2000])
        ours, theirs = (best_time(partial(m.predict_proba, data.X))[0] for m in (model, peer))
        yield Row(f"predict_proba, {data}, {loss}", ours, "LogisticRegression", theirs)
