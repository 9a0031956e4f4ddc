"""Fits of 100 to 20,000 rows at the default `tol` and C = 1, against the fastest peer.

Both sides must come within 1e-4 of the optimum. A peer runs at the loosest tolerance that gets
there, which its user would not know; ours runs at its default. A column of ones stands in for the
intercept, which most peers would penalise.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ladder import race
from optimum import ours, peers, with_constant
from other_races import lasso, regression_race
from problems import LOSSES, Data, bundled, load, objective
from timing import CAP, Row

from sklearn_losses import LinearLossClassifier, losses

RULES = {"our_tolerances": [LinearLossClassifier().tol], "lead": CAP}


def run(folder: Path | None) -> Iterator[Row]:
    tables = [bundled(name) for name in ("iris", "wine", "breast_cancer", "digits")]
    tables += [load(folder, name) for name in ("mortgages", "cells", "jobs", "lending")]
    for shown in map(Data.scaled, tables):
        data = with_constant(shown)
        for loss in LOSSES:
            value = partial(objective, loss, data)
            yield race(f"{shown}, {loss}", ours(data, loss), peers(data, loss), value, **RULES)
    for name in "cells", "lending":
        yield lasso(load(folder, name).scaled(), **RULES)
    for shown in bundled("diabetes"), load(folder, "california"):
        for loss in losses.SquaredError(), losses.Huber(0.5), losses.Quantile(0.9):
            yield regression_race(shown, loss, **RULES)
