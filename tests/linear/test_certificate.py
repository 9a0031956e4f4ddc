"""The duality gap bounds the excess for any slopes, and is tight for the right ones."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import expit, softmax
from sklearn.linear_model import Lasso, Ridge

from sklearn_losses._calculus.base import Curvature
from sklearn_losses._linear.certificate import Certificate, Tolerance
from sklearn_losses._linear.dual_search import Correction
from sklearn_losses._linear.newton_system import NewtonSystem
from sklearn_losses._linear.objective import Objective
from sklearn_losses._linear.shard import HessianRequest
from sklearn_losses._linear.stages import stage

from ..reference import logistic_regression
from .problems import MULTICLASS, PENALTIES, Case, as_solvers_see, data_for

# One loss for each way of finding a conjugate.
LOSSES = [
    "hinge",
    "logistic",
    "exponential",
    "huber",
    "epsilon_insensitive",
    "poisson",
    *MULTICLASS,
]


@cache
def solved(loss, penalty):
    """A case with uneven weights, and a solver's solution and slopes, to be spoilt."""
    X, y = data_for(loss, 40)
    case = Case.of(loss, X, y, np.arange(40.0) % 4, **PENALTIES[penalty])
    run = case.run(stage("lbfgs", case.problem), 1e-4, 200)
    return case, run.params(), run.duals


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(
    seed=st.integers(0, 1000),
    distance=st.sampled_from([0, 0.1, 3]),
    factor=st.sampled_from([1, 1.05, 3, 0, -1]),
    noise=st.sampled_from([0, 0.01, 100]),
    shift=st.sampled_from([0, 0.05, -0.05]),
    corrected=st.booleans(),
)
def test_no_slopes_give_a_gap_below_the_excess(
    loss, penalty, seed, distance, factor, noise, shift, corrected
):
    (case, params, slopes), rng = solved(loss, penalty), np.random.default_rng(seed)
    params = case.problem.penalty.within_bounds(params + distance * rng.normal(size=params.shape))
    slopes = factor * slopes + noise * rng.normal(size=slopes.shape) + shift
    correction = shards = None
    if corrected:  # by a system and a residual that have nothing to do with these slopes
        objective = Objective(case.problem, rng.normal(size=params.shape))
        system = objective.newton_system(HessianRequest(case.problem.calculus.coupled, damping=0.1))
        correction = Correction(system, *rng.normal(size=(2, *params.shape)), objective.values)
        shards = objective.shards
    found = case.certificate(params, slopes, correction, shards)
    objective = case.objective(params)
    assert case.in_units(found.objective) == pytest.approx(objective, rel=1e-9)
    assert case.in_units(found.gap) >= objective - case.optimum - 1e-12 * objective


@pytest.mark.parametrize("loss", ["hinge", "logistic", "huber", "cross_entropy"])
def test_slopes_that_are_not_numbers_prove_nothing(loss):
    case, params, slopes = solved(loss, "l2")
    assert case.certificate(params, np.full(slopes.shape, np.nan)).gap.tolist() == [np.inf]


@pytest.mark.parametrize("loss", ["hinge", "logistic", *MULTICLASS])
def test_slopes_that_are_right_for_a_wrong_intercept_do_not_prove_it(loss):
    """They meet every condition but that they sum to zero."""
    X, y = data_for(loss)
    X, wrong = X - X.mean(axis=0), np.array([2.0, -1.0, 0.0] if loss in MULTICLASS else [2.0])
    held = Case.of(loss, X, y, offset=np.tile(wrong, (len(y), 1)), fit_intercept=False)
    run, case = held.run(stage("lbfgs", held.problem), 1e-4, 200), Case.of(loss, X, y)
    params = case.params(held.layer(run.params())[0], wrong)
    gap = case.in_units(case.certificate(params, run.duals).gap)
    assert 0.01 < case.objective(params) - case.optimum <= gap


def assert_tight(case, coef, intercept, slopes):
    """`slopes` are the loss's in the scores, in the user's units."""
    slopes = slopes.reshape(len(slopes), -1) * case.units.target_scale / case.units.loss_scale
    found = case.certificate(case.params(coef, intercept), slopes)
    assert 0 < found.gap.sum() <= 1e-9 * found.objective.sum()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_gap_vanishes_at_ridges_and_the_lassos_solution(l1_ratio):
    X, y = data_for("squared_error")
    peer = (Lasso(0.5, tol=1e-14) if l1_ratio else Ridge(0.5 * len(y))).fit(X, y)
    case = Case.of("squared_error", X, y, alpha=0.5, l1_ratio=l1_ratio)
    assert_tight(case, peer.coef_, peer.intercept_, peer.predict(X) - y)


@pytest.mark.parametrize("loss", ["logistic", "cross_entropy"])
def test_the_gap_vanishes_at_logistic_regressions_solution(loss):
    X, y = data_for(loss)
    peer = logistic_regression(1 / (0.02 * len(y)), solver="newton-cg", tol=1e-11).fit(X, y)
    scores = peer.decision_function(X)
    slopes = expit(scores) - y if loss == "logistic" else softmax(scores, axis=1) - np.eye(3)[y]
    assert_tight(Case.of(loss, X, y), peer.coef_, peer.intercept_, slopes)


def test_the_gap_vanishes_at_a_linear_programs_solution_with_no_penalty():
    """The dual of least absolute deviations: maximise y . a over |a| <= 1 with X' a = 0."""
    X, y = data_for("absolute_error")
    dual = linprog(-y, A_eq=np.c_[X, np.ones(len(y))].T, b_eq=np.zeros(5), bounds=(-1, 1))
    weights = -dual.eqlin.marginals
    assert_tight(Case.of("absolute_error", X, y, alpha=0), weights[:-1], weights[-1], -dual.x)


def test_a_newton_step_makes_the_gap_exact_for_least_squares_under_a_weak_penalty():
    X, y = data_for("squared_error")
    case = Case.of("squared_error", 1e3 * X, y)
    objective = Objective(case.problem, np.full(case.problem.shape, 0.3))
    system = objective.newton_system(HessianRequest(joint=False))
    plain, corrected = (
        case.in_units(objective.certify(objective.x, Tolerance(case.problem, 1e-6), own).gap)
        for own in (None, system)
    )
    excess = case.objective(objective.x) - case.optimum
    assert corrected == pytest.approx(excess, rel=1e-6) and plain > 1e3 * excess


def test_tol_is_relative_to_each_blocks_optimum_or_its_floor():
    objective = np.array([1.1, 1.1, 1e9, 0, 0])
    gaps = np.array([0.099, 0.101, 1e7, 0.9e-8, 1.1e-8])
    problem = as_solvers_see("hinge", np.eye(5), np.arange(5))[2]  # each block's loss at zero is 1
    met = Tolerance(problem, 0.1).met(Certificate(objective, objective, gaps))
    assert met.tolist() == [True, False, True, True, False]


def test_a_wild_target_does_not_raise_the_floor_of_tol():
    X, y = data_for("squared_error")
    y[0] = 1e12
    tolerance = Tolerance(as_solvers_see("squared_error", X, y)[2], 1e-4)
    assert tolerance.allowed(np.zeros(1)) == pytest.approx(1e-4 * 1e-3)


def test_slopes_that_do_not_sum_to_zero_prove_nothing_beside_an_intercept():
    """A system that corrects nothing leaves the solver's slopes, which here all pull one way."""
    case = Case.of("hinge", *data_for("hinge"), alpha=1e4)
    params, shards = np.zeros(case.problem.shape), case.problem.shards()
    params[0, -1], signs = 3.0, case.problem.samples.targets
    shards.local.state.curvature = Curvature(np.zeros(signs.shape))
    idle = Correction(NewtonSystem([], [], 0 * params), 0 * params, 0 * params, np.full(1, 1e9))
    gap = case.in_units(case.certificate(params, 1.0 * (signs < 0), idle, shards).gap)
    assert gap >= case.objective(params) - case.optimum > 0.5


def test_a_wild_target_adds_to_the_objective_but_not_to_what_tol_refers_to():
    X, y = data_for("absolute_error")
    y[0] = 1e9
    case = Case.of("absolute_error", X, y)
    found = case.certificate(np.zeros(case.problem.shape), np.zeros((len(y), 1)))
    assert case.in_units(found.objective) > 1e7
    assert case.in_units(found.counted) < 2 * np.abs(y[1:] - np.median(y)).mean()
