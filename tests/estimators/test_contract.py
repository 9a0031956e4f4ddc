"""scikit-learn's own checks."""

import re

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import sklearn_losses as sl

from ..reference import LOG_LINK, MORE_RESIDUAL


def squared_error(y, score):
    return (y - score) ** 2


def log_loss(y, score):
    return np.logaddexp(0, score) - y * score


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
    sl.LinearLossClassifier(solver="newton"),
    sl.LinearLossClassifier("hinge", solver="interior-point"),
    sl.LinearLossClassifier(solver="cd", l1_ratio=0.5),
    sl.LinearLossClassifier("hinge", solver="sdca"),
    *(sl.LinearLossRegressor(solver=solver) for solver in ("lbfgs", "newton", "cd", "sdca")),
    sl.LinearLossRegressor("absolute_error", solver="interior-point"),
    sl.LinearLossClassifier("multiclass_hinge"),
    sl.LinearLossClassifier("cross_entropy", l1_ratio=0.5),
    sl.LinearLossRegressor("absolute_error"),
    sl.LinearLossRegressor("huber", solver="sgd"),
    sl.MLPLossRegressor("huber", solver="lbfgs"),
    *map(sl.LinearLossRegressor, [*LOG_LINK, *MORE_RESIDUAL, squared_error]),
    sl.MLPLossRegressor("poisson", solver="lbfgs"),
    sl.LinearLossClassifier(log_loss, penalty_factor={0: 0.5}, upper_bounds=50),
    sl.LinearLossRegressor(penalty_factor={0: 0}, lower_bounds=-1, upper_bounds={0: 100}),
]


def name_of(estimator):
    """Without a function's address, which differs between the test workers."""
    return re.sub(r" at 0x\w+|\s+", "", repr(estimator))


# Many checks fit pure noise, or cap the iterations.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:The optimum")
@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_check_estimator(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    ran = {r["check_name"] for r in results if r["status"] == "passed"}
    assert "check_sample_weight_equivalence_on_sparse_data" in ran
