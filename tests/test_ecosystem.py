"""The estimators inside scikit-learn's meta-estimators, with and without metadata routing."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
)
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import LinearLossClassifier
from tests.setups import ESTIMATORS, assert_same, each

SUPERVISED = [setup for setup in ESTIMATORS if not setup.embedder]
CLASSIFIERS = [setup for setup in SUPERVISED if not setup.regressor]
WRAPPERS = {
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "bagging": lambda model: BaggingClassifier(model, 3, random_state=0),
    "boosting": lambda model: AdaBoostClassifier(model, n_estimators=3, random_state=0),
    "stacking": lambda model: StackingClassifier([("model", model)], model, cv=2),
    "voting": lambda model: VotingClassifier([("a", model), ("b", model)], voting="soft"),
    "one-vs-rest": OneVsRestClassifier,
    "one-vs-one": OneVsOneClassifier,
    "threshold": lambda model: TunedThresholdClassifierCV(model, cv=2, thresholds=10),
}
REGRESSION_WRAPPERS = {
    "bagging": lambda model: BaggingRegressor(model, 3, random_state=0),
    "boosting": lambda model: AdaBoostRegressor(model, n_estimators=3, random_state=0),
    "stacking": lambda model: StackingRegressor([("model", model)], model, cv=2),
    "transformed": lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
}


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@each(CLASSIFIERS)
@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("name", WRAPPERS)
@pytest.mark.filterwarnings("ignore:The optimum of loss")  # for a middle class against the rest
def test_classifiers_learn_inside_meta_estimators(setup, loss, name):
    X, y = setup.data(240, classes=2 if name in ("threshold", "boosting") else 3)
    y = np.array(["a", "b", "c"])[y]
    model = WRAPPERS[name](setup.make(loss=loss)).fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) > 0.65
    if hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("name", WRAPPERS)
def test_logistic_loss_stands_in_for_logistic_regression(name):
    X, y = ESTIMATORS[0].data()
    ours, theirs = (
        WRAPPERS[name](model).fit(X, y)
        for model in (LinearLossClassifier(tol=1e-12), LogisticRegression(tol=1e-10))
    )
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "decision_function"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


@each([setup for setup in SUPERVISED if setup.regressor])
@pytest.mark.parametrize("name", REGRESSION_WRAPPERS)
def test_regressors_learn_inside_meta_estimators(setup, name):
    X, y = setup.data(240)
    model = REGRESSION_WRAPPERS[name](setup.make(loss="huber")).fit(X[:160], y[:160])
    assert model.score(X[160:], y[160:]) > 0.8


@each(SUPERVISED)
def test_selectors_find_the_informative_features(setup):
    model = setup.make(alpha=0.01)
    getter = "auto" if setup.linear else lambda model: model.coefs_[0].T
    for selector in (
        RFE(model, n_features_to_select=2, importance_getter=getter),
        SelectFromModel(model, threshold=-np.inf, max_features=2, importance_getter=getter),
    ):
        assert selector.fit(*setup.data()).get_support(indices=True).tolist() == [0, 1]


@each(SUPERVISED)
def test_weights_are_routed_through_a_search_and_a_pipeline(setup, routing):
    (X, y), weights = setup.data(), np.arange(200) % 4
    model = setup.brief().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    search = GridSearchCV(Pipeline([("model", model)]), {"model__alpha": [0.1]}, cv=2)
    found = search.fit(X, y, sample_weight=weights).best_estimator_[-1]
    assert_same(found, setup.brief(alpha=0.1).fit(X, y, weights), X)


@each(CLASSIFIERS)
def test_weights_are_routed_to_partial_fit(setup, routing):
    (X, y), weights = setup.data(), np.arange(200) % 4
    outer = OneVsRestClassifier(setup.make().set_partial_fit_request(sample_weight=True))
    outer.partial_fit(X, y, classes=[0, 1], sample_weight=weights)
    assert_same(outer.estimators_[0], setup.make().partial_fit(X, y, [0, 1], weights), X)


@each(ESTIMATORS)
def test_validation_data_are_transformed_and_routed_by_a_pipeline(setup, routing):
    (X, y), (X_val, y_val) = setup.data(), setup.data(50, seed=1)
    extra = {"y_val": y_val} | ({} if setup.embedder else {"sample_weight_val": np.arange(50)})
    model = setup.brief(early_stopping=True).set_fit_request(
        X_val=True, **dict.fromkeys(extra, True)
    )
    steps = [("scale", StandardScaler()), ("model", clone(model))]
    pipeline = Pipeline(steps, transform_input=["X_val"]).fit(9 * X, y, X_val=9 * X_val, **extra)
    scale = StandardScaler().fit(9 * X).transform
    model.fit(scale(9 * X), y, X_val=scale(9 * X_val), **extra)
    assert_allclose(pipeline[-1].validation_loss_curve_, model.validation_loss_curve_)
