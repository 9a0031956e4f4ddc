"""Linear fits against independent solvers."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    load_wine,
    make_classification,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize, scale
from sklearn.svm import SVC, LinearSVC

import sklearn_losses as sl

from .. import sweep
from ..own_losses import OwnSoftmax, bare_hinge, bare_logistic
from ..reference import MARGIN, RESIDUAL, Problem, excess, logistic_regression

CONVEX = [*MARGIN, "huber", "cross_entropy", "multiclass_hinge"]


def words(n=400, d=1500, classes=2, length=100):
    """Rows like tf-idf, wide enough for "auto" to take dual coordinate ascent."""
    rng = np.random.default_rng(0)
    y, rows = rng.integers(classes, size=n), np.repeat(np.arange(n), length * 2)
    columns = (d ** rng.random(len(rows))).astype(int) - 1
    columns = np.where(rng.random(len(rows)) < 0.04, (columns + 97 * y[rows]) % d, columns)
    return normalize(sp.csr_array((np.ones(len(rows)), (rows, columns)), (n, d)).sqrt()), y


def tables():
    X, y = load_breast_cancer(return_X_y=True)
    wine, kinds = load_wine(return_X_y=True)
    return {
        "scaled": (scale(X[::3, :12]), y[::3]),
        "unscaled": (X[::3, :12], y[::3]),
        "three classes, unscaled": (wine, kinds),
        "sparse": (sp.csr_array(wine * (wine > np.median(wine, axis=0))), kinds == 1),
    }


TABLES = tables()


@pytest.mark.parametrize("C", [0.01, 1, 100])
@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("loss", CONVEX)
def test_classifiers(loss, table, C):
    X, y = TABLES[table]
    model = sl.LinearLossClassifier(loss, alpha=1 / (C * len(y))).fit(X, y)
    assert excess(model, loss, X, y) <= 1e-4


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("loss", [*RESIDUAL, sl.losses.Quantile(0.9)], ids=str)
def test_regressors_on_unscaled_data(loss, l1_ratio):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    model = sl.LinearLossRegressor(loss, l1_ratio=l1_ratio, alpha=0.05).fit(X, y)
    assert excess(model, loss if isinstance(loss, str) else "quantile", X, y) <= 1e-4


@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize("table", ["scaled", "three classes, unscaled"])
@pytest.mark.parametrize("loss", CONVEX)
def test_l1_is_optimal_and_gives_exact_zeros(loss, table, l1_ratio):
    X, y = TABLES[table]
    model = sl.LinearLossClassifier(loss, l1_ratio=l1_ratio, alpha=0.1).fit(X, y)
    assert excess(model, loss, X, y) <= 1e-4
    assert 0 < np.count_nonzero(model.coef_) < model.coef_.size


@pytest.mark.parametrize("loss", ["hinge", "logistic", "squared_hinge"])
def test_more_rows_than_the_hessian_samples(loss):
    X, y = make_classification(3000, 8, flip_y=0.1, random_state=0)
    rare = np.arange(3000)[:, None] // 4 == np.arange(4)  # one-hot columns of four rows each
    X = np.hstack([X * 10.0 ** np.arange(-3, 5) + 50, rare])
    assert excess(sl.LinearLossClassifier(loss).fit(X, y), loss, X, y) <= 1e-4


def test_l1_does_not_crawl_on_rare_categories():
    rng = np.random.default_rng(0)
    codes = np.minimum(rng.geometric(0.3, (6000, 3)), 20)
    X = np.hstack([codes[:, [j]] == np.arange(1, 21) for j in range(3)])
    y = X @ rng.normal(size=60) + rng.normal(size=6000) > 0
    X = scale(np.hstack([X, rng.normal(size=(6000, 1))]))
    model = sl.LinearLossClassifier(l1_ratio=1, tol=1e-6, max_iter=60).fit(X, y)
    assert excess(model, "logistic", X, y) <= 1e-5


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"l1_ratio": 1}], ids=str)
@pytest.mark.parametrize(
    ("loss", "classes"),
    [("hinge", 2), ("logistic", 2), ("squared_hinge", 3), ("multiclass_hinge", 3)],
)
def test_wide_sparse_data(loss, classes, options):
    X, y = words(300, 3200, classes)
    model = sl.LinearLossClassifier(loss, alpha=1e-3, random_state=0, **options).fit(X, y)
    assert excess(model, loss, X, y) <= 1e-4


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
@pytest.mark.parametrize("unit", [1, 1000])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "multiclass_hinge", "absolute_error"])
def test_fewer_rows_than_columns_under_a_weak_penalty(loss, unit, solver):
    rng = np.random.default_rng(0)
    X, y = unit * rng.normal(size=(90, 180)), np.arange(90) % 3
    kind = sl.LinearLossRegressor if loss in RESIDUAL else sl.LinearLossClassifier
    max_iter = 100 if solver == "lbfgs" else None  # a crawl under "auto" shows in `solver_`
    model = kind(loss, solver=solver, max_iter=max_iter, random_state=0).fit(X, y)
    assert (model.solver_ == "lbfgs") == (solver == "lbfgs")
    assert excess(model, loss, X, y) <= 1e-4


def test_l1_hinge_on_wide_dense_data():
    rng = np.random.default_rng(0)
    X, y = scale(rng.normal(size=(120, 1500))), rng.integers(2, size=120)
    model = sl.LinearLossClassifier("hinge", l1_ratio=1, max_iter=65).fit(X, y)
    assert model.solver_ != "lbfgs"
    assert excess(model, "hinge", X, y) <= 1e-4


def test_the_multiclass_hinge_on_many_weights():
    X, y = (part[:200] for part in load_digits(return_X_y=True))
    model = sl.LinearLossClassifier("multiclass_hinge", random_state=0).fit(X := scale(X), y)
    assert model.solver_ == "sdca"
    assert excess(model, "multiclass_hinge", X, y) <= 1e-4


def test_many_outputs_on_text_each_reach_their_optimum():
    X, y = words(1200, 1500, classes=12)
    model = sl.LinearLossClassifier("squared_hinge", fit_intercept=False, random_state=0).fit(X, y)
    peer = LinearSVC(fit_intercept=False, tol=1e-9).fit(X.toarray(), y)
    value = Problem(model, "squared_hinge", X, y).objective
    assert model.solver_ == "sdca"
    assert value(model.coef_, 0.0) <= value(peer.coef_, 0.0) * (1 + 1e-4)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "sdca"])
@pytest.mark.parametrize("C", [0.01, 1, 100])
def test_softmax_on_text_is_logistic_regression(solver, C):
    X, y = words(classes=4)
    model = sl.LinearLossClassifier(alpha=1 / (C * len(y)), solver=solver, random_state=0).fit(X, y)
    peer = logistic_regression(C=C, tol=1e-10, max_iter=10_000).fit(X, y)
    value = Problem(model, "logistic", X, y).objective
    assert value(model.coef_, model.intercept_) <= value(peer.coef_, peer.intercept_) * (1 + 1e-4)


def test_defaults_are_scikit_learns_models():
    X, y = TABLES["scaled"]
    for model, peer in [
        (sl.LinearLossClassifier(tol=1e-12), LogisticRegression(tol=1e-10, max_iter=1000)),
        (sl.LinearLossClassifier("hinge", tol=1e-10), SVC(kernel="linear", tol=1e-9)),
        (sl.LinearLossRegressor(tol=1e-12), Ridge()),
    ]:
        model.fit(X, y), peer.fit(X, y)
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-4)
        np.testing.assert_allclose(model.intercept_, peer.intercept_, atol=1e-4)


@pytest.mark.parametrize("solver", ["lbfgs", "sgd"])
@pytest.mark.parametrize(
    ("own", "name"),
    [(bare_hinge, "hinge"), (bare_logistic, "logistic"), (OwnSoftmax(), "cross_entropy")],
)
def test_a_users_loss_reaches_the_optimum(own, name, solver):
    X, y = TABLES["scaled"]
    model = sl.LinearLossClassifier(own, solver=solver, random_state=0).fit(X, y)
    assert excess(model, name, X, y) <= (1e-4 if solver == "lbfgs" else 0.02)


@pytest.mark.parametrize("solver", ["lbfgs", "sgd", "sdca", "cd"])
def test_a_fit_that_stops_short_says_what_to_change(solver):
    X, y = TABLES["scaled"]
    with pytest.warns(ConvergenceWarning, match="Raise max_iter above 2"):
        sl.LinearLossClassifier("hinge", solver=solver, max_iter=2).fit(X, y)
    model = sl.LinearLossClassifier("hinge", solver=solver, max_iter=7, tol=0).fit(X, y)
    assert (model.n_iter_, len(model.loss_curve_), model.solver_) == (7, 7, solver)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_coordinate_descent_that_crawls_warns_or_hands_over(loss):
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, 3e7, 200), rng.exponential(60, 200)
    X = sp.hstack([np.column_stack([start, start + duration]), sp.csr_array((200, 300))], "csr")
    y = duration + 20 * rng.normal(size=200) > 50
    with pytest.warns(ConvergenceWarning, match="use solver='auto'"):
        sl.LinearLossClassifier(loss, solver="cd", l1_ratio=1, max_iter=200).fit(X, y)
    problem = Problem(sl.LinearLossClassifier(loss, l1_ratio=1).fit(X, y), loss, X, y)
    assert problem.excess(problem.best_optimum()) <= 1e-4


def test_a_warm_start_at_the_optimum_stays_there():
    X, y = TABLES["unscaled"]
    model = sl.LinearLossClassifier(warm_start=True).fit(X, y)
    cold = model.n_iter_
    assert model.fit(X, y).n_iter_ < cold
    assert excess(model, "logistic", X, y) <= 1e-4


@pytest.mark.parametrize("seed", [*range(15, 75), 2148, 4977])
def test_random_hard_problems(seed):
    outcome = sweep.run(seed)[1]
    assert not outcome.startswith("FAILED")


@pytest.mark.parametrize("seed", [2304, 2824])
def test_a_fit_with_next_to_no_loss_is_proved_by_the_loss_s_least_value(seed):
    assert sweep.run(seed)[1] == "within tol"


def test_tol_is_relative_to_an_optimum_far_below_a_typical_loss():
    """Percentage errors of the targets 5 and 1e8."""
    assert sweep.run(2683)[1] == "within tol"


@pytest.mark.parametrize("seed", [526, 778])
def test_a_constant_that_fits_to_rounding_is_proved(seed):
    assert sweep.run(seed)[1] == "within tol"


@pytest.mark.parametrize("solver", ["auto", "interior-point"])
def test_the_multiclass_hinge_is_proved_beside_an_unpenalised_date(solver):
    case = sweep.random_problem(2262)
    case.model.set_params(solver=solver, max_iter=100)
    model = sweep.fit(case)
    assert model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]
    assert abs(model.coef_[:, 0].sum()) < 1e-9  # what the classes share changes no loss
