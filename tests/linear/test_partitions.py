"""A fit on a Dask collection is certified by sums over its partitions."""

import numpy as np
import pytest

from sklearn_losses import LinearLossClassifier, LinearLossRegressor

from ..reference import MARGIN, Problem
from .problems import MULTICLASS, PENALTIES, data_for

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("cut_short", [False, True])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("hinge", "l2"), ("logistic", "free_column"), ("cross_entropy", "l2"), ("huber", "l1")],
)
def test_the_gap_of_a_dask_fit_bounds_its_excess(loss, penalty, cut_short):
    X, y = data_for(loss, 90)
    order, weights = np.argsort(y), np.arange(90.0) % 4  # no partition is like the whole
    X, y = X[order], y[order]
    kind = LinearLossClassifier if loss in (*MARGIN, *MULTICLASS) else LinearLossRegressor
    model = kind(loss, alpha=0.02, **PENALTIES[penalty])
    if cut_short:
        model.set_params(tol=0, max_iter=1)
    with dask.config.set(scheduler="synchronous"):
        model.fit(da.from_array(X, (35, -1)), da.from_array(y, 35), da.from_array(weights, 35))
    problem = Problem(model, loss, X, y, weights)
    optimum = problem.optimum()
    excess = problem.objective_at_fit() - optimum
    assert excess <= model.dual_gap_ + 1e-12
    assert excess > 1e-6 * optimum if cut_short else model.dual_gap_ <= 1e-4 * optimum
