"""scikit-learn's own checks, and its callbacks."""

import numpy as np
import pytest
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.datasets import load_iris
from sklearn.utils.estimator_checks import check_estimator

import sklearn_losses as sl

CLASSIFIERS = sl.LinearLossClassifier, sl.MLPLossClassifier
REGRESSORS = sl.LinearLossRegressor, sl.MLPLossRegressor
MODELS = [
    *(kind() for kind in CLASSIFIERS + REGRESSORS),
    *(
        kind(loss, solver=solver)
        for kind in CLASSIFIERS
        for loss in ("hinge", "logistic", "squared_hinge", "huber")
        for solver in ("lbfgs", "sgd")
    ),
    sl.LinearLossClassifier("multiclass_hinge"),
    sl.LinearLossClassifier("cross_entropy", l1_ratio=0.5),
    sl.LinearLossRegressor("absolute_error"),
    sl.LinearLossRegressor("huber", solver="sgd"),
    sl.MLPLossRegressor("huber", solver="lbfgs"),
]


@pytest.mark.filterwarnings("default::sklearn.exceptions.ConvergenceWarning")  # as users run it
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_check_estimator(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    ran = {r["check_name"] for r in results if r["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_sparse_data" in ran


class StopAt:
    def __init__(self, step):
        self.left = step

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        self.left -= 1
        return self.left <= 0


EVERY_SOLVER = [
    *(sl.LinearLossClassifier(solver=solver) for solver in ("lbfgs", "sgd", "sdca")),
    *(sl.MLPLossClassifier(solver=solver) for solver in ("lbfgs", "sgd", "adam")),
    sl.LinearLossRegressor("absolute_error"),
    sl.MLPLossRegressor(),
]


@pytest.mark.parametrize("model", [*EVERY_SOLVER, sl.MetricEmbedder()], ids=repr)
def test_a_callback_can_stop_a_fit(model):
    model = type(model)(**model.get_params()).set_callbacks(StopAt(2))
    assert model.fit(*load_iris(return_X_y=True)).n_iter_ == 2


@pytest.mark.parametrize("model", EVERY_SOLVER, ids=repr)
def test_scores_are_monitored_and_progress_is_shown(model, capsys):
    X, y = load_iris(return_X_y=True)
    monitor = ScoringMonitor(scoring="neg_mean_absolute_error")
    model = type(model)(**model.get_params() | {"max_iter": 4, "tol": 0, "verbose": 1})
    model.set_callbacks(monitor, ProgressBar()).fit(X, y)
    log = monitor.get_logs().data_as_pandas
    assert len(log) == 5  # each iteration, and the fitted model
    assert -np.abs(model.predict(X) - y).mean() in [pytest.approx(v) for v in log.iloc[:, -1]]
    assert "#" * 30 in capsys.readouterr().err
