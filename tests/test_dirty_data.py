"""Tables with one ordinary flaw, on which a linear fit must still reach and prove its optimum."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score
from sklearn.preprocessing import scale

import sklearn_losses as sl
from tests.reference import MARGIN, RESIDUAL, Problem, excess, logistic_regression

EXACT = pytest.mark.parametrize("solver", ["auto", "lbfgs"])


def assert_proved(model, loss, X, y):
    problem = Problem(model, loss, X, y)
    optimum = problem.best_optimum()
    assert problem.excess(optimum) <= 1e-4
    assert problem.objective_at_fit() - optimum <= model.dual_gap_ + problem.rounding()


def with_wild_cells(count=1, value=99999, n=3000):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 5))
    y = 3 * X[:, 0] + X[:, 1] + rng.logistic(size=n) > 0
    X[np.flatnonzero(y)[:count], 0] = value
    return X, y


@EXACT
@pytest.mark.parametrize(("count", "value"), [(1, 99999), (30, 99999), (1, 99999999)])
@pytest.mark.parametrize("loss", [*MARGIN, "huber", "cross_entropy", "multiclass_hinge"])
def test_wild_cells(loss, count, value, solver):
    X, y = with_wild_cells(count, value, n=600)
    assert_proved(sl.LinearLossClassifier(loss, solver=solver).fit(X, y), loss, X, y)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton", "cd", "sgd"])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_wild_cell_leaves_logistic_regression_as_it_was(form, solver):
    X, y = with_wild_cells()
    model = sl.LinearLossClassifier(solver=solver, random_state=0).fit(form(X), y)
    clean = LogisticRegression().fit(*with_wild_cells(0))
    np.testing.assert_allclose(model.coef_, clean.coef_, atol=0.05)


@pytest.mark.parametrize(("count", "value"), [(1, 99999), (30, 99999999), (1, -99999)])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "huber"])
def test_sgd_on_wild_cells_whether_or_not_they_hold_their_weight_at_zero(loss, count, value):
    X, y = with_wild_cells(count, value)
    best = sl.LinearLossClassifier(loss).fit(X, y).loss_curve_[-1]
    model = sl.LinearLossClassifier(loss, solver="sgd", random_state=0).fit(X, y)
    assert Problem(model, loss, X, y).objective_at_fit() <= 1.02 * best


@EXACT
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge", "multiclass_hinge"])
def test_a_wild_cell_in_iris(loss, solver):
    X, y = load_iris(return_X_y=True)
    X[149, 2] = 99999
    assert_proved(sl.LinearLossClassifier(loss, solver=solver).fit(X, y), loss, X, y)


def with_start_and_end(mean, n):
    rng = np.random.default_rng(0)
    Z, start = rng.normal(size=(n, 5)), 1.7e9 + rng.uniform(0, 3.15e7, n)
    duration = rng.exponential(mean, n)
    y = 2 * duration / mean + Z[:, 0] + 0.3 * rng.normal(size=n)
    return np.column_stack([Z, start, start + duration]), y


@EXACT
@pytest.mark.parametrize("mean", [60, 10])
@pytest.mark.parametrize("loss", [*RESIDUAL, "logistic", "hinge", "squared_hinge"])
def test_a_start_and_an_end_time(loss, mean, solver):
    X, y = with_start_and_end(mean, 3000)
    if loss in RESIDUAL:
        assert sl.LinearLossRegressor(loss, solver=solver).fit(X, y).score(X, y) > 0.975
    kind = sl.LinearLossRegressor if loss in RESIDUAL else sl.LinearLossClassifier
    X, y = X[:500], y[:500] if loss in RESIDUAL else y[:500] > 2
    assert_proved(kind(loss, solver=solver).fit(X, y), loss, X, y)


@pytest.mark.parametrize("loss", ["huber", "absolute_error", "hinge"])
def test_a_start_and_an_end_time_beside_thousands_of_categories(loss):
    numbers, y = with_start_and_end(1000, 10_000)
    codes = np.random.default_rng(0).integers(3500, size=len(y))
    categories = sp.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)))
    X = sp.hstack([numbers, categories], "csr")
    if loss != "hinge":
        assert sl.LinearLossRegressor(loss).fit(X, y).score(X, y) > 0.975
        return
    # A weight on the duration is w on the end and -w on the start, so this model is a rival.
    duration = (numbers[:, 6] - numbers[:, 5]) / 1000
    tidy = sp.hstack([np.column_stack([numbers[:, :5], duration]), categories], "csr")
    rival = sl.LinearLossClassifier(loss, random_state=0).fit(tidy, y > 2)
    model = sl.LinearLossClassifier(loss).fit(X, y > 2)
    hinge = np.maximum(1 - np.where(y > 2, 1, -1) * model.decision_function(X), 0).mean()
    assert hinge + model.alpha_ / 2 * (model.coef_**2).sum() <= rival.loss_curve_[-1]


@pytest.mark.parametrize("kind", ["low rank", "random walks"])
def test_wide_and_strongly_correlated(kind):
    rng = np.random.default_rng(0)
    noise, y = rng.normal(size=(300, 3200)), rng.normal(size=300)
    low_rank = 30 * rng.normal(size=(300, 10)) @ rng.normal(size=(10, 3200)) + 0.1 * noise
    X = low_rank if kind == "low rank" else noise.cumsum(axis=1)
    problem, peer = Problem(sl.LinearLossRegressor().fit(X, y), "squared_error", X, y), Ridge()
    best = problem.objective(peer.fit(X, y).coef_, peer.intercept_)
    assert problem.objective_at_fit() <= best * (1 + 1e-4)


@EXACT
@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("loss", ["absolute_error", "epsilon_insensitive", "huber", "quantile"])
def test_wild_targets(loss, count, solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 10))
    y = X @ rng.normal(size=10) + 0.1 * rng.normal(size=1000)
    y[:count] = 99999999
    chosen = sl.losses.Quantile(0.9) if loss == "quantile" else loss
    model = sl.LinearLossRegressor(chosen, solver=solver).fit(X, y)
    assert model.score(X[count:], y[count:]) > 0.99
    assert model.dual_gap_ < 1e-3  # in y's unit, where the objective is over 90,000
    if loss == "quantile":
        assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.01)


@EXACT
@pytest.mark.parametrize("sigma", [3, 4])
def test_a_low_quantile_of_a_skewed_target(sigma, solver):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 5)), rng.lognormal(0, sigma, 3000)
    model = sl.LinearLossRegressor(sl.losses.Quantile(0.01), solver=solver).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.01, abs=0.01)


@pytest.mark.parametrize("unit", [1e4, 1e6])
@pytest.mark.parametrize(
    "model",
    [
        *(sl.LinearLossRegressor(loss) for loss in [*RESIDUAL, sl.losses.Huber(2.0)]),
        *(sl.LinearLossRegressor(l1_ratio=ratio) for ratio in (0.5, 1)),
        sl.LinearLossRegressor("huber", solver="sgd", l1_ratio=0.5, random_state=0),
        *(sl.MLPLossRegressor(loss, random_state=0) for loss in ("huber", sl.losses.Huber(2.0))),
    ],
    ids=repr,
)
def test_each_target_is_fitted_as_well_as_alone(model, unit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 5))
    Y = (X @ rng.normal(size=(5, 2)) + 0.3 * rng.normal(size=(500, 2))) * [1, unit]
    together = r2_score(Y, model.fit(X, Y).predict(X), multioutput="raw_values")
    assert model.loss_samples(X, Y).shape == (500,)
    alone = [model.fit(X, y).score(X, y) for y in Y.T]
    np.testing.assert_allclose(together, alone, atol=1e-3 if hasattr(model, "coef_") else 0.02)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("column", ["dates", "1e6 +- 1"])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "logistic", "hinge"])
def test_float32_with_a_large_offset(loss, column, form):
    rng = np.random.default_rng(0)
    X, days = rng.normal(size=(2000, 4)), rng.integers(1, 29, 2000)
    effect = (days - 14) / 8
    X[:, 0] = 20240100 + days if column == "dates" else 1e6 + effect
    X, y = X.astype(np.float32), 2 * effect + X[:, 1] + 0.1 * rng.normal(size=2000)
    kind, y = (sl.LinearLossRegressor, y) if loss in RESIDUAL else (sl.LinearLossClassifier, y > 0)
    model, double = kind(loss).fit(form(X), y), kind(loss).fit(X.astype(float), y)
    value = Problem(double, loss, X, y).objective
    best = value(double.coef_, double.intercept_)
    assert value(model.coef_, model.intercept_) <= best * (1 + 1e-4)
    assert model.raw_predict(form(X)).dtype == np.float32
    np.testing.assert_allclose(model.raw_predict(form(X)), double.raw_predict(X), atol=0.1)


def test_float32_stays_float32_where_that_costs_nothing():
    X, y = load_breast_cancer(return_X_y=True)
    model = sl.LinearLossClassifier().fit(X := scale(X).astype(np.float32), y)
    assert model.coef_.dtype == np.float32
    assert_proved(model, "logistic", X, y)


def test_sgd_keeps_about_the_weights_that_l1_keeps():
    X, y = load_breast_cancer(return_X_y=True)
    options = {"alpha": 0.1, "l1_ratio": 1}
    peer = logistic_regression(C=10 / len(y), l1_ratio=1, solver="saga", tol=1e-6, max_iter=10**4)
    kept = np.count_nonzero(peer.fit(scale(X), y).coef_)
    for seed in range(5):
        model = sl.LinearLossClassifier(solver="sgd", random_state=seed, **options).fit(scale(X), y)
        assert abs(np.count_nonzero(model.coef_) - kept) <= 2


class ValueOnlyHinge(sl.losses.MulticlassLoss):
    @staticmethod
    def value(y, scores):
        true = np.arange(scores.shape[1]) == y[:, None]
        return (scores + ~true).max(axis=1) - scores[true]


class HingeWithProx(ValueOnlyHinge):
    prox = staticmethod(sl.losses.MulticlassHinge.prox)


@pytest.mark.parametrize("loss", [HingeWithProx(), ValueOnlyHinge()], ids=repr)
def test_a_multiclass_kink_is_proved_with_a_prox_or_without(loss):
    X, y = load_wine(return_X_y=True)
    assert excess(sl.LinearLossClassifier(loss).fit(X, y), "multiclass_hinge", X, y) < 1e-4


@pytest.mark.parametrize("kind", [sl.LinearLossRegressor, sl.MLPLossRegressor])
@pytest.mark.parametrize("unit", [100, 1000])
def test_a_loss_that_overflows_is_told_so(kind, unit):
    X, y = load_diabetes(return_X_y=True)
    with pytest.raises(ValueError, match=r"overflows.*logaddexp"):
        kind(lambda r: np.log(np.cosh(r))).fit(X, unit * y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # scores are rounded
def test_a_start_and_an_end_in_nanoseconds():
    rng = np.random.default_rng(0)
    start, y = 1.7e18 + 3e16 * rng.random(300), rng.random(300)
    X = np.column_stack([start, start + 1e4 * y])
    by_hand = np.mean((y - (X[:, 1] - X[:, 0]) / 1e4) ** 2) / 2
    assert sl.LinearLossRegressor().fit(X, y).loss_curve_[-1] < 1.01 * by_hand


def test_a_scaled_cross_entropy_is_not_taken_for_a_plain_one():
    class Scaled(sl.losses.MulticlassLoss):
        log_likelihood = True

        @staticmethod
        def value(y, scores):
            return 0.01 * (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])

    X, y = load_iris(return_X_y=True)
    model = sl.LinearLossClassifier(Scaled(), alpha=0.01).fit(X := X - X.mean(axis=0), y)
    plain = LogisticRegression(C=1 / len(y), tol=1e-10).fit(X, y)
    optimum = 0.01 * (log_loss(y, plain.predict_proba(X)) + (plain.coef_**2).sum() / 2)
    assert model.loss_curve_[-1] - optimum <= model.dual_gap_ <= 1e-4 * optimum


@EXACT
def test_one_wild_cell_among_few_rows(solver):
    X, y = 0.6 + 1e-4 * np.arange(19.0)[:, None], np.arange(19) == 0
    X[15] = 99999999
    model = sl.LinearLossClassifier("squared_hinge", alpha=0, solver=solver).fit(X, y)
    assert model.loss_curve_[-1] < 1e-9  # the first row is the only one below 0.60005
