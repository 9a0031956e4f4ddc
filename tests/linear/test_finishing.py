"""At the default `tol`, the weights themselves are right, and so are the totals that they imply."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import SVC

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV

# Each loss's slope and curvature in the score, from y and the score.
DERIVATIVES = {
    "logistic": lambda y, f: (expit(f) - y, expit(f) * expit(-f)),
    "poisson": lambda y, f: (np.exp(f) - y, np.exp(f)),
    "gamma": lambda y, f: (1 - y * np.exp(-f), y * np.exp(-f)),
    "squared_hinge": lambda y, f: (
        -2 * (2 * y - 1) * np.maximum(1 - (2 * y - 1) * f, 0),
        2.0 * ((2 * y - 1) * f < 1),
    ),
}


def tariff(loss, n, seed=0):
    """Four numbers and a category, whose last level has two rows; and an exposure."""
    rng = np.random.default_rng(seed)
    levels = np.r_[5, 5, np.tile(np.arange(5), 4), rng.integers(5, size=n - 22)]
    X = np.c_[rng.standard_t(5, (n, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 0], np.eye(6)[levels, 1:]]
    offset = np.log(rng.uniform(0.1, 1, n))
    mean = np.exp(X[:, 0] / 3 - X[:, 2] + levels / 5 + offset - 1.5)
    y = {"poisson": rng.poisson(mean), "gamma": rng.gamma(1, mean)}.get(loss)
    y = 1 * (rng.random(n) < mean / (1 + mean)) if y is None else y
    y[:12] = [0.1, 0.3] * 6 if loss == "gamma" else [0, 1] * 6  # so that every level has an optimum
    return X, y, offset, levels


def fitted(loss, X, y, offset=None, **parameters):
    kind = LinearLossRegressor if loss in ("poisson", "gamma") else LinearLossClassifier
    return kind(loss, alpha=0, **parameters).fit(X, y, offset=offset)


def weights_of(model):
    return np.append(model.coef_, model.intercept_)


def by_newtons_method(loss, X, y, offset, weights):
    """The optimum near `weights`, and its sandwich standard errors."""
    design = np.c_[X, np.ones(len(X))]
    for _ in range(20):
        slopes, curvature = DERIVATIVES[loss](y, design @ weights + offset)
        inverse = np.linalg.inv(design.T * curvature @ design)
        weights = weights - inverse @ (slopes @ design)
    return weights, np.sqrt(np.diag(inverse @ (design.T * slopes**2 @ design) @ inverse))


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("loss", DERIVATIVES)
@settings(derandomize=True, deadline=None, max_examples=5, database=None)
@given(n=st.integers(60, 500), seed=st.integers(0, 1000))
def test_a_small_fit_has_four_digits(loss, solver, n, seed):
    X, y, offset, _ = tariff(loss, n, seed)
    found = weights_of(fitted(loss, X, y, offset, solver=solver))
    optimum, errors = by_newtons_method(loss, X, y, offset, found)
    assert (np.abs(found - optimum) <= 5e-5 * np.maximum(np.abs(optimum), errors / 10)).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n", [4000, 60_000])
@pytest.mark.parametrize("loss", DERIVATIVES)
def test_each_weight_is_within_a_twentieth_of_its_standard_error(loss, n, form):
    X, y, offset, _ = tariff(loss, n)
    found = weights_of(fitted(loss, form(X), y, offset))
    optimum, errors = by_newtons_method(loss, X, y, offset, found)
    assert (np.abs(found - optimum) <= errors / 20).all()


@pytest.mark.parametrize("n", [2000, 200_000])
def test_predicted_events_add_up_in_all_and_in_each_level(n):
    X, y, offset, levels = tariff("poisson", n)
    predicted = fitted("poisson", X, y, offset).predict(X, offset=offset)
    np.testing.assert_allclose(np.bincount(levels, predicted), np.bincount(levels, y), rtol=5e-4)


@pytest.mark.parametrize("costs", [(0.02, 0.06), (0.1, 0.1), (1, 3)])
def test_a_level_of_two_rows_gets_its_gamma_factor(costs):
    """With one category alone, each level's prediction is its mean."""
    _, y, _, levels = tariff("gamma", 5000)
    y[:2] = costs
    X = np.eye(6)[levels, 1:]
    assert fitted("gamma", X, y).predict(X[:1]) == pytest.approx(y[:2].mean(), rel=5e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_small_median_regression_has_four_digits(seed):
    X, y, _, _ = tariff("gamma", 201, seed)
    X = X[:, :4]
    dual = linprog(-y, A_eq=np.c_[X, np.ones(len(y))].T, b_eq=np.zeros(5), bounds=(-1, 1))
    model = LinearLossRegressor("absolute_error", alpha=0).fit(X, y)
    np.testing.assert_allclose(weights_of(model), -dual.eqlin.marginals, rtol=5e-5)


def test_a_small_hinge_lasso_and_softmax_have_four_digits():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 4))
    y = X @ [1, -2, 0.5, 0] + rng.normal(size=150)
    classes = np.digitize(y, [-1, 1])
    pairs = [
        (LinearLossClassifier("hinge"), SVC(kernel="linear", tol=1e-9), y > 0),
        (LinearLossRegressor("squared_error", alpha=0.1, l1_ratio=1), Lasso(0.1, tol=1e-14), y),
        (LinearLossClassifier(), LogisticRegression(solver="newton-cg", tol=1e-12), classes),
    ]
    for ours, peer, target in pairs:
        expected = peer.fit(X, target).coef_
        np.testing.assert_allclose(ours.fit(X, target).coef_, expected, rtol=5e-5, atol=1e-6)


def test_a_search_finishes_its_fits_too():
    X, y, _, _ = tariff("logistic", 200)
    X, folds = X[:, :4], [(np.arange(150), np.arange(150, 200))]
    search = LossSearchCV(
        LinearLossClassifier(),
        losses=["logistic"],
        alphas=[1e-1, 1e-2, 1e-3],
        cv=folds,
        scoring="neg_log_loss",
    ).fit(X, y)
    for params, score in zip(search.cv_results_["params"], search.cv_results_["mean_test_score"]):
        exact = LinearLossClassifier(**params, tol=1e-13).fit(X[:150], y[:150])
        assert -score == pytest.approx(exact.loss_samples(X[150:], y[150:]).mean(), rel=1e-6)


def test_an_explicit_tol_stops_at_its_proof():
    X, y, offset, _ = tariff("logistic", 300)
    loose, finished = (fitted("logistic", X, y, offset, tol=tol) for tol in (1e-2, None))
    excess = loose.loss_curve_[-1] - finished.loss_curve_[-1]
    assert 1e-9 < excess <= loose.dual_gap_ <= 1e-2 * finished.loss_curve_[-1]


def exact_least_squares(X, y):
    """By Gauss and Jordan's elimination on the normal equations, in fractions."""
    rows = np.vectorize(Fraction, [object])(np.c_[X, np.ones(len(y)), y])
    system = rows[:, :-1].T @ rows
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    return system[:, -1].astype(float)


@pytest.mark.parametrize(("low", "high", "degree"), [(0, 20, 5), (1e5, 3e6, 2), (-9, -3, 9)])
def test_an_ill_conditioned_polynomial_keeps_six_digits(low, high, degree):
    x = np.linspace(low, high, 60)
    X = x[:, None] ** np.arange(1, degree + 1)
    y = np.tanh(6 * (x - x.mean()) / (high - low)) + np.random.default_rng(0).normal(0, 0.03, 60)
    model = LinearLossRegressor("squared_error", alpha=0).fit(X, y)
    np.testing.assert_allclose(weights_of(model), exact_least_squares(X, y), rtol=1e-6)
