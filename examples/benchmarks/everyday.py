"""Fits of 100 to 20,000 rows at the default `tol` and C = 1, against the fastest peer.

Both sides must come within 1e-4 of the optimum. A peer runs at the loosest tolerance that gets
there, which its user would not know; ours runs at its default. A column of ones stands in for the
intercept, which most peers would penalise. All the data are generated or ship with scikit-learn.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from ladder import race
from optimum import ours, peers, with_constant
from problems import (
    LOSSES,
    Data,
    bundled,
    clusters,
    measurements,
    objective,
    one_hot,
    table,
    text,
)
from targets import lasso, regression_race
from timing import Row

from sklearn_losses import LinearLossClassifier, losses

CAP = 10  # the most that a ratio counts for in the mean, so that one win cannot hide many losses
RULES = {"our_tolerances": [LinearLossClassifier().tol], "lead": CAP}


def classification() -> Iterator[Data]:
    yield from (bundled(name).scaled() for name in ("iris", "breast_cancer", "digits"))
    yield table(5000, 30).scaled()
    yield table(3000, 20, 4).scaled()
    yield clusters(20_000, 10, 10).scaled()
    yield clusters(2000, 100, 40).scaled()
    yield text(10_000, 20_000, 2, length=20).scaled()
    yield text(10_000, 20_000, 20, length=20).scaled()
    yield one_hot(10_000, 300)
    yield table(200, 2000).scaled()


def run(folder: Path | None) -> Iterator[Row]:
    for shown in classification():
        data = with_constant(shown)
        for loss in LOSSES:
            value = partial(objective, loss, data)
            yield race(f"{shown}, {loss}", ours(data, loss), peers(data, loss), value, **RULES)
    yield lasso(table(5000, 30).scaled(), **RULES)
    yield lasso(text(10_000, 20_000, 2, length=20).scaled(), **RULES)
    for shown in bundled("diabetes"), measurements(20_000, 50):
        yield regression_race(shown, losses.SquaredError(), **RULES)
        yield regression_race(shown, losses.Huber(0.5), **RULES)
    yield regression_race(measurements(2000, 200), losses.SquaredError(), l1=True, **RULES)


def summary(rows: list[Row]) -> str:
    """The geometric mean and the worst of the races that had a peer."""
    rows = [row for row in rows if not np.isnan(row.ratio)]
    ratios, worst = np.array([row.ratio for row in rows]), min(rows, key=lambda row: row.ratio)
    mean = np.minimum(ratios, CAP).prod() ** (1 / len(rows))
    return (
        f"Geometric mean of {len(rows)} races, none counted above {CAP}x: {mean:.2f}x. "
        f"Slower than the peer in {(ratios < 1).sum()}. Worst: {worst.ratio:.2f}x, {worst.work}."
    )
