"""Fits that lie next to easy ones, and could take a hundred times as long. Work is counted."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import Ridge

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV
from sklearn_losses._calculus.scalar import ScalarCalculus
from sklearn_losses._linear.design import Design
from sklearn_losses._linear.solvers.second_order.interior_point import InteriorPoint

from .. import reference


def counted(monkeypatch, owner, name):
    """The list of the objects on which this method is called."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda self, *a: calls.append(self) or method(self, *a))
    return calls


def separated_classes(n):
    """Some are rare, and a few rows stray far from their class."""
    rng = np.random.default_rng(0)
    y = rng.choice(5, n, p=[0.8, 0.15, 0.04, 0.008, 0.002])
    return np.round(10 * (8 * rng.normal(size=(5, 4))[y] + rng.standard_t(3, (n, 4)))), y


def test_the_multiclass_hinge_works_on_the_few_rows_near_its_margin(monkeypatch):
    steps, (X, y) = counted(monkeypatch, InteriorPoint, "step"), separated_classes(6000)
    model = LinearLossClassifier("multiclass_hinge").fit(X, y)
    assert model.n_iter_ <= 25 and model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]
    assert sum(solver.problem.data.shape[0] for solver in steps) < 10 * len(y)


def test_those_rows_give_clarabels_optimum_with_weights_and_l1():
    X, y = separated_classes(2600)
    weights = np.random.default_rng(0).integers(0, 4, len(y)) * 1.0
    model = LinearLossClassifier("multiclass_hinge", l1_ratio=0.5).fit(X, y, weights)
    problem = reference.Problem(model, "multiclass_hinge", X, y, weights, None)
    assert problem.excess(problem.optimum()) <= 1e-4


def test_many_outputs_of_least_squares_share_a_hessian_and_an_analysis(monkeypatch):
    rng = np.random.default_rng(0)
    X, units = rng.normal(size=(500, 10)), 10 ** rng.uniform(-3, 3, 100)
    y = (X @ rng.normal(size=(10, 100)) + rng.normal(size=(500, 100))) * units
    grams = counted(monkeypatch, Design, "gram")
    analyses = counted(monkeypatch, ScalarCalculus, "__init__")
    model = LinearLossRegressor("squared_error", alpha=0.1).fit(X, y)
    assert len(grams) <= 1 and len(analyses) <= 3
    np.testing.assert_allclose(model.coef_, Ridge(0.1 * 500).fit(X, y).coef_, rtol=1e-7)


def test_wide_least_squares_takes_one_step():
    rng = np.random.default_rng(0)
    X, y = rng.normal(5, size=(600, 1500)), rng.normal(size=600)
    assert LinearLossRegressor("squared_error").fit(X, y).n_iter_ == 1


@pytest.mark.parametrize(("container", "weakest"), [(sp.csr_array, 0.1), (np.asarray, 1e-3)])
def test_a_search_of_text_leaves_weak_penalties_until_the_scores_ask_for_them(container, weakest):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((80, 60)) < 0.1)
    y = X[:, :10].sum(axis=1) + 2 * rng.normal(size=80)
    search = LossSearchCV(LinearLossRegressor(), ["squared_error"], cv=2).fit(container(X), y)
    assert min(search.cv_results_["param_alpha"]) == pytest.approx(weakest / 40, rel=1e-3)
