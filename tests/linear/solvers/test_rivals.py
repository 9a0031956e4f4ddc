"""Dual ascent on each row's nearest rivals, among many classes."""

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear.solvers.stochastic.rivals import Rivals

from ...reference import Problem


@pytest.mark.parametrize("with_offset", [False, True])
def test_many_classes_reach_the_optimum_in_few_full_sweeps(with_offset):
    rng = np.random.default_rng(0)
    y = np.arange(180) % 45
    X = rng.normal(size=(45, 6))[y] + 0.5 * rng.normal(size=(180, 6))
    offset = rng.normal(size=(180, 45)) if with_offset else None
    model = LinearLossClassifier("multiclass_hinge", alpha=0.01, solver="sdca", random_state=0)
    model.fit(X, y, offset=offset)
    other = clone(model).set_params(solver="interior-point", tol=1e-7).fit(X, y, offset=offset)
    ours, optimum = (
        Problem.of_each_output(fit, fit.loss, X, y, None, offset)[0].objective_at_fit()
        for fit in (model, other)
    )
    assert ours == pytest.approx(optimum, rel=1e-4)
    assert model.n_iter_ < 60  # full sweeps alone take over 100


@pytest.mark.parametrize(("ties", "least", "most"), [(2, 20, 20), (25, 26, 35), (90, 50, 50)])
def test_there_is_room_for_every_class_that_ties_in_some_row(ties, least, most):
    slopes = np.zeros((5, 100))
    slopes[3, :ties] = 0.01
    assert least <= Rivals.blank(slopes).number <= most
