"""Each exact solver alone reaches Clarabel's optimum, in the iterations that its kind needs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

from sklearn_losses._linear.elastic_net import ElasticNet
from sklearn_losses._linear.solvers.second_order.active_set import minimise_quadratic
from sklearn_losses._linear.stages import stage

from ..problems import MULTICLASS, PENALTIES, Case, data_for

# The losses and penalties of each solver, and the iterations that it gets.
SOLVERS = {
    "newton": (["logistic", "cross_entropy", "huber", "poisson"], PENALTIES, 15),
    "interior-point": (
        ["hinge", "huber", "epsilon_insensitive", "multiclass_hinge"],
        PENALTIES,
        30,
    ),
    "lbfgs": (["logistic", "hinge", "cross_entropy"], PENALTIES, 300),
    "cd": (["logistic", "squared_error"], PENALTIES, 60),
    "sdca": (["hinge", "logistic", "huber", "cross_entropy", "multiclass_hinge"], ["l2"], 2000),
}


@pytest.mark.parametrize(
    ("solver", "loss", "penalty"),
    [(s, loss, p) for s, (losses, kinds, _) in SOLVERS.items() for loss in losses for p in kinds],
)
def test_it_proves_the_optimum_with_weights_and_an_offset(solver, loss, penalty):
    X, y = data_for(loss)
    offset = np.random.default_rng(1).normal(size=(60, 3) if loss in MULTICLASS else 60) / 3
    case = Case.of(loss, X, y, np.arange(60.0) % 4, offset, **PENALTIES[penalty])
    case.assert_solved_by(stage(solver, case.problem), SOLVERS[solver][2])


@pytest.mark.parametrize("solver", ["newton", "cd"])
def test_the_augmented_lagrangian_takes_a_smooth_solver_to_a_kinks_optimum(solver):
    case = Case.of("absolute_error", *data_for("absolute_error"))
    case.assert_solved_by(stage(solver, case.problem), 300, tol=1e-5)


def test_a_few_rows_do_not_cut_the_interior_points_steps_short():
    case = Case.of("hinge", *data_for("hinge", 3000), alpha=1e-4)
    case.assert_solved_by(stage("interior-point", case.problem), 11, tol=1e-4)


def test_newtons_method_takes_one_step_on_a_quadratic():
    case = Case.of("squared_error", *data_for("squared_error"))
    case.assert_solved_by(stage("newton", case.problem), 1, tol=1e-10)


@pytest.mark.parametrize("solver", ["newton", "interior-point", "lbfgs", "cd"])
def test_zeros_under_l1_are_exact(solver):
    """With orthonormal columns, the lasso is a soft threshold of the correlations."""
    X = np.random.default_rng(0).normal(size=(50, 5))
    X = np.linalg.qr(X - X.mean(axis=0))[0] * 50**0.5
    case = Case.of("squared_error", X, X @ [3, -2, 0.5, -0.1, 0.01], alpha=1, l1_ratio=1)
    (coef,) = case.assert_solved_by(stage(solver, case.problem), 100, tol=1e-8)
    assert coef[:2] == pytest.approx([2, -1], abs=1e-3) and not coef[2:].any()


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(seed=st.integers(0, 1000))
def test_the_active_set_method_solves_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(12, 8)) + rng.normal(size=(12, 1)), 3 * rng.normal(size=12)
    bounds = -rng.random(8), rng.random(8)
    found = minimise_quadratic(
        A.T @ A, -A.T @ b, np.zeros(8), ElasticNet(np.zeros(8), None, bounds)
    )
    assert found == pytest.approx(lsq_linear(A, b, bounds, "bvls", tol=1e-14).x, abs=1e-8)
