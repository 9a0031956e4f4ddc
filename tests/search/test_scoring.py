"""Metrics that fail, take no weights, or must be the model's own loss."""

import numpy as np
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_wine
from sklearn.metrics import log_loss, make_scorer, mean_pinball_loss
from sklearn.model_selection import StratifiedKFold

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV, losses
from tests.search.setups import (
    ALPHAS,
    PRICES,
    WEIGHTS,
    X,
    assert_same_scores,
    grid_like,
    scaled,
    small,
    y,
)


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
def test_a_metric_that_fails_leaves_the_others():
    X, y = load_wine(return_X_y=True)
    search = small(scoring=["accuracy", "roc_auc"], refit="accuracy")
    with pytest.warns(UserWarning, match="(?s)18 fits could not be scored.*multi_class"):
        search.fit(X, y)
    grid = grid_like(search).fit(X, y)
    assert_same_scores(search, grid, atol=1e-12)
    assert np.isnan(search.cv_results_["mean_test_roc_auc"]).all()
    assert (search.best_params_, search.score(X, y)) == (grid.best_params_, grid.score(X, y))
    assert search.multimetric_ and repr(search.scorer_) == repr(grid.scorer_)
    with pytest.warns(UserWarning, match="could not be scored|mean test roc_auc is NaN") as caught:
        search.set_params(refit="roc_auc").fit(X, y)
    assert len(caught) == 2
    with pytest.raises(ValueError, match="multi_class"):
        search.set_params(error_score="raise").fit(X, y)


@pytest.mark.filterwarnings("ignore:The least populated class", "ignore:Nothing beat")
@pytest.mark.parametrize("weights", [None, WEIGHTS[:120]])
def test_log_loss_of_folds_that_lack_a_class(weights):
    features, labels = X[:120], np.array(["a", "b", "rare"])[np.r_[2, 2, 2, y[3:120]]]
    search = small(losses=["logistic"], cv=5, scoring="neg_log_loss", error_score="raise")
    search.fit(features, labels, weights)
    weights = np.ones(120) if weights is None else weights
    for i, (train, test) in enumerate(StratifiedKFold(5).split(features, labels)):
        for alpha, score in zip(ALPHAS, search.cv_results_[f"split{i}_test_score"]):
            model = LinearLossClassifier(alpha=alpha)
            model.fit(features[train], labels[train], weights[train])
            found = model.predict_proba(features[test])
            loss = log_loss(labels[test], found, sample_weight=weights[test], labels=model.classes_)
            assert score == pytest.approx(-loss)


@pytest.mark.filterwarnings("ignore:The scoring neg_max_error=")
def test_a_metric_that_takes_no_weights_is_named():
    scoring = ["r2", "neg_max_error"]
    search = small(LinearLossRegressor(), losses=["huber"], scoring=scoring, refit="r2")
    with pytest.warns(UserWarning, match="'neg_max_error' takes no sample_weight") as caught:
        search.fit(X, PRICES, WEIGHTS)
    assert [warning.filename for warning in caught] == [__file__]
    assert_same_scores(search, grid_like(search).fit(X, PRICES, sample_weight=WEIGHTS), atol=1e-9)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_a_quantile_regressor_keeps_its_loss_and_is_tuned_on_it(weights):
    model = LinearLossRegressor(losses.Quantile(0.9))
    search = LossSearchCV(model, alphas=ALPHAS, cv=3).fit(X, PRICES, weights)
    pinball = make_scorer(mean_pinball_loss, greater_is_better=False, alpha=0.9)
    expected = grid_like(small(model, losses=[model.loss], scoring=pinball))
    assert_same_scores(search, expected.fit(X, PRICES, sample_weight=weights), atol=1e-9)
    assert search.score(X, PRICES) == pytest.approx(pinball(search, X, PRICES))


def test_a_quantile_behind_wrappers_has_its_coverage_and_its_constant():
    model = scaled(LinearLossRegressor(losses.Quantile(0.9)))
    estimator = TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)
    search, logs = LossSearchCV(estimator, cv=3).fit(X, PRICES), np.log(PRICES)
    assert np.mean(search.predict(X) >= PRICES) == pytest.approx(0.9, abs=0.02)
    constant = mean_pinball_loss(logs, np.full(len(X), np.quantile(logs, 0.9)), alpha=0.9)
    assert search.constant_score_ == pytest.approx(-constant, rel=0.05)
