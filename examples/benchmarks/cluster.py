"""Logistic regression on 20 million x 50 float32 rows, generated on two local workers."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from timing import Row

from sklearn_losses import LinearLossClassifier

ROWS, COLUMNS, PARTITIONS = 20_000_000, 50, 8
WEIGHTS = np.random.default_rng(0).normal(0, 0.3, COLUMNS).astype(np.float32)


def timed(model: Any, X: Any, y: Any) -> float:
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def objective(model: Any, X: Any, y: Any) -> float:
    coef = np.ravel(model.coef_).astype(np.float32)
    margins = (2 * y - 1) * (X @ coef + float(np.ravel(model.intercept_)[0]))
    return float(np.logaddexp(0, -margins).mean(dtype=float)) + coef @ coef / (2 * ROWS)


def against_dask_ml(X: Any, y: Any, seconds: float, value: float) -> Row:
    from dask_ml.linear_model import LogisticRegression

    for iterations in 2, 3, 4, 6, 8, 12, 16, 32:
        peer = LogisticRegression(solver="lbfgs", max_iter=iterations)
        theirs = timed(peer, X, y)
        if (excess := objective(peer, X, y) / value - 1) <= 1e-4:
            break
    note = f"L-BFGS, {iterations} iterations, objective {excess:+.0e}"
    return Row("on the cluster", seconds, "dask-ml", theirs, note)


def run(folder: Path | None) -> Iterator[Row]:
    if not find_spec("distributed"):
        return
    import dask.array as da
    import psutil
    from distributed import Client, wait

    model, sizes, done = LinearLossClassifier(), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(psutil.Process().memory_info().rss)

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        rng, chunk = da.random.default_rng(0), ROWS // PARTITIONS
        X = rng.standard_normal((ROWS, COLUMNS), chunks=(chunk, -1), dtype=np.float32)
        y = (X @ WEIGHTS + rng.logistic(size=ROWS, chunks=chunk) > 0).astype(np.int8)
        X, y = client.persist([X, y])
        wait([X, y])
        threading.Thread(target=watch).start()
        seconds = min(timed(model, X, y) for _ in range(2))
        done.set()
        yield Row("client and scheduler", max(sizes) / 1e9, "X", X.nbytes / 1e9, "MB at the peak")
        value = objective(model, X, y)
        if find_spec("dask_ml"):
            yield against_dask_ml(X, y, seconds, value)
        local = np.empty(X.shape, X.dtype), y.compute()
        for i, block in enumerate(X.blocks):
            local[0][i * chunk : (i + 1) * chunk] = block.compute()
    in_memory = min(timed(model, *local) for _ in range(2))
    note = f"objectives differ by {abs(objective(model, *local) / value - 1):.0e}"
    yield Row("on the cluster", seconds, "ours in memory", in_memory, note)
