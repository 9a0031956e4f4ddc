"""Ordered classes in both classifiers: their order, predictions, probabilities and searches."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
)
from sklearn_losses.losses import Ordinal

from ..ordered import WORDS, in_words, ratings

X, RANKS, _ = ratings()
TEXT = np.array(WORDS)[RANKS]


def small_network(loss="ordinal", **options):
    return MLPLossClassifier(loss, hidden_layer_sizes=(8,), random_state=0, **options)


@pytest.mark.parametrize(
    "y",
    [
        in_words(RANKS),
        in_words(RANKS).array,
        in_words(RANKS, [*WORDS, "perfect"]),
        pl.Series(TEXT, dtype=pl.Enum(WORDS)),
    ],
    ids=["Series", "Categorical", "unused category", "Enum"],
)
def test_the_order_comes_from_the_categories(y):
    model, by_rank = (LinearLossClassifier("ordinal").fit(X, each) for each in (y, RANKS))
    assert model.class_order_.tolist() == WORDS
    assert model.classes_.tolist() == sorted(WORDS)
    assert model.coef_.shape == (1, 4)
    assert_allclose(model.thresholds_, by_rank.thresholds_)
    assert_array_equal(model.predict(X), np.array(WORDS)[by_rank.predict(X)])
    assert_allclose(model.predict_proba(X), by_rank.predict_proba(X)[:, np.argsort(WORDS)])
    assert_allclose(model.loss_samples(X, TEXT), by_rank.loss_samples(X, RANKS))
    assert model.score(X, y) == by_rank.score(X, RANKS)


def test_categories_override_the_order_of_numbers():
    model = LinearLossClassifier("ordinal").fit(X, in_words(RANKS, [4, 3, 2, 1]))
    assert model.class_order_.tolist() == [4, 3, 2, 1]
    assert model.coef_[0, 0] > 0


@pytest.mark.parametrize(
    "y", [TEXT, pd.Series(TEXT, dtype="category"), pl.Series(TEXT, dtype=pl.Categorical)]
)
def test_text_with_no_order_is_refused(y):
    with pytest.raises(ValueError, match="ordered=True"):
        LinearLossClassifier("ordinal").fit(X, y)


def test_other_misuse_is_refused():
    model = LinearLossClassifier("ordinal", warm_start=True).fit(X, in_words(RANKS))
    with pytest.raises(ValueError, match="in the order"):
        model.partial_fit(X, in_words(RANKS, WORDS[::-1]))
    with pytest.raises(ValueError, match="offset needs a column"):
        model.predict(X, offset=np.ones((len(X), 3)))
    with pytest.raises(ValueError, match="only one of the two losses is ordinal"):
        model.set_params(loss="hinge").fit(X, TEXT)
    with pytest.raises(ValueError, match="one class label for each row"):
        LinearLossClassifier("ordinal").fit(X, np.eye(4)[RANKS])
    with pytest.raises(ValueError, match="does not suit Ordinal's thresholds"):
        LinearLossClassifier(Ordinal("cross_entropy")).fit(X, RANKS)
    with pytest.raises(ValueError, match="does not suit a regressor"):
        LinearLossRegressor("ordinal").fit(X, RANKS)
    assert model.set_params(warm_start=False).fit(X, TEXT).thresholds_ is None


def test_two_classes_give_the_plain_model():
    y = in_words(1 * (RANKS > 1), ["low", "high"])
    model, plain = (LinearLossClassifier(loss).fit(X, y) for loss in ("ordinal", "logistic"))
    assert_allclose(model.coef_, -plain.coef_, atol=1e-6)  # "low" is classes_[1]
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-6)
    assert_allclose(model.predict_proba(X), plain.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("make", [LinearLossClassifier, small_network])
@pytest.mark.parametrize("loss", ["logistic", "hinge", "huber", "ramp"])
def test_predictions_follow_the_thresholds(make, loss):
    model = make(Ordinal(loss), max_iter=40, tol=0).fit(X, in_words(RANKS))
    model, rows = pickle.loads(pickle.dumps(model)), np.vstack([X, 1e6 * X[:5]])
    scores, chances = model.raw_predict(rows), model.predict_proba(rows)
    predicted = model.class_order_[model.thresholds_.searchsorted(scores[:, 0])]
    assert_array_equal(model.predict(rows), predicted)
    assert_array_equal(model.classes_[model.decision_function(rows).argmax(axis=1)], predicted)
    assert ((chances > 0) & (chances < 1)).all()
    assert_allclose(chances.sum(axis=1), 1)
    by_formula = model.loss_(RANKS, scores[: len(X)] - model.thresholds_)
    assert_allclose(model.loss_samples(X, TEXT), by_formula, atol=1e-9)


@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_probabilities_are_the_true_ones_and_predict_is_their_median(loss):
    X, y, truth = ratings(6000)
    model = LinearLossClassifier(Ordinal(loss)).fit(X, y)
    chances = model.predict_proba(X)
    assert np.abs(chances - truth).mean() < 0.012
    assert_array_equal(model.predict(X), (chances.cumsum(axis=1) < 0.5).sum(axis=1))


def test_a_rare_class_between_tied_thresholds_keeps_its_probability():
    X, y, _ = ratings(3000)
    y = 2 * (y > 1)
    y[:15] = 1
    chances = LinearLossClassifier(Ordinal("hinge")).fit(X, y).predict_proba(X)
    assert chances[:, 1].mean() == pytest.approx(15 / 3000, rel=0.3)


def test_a_model_that_separates_its_rows_is_not_overconfident():
    X, y, _ = ratings(2100, 60)
    model = LinearLossClassifier(Ordinal("hinge")).fit(X[:100], y[:100])
    by_shares = log_loss(y[100:], np.tile(np.bincount(y) / len(y), (2000, 1)))
    assert log_loss(y[100:], model.predict_proba(X[100:])) < by_shares


@pytest.mark.parametrize("make", [LinearLossClassifier, small_network])
def test_a_stream_takes_its_order_from_classes_and_is_calibrated(make):
    X, y, truth = ratings(6000)
    model, text = make(Ordinal("hinge")).set_params(random_state=0), np.array(WORDS)[y]
    for rows in np.split(np.tile(np.arange(6000), 3), 60):
        model.partial_fit(X[rows], text[rows], classes=in_words(np.arange(4)))
    assert model.class_order_.tolist() == WORDS
    assert np.abs(model.predict_proba(X) - truth[:, np.argsort(WORDS)]).mean() < 0.04


def test_class_weights_are_those_of_their_rows():
    model, y = LinearLossClassifier(Ordinal("hinge"), class_weight={"poor": 3}), in_words(RANKS)
    plain = LinearLossClassifier(Ordinal("hinge")).fit(X, y, np.where(RANKS == 0, 3, 1))
    assert_allclose(model.fit(X, y).predict_proba(X), plain.predict_proba(X), atol=1e-6)


def test_early_stopping_keeps_the_best_thresholds():
    model = LinearLossClassifier("ordinal", early_stopping=True)
    model.fit(X[:150], in_words(RANKS[:150]), X_val=X[150:], y_val=TEXT[150:])
    least = min(model.validation_loss_curve_)
    assert model.loss_samples(X[150:], TEXT[150:]).mean() == pytest.approx(least)


def test_a_network_with_no_hidden_layer_is_the_linear_model():
    network = MLPLossClassifier("ordinal", hidden_layer_sizes=(), solver="lbfgs", alpha=0, tol=1e-8)
    linear = LinearLossClassifier("ordinal", alpha=0).fit(X, RANKS)
    assert_allclose(network.fit(X, RANKS).thresholds_, linear.thresholds_, atol=2e-3)
    assert_allclose(network.raw_predict(X), linear.raw_predict(X), atol=5e-3)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_network_learns_rings_with_one_output(solver):
    X = np.random.default_rng(0).normal(size=(600, 2))
    y = np.searchsorted([0.7, 1.2, 1.8], np.hypot(*X.T))
    model = MLPLossClassifier("ordinal", hidden_layer_sizes=(16,), solver=solver, random_state=0)
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.8
    assert model.coefs_[-1].shape == (16, 1)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "roc_auc_ovo", "top_k_accuracy"])
def test_a_search_sets_it_against_unordered_losses(scoring):
    model = make_pipeline(StandardScaler(), LinearLossClassifier())
    options = {"losses": ["ordinal", "logistic"], "alphas": [0.1, 0.01], "error_score": "raise"}
    search = LossSearchCV(model, scoring=scoring, cv=3, **options).fit(X, in_words(RANKS))
    scores = search.summary_["mean_score"]
    assert scores["ordinal"] == pytest.approx(scores["logistic"], rel=0.1)


@pytest.mark.parametrize("loss", ["ordinal", Ordinal("hinge")])
def test_a_default_search_keeps_the_models_own_ordinal_loss(loss):
    search = LossSearchCV(LinearLossClassifier(loss), alphas=[0.01], cv=2).fit(X, RANKS)
    own = loss if isinstance(loss, str) else repr(loss)
    assert set(search.summary_.index) == {own, "logistic", "hinge", "squared_hinge", "huber"}


def test_a_search_scores_the_models_that_fits_would_give():
    search = LossSearchCV(LinearLossClassifier(), losses=["ordinal"], alphas=[0.1, 0.01])
    search.set_params(scoring="neg_log_loss", cv=KFold(2)).fit(X, in_words(RANKS))
    model = LinearLossClassifier("ordinal", alpha=0.01).fit(X[100:], RANKS[100:])
    expected = -log_loss(RANKS[:100], model.predict_proba(X[:100]))
    assert search.cv_results_["split0_test_score"][1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "top_k_accuracy"])
def test_a_class_that_a_fold_lacks_does_not_break_a_search(scoring):
    ranks = RANKS + (RANKS > 1)
    ranks[0] = 2
    y, losses = in_words(ranks, [*WORDS[:2], "so-so", *WORDS[2:]]), ["ordinal", "logistic"]
    search = LossSearchCV(LinearLossClassifier(), losses=losses, alphas=[0.1, 0.01], cv=KFold(3))
    search.set_params(scoring=scoring, error_score="raise").fit(X, y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_score_ > search.constant_score_
