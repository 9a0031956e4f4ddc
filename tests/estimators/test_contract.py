"""scikit-learn's own checks."""

import pytest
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
