"""Whatever surrounds the model, the scores are `GridSearchCV`'s."""

import numpy as np
import pytest
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_iris
from sklearn.metrics import get_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import KernelCenterer, StandardScaler, TargetEncoder

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, MLPLossClassifier
from tests.search.setups import (
    GROUPS,
    PRICES,
    WEIGHTS,
    Doubler,
    X,
    assert_same_scores,
    grid_like,
    scaled,
    small,
    y,
)


def assert_as_grid_search(estimator, prefix, X=X, y=y, params=None, **options):
    search = small(estimator, **{"scoring": "neg_log_loss"} | options)
    grid = grid_like(search, prefix).fit(X.copy(), y, **params or {})
    # A path may prove an alpha one iteration before a single fit does. Both are within `tol`.
    assert_same_scores(search.fit(X.copy(), y, **params or {}), grid, atol=2e-5)
    assert search.best_params_ == grid.best_params_
    np.testing.assert_array_equal(search.predict(X.copy()), grid.predict(X.copy()))
    assert np.isfinite(search.row_losses_).all()
    return search


@pytest.mark.parametrize("order", ["under scale", "smote scale", "scale smote"])
def test_pipelines_that_resample(order):
    imblearn = pytest.importorskip("imblearn")
    X, y = load_iris(return_X_y=True)
    rows = np.random.default_rng(0).permutation(150 if "under" in order else 130)
    steps = {
        "under": imblearn.under_sampling.RandomUnderSampler(random_state=0),
        "smote": imblearn.over_sampling.SMOTE(random_state=0),
        "scale": StandardScaler(copy=False),
    }
    pipeline = imblearn.pipeline.Pipeline(
        [*((name, steps[name]) for name in order.split()), ("model", LinearLossClassifier())]
    )
    search = assert_as_grid_search(pipeline, "model__", X[rows], y[rows], scoring=None)
    assert (
        search.set_params(alphas=None, losses=["logistic"]).fit(X[rows], y[rows]).best_score_ > 0.9
    )


def test_a_transformer_that_learns_nothing():
    pipeline = Pipeline([("double", Doubler()), ("model", LinearLossClassifier())])
    assert_as_grid_search(pipeline, "model__")


def test_a_transformer_whose_fit_transform_is_not_fit_then_transform():
    encoder = TargetEncoder(cv=KFold(3))
    pipeline = Pipeline([("encode", encoder), ("model", LinearLossClassifier())])
    assert_as_grid_search(pipeline, "model__", np.c_[GROUPS, X.round()], return_train_score=True)


def test_a_scorer_meets_unchanged_rows_behind_a_step_that_writes_into_them():
    pipeline = scaled(LinearLossClassifier()).set_params(scale__copy=False)
    assert_as_grid_search(pipeline, "model__", X + 5, scoring=lambda model, X, y: model.score(X, y))


def test_a_subclass_of_pipeline_is_fitted_whole():
    class Shifted(Pipeline):
        def fit(self, X, y):
            super().fit(X, y)[-1].intercept_ += 0.2
            return self

    assert_as_grid_search(Shifted(scaled(LinearLossClassifier()).steps), "model__")


def test_cached_steps(tmp_path):
    assert_as_grid_search(
        scaled(LinearLossClassifier()).set_params(memory=str(tmp_path)), "model__"
    )


def test_each_fit_starts_from_the_same_random_state():
    state = np.random.RandomState(0)
    model = MLPLossClassifier(hidden_layer_sizes=3, max_iter=30, tol=0, random_state=state)
    assert_as_grid_search(model, "", losses=["logistic"])


def test_a_precomputed_kernel():
    model = LinearLossClassifier(random_state=0)
    pipeline = Pipeline([("centre", KernelCenterer()), ("model", model)])
    kernel = rbf_kernel(X)
    search = assert_as_grid_search(pipeline, "model__", kernel, return_train_score=True)
    with pytest.raises(ValueError, match=r"square matrix; got shape \(240, 6\)"):
        search.fit(X, y)


def logged(regressor):
    return TransformedTargetRegressor(regressor, func=np.log, inverse_func=np.exp)


@pytest.mark.parametrize(
    ("estimator", "prefix"),
    [
        (logged(LinearLossRegressor()), "regressor__"),
        (logged(scaled(LinearLossRegressor())), "regressor__model__"),
        (scaled(logged(LinearLossRegressor())), "model__regressor__"),
    ],
)
def test_transformed_targets(estimator, prefix):
    options = {"losses": ["huber", "squared_error"], "scoring": None}
    search = assert_as_grid_search(estimator, prefix, y=PRICES, **options)
    weighted = search.fit(X, PRICES, WEIGHTS).best_estimator_.predict(X)
    weights = {prefix.replace("regressor__", "") + "sample_weight": WEIGHTS}
    expected = search.best_estimator_.fit(X, PRICES, **weights).predict(X)
    np.testing.assert_array_equal(weighted, expected)


def test_routed_weights_reach_a_nested_model_and_only_the_metric_that_asks():
    with config_context(enable_metadata_routing=True):
        model = LinearLossClassifier().set_fit_request(sample_weight=True)
        pipeline = Pipeline([("a", Doubler()), ("b", make_pipeline(Doubler(), model))])
        scoring = {
            name: get_scorer("neg_log_loss").set_score_request(sample_weight=wanted)
            for name, wanted in [("weighted", True), ("plain", False)]
        }
        options = {"params": {"sample_weight": WEIGHTS}, "scoring": scoring, "refit": "weighted"}
        search = assert_as_grid_search(pipeline, "b__linearlossclassifier__", **options)
        assert search.score(X, y, WEIGHTS) == scoring["weighted"](
            search, X, y, sample_weight=WEIGHTS
        )
