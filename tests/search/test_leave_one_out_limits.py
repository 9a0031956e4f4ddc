"""`cv="loo"` where one Newton step is not enough: its scores are right, or there are none."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeCV
from sklearn.metrics import log_loss, r2_score, roc_auc_score

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV, losses
from sklearn_losses._linear import refits
from tests.search.test_leave_one_out import held_out, refitted

pytestmark = pytest.mark.filterwarnings("ignore:Nothing beat", "ignore:The optimum of loss")

RNG = np.random.default_rng(0)
Z, NOISE, COUNTS = RNG.normal(size=(30, 80)), RNG.normal(size=30), 1 + RNG.poisson(3, 30)


def score(model, X, y, scoring):
    search = LossSearchCV(model, [model.loss], [model.alpha], cv="loo", scoring=scoring)
    return search.set_params(refit=False).fit(X, y).best_score_


def ridge_without_each_row(X, y, alpha):
    """By orthogonal factors of [X; sqrt(penalty)], with the largest columns first."""
    X, found = X[:, np.argsort(-X.std(axis=0))], []
    for row in range(len(y)):
        others, targets = np.delete(X, row, 0), np.delete(y, row)
        centred = others - others.mean(axis=0)
        # In a basis of the centred rows, less the one direction that centring removes.
        basis = np.linalg.qr(centred[:-1].T)[0] if X.shape[1] >= len(y) else np.eye(X.shape[1])
        penalty = np.sqrt(alpha * len(targets)) * np.eye(basis.shape[1])
        Q, R = np.linalg.qr(np.vstack([centred @ basis, penalty]))
        weights = np.linalg.solve(R, Q[: len(targets)].T @ (targets - targets.mean()))
        found.append((X[row] - others.mean(axis=0)) @ basis @ weights + targets.mean())
    return np.array(found)


def test_wide_noise_under_a_weak_penalty_scores_as_in_ridge_cv():
    ridge = RidgeCV([29 / 30], scoring="r2").fit(1e4 * Z, NOISE)
    found = score(LinearLossRegressor(alpha=1 / 30), 1e4 * Z, NOISE, "r2")
    assert found == pytest.approx(ridge.best_score_, abs=1e-4) and found < -0.5


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    width=st.sampled_from([5, 17, 19, 20, 21, 60, 130]),
    unit=st.sampled_from([1e-3, 1.0, 1e4, 1e6]),
    span=st.sampled_from([1.0, 1e3, 1e6]),
    alpha=st.sampled_from([1e-6, 1e-2, 1e3]),
    seed=st.integers(0, 100),
)
def test_ridge_is_exact_in_any_units(width, unit, span, alpha, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(20, width)) * unit * np.geomspace(1 / span, 1, width), NOISE[:20]
    expected = ridge_without_each_row(X, y, alpha)
    found = held_out(LinearLossRegressor(alpha=alpha), X, y)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected - y).mean())


def test_default_alphas_on_columns_of_many_scales():
    X = Z * np.geomspace(1e-2, 1e6, 80)
    table = (
        LossSearchCV(LinearLossRegressor(), ["squared_error"], cv="loo").fit(X, NOISE).cv_results_
    )
    expected = [r2_score(NOISE, ridge_without_each_row(X, NOISE, a)) for a in table["param_alpha"]]
    np.testing.assert_allclose(table["mean_test_score"], expected, atol=1e-3)


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"loss": "huber"},
        {"loss": losses.Huber(1.0)},
        {"loss": "absolute_error"},
        {"l1_ratio": 1},
        {"lower_bounds": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("width", [27, 80])
def test_other_objectives_on_wide_noise_under_a_weak_penalty(params, width):
    model, X = LinearLossRegressor(alpha=1 / 30, **params), 1e4 * Z[:, :width]
    expected = 1 - r2_score(COUNTS, refitted(model, X, COUNTS))
    assert 1 - score(model, X, COUNTS, "r2") == pytest.approx(expected, rel=0.015)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from(["logistic", "hinge", "squared_hinge", "huber"]),
    width=st.sampled_from([6, 20, 120]),
    n_classes=st.sampled_from([2, 3]),
    alpha=st.sampled_from([1e-5, 1e-2, 1.0]),
    seed=st.integers(0, 100),
)
def test_log_loss_is_that_of_real_fits_with_their_own_calibration(
    loss, width, n_classes, alpha, seed
):
    X, y = make_classification(24, width, n_informative=4, n_classes=n_classes, random_state=seed)
    model = LinearLossClassifier(loss, alpha=alpha)
    expected = log_loss(y, refitted(model, X, y, "predict_proba"))
    assert -score(model, X, y, "neg_log_loss") == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize(("loss", "alpha"), [("logistic", 10), ("squared_hinge", 0.1)])
def test_balanced_class_weights_are_balanced_again_without_the_row(loss, alpha):
    X, y = make_classification(60, 5, weights=[0.85], random_state=0)
    model = LinearLossClassifier(loss, alpha=alpha, class_weight="balanced")
    scores = refitted(model, X, y, "decision_function")
    assert score(model, X, y, "roc_auc") == pytest.approx(roc_auc_score(y, scores), abs=0.01)
    assert score(model, X, y, "accuracy") == pytest.approx(np.mean((scores > 0) == y), abs=2.1 / 60)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("given", "real"), [({"tol": 0.5}, {}), ({"max_iter": 1},) * 2])
def test_a_fit_that_ends_early_is_not_taken_for_an_optimum(given, real):
    X, y = Z[:, :20], NOISE > 0
    model = LinearLossClassifier(alpha=1e-3, solver="lbfgs")
    expected = log_loss(y, refitted(clone(model).set_params(**real), X, y, "predict_proba"))
    found = score(model.set_params(**given), X, y, "neg_log_loss")
    assert -found == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_a_level_with_one_row_and_no_penalty(loss):
    X, model = np.eye(6)[np.r_[5, np.arange(29) % 5]][:, 1:], LinearLossRegressor(loss, alpha=0)
    assert held_out(model, X, COUNTS)[0] == pytest.approx(COUNTS[1::5].mean(), rel=1e-3)


def test_rounding_does_not_rank_the_rows_under_a_constant_model():
    model = LinearLossClassifier(alpha=100, l1_ratio=1, class_weight="balanced")
    assert score(model, Z[:25], np.arange(25) < 9, "roc_auc") == 0.5


def test_a_candidate_that_needs_too_many_refits_has_no_score(monkeypatch):
    monkeypatch.setattr(refits, "FEWEST_REFITS", 1)
    monkeypatch.setattr(refits, "MOST_CELLS", 0)
    both = ["absolute_error", "squared_error"]
    search = LossSearchCV(LinearLossRegressor(), both, [1e-3], cv="loo", error_score=1)
    with pytest.warns(UserWarning, match="cannot score absolute_error at alpha 0.001.*cv=5"):
        search.fit(Z, NOISE)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [True, False]
    assert search.best_params_["loss"] == search.summary_.index[0] == "squared_error"
    for params in {"error_score": "raise"}, {"losses": both[:1]}:
        with pytest.raises(ValueError, match=r"cannot score absolute_error.*cv=5"):
            clone(search).set_params(**params).fit(Z, NOISE)


def test_the_order_of_the_rows_changes_no_comparison():
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(80, 3)) * 1.0  # with many copies of each row
    y, weights = X[:, 0] + rng.standard_t(3, 80), rng.integers(1, 3, 80)
    search = LossSearchCV(LinearLossRegressor(), ["squared_error", "huber"], [0.1], cv="loo")
    first, second = (
        search.fit(X[rows], y[rows], weights[rows]).summary_[["mean_score", "p_value"]]
        for rows in (np.arange(80), np.argsort(y))
    )
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_a_nearly_constant_model_is_calibrated_without_refitting_every_row(monkeypatch):
    """Leaving a row out then moves the intercept most of all, and calibration takes that off."""
    X, y = make_classification(200, 5, weights=[0.7], class_sep=0.7, random_state=0)
    model = LinearLossClassifier("huber", alpha=100)
    expected = log_loss(y, refitted(model, X, y, "predict_proba"))
    monkeypatch.setattr(refits, "MOST_CELLS", 120 * X.size)
    assert -score(model, X, y, "neg_log_loss") == pytest.approx(expected, rel=0.01)
