"""Newton systems with a factor's levels eliminated, and the unpenalised fits that they prove."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from sklearn_losses import LinearLossRegressor
from sklearn_losses._linear.design import ALL
from sklearn_losses._linear.elimination import EliminatedSystem, Elimination, disjoint_columns
from sklearn_losses._linear.run import Stage
from sklearn_losses._linear.solvers.second_order.interior_point import EliminatingInteriorPoint
from sklearn_losses.losses import Quantile

from .problems import PENALTIES, Case, as_solvers_see


def factors(n, levels):
    rng, rows = np.random.default_rng(0), np.arange(n)
    parts = [sp.csr_array((np.ones(n), (rows, rng.integers(k, size=n))), (n, k)) for k in levels]
    X = sp.hstack([*parts, rng.normal(50, size=(n, 1))], "csr")
    return X, X @ rng.normal(size=X.shape[1]) + rng.normal(size=n)


@settings(max_examples=30)
@given(st.integers(0, 1000), st.floats(0.02, 0.5))
def test_disjoint_columns_share_no_row(seed, density):
    X = sp.random_array((15, 30), density=density, format="csr", rng=seed)
    disjoint = disjoint_columns(X)
    assert disjoint.any() and np.count_nonzero(X.toarray()[:, disjoint], axis=1).max() <= 1


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_step_is_that_of_the_whole_hessian(fit_intercept):
    problem = as_solvers_see("huber", *factors(200, (30, 4)), fit_intercept=fit_intercept)[2]
    design, rng = problem.features.design, np.random.default_rng(0)
    curvature, (stiffness, rhs) = rng.random((200, 2)), rng.random((2, 2, design.width))
    stiffness[:, -1], rhs[:, -1] = 0, fit_intercept
    steps = EliminatedSystem(Elimination(design), curvature, stiffness).solve(rhs)
    cells = design.cells(ALL)
    for j in range(2):
        hessian = (cells * curvature[:, j]) @ cells.T + np.diag(stiffness[j])
        np.testing.assert_allclose(hessian @ steps[j], rhs[j], atol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_it_reaches_clarabels_optimum_with_weights(penalty):
    X, y = factors(150, (25, 3))
    weights = np.random.default_rng(0).integers(0, 4, len(y)) * 1.0
    case = Case.of("quantile", X, y, weights, **PENALTIES[penalty])
    case.assert_solved_by(Stage("interior-point", EliminatingInteriorPoint), 40, tol=1e-5)


def test_a_quantile_of_more_levels_than_a_hessian_can_hold_is_proved_with_no_penalty():
    X, y = factors(9000, (4500, 20))
    model = LinearLossRegressor(Quantile(0.9), alpha=0).fit(X, y)
    assert model.n_iter_ <= 30
    dual = linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=(-0.1, 0.9))
    residuals = y - model.predict(X)
    assert np.maximum(0.9 * residuals, -0.1 * residuals).sum() == pytest.approx(-dual.fun, rel=1e-4)
