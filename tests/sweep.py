"""Random hard problems over losses, models and solvers: `python -m tests.sweep 5000`.

A fit fails if it raises, gives NaN, or is a convex linear L-BFGS fit that ends more than 1e-3 above
Clarabel's optimum without a warning.
"""

import sys
import time
import warnings
from collections import Counter

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning

import sklearn_losses as sl

from .reference import MARGIN, RESIDUAL, excess


def random_problem(seed):
    rng = np.random.default_rng(seed)
    n, d = int(np.exp(rng.uniform(0, np.log(2001)))), int(np.exp(rng.uniform(0, np.log(41))))
    X = rng.standard_t(rng.choice([3, 100]), (n, d))
    if rng.random() < 0.3:
        X *= rng.random((n, d)) < rng.choice([0.05, 0.5])
    if rng.random() < 0.4 and d > 1:  # collinear, exactly or nearly
        X[:, -1] = X[:, :-1] @ rng.normal(size=d - 1) + rng.choice([0, 1e-3]) * X[:, -1]
    k = rng.choice([2, 2, 3, 5])
    signal = X @ rng.normal(size=(d, k)) + rng.choice([0, 0.3, 3]) * rng.normal(size=(n, k))
    if rng.random() < 0.3:
        X += rng.choice([0, 100, 1e4], d)
    if rng.random() < 0.6:
        X *= 10 ** rng.uniform(-8, 8, d)

    classify = n > 1 and rng.random() < 0.65
    weights = [None, rng.integers(0, 4, n) * 1.0, 10 ** rng.uniform(-4, 4, n)][
        rng.choice([0, 0, 1, 2])
    ]
    if classify:
        rarity = rng.choice([0, 2]) * signal.std()
        y = (signal + rarity * (np.arange(k) == 0)).argmax(axis=1)
        y[:2] = 0, 1
        loss = rng.choice([*MARGIN, "hinge", "huber", "cross_entropy", "multiclass_hinge", "focal"])
    else:
        y = signal[:, 0] * 10 ** rng.uniform(-4, 6) + rng.choice([0, 1000])
        y[rng.random(n) < rng.choice([0, 0.1])] *= 50
        loss = rng.choice(list(RESIDUAL))
    if weights is not None:
        weights[:2] = np.maximum(weights[:2], 1)

    options = {"loss": str(loss), "random_state": seed}
    options["alpha"] = ["auto", "auto", 0.0, 10 ** rng.uniform(-10, 4)][rng.integers(4)]
    if rng.random() < 0.85:
        options["solver"] = str(rng.choice(["lbfgs", "lbfgs", "lbfgs", "auto", "sgd"]))
        options["l1_ratio"] = rng.choice([0, 0, 0, 0.5, 1])
        options["fit_intercept"] = rng.random() < 0.9
        model = (sl.LinearLossClassifier if classify else sl.LinearLossRegressor)(**options)
    else:
        options |= {"solver": str(rng.choice(["lbfgs", "sgd", "adam"])), "hidden_layer_sizes": (8,)}
        model = (sl.MLPLossClassifier if classify else sl.MLPLossRegressor)(**options)
    return model, sp.csr_array(X) if rng.random() < 0.2 else X, y, weights


def run(seed):
    """The kind of fit, its outcome, its distance from the optimum, and its seconds."""
    model, X, y, weights = random_problem(seed)
    linear = hasattr(model, "l1_ratio")
    kind = f"{'linear' if linear else 'MLP'} {model.solver}"
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outputs = model.fit(X, y, weights).raw_predict(X)
        except Exception as error:
            return kind, f"FAILED: {error!r}", np.nan, 0.0
    seconds = time.perf_counter() - start
    if not np.isfinite(outputs).all() or any(w.category is not ConvergenceWarning for w in caught):
        return kind, "FAILED: NaN or a stray warning", np.nan, seconds
    if not linear or model.solver_ != "lbfgs" or model.loss == "focal":
        return kind, "warned" if caught else "finished", np.nan, seconds
    above = excess(model, model.loss, X, y, weights)
    if caught:
        return kind, "warned", above, seconds
    if np.isnan(above):
        return kind, "finished; Clarabel found no optimum", above, seconds
    outcome = "within 1e-4" if above <= 1e-4 else "within 1e-3"
    return kind, outcome if above <= 1e-3 else "FAILED: above the optimum", above, seconds


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    results = Parallel(n_jobs=-1)(delayed(run)(seed) for seed in seeds)
    for seed, (kind, outcome, above, seconds) in zip(seeds, results):
        if outcome.startswith("FAILED") or (outcome == "warned" and not np.isnan(above)):
            print(f"seed {seed}: {kind}: {outcome} ({above:.2g} above, {seconds:.2f} s)")
    for (kind, outcome), count in sorted(Counter(result[:2] for result in results).items()):
        print(f"{count:6} {kind}: {outcome}")
    print(f"slowest fit: {max(result[3] for result in results):.1f} s")
    sys.exit(any(result[1].startswith("FAILED") for result in results))
