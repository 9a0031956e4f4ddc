"""Working rows, working columns and the row space solve small problems, and prove the whole one."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear.run import Run, Stage
from sklearn_losses._linear.solvers.second_order.interior_point import InteriorPoint
from sklearn_losses._linear.solvers.wrappers.row_space import RowSpace
from sklearn_losses._linear.solvers.wrappers.working_columns import WorkingColumns
from sklearn_losses._linear.solvers.wrappers.working_rows import (
    ROUGH_ITERATIONS,
    WorkingRows,
    would_suffice,
)
from sklearn_losses._linear.stages import stage
from sklearn_losses._optimize.result import Status

from ..problems import PENALTIES, Case, as_solvers_see, data_for


def recording(shapes, name):
    """A plan of this one solver, which notes the shape of each X that it is given."""

    def plan(problem):
        shapes.append(problem.data.shape)
        return [stage(name, problem)]

    return plan


@pytest.mark.parametrize("with_offset", [False, True])
@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("hinge", "l2"), ("hinge", "bounds"), ("quantile", "l1"), ("epsilon_insensitive", "l2")],
)
def test_working_rows(loss, penalty, with_offset):
    offset = np.random.default_rng(1).normal(size=600) if with_offset else None
    weights = np.arange(600.0) % 4
    case = Case.of(loss, *data_for(loss, 600), weights, offset, **PENALTIES[penalty])
    rough, shapes = case.run(stage("lbfgs", case.problem), 0, 2).params(), []
    rows = Stage("rows", partial(WorkingRows, recording(shapes, "interior-point"), 1e-6))
    case.assert_solved_by(rows, 12, start=rough)
    assert max(n for n, _ in shapes) < 350


@pytest.mark.parametrize(
    ("loss", "name", "density", "options"),
    [
        ("logistic", "newton", 1, {"l1_ratio": 1}),
        ("hinge", "interior-point", 0.2, {"l1_ratio": 0.9}),
        ("squared_error", "newton", 1, {"l1_ratio": 1, "alpha": 0.3, "lower_bounds": 0}),
        ("logistic", "newton", 1, {"l1_ratio": 1, "penalty_factor": {299: 0}}),
    ],
)
def test_working_columns(loss, name, density, options):
    case, shapes = Case.of(loss, *data_for(loss, 40, 300, density=density), **options), []
    columns = Stage("columns", partial(WorkingColumns, recording(shapes, name), 1e-6))
    coef = case.assert_solved_by(columns, 12)
    assert np.count_nonzero(coef) < max(d for _, d in shapes) < 250 and len(shapes) > 1


def test_working_columns_that_no_solver_takes_are_a_stall():
    case = Case.of("logistic", *data_for("logistic", 40, 300), l1_ratio=1)
    run = case.run(Stage("columns", partial(WorkingColumns, lambda small: [], 1e-6)), 1e-6, 10)
    assert run.status is Status.STALLED
    assert case.objective(run.params()) - case.optimum <= case.in_units(run.gap)


@pytest.mark.parametrize("density", [1, 0.2])
@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("hinge", {}),
        ("huber", {"fit_intercept": False}),
        ("squared_hinge", {"penalty_factor": {0: 0, 1: 5}}),
        ("multiclass_hinge", {}),
    ],
)
def test_the_row_space(loss, options, density):
    X, y = data_for(loss, 20, 120, density=density)
    rows, shapes = np.r_[:20, :3], []  # copies make the rows' inner products singular

    def make(problem, start):
        shapes.append(problem.data.shape)
        return InteriorPoint(problem, start)

    case = Case.of(loss, X[rows], y[rows], np.arange(23.0) % 5, alpha=1, **options)
    case.assert_solved_by(Stage("row space", partial(RowSpace, make)), 30)
    assert shapes[0][1] <= 23


@pytest.mark.parametrize("unit", [30, 1e6])
def test_only_columns_that_would_swamp_the_rows_stay_outside_their_space(unit):
    X, y = data_for("hinge", 20, 200)
    X[:, :12] *= unit
    case = Case.of("hinge", X, y, alpha=1)
    solver = RowSpace(InteriorPoint, case.problem, np.zeros(case.problem.shape))
    assert (solver.small.data.shape[1] > 22) == (unit > 1000)


@pytest.mark.parametrize("signal", [True, False])
def test_working_rows_take_over_early_unless_a_class_lies_on_the_kink(signal):
    """A rare class that cannot be told apart leaves every other row at a margin of exactly 1."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 30))
    y = X[:, 0] > 1 if signal else rng.random(4000) < 0.1
    _, _, problem = as_solvers_see("hinge", X, 1 * y)
    run = Run(problem, [stage("lbfgs", problem)], np.zeros(problem.shape), 0, ROUGH_ITERATIONS)
    with np.errstate(all="ignore"):
        run.finish()
    assert would_suffice(problem, ROUGH_ITERATIONS, run.params) == signal


@pytest.fixture
def da(monkeypatch):
    """Dask's arrays, which count as tall from fewer rows."""
    monkeypatch.setattr("sklearn_losses._linear.facts.SORTED_ROWS", 2**15)
    return pytest.importorskip("dask.array")


@pytest.mark.parametrize(
    ("loss", "options"),
    [("hinge", {}), ("hinge", {"l1_ratio": 1, "alpha": 0.01}), ("quantile", {"alpha": 0})],
)
def test_working_rows_on_partitions_reach_the_optimum_in_memory(loss, options, da):
    X, y = data_for(loss, 40_000)
    order, weights = np.argsort(y), np.arange(40_000.0) % 3
    weights[:7] = 0  # the whole of the first partition
    X, y = X[order], y[order]
    model = as_solvers_see(loss, X, y, **options)[0]
    fit = clone(model).fit(da.from_array(X, ((7, 9993, 30_000), -1)), y, weights)
    optimum = clone(model).set_params(tol=1e-9).fit(X, y, weights).loss_curve_[-1]
    assert fit.solver_ == "interior-point"
    assert -1e-9 * optimum <= fit.loss_curve_[-1] - optimum <= fit.dual_gap_ <= 1e-4 * optimum


def test_a_whole_class_on_the_kink_stays_on_its_partitions(da):
    """Its rows are all copies of two, so none is nearer to the kink than the others."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(40_000, 1)) * 1.0, rng.random(40_000) < 0.1
    with pytest.warns(UserWarning, match="constant model"):
        fit = LinearLossClassifier("hinge").fit(da.from_array(X, (20_000, 1)), y)
    assert fit.solver_ == "lbfgs"
    assert fit.loss_curve_[-1] == pytest.approx(2 * y.mean(), rel=1e-4)
