"""The model's own loss as a metric, and metadata that is routed under other names."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import cross_val_score

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV
from sklearn_losses._search.scoring import Metric
from tests.search.setups import ALPHAS, PRICES, WEIGHTS, X, scaled, y

OFFSET = np.random.default_rng(2).normal(size=len(y))
AMOUNTS = PRICES * np.exp(OFFSET)


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize(
    ("model", "targets"),
    [(LinearLossClassifier("hinge"), y), (LinearLossRegressor("huber"), PRICES)],
)
def test_neg_loss_by_name(model, targets, several):
    def by_hand(model, X, y):
        return -model.loss_samples(X, y).mean()

    search = LossSearchCV(model, alphas=[0.1], cv=3, scoring="neg_loss")
    if several:
        search.set_params(losses=[model.loss], scoring=["neg_loss", "r2"], refit="neg_loss")
    summary = search.fit(X, targets).summary_
    expected = cross_val_score(
        clone(model).set_params(alpha=0.1), X, targets, cv=3, scoring=by_hand
    )
    assert summary["neg_loss"].to_dict() == {model.loss: pytest.approx(expected.mean(), rel=1e-3)}
    assert search.constant_score_ < search.best_score_
    assert search.score(X, targets) == pytest.approx(by_hand(search.best_estimator_, X, targets))


def test_losses_are_not_compared_by_their_own_values_unremarked():
    search = LossSearchCV(LinearLossClassifier(), ["hinge", "logistic"], [0.1], scoring="neg_loss")
    with pytest.warns(UserWarning, match="cannot say which loss is best"):
        search.fit(X, y)


@pytest.mark.parametrize("cv", [3, "loo"])
@pytest.mark.parametrize("wrap", [lambda model: model, scaled], ids=["bare", "pipeline"])
@pytest.mark.parametrize(
    ("loss", "scoring"),
    [("poisson", None), ("poisson", "neg_loss"), ("poisson", "r2"), ("squared_error", None)],
)
@pytest.mark.parametrize("requested_for_score", [False, True])
def test_an_offset_under_another_name(loss, scoring, wrap, cv, requested_for_score):
    def search():
        model = wrap(LinearLossRegressor(loss))
        given = None if loss == "poisson" else [loss]
        return LossSearchCV(model, given, ALPHAS[:2], cv=cv, scoring=scoring)

    targets = AMOUNTS if loss == "poisson" else PRICES + OFFSET
    plain = search().fit(X, targets, offset=OFFSET)
    with config_context(enable_metadata_routing=True):
        routed = search()
        model = routed.estimator if wrap is not scaled else routed.estimator[-1]
        model.set_fit_request(offset="exposure").set_predict_request(offset="exposure")
        if requested_for_score:
            model.set_score_request(offset="exposure")
        routed.fit(X, targets, exposure=OFFSET)
        predicted, score = (
            routed.predict(X, exposure=OFFSET),
            routed.score(X, targets, exposure=OFFSET),
        )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (routed, plain)))
    np.testing.assert_allclose(predicted, plain.predict(X, offset=OFFSET))
    assert score == pytest.approx(plain.score(X, targets, offset=OFFSET))
    assert routed.constant_score_ == pytest.approx(plain.constant_score_)


@pytest.mark.parametrize("scoring", [None, "neg_loss", {"own": "neg_loss"}])
def test_neg_loss_takes_weights_under_another_name(scoring):
    search = LossSearchCV(scaled(LinearLossRegressor("gamma")), alphas=[0.1], scoring=scoring)
    expected = search.fit(X, PRICES, WEIGHTS).best_score_
    with config_context(enable_metadata_routing=True):
        search.estimator[0].set_fit_request(sample_weight=False)
        search.estimator[-1].set_fit_request(sample_weight="w").set_score_request(sample_weight="w")
        assert search.fit(X, PRICES, w=WEIGHTS).best_score_ == pytest.approx(expected)


@pytest.mark.parametrize(
    ("methods", "probabilities"),
    [
        ("predict", False),
        (("decision_function", "predict_proba"), False),
        (("predict_proba", "decision_function"), True),
        (("predict_log_proba", "predict"), True),
    ],
)
def test_a_scorer_gets_a_calibrated_model_if_it_asks_for_probabilities(methods, probabilities):
    scorer = make_scorer(roc_auc_score, response_method=methods)
    metric = Metric.of(LinearLossClassifier(), scorer, scorer, {}, y)
    assert metric.wants_probabilities == probabilities
