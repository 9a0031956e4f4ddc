import pickle
from contextlib import nullcontext

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossClassifier,
    losses,
)
from tests.search.setups import (
    ALPHAS,
    GROUPS,
    LARGE,
    SMOOTH,
    WEIGHTS,
    X,
    assert_same_scores,
    grid_like,
    scaled,
    small,
    y,
)
from tests.setups import run_python


def bounded(margin):
    return 1 - np.tanh(margin)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:Nothing beat")
@pytest.mark.parametrize(
    "search",
    [
        small(alphas=[0.1, 0.01], cv=2),
        LossSearchCV(LinearLossRegressor(), ["huber"], cv=2),
    ],
    ids=["classifier", "regressor"],
)
def test_check_estimator(search):
    check_estimator(search)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_match_grid_search(n_classes):
    X, y = make_classification(3300, 8, n_informative=5, n_classes=n_classes, random_state=1)
    search = small(
        scaled(LinearLossClassifier()),
        losses=["hinge", *SMOOTH],
        scoring=["accuracy", "neg_log_loss"],
        refit="neg_log_loss",
        return_train_score=True,
    ).fit(X, y)
    grid = grid_like(search, "model__").fit(X, y)
    assert_same_scores(search, grid)
    assert search.cv_results_["params"] == grid.cv_results_["params"]
    # Two candidates can be closer than the solver's tolerance, so either may win.
    scores = grid.cv_results_["mean_test_neg_log_loss"]
    assert scores[search.best_index_] == pytest.approx(scores.max(), abs=0.002)
    expected = clone(search.estimator).set_params(**search.best_params_).fit(X, y)
    np.testing.assert_array_equal(search.predict_proba(X), expected.predict_proba(X))
    assert search.score(X, y) == get_scorer("neg_log_loss")(expected, X, y)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from(["squared_error", "huber", "absolute_error", losses.Quantile(0.6)]),
    alphas=st.lists(st.sampled_from([0, 1e-4, 1e-3, 0.01, 0.1]), min_size=1, max_size=3),
    form=st.sampled_from([np.asarray, sp.coo_array, pd.DataFrame, np.ndarray.tolist]),
    seed=st.integers(0, 99),
)
def test_any_path_scores_as_separate_fits_do(loss, alphas, form, seed):
    X, y = make_regression(4000, 4, noise=10, random_state=seed)
    search = small(LinearLossRegressor(), losses=[loss], alphas=alphas, cv=2).fit(form(X), y)
    expected = [
        cross_val_score(LinearLossRegressor(loss, alpha=alpha), X, y, cv=2).mean()
        for alpha in alphas
    ]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected, atol=0.002)


@pytest.mark.parametrize(
    ("model", "loss"),
    [
        (MLPLossClassifier(hidden_layer_sizes=3, max_iter=5, tol=0, random_state=0), "logistic"),
        (LinearLossClassifier(solver="sdca", random_state=0), "logistic"),
        (LinearLossClassifier(max_iter=2, tol=0, warm_start=True), "logistic"),
        (LinearLossClassifier(), bounded),
    ],
    ids=["mlp", "sdca", "cut short", "not convex"],
)
def test_fits_that_a_warm_start_would_not_help_begin_afresh(model, loss):
    search = small(model, losses=[loss], scoring="neg_log_loss", cv=2).fit(*LARGE)
    assert_same_scores(search, grid_like(search).fit(*LARGE), atol=1e-12)


def test_transformers_see_each_folds_training_rows_once_and_a_subclass_keeps_its_fit():
    (X, y), seen, fits = LARGE, [], []

    class Spy(TransformerMixin, BaseEstimator):
        def fit(self, X, y):
            seen.append(X.copy())
            return self

        def transform(self, X):
            return X

        def __sklearn_is_fitted__(self):
            return True

    class Model(LinearLossClassifier):
        def fit(self, X, y):
            fits.append(self.alpha)
            return super().fit(X, y)

    pipeline = make_pipeline(Spy(), make_pipeline(StandardScaler(), Model()))
    small(pipeline, cv=KFold(3), refit=False).fit(X, y)
    for rows, (train, _) in zip(seen, KFold(3).split(X), strict=True):
        np.testing.assert_array_equal(rows, X[train])
    assert fits == ALPHAS * 6


@pytest.mark.parametrize("scoring", [None, "accuracy"])
@pytest.mark.parametrize(
    "labels", [y, np.where(y, "a", "bc"), X[:, :2] > 0], ids=["int", "str", "2d"]
)
def test_accuracy_on_small_data_is_exactly_grid_searchs(scoring, labels):
    search = small(scoring=scoring, cv=2).fit(X, labels)
    assert_same_scores(search, grid_like(search).fit(X, labels), atol=1e-12)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_weights_reach_the_model_and_the_scorer_and_groups_the_splitter(scoring):
    search = small(cv=GroupKFold(3), scoring=scoring)
    grid = grid_like(search).fit(X, y, sample_weight=WEIGHTS, groups=GROUPS)
    assert_same_scores(search.fit(X, y, WEIGHTS, groups=GROUPS), grid)
    assert search.best_params_ == grid.best_params_
    search.set_params(estimator=make_pipeline("passthrough", LinearLossClassifier()))
    search.fit(X, y, pd.Series(WEIGHTS, index=GROUPS), groups=GROUPS)
    assert search.best_score_ == pytest.approx(grid.best_score_, abs=0.002)
    np.testing.assert_array_equal(search.decision_function(X), grid.decision_function(X))


def test_step_parameters_are_split_with_the_rows():
    search = small(scaled(LinearLossClassifier()), scoring="neg_log_loss")
    params = {"scale__sample_weight": WEIGHTS**4, "model__sample_weight": WEIGHTS}
    grid = grid_like(search, "model__").fit(X, y, **params)
    assert_same_scores(search.fit(X, y, **params), grid)


@pytest.mark.parametrize("own_score", [True, False])
def test_metadata_routing(own_score):
    with config_context(enable_metadata_routing=True):
        model = LinearLossClassifier().set_fit_request(sample_weight="cost")
        pipeline = scaled(model.set_score_request(sample_weight=True))
        pipeline[0].set_fit_request(sample_weight=True)
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        search = small(pipeline, cv=GroupKFold(3), scoring=None if own_score else scorer)
        params = {"sample_weight": WEIGHTS, "cost": WEIGHTS[::-1], "groups": GROUPS}
        grid = grid_like(search, "model__").fit(X, y, **params)
        assert_same_scores(search.fit(X, y, **params), grid)
        assert search.score(X, y, WEIGHTS) == grid.score(X, y, sample_weight=WEIGHTS)
        with pytest.raises(TypeError, match="typo"):
            search.fit(X, y, typo=WEIGHTS)


def test_validation_data_pass_through_the_transformers():
    with config_context(enable_metadata_routing=True):
        model = LinearLossClassifier(early_stopping=True).set_fit_request(X_val=True, y_val=True)
        pipeline = scaled(model).set_params(transform_input=["X_val"])
        search = small(pipeline, scoring="neg_log_loss")
        data, params = (
            (100 * X[:200] + 50, y[:200]),
            {"X_val": 100 * X[200:] + 50, "y_val": y[200:]},
        )
        grid = grid_like(search, "model__").fit(*data, **params)
        assert_same_scores(search.fit(*data, **params), grid, atol=1e-12)


def test_a_users_scorer_gets_the_pipeline_and_the_raw_frame():
    def on_red(estimator, X, y):
        red = (X["colour"] == "red").to_numpy()
        return np.mean(estimator.predict(X)[red] == y[red])

    frame = pd.DataFrame(X).add_prefix("x").assign(colour=np.where(GROUPS < 4, "red", "blue"))
    labels = pd.Series(np.where(y, "yes", "no"), dtype="category")
    columns = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    pipeline = Pipeline([("columns", columns), ("model", LinearLossClassifier())])
    search = small(pipeline, scoring=on_red, cv=2).fit(frame, labels)
    assert_same_scores(search, grid_like(search, "model__").fit(frame, labels))
    assert search.feature_names_in_.tolist() == list(frame)
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        search.fit(frame, labels, WEIGHTS)


def test_data_as_users_hold_them():
    polars = pytest.importorskip("polars")
    expected = small().fit(X, y).cv_results_["mean_test_score"]
    frame = pd.DataFrame(X).add_prefix("x")
    for features, labels in [
        (frame.astype("Float64"), pd.Series(y, dtype="boolean")),
        (X, y.astype(object)),
        (polars.DataFrame(X), polars.Series(y.astype(str))),
        (frame.astype("double[pyarrow]"), pd.Series(y.astype(str), dtype="string")),
    ]:
        search = small().fit(features, labels)
        np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)
        assert set(search.predict(features).tolist()) == set(list(labels))
    with pytest.raises(ValueError, match="feature names"):
        search.predict(frame.iloc[:, ::-1])
    with pytest.raises(ValueError, match="'town' of X holds text"):
        search.fit(frame.assign(town="Oslo"), y)
    assert small().fit(X, X[:, :2] > 0).predict(X).shape == (240, 2)


@pytest.mark.parametrize("alphas", [ALPHAS, None])
def test_a_loss_that_fails_gets_the_error_score(alphas):
    search = small(losses=["zero_one", "logistic"], alphas=alphas)
    with pytest.warns(FitFailedWarning, match="(?s)fits failed.*cannot be fitted"):
        search.fit(X, y)
    assert search.summary_.index.tolist() == ["logistic", "zero_one"]
    assert np.isnan(search.summary_.loc["zero_one", "mean_score"])
    with pytest.warns(FitFailedWarning):
        assert search.set_params(error_score=-1).fit(X, y).cv_results_["mean_test_score"][0] == -1
    with pytest.raises(ValueError, match="cannot be fitted"):
        search.set_params(error_score="raise").fit(X, y)
    with pytest.raises(ValueError, match=r"(?s)is unknown.*All the \d+ fits failed"):
        small(losses=["hing"], alphas=alphas).fit(X, y)


def test_a_scorer_that_fails_gets_the_error_score():
    def fussy(estimator, X, y):
        return estimator.score(X, y) / int(estimator.alpha < 1)

    with pytest.warns(UserWarning, match="(?s)6 fits could not be scored.*ZeroDivisionError"):
        search = small(scoring=fussy).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True, False] * 2


def test_an_interrupted_fit_keeps_the_earlier_search():
    def interrupt(margin):
        raise KeyboardInterrupt

    search = small().fit(X, y)
    summary, probabilities = search.summary_, search.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        search.set_params(losses=["hinge", interrupt]).fit(X[:, :2], y)
    pd.testing.assert_frame_equal(search.summary_, summary)
    np.testing.assert_array_equal(search.predict_proba(X), probabilities)


def test_refit():
    with pytest.raises(NotFittedError):
        small().summary_  # noqa: B018
    search = small(refit=lambda results: 4).fit(X, y)
    assert (search.best_estimator_.loss, search.best_estimator_.alpha) == ("squared_hinge", 1.0)
    search.set_params(refit=False).fit(X, y)
    assert not hasattr(search, "best_estimator_") and not hasattr(search, "predict")
    assert search.best_score_ == search.cv_results_["mean_test_score"].max()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": LogisticRegression()}, "Pipeline that ends in one; got LogisticRegression"),
        ({"losses": "hinge"}, "losses must be None or a list.*got 'hinge'"),
        ({"losses": []}, "losses must be"),
        ({"alphas": 0.1}, "alphas must be None or a list"),
        ({"alphas": [1, -1]}, r"numbers >= 0.*got \[1, -1\]"),
        ({"alphas": [np.nan]}, "alphas must be"),
        ({"error_score": "ignore"}, "a number or 'raise'; got 'ignore'"),
        ({"scoring": ["accuracy", "f1"]}, "refit must be one of"),
        ({"refit": lambda results: 6}, "index below 6; got 6"),
        ({"cv": []}, "gave no splits"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        small(**params).fit(X, y)


@pytest.mark.parametrize(("backend", "n_jobs"), [("threading", 4), ("dask", 2), ("dask", 4)])
def test_workers_give_the_same_results(backend, n_jobs):
    search = small(scaled(LinearLossClassifier()), losses=["hinge", lambda m: np.logaddexp(0, -m)])
    expected = clone(search).fit(X, y).cv_results_["mean_test_score"]
    cluster = nullcontext()
    if backend == "dask":
        distributed = pytest.importorskip("distributed")
        cluster = distributed.Client(
            processes=False, dashboard_address="127.0.0.1:0", host="127.0.0.1", protocol="tcp"
        )
    with cluster, joblib.parallel_config(backend=backend):
        search.set_params(n_jobs=n_jobs).fit(X, y)
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


def test_saved_searches_load_in_a_new_process(tmp_path):
    search = small(scaled(LinearLossClassifier()), losses=["hinge", losses.Huber(0.5)]).fit(X, y)
    (tmp_path / "a").write_bytes(pickle.dumps(search))
    joblib.dump(search, tmp_path / "b")
    skops.io.dump(search, tmp_path / "c")
    np.savez(tmp_path / "d", X=X, p=search.predict_proba(X), s=search.summary_.to_numpy(float))
    script = """
import os, pickle, sys, joblib, numpy as np, skops.io as sio
os.chdir(sys.argv[1])
d, trusted = np.load("d.npz"), sio.get_untrusted_types(file="c")
for search in pickle.load(open("a", "rb")), joblib.load("b"), sio.load("c", trusted=trusted):
    assert (search.predict_proba(d["X"]) == d["p"]).all()
    assert (search.summary_.to_numpy(float) == d["s"]).all()
"""
    run_python("-c", script, tmp_path)
    state = search.__getstate__()
    with pytest.raises(ValueError, match="newer"):
        small().__setstate__(state | {"_format_version": state["_format_version"] + 1})
