"""The default alphas."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_blobs, make_regression
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_score

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
)
from tests.search.setups import PRICES, WEIGHTS, X, assert_same_scores, grid_like, small, y


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    x_unit=st.sampled_from([1e-6, 1.0, 1e6]),
    y_unit=st.sampled_from([1e-3, 1e6]),
    weight=st.sampled_from([1e-6, 1.0, 1e4]),
    l1_ratio=st.sampled_from([0.0, 0.5, 1.0]),
    form=st.sampled_from([np.asarray, sp.csr_array]),
)
def test_the_range_runs_from_a_constant_to_least_squares(x_unit, y_unit, weight, l1_ratio, form):
    X, y = make_regression(120, 3, noise=20, random_state=0)
    search = LossSearchCV(LinearLossRegressor(l1_ratio=l1_ratio), ["squared_error"], cv=2)
    search.fit(form(x_unit * X), y_unit * y, np.full(120, weight))
    alphas, scores = search.cv_results_["param_alpha"], search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(alphas[:-1] / alphas[1:], 10, rtol=1e-4)
    assert scores[0] == pytest.approx(search.constant_score_, abs=0.1)
    expected = cross_val_score(LinearRegression(), X, y, cv=2).mean()
    assert scores[-1] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("loss", "l1_ratio"), [("absolute_error", 0), ("squared_error", 1)])
def test_the_range_of_several_outputs_holds_that_of_each(loss, l1_ratio):
    def alphas(targets):
        search = LossSearchCV(LinearLossRegressor(l1_ratio=l1_ratio), [loss], cv=2)
        return search.fit(X, targets).cv_results_["param_alpha"]

    together = alphas(np.c_[PRICES, 1e5 * PRICES])
    for alone in alphas(PRICES), alphas(1e5 * PRICES):
        assert together.max() > alone.max() / 2 and together.min() < alone.min() * 2


def test_the_range_holds_auto_of_the_transformed_targets():
    model = LinearLossRegressor("absolute_error")
    estimator = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    search = LossSearchCV(estimator, ["absolute_error"], cv=KFold(2)).fit(X, PRICES, WEIGHTS)
    auto = model.fit(X[120:], np.log(PRICES[120:]), WEIGHTS[120:]).alpha_
    assert np.isclose(search.cv_results_["param_regressor__alpha"], auto, rtol=1e-5).any()


def peak_at(alpha):
    return lambda model, X, y: -abs(np.log10(model.alpha / alpha))


@pytest.mark.parametrize("peak", [1e-9, 1e7])
def test_the_range_widens_until_the_best_alpha_is_inside_it(peak):
    search = small(alphas=None, scoring=peak_at(peak)).fit(X, y)
    for name, best in search.summary_["best_alpha"].items():
        alphas = search.cv_results_["param_alpha"][search.cv_results_["loss_name"] == name]
        assert peak / 4 < best < peak * 4
        assert best == pytest.approx(alphas[1] if peak > 1 else alphas[-2])
        assert (np.diff(alphas) < 0).all()
    given = search.set_params(alphas=[0.1, 0.01]).fit(X, y).cv_results_["param_alpha"]
    assert given.tolist() == [0.1, 0.01] * 2


def test_widened_candidates_score_as_in_grid_search():
    X, y = make_blobs(60, centers=[(-3, 0), (3, 0)], cluster_std=0.5, random_state=0)
    # The informative column is tiny, so it needs a weak penalty.
    X = X * [1e-3, 1]
    search = small(losses=["logistic"], alphas=None, scoring="neg_log_loss").fit(X, y)
    alphas = search.cv_results_["param_alpha"]
    assert alphas.min() < 1e-8 and search.best_score_ > -0.01
    assert_same_scores(search, grid_like(search.set_params(alphas=list(alphas))).fit(X, y))


def test_widening_ends_where_the_score_stops_changing_or_after_eight_steps():
    def lowest(scoring):
        search = small(losses=["huber"], alphas=None, scoring=scoring).fit(X, y)
        return search.cv_results_["param_alpha"].min() * 160

    assert lowest(lambda model, X, y: -model.alpha) == pytest.approx(1e-3)
    assert lowest(peak_at(1e-30)) == pytest.approx(1e-11)


def test_a_tie_in_accuracy_does_not_go_to_a_nearly_constant_model():
    X, y = make_blobs(60, centers=[(-3, 0), (3, 0)], cluster_std=0.5, random_state=0)
    search = LossSearchCV(LinearLossClassifier(), ["logistic"], cv=3).fit(X, y)
    assert (search.cv_results_["mean_test_score"] == 1).all()
    assert search.predict_proba(X).max(axis=1).min() > 0.9
    assert search.summary_["best_alpha"].iloc[0] == search.best_params_["alpha"]


def test_the_range_of_a_network():
    model = MLPLossClassifier(hidden_layer_sizes=3, max_iter=3, tol=0)
    auto = model.fit(X[120:], y[120:]).alpha_
    search = small(model, losses=["hinge"], alphas=None, cv=KFold(2), scoring=peak_at(auto))
    alphas = search.fit(X, y).cv_results_["param_alpha"]
    np.testing.assert_allclose(alphas, auto * np.logspace(2, -1, 4), rtol=1e-5)


def test_the_range_comes_from_a_later_fold_if_the_first_cannot_be_fitted():
    rows = np.arange(len(y))
    cv = [(rows[y == 0], rows[:9]), (rows[:160], rows[160:])]
    with pytest.warns(match="fits failed|Nothing beat"):
        search = small(losses=["logistic"], alphas=None, cv=cv, error_score=0).fit(X, y)
    assert np.isclose(search.cv_results_["param_alpha"], 1 / 160).any()


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("factor", [1e5, 1e-12])
def test_a_penalty_factor_for_all_columns_only_rescales_the_range(factor, l1_ratio):
    X, y = make_regression(120, 60, noise=100, random_state=0)
    plain, scaled = (
        LossSearchCV(LinearLossRegressor(l1_ratio=l1_ratio, penalty_factor=f), ["squared_error"])
        .set_params(cv=2)
        .fit(X, y)
        for f in (None, factor)
    )
    alphas = plain.cv_results_["param_alpha"]
    np.testing.assert_allclose(factor * scaled.cv_results_["param_alpha"], alphas, rtol=1e-5)
    assert scaled.best_score_ == pytest.approx(plain.best_score_, abs=1e-3)


@pytest.mark.parametrize("factors", [[0, 1e7, 1e7], [1e30, 1e-9, 1], {1: 1e9}])
def test_the_range_takes_each_penalised_column_from_zero_to_its_full_weight(factors):
    X, y = make_regression(120, 3, noise=20, random_state=0)
    model = LinearLossRegressor(l1_ratio=1, penalty_factor=factors)
    search = LossSearchCV(model, ["squared_error"], cv=2).fit(X, y)
    assert (
        not model.set_params(alpha=search.cv_results_["param_alpha"][0]).fit(X, y).coef_[1:].any()
    )
    expected = cross_val_score(LinearRegression(), X, y, cv=2).mean()
    assert search.cv_results_["mean_test_score"][-1] == pytest.approx(expected, abs=0.002)
