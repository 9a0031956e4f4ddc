"""`cv="loo"`, against real fits without each row."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_digits, load_wine, make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, make_scorer, r2_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler, TargetEncoder, scale

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
    losses,
)
from tests.search.setups import GROUPS, PRICES, WEIGHTS, Doubler, X, scaled, small, y

pytestmark = pytest.mark.filterwarnings("ignore:Nothing beat")


def held_out(model, X, y, method="predict", weights=None):
    """The search's held-out answers, as a scorer of the user's gets them."""
    seen = []

    def keep(estimator, X, y, sample_weight=None):
        seen.append(getattr(estimator, method)(X))
        return 0.0

    search = LossSearchCV(model, [model.loss], [model.alpha], cv="loo", scoring=keep)
    search.set_params(error_score="raise").fit(X, y, weights)
    return seen[0]


def refitted(model, X, y, method="predict", weights=None):
    found = []
    for train, test in LeaveOneOut().split(y):
        fit = clone(model).fit(X[train], y[train], None if weights is None else weights[train])
        found.append(getattr(fit, method)(X[test]))
    return np.concatenate(found)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(
    shape=st.sampled_from([(30, 4), (30, 27), (20, 150)]),
    n_targets=st.sampled_from([1, 2]),
    alpha=st.sampled_from([1e-3, 1.0]),
    intercept=st.booleans(),
    form=st.sampled_from([np.asarray, sp.csr_array, pd.DataFrame]),
)
def test_ridge_is_exact(shape, n_targets, alpha, intercept, form):
    X, y = make_regression(*shape, n_targets=n_targets, noise=20, bias=50, random_state=0)
    X = X * np.geomspace(0.1, 10, shape[1]) + 3
    ridge = Ridge(alpha * (len(y) - 1), fit_intercept=intercept, solver="svd")
    found = held_out(LinearLossRegressor(alpha=alpha, fit_intercept=intercept), form(X), y)
    expected = cross_val_predict(ridge, X, y, cv=LeaveOneOut())
    np.testing.assert_allclose(found, expected, atol=1e-6 * y.std())


@pytest.mark.parametrize("heaviest", [4, 200])
def test_a_weighted_row_is_left_out_whole(heaviest):
    model, weights = LinearLossRegressor(alpha=2), np.r_[heaviest, WEIGHTS[1:60] - 1]
    targets = 3 * X[:60, 0] + X[:60, 1]
    found, true = (f(model, X[:60], targets, weights=weights) for f in (held_out, refitted))
    errors = [weights @ (each - targets) ** 2 for each in (found, true)]
    assert errors[0] == pytest.approx(errors[1], rel=0.01)
    assert np.abs(found - true).mean() < 0.002 * heaviest**0.5 * np.abs(true).mean()


@pytest.mark.parametrize(
    ("loss", "n_classes", "l1_ratio", "weighted"),
    [
        ("logistic", 2, 0, True),
        ("logistic", 3, 0, False),
        ("logistic", 3, 1, True),
        ("squared_hinge", 3, 0, False),
        ("hinge", 2, 0, False),
        ("hinge", 2, 1, True),
        ("multiclass_hinge", 3, 0, False),
        (lambda margin: np.hypot(margin, 1) - margin, 2, 0.5, False),
    ],
)
def test_classifiers_score_as_real_refits_do(loss, n_classes, l1_ratio, weighted):
    X, y = make_classification(
        90, 8, n_informative=5, n_classes=n_classes, flip_y=0.1, random_state=1
    )
    model = LinearLossClassifier(loss, alpha=0.01, l1_ratio=l1_ratio)
    weights = WEIGHTS[:90] if weighted else None
    found, true = (f(model, X, y, "raw_predict", weights) for f in (held_out, refitted))
    seen = clone(model).fit(X, y, weights).raw_predict(X)

    def judged(scores):
        scores = np.c_[0 * scores, scores] if n_classes == 2 else scores
        odds = np.exp(scores)
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return (scores.argmax(axis=1) == y).sum(), log_loss(y, probabilities, sample_weight=weights)

    assert abs(judged(found)[0] - judged(true)[0]) <= 2
    assert judged(found)[1] == pytest.approx(judged(true)[1], rel=0.01)
    assert judged(seen)[1] < 0.95 * judged(true)[1]


@pytest.mark.parametrize(
    ("loss", "l1_ratio"), [(losses.Huber(0.2), 0), (losses.Quantile(0.8), 0), ("squared_error", 1)]
)
def test_regressors_score_as_real_refits_do(loss, l1_ratio):
    model = LinearLossRegressor(loss, alpha=0.01, l1_ratio=l1_ratio)
    found, true = (f(model, X[:70], PRICES[:70]) - PRICES[:70] for f in (held_out, refitted))
    assert np.abs(found).mean() == pytest.approx(np.abs(true).mean(), rel=0.01)


@pytest.mark.parametrize(
    "params",
    [
        {"loss": "poisson", "penalty_factor": [0, 1, 1, 1, 5, 5]},
        {"loss": lambda y, score: np.exp(score) - y * score, "l1_ratio": 1},
        {"loss": "gamma", "lower_bounds": 0, "upper_bounds": 0.4},
        {"loss": losses.Quantile([0.2, 0.8])},
    ],
    ids=["penalty factors", "a function of y and the score", "bounds", "quantiles"],
)
def test_any_convex_objective(params):
    model, rows, targets = LinearLossRegressor(alpha=0.02, **params), X[:60], PRICES[:60]
    true = [
        clone(model).fit(rows[train], targets[train]).loss_samples(rows[test], targets[test])
        for train, test in LeaveOneOut().split(rows)
    ]
    seen = clone(model).fit(rows, targets).loss_samples(rows, targets).mean()
    search = LossSearchCV(model, alphas=[0.02], cv="loo").fit(rows, targets)
    assert search.row_losses_.mean() == pytest.approx(np.mean(true), rel=0.01)
    assert search.row_losses_.mean() - seen == pytest.approx(np.mean(true) - seen, rel=0.25)


def test_rows_that_hold_a_separating_model_in_place_are_refitted():
    X, y = load_wine(return_X_y=True)
    X, y, model = scale(X)[::2], y[::2], LinearLossClassifier(alpha=1e-4)
    true = log_loss(y, refitted(model, X, y, "predict_proba"))
    search = LossSearchCV(model, ["logistic"], [1e-4], cv="loo", scoring="neg_log_loss")
    assert -search.fit(X, y).best_score_ == pytest.approx(true, rel=0.02)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_a_row_that_alone_has_its_column_or_class_is_not_flattered(loss):
    features, labels = np.c_[X[:60], 10.0 * (np.arange(60) == 0)], np.r_[2, y[1:60]]
    model = LinearLossClassifier(loss, alpha=1e-4)
    assert model.fit(features, labels).predict(features)[0] == 2
    assert held_out(model, features, labels)[0] != 2


def test_pure_noise_scores_at_chance_on_wide_data():
    rng = np.random.default_rng(0)
    search = small(losses=["hinge", "logistic"], cv="loo", return_train_score=True)
    table = search.fit(rng.normal(size=(60, 400)), rng.integers(2, size=60)).cv_results_
    assert table["mean_test_score"].max() < 0.65 and table["mean_train_score"].min() > 0.95


def test_any_scoring_gets_the_pooled_predictions():
    def on_some(estimator, X, y):
        return roc_auc_score(y[GROUPS < 3], estimator.decision_function(X[GROUPS < 3]))

    scoring = {"auc": "roc_auc", "some": on_some, "log": "neg_log_loss", "accuracy": "accuracy"}
    search = small(scaled(LinearLossClassifier()), losses=["logistic"], alphas=[0.01], cv="loo")
    frame = pd.DataFrame(X).add_prefix("x")
    table = search.set_params(scoring=scoring, refit="auc").fit(frame, y).cv_results_
    scores = refitted(LinearLossClassifier(alpha=0.01), scale(X), y, "decision_function")
    expected = {
        "auc": roc_auc_score(y, scores),
        "some": roc_auc_score(y[GROUPS < 3], scores[GROUPS < 3]),
        "log": -log_loss(y, 1 / (1 + np.exp(-scores))),
        "accuracy": np.mean((scores > 0) == y),
    }
    for name, score in expected.items():
        assert table[f"mean_test_{name}"] == pytest.approx(score, abs=0.005)
    np.testing.assert_allclose(search.row_losses_, np.logaddexp(0, (1 - 2 * y) * scores), rtol=0.03)
    assert search.n_splits_ == 1 and search.best_estimator_[-1].alpha == 0.01
    copy = pickle.loads(pickle.dumps(search.set_params(scoring=None, refit=True).fit(frame, y)))
    np.testing.assert_array_equal(copy.predict(frame), search.best_estimator_.predict(frame))


def test_a_scorer_cannot_ask_for_rows_that_have_no_held_out_prediction():
    search = small(cv="loo", scoring=lambda model, X, y: model.score(X + 1, y))
    with pytest.raises(ValueError, match="rows that are not in X"):
        search.fit(X, y)


def test_default_alphas_workers_and_routed_weights():
    search = LossSearchCV(LinearLossRegressor(), ["squared_error", "huber"], cv="loo")
    expected = search.fit(X, PRICES, WEIGHTS).cv_results_["mean_test_score"]
    assert search.best_score_ > 0.5 > expected[0]
    with config_context(enable_metadata_routing=True):
        search.estimator.set_fit_request(sample_weight=True)
        scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        search.set_params(scoring=scorer, n_jobs=2).fit(X, PRICES, WEIGHTS)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_multilabel_targets_and_no_penalty():
    labels, model = np.c_[y, X[:, 0] + GROUPS > 3][:80], LinearLossClassifier(alpha=0)
    search = small(model, losses=["logistic"], alphas=[0, 0.1], cv="loo").fit(X[:80], labels)
    expected = (refitted(model, X[:80], labels) == labels).all(axis=1).mean()
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected, abs=2.1 / 80)


def test_losses_are_compared_as_by_a_paired_test_on_the_rows():
    targets = X[:, 0] + np.random.default_rng(0).exponential(size=len(y))
    both = [losses.Huber(10.0), losses.Huber(2.0), losses.Quantile(0.99)]
    search = small(LinearLossRegressor(), losses=both, alphas=[0.01], cv="loo")
    p = search.set_params(scoring="neg_mean_squared_error").fit(X, targets).summary_["p_value"]
    errors = [
        (held_out(LinearLossRegressor(f, alpha=0.01), X, targets) - targets) ** 2 for f in both
    ]
    assert ttest_rel(*errors[:2]).pvalue > 0.05 and p.iloc[1] > 0.05
    assert ttest_rel(*errors[::2]).pvalue < 1e-3 and p.iloc[2] < 1e-3


def test_row_losses_find_flipped_labels():
    X, y = (part[:500] for part in load_digits(return_X_y=True))
    flipped = np.arange(len(y)) % 10 == np.arange(len(y)) // 10 % 10
    search = LossSearchCV(scaled(LinearLossClassifier()), ["logistic"], [0.1], cv="loo")
    assert roc_auc_score(flipped, search.fit(X, (y + 3 * flipped) % 10).row_losses_) > 0.95


def test_steps_that_do_not_see_y_are_fitted_once():
    fits = []

    class Counted(Doubler):
        def fit(self, X, y=None):
            fits.append(len(X))
            return self

    columns = make_column_transformer((PCA(2), [0, 1, 2]), remainder=StandardScaler())
    pipeline = make_pipeline(Counted(), columns, LinearLossClassifier())
    small(pipeline, alphas=None, cv="loo", refit=False).fit(X, y)
    assert fits == [len(y)]


class Peeker(Doubler):
    def fit(self, X, y=None):
        self.sign_ = 1 if y is None else np.sign(y.mean())
        return self


@pytest.mark.parametrize(
    ("steps", "params", "message"),
    [
        ([SelectKBest(k=2)], {}, "reads y"),
        ([make_column_transformer((TargetEncoder(), [0]))], {}, "reads y"),
        ([Peeker()], {}, "reads y"),
        ([KernelCenterer()], {}, "kernel"),
        ([], {"solver": "sgd"}, "optimum"),
        ([], {"early_stopping": True}, "optimum"),
    ],
)
def test_what_would_leak_or_stop_short_is_refused(steps, params, message):
    with pytest.raises(ValueError, match=f"{message}.*Use cv=5"):
        small(make_pipeline(*steps, LinearLossClassifier(**params)), cv="loo").fit(X, y)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"MLPLossClassifier.*cv=5"):
        small(MLPLossClassifier(), cv="loo").fit(X, y)
    with pytest.raises(ValueError, match=r"groups.*GroupKFold"):
        small(cv="loo").fit(X, y, groups=GROUPS)
    with pytest.raises(ValueError, match=r"convex loss.*cv=5"):
        small(losses=["logistic", "ramp"], cv="loo").fit(X, y)
    with pytest.raises(ValueError, match=r"TransformedTargetRegressor.*cv=5"):
        LossSearchCV(TransformedTargetRegressor(LinearLossRegressor()), cv="loo").fit(X, PRICES)
    with pytest.raises(ValueError, match=r"5,000 rows by 5,000 columns.*cv=5"):
        small(cv="loo").fit(sp.eye_array(5000).tocsr(), np.arange(5000) % 2)
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler()
    with pytest.raises(ValueError, match=r"resample.*cv=5"):
        small(pipeline.make_pipeline(sampler, LinearLossClassifier()), cv="loo").fit(X, y)
