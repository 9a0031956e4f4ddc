"""Linear SGD, in `fit` and on streams."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import load_breast_cancer, load_wine, make_classification
from sklearn.linear_model import Lasso
from sklearn.model_selection import cross_val_score

import sklearn_losses as sl

from ....reference import Problem

MAIN = ["hinge", "logistic", "squared_hinge", "huber"]


def table(classes=2):
    X, y = make_classification(5000, 12, n_informative=6, n_classes=classes, random_state=0)
    return X * 10.0 ** (np.arange(12) % 5 - 2) + 30 * (np.arange(12) % 2), y


def above_optimum(model, loss, X, y):
    """L-BFGS, which is checked against other solvers, gives the optimum."""
    best = type(model)(loss, alpha=model.alpha_, l1_ratio=model.l1_ratio).fit(X, y)
    value = Problem(best, loss, X, y).objective
    return value(model.coef_, model.intercept_) / value(best.coef_, best.intercept_) - 1


@pytest.mark.parametrize(("classes", "C", "form"), [(2, 1, np.array), (3, 0.01, sp.csr_array)])
@pytest.mark.parametrize("loss", [*MAIN, "exponential", "cross_entropy", "multiclass_hinge"])
def test_sgd_ends_within_two_percent(loss, classes, C, form):
    X, y = table(classes)
    model = sl.LinearLossClassifier(loss, solver="sgd", alpha=1 / (C * 5000), random_state=0)
    assert above_optimum(model.fit(form(X), y), loss, X, y) <= 0.02


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_sgd_regression_with_l1(loss):
    X, _ = table()
    y = 500 + 100 * X[:, 2] + 1e3 * np.random.default_rng(0).standard_t(4, 5000)
    model = sl.LinearLossRegressor(loss, solver="sgd", l1_ratio=0.5, random_state=0).fit(X, y)
    assert above_optimum(model, loss, X, y) <= 0.02


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("streamed", [False, True])
def test_sgd_nears_the_lassos_objective_under_a_strong_l1_penalty(streamed, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 10)) * (rng.random((4000, 10)) < 0.5)
    y = X @ np.linspace(0, 1, 10) + rng.normal(size=4000)
    model = sl.LinearLossRegressor(solver="sgd", alpha=0.2, l1_ratio=1, random_state=0)
    if streamed:
        for rows in np.split(np.arange(4000), 20):
            model.partial_fit(form(X[rows]), y[rows])
    else:
        model.fit(form(X), y)

    def objective(fitted):
        return np.mean((y - fitted.predict(X)) ** 2) / 2 + 0.2 * np.abs(fitted.coef_).sum()

    assert objective(model) <= 1.03 * objective(Lasso(0.2).fit(X, y))


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("loss", MAIN)
def test_sgd_is_as_accurate_as_lbfgs_on_unscaled_data(loss, load):
    models = (sl.LinearLossClassifier(loss, solver=s, random_state=0) for s in ("sgd", "lbfgs"))
    sgd, lbfgs = (cross_val_score(model, *load(return_X_y=True)).mean() for model in models)
    assert sgd >= lbfgs - 0.02


@pytest.mark.parametrize("loss", MAIN)
def test_a_stream_nears_the_optimum_after_a_tiny_first_batch(loss):
    X, y = table()
    model = sl.LinearLossClassifier(loss, random_state=0).partial_fit(X[:1], y[:1], classes=[0, 1])
    for rows in np.array_split(np.arange(1, 5000), 50):
        model.partial_fit(X[rows], y[rows])
    assert model.alpha_ == pytest.approx(1 / 5000)
    assert above_optimum(model, loss, X, y) <= 0.05


@pytest.mark.parametrize("kind", [sl.LinearLossRegressor, sl.MLPLossRegressor])
def test_a_stream_holds_constant_memory(kind):
    rng, model, sizes = np.random.default_rng(0), kind(random_state=0), []
    for _ in range(2):
        for _ in range(30):
            X = rng.normal(size=(500, 5))
            model.partial_fit(X, 1e3 * X[:, 0])
        sizes.append(len(pickle.dumps(model)) - len(pickle.dumps(model.loss_curve_)))
    assert sizes[1] <= sizes[0] + 100
    assert model.score(X, 1e3 * X[:, 0]) > 0.98


@pytest.mark.parametrize("solver", ["auto", "sgd"])
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("f4", "F"), ("u1", "C")])
def test_a_memory_mapped_array_is_never_copied_whole(tmp_path, dtype, order, solver):
    n, d = 150_000, 480 // np.dtype(dtype).itemsize
    X = np.random.default_rng(0).integers(0, 9, (n, d), np.uint8).astype(dtype, order=order)
    y = X[:, 0] + X[:, 1] > 8
    np.save(tmp_path / "X.npy", X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = sl.LinearLossClassifier(solver=solver, max_iter=3, tol=0, random_state=0)
    model.fit(X[:3000], y[:3000])  # compiled code is loaded before memory is traced
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert model.score(X[:3000], y[:3000]) > 0.95
