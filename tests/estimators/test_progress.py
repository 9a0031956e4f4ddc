"""scikit-learn's callbacks, and the progress bar."""

import inspect
import pickle

import joblib
import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.datasets import load_iris

import sklearn_losses as sl
from sklearn_losses._estimators.progress import has_callbacks

from ..callbacks import After

X, y = load_iris(return_X_y=True)


def monitor_of(scoring):
    """Its first parameter is `scoring` in scikit-learn 1.9, and `scoring_train` in 1.10."""
    return ScoringMonitor(**{next(iter(inspect.signature(ScoringMonitor).parameters)): scoring})


def scores_of(monitor, name):
    log = monitor.get_logs()
    return [row[name] for row in getattr(log, "train_scores", None) or log.data if name in row]


def search_of(**options):
    return sl.LossSearchCV(sl.LinearLossClassifier(), ["logistic", "huber"], [0.01, 1], **options)


EVERY_SOLVER = [
    *(sl.LinearLossClassifier(solver=solver) for solver in ("lbfgs", "sgd", "sdca", "cd")),
    *(sl.MLPLossClassifier(solver=solver) for solver in ("lbfgs", "sgd", "adam")),
    sl.LinearLossRegressor("absolute_error"),
    sl.MLPLossRegressor(),
]


@pytest.mark.parametrize("model", [*EVERY_SOLVER, sl.MetricEmbedder()], ids=repr)
def test_a_callback_can_stop_a_fit(model):
    model = type(model)(**model.get_params()).set_callbacks(After(2))
    assert model.fit(X, y).n_iter_ == 2


@pytest.mark.parametrize("model", EVERY_SOLVER, ids=repr)
def test_scores_are_monitored_and_progress_is_shown(model, capsys):
    monitor = monitor_of("neg_mean_absolute_error")
    model = type(model)(**model.get_params() | {"max_iter": 4, "tol": 0, "verbose": 1})
    model.set_callbacks(monitor, ProgressBar()).fit(X, y)
    log = scores_of(monitor, "neg_mean_absolute_error")
    assert len(log) == 5  # each iteration, and the fitted model
    assert -np.abs(model.predict(X) - y).mean() in [pytest.approx(v) for v in log]
    assert "#" * 30 in capsys.readouterr().err


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_stopped_search_keeps_the_finished_folds(n_jobs):
    with joblib.parallel_config(backend="threading"):
        search = search_of(cv=4, n_jobs=n_jobs).set_callbacks(After(2)).fit(X, y)
    whole = search_of(cv=4).fit(X, y).cv_results_
    expected = (whole["split0_test_score"] + whole["split1_test_score"]) / 2
    assert search.n_splits_ == 2
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], expected)


@pytest.mark.parametrize("routing", [False, True])
def test_a_weighted_fit_reports_to_callbacks_that_take_no_weights(routing):
    with config_context(enable_metadata_routing=routing):
        model = sl.LinearLossClassifier().set_callbacks(After(2)).fit(X, y, 1.0 + y)
    assert model.n_iter_ == 2


NEEDS_1_10 = pytest.mark.skipif(
    "scoring_val" not in inspect.signature(ScoringMonitor).parameters,
    reason="ScoringMonitor takes validation data from scikit-learn 1.10",
)
VALIDATION = {"X_val": X[::7] + 0.5, "y_val": y[::7]}


def output_size(model, X, y):
    return float(np.abs(getattr(model, "best_estimator_", model).raw_predict(X)).sum())


@NEEDS_1_10
@pytest.mark.parametrize("model", [*EVERY_SOLVER[-3:], sl.MetricEmbedder()], ids=repr)
def test_validation_data_reach_callbacks(model):
    model = type(model)(**model.get_params() | {"max_iter": 4, "tol": 0})
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val=output_size)
        model.set_callbacks(monitor, After(9)).fit(X, y, **VALIDATION)
    log = [row["score"] for row in monitor.get_logs().val_scores]
    assert len(log) == 5
    assert output_size(model, *VALIDATION.values()) in log


@NEEDS_1_10
def test_validation_weights_reach_the_callbacks_of_a_search():
    weights = 1 + 4 * (VALIDATION["y_val"] == 1)
    with config_context(enable_metadata_routing=True):
        monitor, search = ScoringMonitor(scoring_val="accuracy"), search_of(cv=2)
        search.estimator.set_fit_request(X_val=True, y_val=True, sample_weight_val=True)
        search.set_callbacks(monitor).fit(X, y, **VALIDATION, sample_weight_val=weights)
    right = search.predict(VALIDATION["X_val"]) == VALIDATION["y_val"]
    assert [row["accuracy"] for row in monitor.get_logs().val_scores] == [
        pytest.approx(np.average(right, weights=weights))
    ]
    assert np.average(right, weights=weights) != pytest.approx(right.mean())


def test_training_scores_are_weighted_beside_validation_data():
    monitor, weights = monitor_of("accuracy"), 1.0 + 9 * (y == 1)
    model = sl.LinearLossClassifier(alpha=1).set_callbacks(monitor)
    model.fit(X, y, weights, **VALIDATION)
    assert model.score(X, y, weights) in scores_of(monitor, "accuracy")


OFFSETS = np.random.default_rng(0).normal(size=(150, 3))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("model", "offset"),
    [
        (sl.LinearLossRegressor("poisson"), OFFSETS[:, 0]),
        (sl.LinearLossRegressor("huber"), OFFSETS[:, 0].tolist()),
        (sl.MLPLossRegressor("poisson"), OFFSETS[:, 0]),
        (sl.LinearLossClassifier("hinge"), OFFSETS),
        (sl.MLPLossClassifier(), OFFSETS),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_monitor_scores_with_the_offset(model, offset, method):
    monitor = monitor_of("neg_mean_absolute_error")
    model = clone(model).set_params(max_iter=4, tol=0, random_state=0).set_callbacks(monitor)
    classes = {"classes": [0, 1, 2]} if method != "fit" and is_classifier(model) else {}
    getattr(model, method)(X, y, offset=offset, **classes)
    log = scores_of(monitor, "neg_mean_absolute_error")
    expected = -np.abs(model.predict(X, offset=offset) - y).mean()
    assert log.count(pytest.approx(expected)) >= 1
    assert len(log) == model.n_iter_ + 1
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


@pytest.mark.filterwarnings("ignore:Nothing beat")
def test_a_monitor_scores_a_search_with_the_offset():
    monitor, offset = monitor_of("neg_mean_absolute_error"), OFFSETS[:, 0]
    search = sl.LossSearchCV(sl.LinearLossRegressor("poisson"), alphas=[0.1], cv=2)
    search.set_callbacks(monitor).fit(X, y, offset=offset)
    expected = -np.abs(search.predict(X, offset=offset) - y).mean()
    assert scores_of(monitor, "neg_mean_absolute_error") == [pytest.approx(expected)]
    with pytest.raises(ValueError, match="fitted with an offset"):
        search.predict(X)


X_VAL = X[::-1]  # as many rows, so that the wrong offset would fit


class Checkpoints(FitCallback):
    """Ask the model after each step for predictions, and save it."""

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        model = fitted_estimator
        for rows, offset in (X, OFFSETS[:, 0]), (X_VAL, OFFSETS[:, 1]):
            assert (model.predict(rows) == model.predict(rows, offset=offset)).all()
            assert (model.loss_samples(rows, y) == model.loss_samples(rows, y, offset=offset)).all()
        with pytest.raises(ValueError, match="fitted with an offset"):
            model.predict(X + 1)
        assert X.tobytes() not in pickle.dumps(model)
        self.last = model


def test_a_callbacks_model_has_the_offset_of_each_x_and_keeps_none():
    model = sl.LinearLossRegressor("poisson").set_callbacks(checkpoints := Checkpoints())
    model.fit(X, y, offset=OFFSETS[:, 0], X_val=X_VAL, y_val=y[::-1], offset_val=OFFSETS[:, 1])
    with pytest.raises(ValueError, match="fitted with an offset"):
        checkpoints.last.predict(X)


def test_callbacks_are_noticed_and_left_in_place():
    model = sl.LinearLossClassifier().fit(X, y)
    assert not has_callbacks(model)
    assert has_callbacks(model.set_callbacks(After(2)))
    assert has_callbacks(clone(model))
    assert not has_callbacks(model.set_callbacks())


def test_a_search_shows_its_progress(capsys):
    search_of(cv=3, verbose=1).fit(X, y)
    assert "done after 3 of at most 3" in capsys.readouterr().err
    monitor = monitor_of("accuracy")
    search = search_of(cv=3).set_callbacks(ProgressBar(), monitor).fit(X, y)
    assert "100%" in capsys.readouterr().out
    assert search.score(X, y) in scores_of(monitor, "accuracy")
