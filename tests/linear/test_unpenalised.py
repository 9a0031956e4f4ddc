"""Proofs where no penalty holds the weights, and where rounding is all that is left."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import lsqr

from sklearn_losses import LinearLossClassifier, LinearLossRegressor

from .. import sweep


def one_hot_factors(n=20_000, sizes=(4000, 500, 50, 10)):
    """More columns than a Hessian is formed for, and a score for each row."""
    rng = np.random.default_rng(0)
    cells = [(np.ones(n), (np.arange(n), rng.integers(k, size=n))) for k in sizes]
    X = sp.hstack([sp.csr_array(own, (n, k)) for own, k in zip(cells, sizes)], "csr")
    return rng, X, X @ rng.normal(0, 0.3, X.shape[1])


def test_least_squares_on_many_levels_is_proved():
    rng, X, scores = one_hot_factors()
    y = scores + rng.normal(size=len(scores))
    model = LinearLossRegressor("squared_error", alpha=0).fit(X, y)
    optimum = lsqr(X, y, atol=1e-12, btol=1e-12)[3] ** 2 / (2 * len(y))
    excess = np.mean((y - model.predict(X)) ** 2) / 2 - optimum
    assert excess - 1e-12 <= model.dual_gap_ <= 1e-4 * optimum


def test_poisson_on_many_levels_is_proved_though_some_have_no_event():
    rng, X, scores = one_hot_factors()
    y = rng.poisson(np.exp(scores))
    assert ((y @ X == 0) & (X.sum(axis=0) > 0)).any()
    model = LinearLossRegressor("poisson", alpha=0).fit(X, y)
    assert model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]
    np.testing.assert_allclose(model.predict(X) @ X, y @ X, rtol=5e-4, atol=1e-3)


def float32_table(n=2000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)).astype(np.float32)
    return X, X @ [1.0, 2.0, -1.0] + rng.normal(size=n)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "logistic"])
@pytest.mark.parametrize("derived", [lambda X: X[:, 0] + 10, lambda X: 1.8 * X[:, 0] - X[:, 1] / 3])
def test_columns_that_agree_to_float32_precision_are_one(derived, loss, form):
    X, y = float32_table()
    kind, y = (LinearLossClassifier, y > 0) if loss == "logistic" else (LinearLossRegressor, y)
    wider = np.c_[X, derived(X)]
    assert wider.dtype == np.float32
    model, without = (kind(loss, alpha=0).fit(form(own), y) for own in (wider, X))
    assert np.abs(model.coef_).max() < 20
    np.testing.assert_allclose(model.raw_predict(wider), without.raw_predict(X), atol=0.02)


@pytest.mark.parametrize("kind", ["a small difference", "large integers", "levels", "wild cells"])
def test_float32_columns_that_really_differ_keep_their_weights(kind):
    X, y = float32_table()
    coin = np.random.default_rng(1).integers(2, size=len(y))
    if kind == "wild cells":
        X[0, 1:] = 1e9
    else:
        columns = {"large integers": 16e6 + coin, "levels": np.eye(2)[coin]}
        X = np.c_[X, columns.get(kind, X[:, 0] + 1e-4 * coin)].astype(np.float32)
    single, double = (
        LinearLossRegressor("squared_error", alpha=0).fit(own, y + coin)
        for own in (X, X.astype(float))
    )
    assert single.coef_.all()
    assert single.loss_curve_[-1] == pytest.approx(double.loss_curve_[-1], rel=1e-6)


def test_the_gap_covers_rounding_the_model_to_float32():
    X, y = float32_table()
    X += 100
    model = LinearLossRegressor("squared_error", alpha=0).fit(X, y)
    assert model.coef_.dtype == np.float32
    design = np.c_[X.astype(float), np.ones(len(y))]
    misses = design @ (np.append(model.coef_, model.intercept_) - np.linalg.lstsq(design, y)[0])
    excess = np.mean(misses**2) / 2  # by Pythagoras
    assert 1e-12 < excess <= 1.01 * model.dual_gap_


@pytest.mark.parametrize("seed", [3576, 2484])
def test_the_gap_covers_the_rounding_of_weights_that_cancel_and_of_a_softmax(seed):
    case = sweep.random_problem(seed)
    case.model.tol = 1e-4
    sweep.fit(case)
    assert sweep.above_optimum(case)[1] <= 0


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("loss", ["logistic", "exponential", "hinge"])
def test_dual_ascent_proves_a_label_that_is_the_same_in_every_row(loss, label, form):
    X, y = float32_table(200)
    labels = np.c_[y > 0, np.full(len(y), label), y > 1]
    model = LinearLossClassifier(loss, solver="sdca", max_iter=500, random_state=0)
    assert (model.fit(form(X), labels).predict(X)[:, 1] == label).all()
    assert model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]
