"""Poisson and gamma regression, to within 1e-4 of the optimum, against glum and scikit-learn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from ladder import Entrant, Fit, race
from problems import Data, load
from scipy.special import xlogy
from sklearn.linear_model import GammaRegressor, PoissonRegressor
from threadpoolctl import threadpool_limits
from timing import Row

from sklearn_losses import LinearLossRegressor


def generated(n: int, d: int) -> Data:
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, d))
    return Data("generated", X, rng.poisson(np.exp(1 + X @ rng.normal(size=d) / d**0.5 / 2)))


def problems(folder: Path | None) -> Iterator[Data]:
    rng = np.random.default_rng(0)
    for name, shape in ("visits", (20_000, 13)), ("california", (20_000, 8)):
        real = folder and (folder / f"{name}.npz").exists()
        yield (data := load(folder, name) if real else generated(*shape))
    # More rows like the last table's, with each cell moved by about 2%.
    rows = rng.integers(len(data.y), size=1_000_000)
    X = data.X[rows] * rng.normal(1, 0.02, (len(rows), data.X.shape[1]))
    yield Data(f"{data.name}, resampled to", X, data.y[rows]).scaled()


def objective(loss: str, data: Data, alpha: float, model: Any) -> float:
    """Half the mean deviance, plus the penalty."""
    y, mean = data.y, np.exp(data.X @ model.coef_ + model.intercept_)
    losses = xlogy(y, y / mean) - y + mean if loss == "poisson" else y / mean - np.log(y / mean) - 1
    return float(losses.mean() + alpha / 2 * model.coef_ @ model.coef_)


def fitter(data: Data, kind: type, tolerance: str = "tol", **options: Any) -> Fit:
    return lambda tol: kind(**options, **{tolerance: tol}).fit(data.X, data.y)


def alone(entrant: Entrant) -> Fit:
    """On a small table, a peer's threads may cost it more than they save."""
    threadpool_limits(1)
    return entrant()


def peers(data: Data, loss: str, alpha: float, bounds: dict[str, Any]) -> dict[str, Entrant]:
    found: dict[str, Entrant] = {}
    if not bounds:
        kind = PoissonRegressor if loss == "poisson" else GammaRegressor
        found["newton-cholesky"] = partial(
            fitter, data, kind, alpha=alpha, solver="newton-cholesky"
        )
    if find_spec("glum"):
        from glum import GeneralizedLinearRegressor

        options = {"family": loss, "link": "log", "alpha": alpha, "l1_ratio": 0} | bounds
        found["glum"] = partial(fitter, data, GeneralizedLinearRegressor, "gradient_tol", **options)
    return found | {f"{name}, one thread": partial(alone, peer) for name, peer in found.items()}


def run(folder: Path | None) -> Iterator[Row]:
    for counts in problems(folder):
        n, d = counts.X.shape
        for loss in "poisson", "gamma":
            data = replace(counts, y=counts.y + 1.0 * (loss == "gamma" and counts.y.min() == 0))
            alpha = (data.y.mean() if loss == "poisson" else 1) / n
            work, value = f"{data.name} {n:,} x {d}, {loss}", partial(objective, loss, data, alpha)
            for label, bounds in ("", {}), (", weights >= 0", {"lower_bounds": np.zeros(d)}):
                ours = partial(fitter, data, LinearLossRegressor, loss=loss, alpha=alpha, **bounds)
                yield race(work + label, ours, peers(data, loss, alpha, bounds), value)
