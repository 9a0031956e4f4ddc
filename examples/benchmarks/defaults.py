"""`fit` at defaults, with an intercept, against scikit-learn's estimators at theirs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from problems import LOSSES, Data, bundled, load, objective
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from timing import Row, best_time

from sklearn_losses import LinearLossClassifier


def problems(folder: Path | None) -> Iterator[Data]:
    yield from (bundled(name).scaled() for name in ("iris", "breast_cancer", "digits"))
    yield from (load(folder, name).scaled() for name in ("cells", "jobs", "lending", "adult"))
    yield load(folder, "news20").scaled()


def run(folder: Path | None) -> Iterator[Row]:
    for data in problems(folder):
        for loss in LOSSES:
            peer = LogisticRegression() if loss == "logistic" else LinearSVC(loss=loss)
            models = LinearLossClassifier(loss), peer
            ours, theirs = (best_time(partial(m.fit, data.X, data.y))[0] for m in models)
            mine, other = (objective(loss, data, m.coef_, m.intercept_) for m in models)
            note = f"peer's objective {other / mine - 1:+.0e}"
            yield Row(f"{data}, {loss}", ours, type(peer).__name__, theirs, note)
