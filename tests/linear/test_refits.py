"""Refits that share their work, against fits of the other rows alone."""

import numpy as np
import pytest

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear import refits
from sklearn_losses._linear.auto import plan
from sklearn_losses._linear.path import Method

from .problems import as_solvers_see, data_for


@pytest.mark.parametrize("far", [refits.FAR_MARGIN, 0.1])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_rows_that_are_put_out_of_the_way_count_as_dropped(loss, far, monkeypatch):
    """A row that the offset does not take far enough must get a fit of its own."""
    monkeypatch.setattr(refits, "FAR_MARGIN", far)
    (X, y), rng, alpha = data_for(loss, n=30), np.random.default_rng(1), 0.05
    weights, offset = rng.uniform(0.5, 3, len(y)), rng.normal(size=len(y))
    weaker = alpha * (1 - 1 / len(y))
    problem = as_solvers_see(loss, X, y, weights, offset, alpha=weaker)[2]
    method = Method(lambda own: plan(own, "auto", 1e-10, 0, False), 1e-10, 100)
    wanted = np.arange(len(y))[:, None] % 6 == 0
    scores = refits._scores_without(method, None, problem, wanted)

    for row in np.flatnonzero(wanted):
        others = np.arange(len(y)) != row
        model = LinearLossClassifier(loss, alpha=alpha, tol=1e-10)
        model.fit(X[others], y[others], weights[others], offset=offset[others])
        assert scores[row] == pytest.approx(model.raw_predict(X, offset=offset)[row], abs=1e-4)
