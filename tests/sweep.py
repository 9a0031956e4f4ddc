"""Random hard problems over losses, models and solvers: `python -m tests.sweep 5000`.

A fit fails if it raises or gives NaN. An exact solver's fit of a convex loss also fails if it ends
more than `tol` above Clarabel's optimum without a warning, or further above it than `dual_gap_`.
"""

import sys
import time
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from joblib import Parallel, delayed
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning

import sklearn_losses as sl

from .reference import (
    LOG_LINK,
    MARGIN,
    MORE_RESIDUAL,
    RESIDUAL,
    Problem,
    costly_misses,
    per_column,
    percentage_error,
)

TOL = 1e-4


def between(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def table(rng):
    n, d = between(rng, 1, 3000), between(rng, 1, 40)
    X = rng.standard_t(rng.choice([3, 100]), (n, d))
    if rng.random() < 0.3:
        X *= rng.random((n, d)) < rng.choice([0.05, 0.5])
    if rng.random() < 0.4 and d > 1:  # collinear, exactly or nearly
        X[:, -1] = X[:, :-1] @ rng.normal(size=d - 1) + rng.choice([0, 1e-3]) * X[:, -1]
    return X


def wide_table(rng):
    """Dense, with columns that are independent, of low rank or a random walk."""
    n, d = between(rng, 10, 120), between(rng, 60, 700)
    X, kind = rng.normal(size=(n, d)), rng.integers(3)
    low_rank = 30 * rng.normal(size=(n, 5)) @ rng.normal(size=(5, d)) + 0.1 * X
    return (X, low_rank, X.cumsum(axis=1))[kind]


def categories(rng):
    """A few numbers beside one-hot columns, up to more than a Hessian is ever computed for."""
    n, d = between(rng, 50, 1500), between(rng, 100, 6000)
    X = np.zeros((n, d))
    X[np.arange(n)[:, None], (d ** rng.random((n, rng.integers(1, 12)))).astype(int)] = 1
    X[:, :3] = rng.normal(size=(n, 3))
    return X


def wild_cells(rng, X, effect):
    for _ in range(rng.choice([1, 1, 3])):
        rows = rng.choice(len(X), min(rng.choice([1, 1, 30]), len(X) // 20 + 1))
        X[rows, rng.integers(X.shape[1])] = rng.choice([99999, 99999999])


def missing_code(rng, X, effect):
    X[rng.random(len(X)) < rng.choice([0.02, 0.3]), rng.integers(X.shape[1])] = -9999


def start_and_end(rng, X, effect):
    """Two Unix times, whose difference is what matters."""
    X[:, 0] = 1.7e9 + rng.uniform(0, 3e7, len(X))
    X[:, -1] = X[:, 0] + rng.choice([10, 60, 1000]) * (3 + effect / (effect.std() or 1))


def dates(rng, X, effect):
    X[:, rng.integers(X.shape[1])] = 20240101 + effect.argsort().argsort() * 28 // len(X)


def offsets(rng, X, effect):
    X += rng.choice([0, 100, 1e4], X.shape[1]) * X.all(axis=0)


def units(rng, X, effect):
    X *= 10 ** rng.uniform(-8, 8, X.shape[1])


FLAWS = {offsets: 0.3, units: 0.4, start_and_end: 0.15, dates: 0.1, missing_code: 0.15}
FLAWS[wild_cells] = 0.25


class Case(NamedTuple):
    model: object
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    copies: int  # of the rows, in the fit: the optimum is that of one copy
    offset: np.ndarray | None = None


def random_problem(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([table, wide_table, categories], p=[0.9, 0.05, 0.05])
    X, k = shape(rng), rng.choice([2, 2, 3, 5])
    n, d = X.shape
    signal = X @ rng.normal(size=(d, k)) + rng.choice([0, 0.3, 3]) * rng.normal(size=(n, k))
    for flaw, chance in FLAWS.items():
        if rng.random() < chance:
            flaw(rng, X, signal[:, 0])

    classify = n > 1 and rng.random() < 0.6
    weights = [None, None, rng.integers(0, 4, n) * 1.0, 10 ** rng.uniform(-4, 4, n)][
        rng.integers(4)
    ]
    if classify:
        rarity = rng.choice([0, 2]) * signal.std()
        y = (signal + rarity * (np.arange(k) == 0)).argmax(axis=1)
        y[:2] = 0, 1
        loss = rng.choice([*MARGIN, "hinge", "huber", "cross_entropy", "multiclass_hinge", "focal"])
    else:
        y = signal[:, : rng.choice([1, 1, 1, 2])]
        y = y * 10 ** rng.uniform(-4, 6, y.shape[1]) + rng.choice([0, 1000])
        y[rng.random(n) < rng.choice([0, 0.1])] *= 50
        y[rng.choice(n, rng.choice([0, 0, 0, 1, n // 50])), 0] = 99999999
        loss = rng.choice(list(RESIDUAL))
    if weights is not None:
        weights[:2] = np.maximum(weights[:2], 1)

    options = {"loss": str(loss), "random_state": seed}
    options["alpha"] = ["auto", "auto", 0.0, 10 ** rng.uniform(-10, 4)][rng.integers(4)]
    if rng.random() < 0.92 or shape is not table:
        options["solver"] = str(rng.choice(["auto", "lbfgs", "sgd"], p=[0.55, 0.4, 0.05]))
        options["l1_ratio"] = rng.choice([0, 0, 0, 0.5, 1])
        options["fit_intercept"] = rng.random() < 0.9
        model = (sl.LinearLossClassifier if classify else sl.LinearLossRegressor)(**options)
    else:
        options |= {"solver": str(rng.choice(["lbfgs", "sgd", "adam"])), "hidden_layer_sizes": (8,)}
        model = (sl.MLPLossClassifier if classify else sl.MLPLossRegressor)(**options)
    X = X.astype(np.float32) if rng.random() < 0.1 else X
    sparse = rng.random() < (0.8 if shape is categories else 0.2)
    many = shape is table and d < 10 and model.solver == "auto" and rng.random() < 0.02
    case = Case(model, sp.csr_array(X) if sparse else X, y, weights, 140_000 // n if many else 1)
    # A generator of their own, so that these options leave the rest of a seed's problem as it is.
    extras = np.random.default_rng([seed, 1])
    case = with_other_loss(extras, case, signal) if extras.random() < 0.35 else case
    case = with_offset(extras, case) if extras.random() < 0.15 else case
    for option in (set_factors, set_bounds) if hasattr(model, "l1_ratio") else ():
        if extras.random() < 0.15:
            option(extras, case, X)
    return case


def with_other_loss(rng, case, signal):
    if is_classifier(case.model):
        case.model.loss = costly_misses if rng.random() < 0.2 else case.model.loss
        return case
    names = [*MORE_RESIDUAL, *LOG_LINK, *LOG_LINK, percentage_error]
    loss = case.model.loss = names[rng.integers(len(names))]
    if loss in MORE_RESIDUAL:
        return case
    signal = signal[:, : case.y.shape[1]]
    mean = np.exp(np.clip(signal / (signal.std() or 1), -4, 4) * rng.choice([0.1, 1, 2]))
    y = mean * rng.gamma(rng.choice([1, 100]), size=mean.shape)
    if loss in ("poisson", "tweedie"):
        y = rng.poisson(mean * 10 ** rng.uniform(-1.5, 3)) * (
            y / mean if loss == "tweedie" else 1.0
        )
    y *= rng.choice([1, 10 ** rng.uniform(-4, 6)])
    return case._replace(y=np.where(case.y == 99999999, case.y, y))


def with_offset(rng, case):
    model, y, n = case.model, case.y, len(case.y)
    if not is_classifier(model):
        unit = 1.0 if model.loss in LOG_LINK else np.median(np.abs(y - np.median(y)))
        return case._replace(offset=unit * (rng.normal(size=n) + rng.choice([0, 5])))
    k = len(np.unique(y if case.weights is None else y[case.weights > 0]))
    k = 1 if k == 2 and model.loss not in ("cross_entropy", "multiclass_hinge") else k
    return case._replace(offset=rng.normal(size=(n, k)))


def set_factors(rng, case, X):
    factors = 10 ** rng.uniform(-2, 2, X.shape[1])
    factors[rng.choice(X.shape[1], rng.choice([0, 1, 3]))] = 0
    case.model.penalty_factor = factors


def set_bounds(rng, case, X):
    """Signs, boxes, bounds that exclude zero, and weights that are fixed."""
    d, scores_in_y = X.shape[1], not (is_classifier(case.model) or case.model.loss in LOG_LINK)
    unit = np.median(np.abs(case.y - np.median(case.y))) if scores_in_y else 1.0
    size = 0.3 * unit / np.maximum(np.abs(X - np.median(X, axis=0)).max(axis=0), 1e-3)
    kinds = np.array([[0, np.inf], [-np.inf, 0], [-1, 1], [1, np.inf], [-1, -1]])
    ends = kinds[rng.integers(rng.choice([1, 3, 5]), size=d)]
    ends[rng.random(d) > min(rng.choice([0.3, 1]), 60 / d)] = -np.inf, np.inf
    if not case.model.fit_intercept:  # nothing could then make up for a column's mean
        size = 0.3 * unit / np.maximum(np.abs(X).max(axis=0), 1e-3)
    case.model.lower_bounds, case.model.upper_bounds = ends.T * (size + 1e-300)


def fit(case):
    rows = np.tile(np.arange(len(case.y)), case.copies)
    weights = None if case.weights is None else case.weights[rows]
    offset = None if case.offset is None else case.offset[rows]
    return case.model.fit(case.X[rows], case.y[rows], weights, offset=offset)


def without_aliases(model, X):
    """X without the unpenalised float32 columns that the model left out, if the others give them
    to float32's precision. The manual counts such columns as one."""
    factors = model.alpha_ * per_column(model.penalty_factor, 1, X.shape[1])[:, None]
    free, unused = ~factors.any(axis=1), ~np.atleast_2d(model.coef_).any(axis=0)
    if X.dtype != np.float32 or not (free & unused).any():
        return X
    X = (X.toarray() if sp.issparse(X) else X).astype(float)
    others = np.c_[X[:, free & ~unused], np.full(len(X), model.fit_intercept)]
    others /= np.linalg.norm(others, axis=0) + 1e-300
    for column in (X[:, j] for j in np.flatnonzero(free & unused)):
        remainder = column - others @ np.linalg.lstsq(others, column)[0]
        column *= np.linalg.norm(remainder) > np.finfo(np.float32).eps * np.linalg.norm(column)
    return X


def above_optimum(case):
    """How far the worst output is above its optimum, relative as `tol` is; and by how much all
    the outputs together are further above it than `dual_gap_` and rounding allow."""
    model, relative, absolute = case.model, [], 0.0
    X = without_aliases(model, case.X)
    for problem in Problem.of_each_output(model, model.loss, X, case.y, case.weights, case.offset):
        optimum, value = problem.best_optimum(), problem.objective_at_fit()
        relative.append(problem.excess(optimum))
        absolute += max(value - optimum - problem.rounding(), 0)
    return np.max(relative), absolute - (np.inf if model.dual_gap_ is None else model.dual_gap_)


def within_bounds(model):
    lower = per_column(model.lower_bounds, -np.inf, model.n_features_in_)
    upper = per_column(model.upper_bounds, np.inf, model.n_features_in_)
    return ((lower <= model.coef_) & (model.coef_ <= upper)).all()


def run(seed):
    """The kind of fit, its outcome, its distance from the optimum, and its seconds."""
    case = random_problem(seed)
    model, linear = case.model, hasattr(case.model, "l1_ratio")
    kind = f"{'linear' if linear else 'MLP'} {model.solver}"
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings(
            "ignore", "Predictions are float32|A column-vector y|The optimum .* constant model"
        )
        try:
            outputs = fit(case).raw_predict(case.X, offset=case.offset)
        except Exception as error:
            return kind, f"FAILED: {error!r}", np.nan, 0.0
    seconds = time.perf_counter() - start
    if not np.isfinite(outputs).all() or any(w.category is not ConvergenceWarning for w in caught):
        return kind, "FAILED: NaN or a stray warning", np.nan, seconds
    if linear and not within_bounds(model):
        return kind, "FAILED: out of bounds", np.nan, seconds
    if not linear or model.solver == "sgd" or model.loss == "focal":
        return f"{kind}, no proof sought", "warned" if caught else "finished", np.nan, seconds
    above, unproved = above_optimum(case)
    if unproved > 0:
        return kind, "FAILED: above the optimum by more than dual_gap_", above, seconds
    if caught:
        return kind, "warned", above, seconds
    if np.isnan(above):
        return kind, "proved; Clarabel found no optimum", above, seconds
    return kind, "within tol" if above <= TOL else "FAILED: above the optimum", above, seconds


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    results = Parallel(n_jobs=-1)(delayed(run)(seed) for seed in seeds)
    for seed, (kind, outcome, above, seconds) in zip(seeds, results):
        if outcome.startswith("FAILED") or (outcome == "warned" and "no proof" not in kind):
            print(f"seed {seed}: {kind}: {outcome} ({above:.2g} above, {seconds:.2f} s)")
    for (kind, outcome), count in sorted(Counter(result[:2] for result in results).items()):
        print(f"{count:6} {kind}: {outcome}")
    print(f"slowest fit: {max(result[3] for result in results):.1f} s")
    sys.exit(any(result[1].startswith("FAILED") for result in results))
