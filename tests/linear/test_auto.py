"""The table behind solver="auto", as docs/solvers.md gives it."""

from pathlib import Path

import numpy as np
import pytest

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear.auto import RULES, plan
from sklearn_losses._linear.solvers.wrappers.row_space import RowSpace
from sklearn_losses._linear.solvers.wrappers.working_columns import WorkingColumns
from sklearn_losses._linear.solvers.wrappers.working_rows import WorkingRows

from .problems import as_solvers_see, data_for

SMALL, TALL, BROAD = {"n": 100}, {"n": 20_000, "d": 20}, {"n": 2000, "d": 400}
WIDE, TEXT = {"n": 40, "d": 600}, {"n": 1200, "d": 1500, "density": 0.003}
FEW_WORDS, LARGE = {"n": 5000, "d": 500, "density": 0.02}, {"n": 25_000, "d": 260}
L1 = {"l1_ratio": 1}


def plan_for(loss, sizes, solver="auto", follows_start=False, **parameters):
    problem = as_solvers_see(loss, *data_for(loss, **sizes), **parameters)[2]
    return plan(problem, solver, 1e-4, 0, follows_start)


@pytest.mark.parametrize(
    ("loss", "sizes", "parameters", "names", "wrapper"),
    [
        ("logistic", SMALL, {}, ["newton"], None),
        ("logistic", SMALL, L1, ["newton"], None),
        ("huber", SMALL, {}, ["newton", "interior-point"], None),
        ("hinge", SMALL, {}, ["interior-point"], None),
        ("multiclass_hinge", SMALL, {}, ["interior-point"], None),
        ("hinge", WIDE, {}, ["interior-point"], RowSpace),
        ("logistic", WIDE, L1, ["cd", "newton", "cd"], WorkingColumns),
        ("hinge", WIDE, L1, ["cd", "interior-point", "cd"], WorkingColumns),
        ("hinge", TEXT, L1, ["sdca", "interior-point", "cd"], WorkingColumns),
        ("squared_hinge", TEXT, L1, ["cd", "sdca", "newton", "cd"], WorkingColumns),
        ("hinge", TEXT, {"lower_bounds": 0}, ["sdca", "interior-point"], None),
        ("logistic", TEXT, {"alpha": 0.01}, ["sdca", "lbfgs", "newton"], None),
        ("logistic", TEXT, {"alpha": 1e-7}, ["sdca", "lbfgs", "newton"], None),
        ("hinge", TEXT | {"n": 200}, {}, ["sdca", "interior-point"], RowSpace),
        ("logistic", FEW_WORDS, {"alpha": 0.01}, ["sdca", "lbfgs", "newton"], None),
        ("logistic", FEW_WORDS, {"alpha": 1e-7}, ["lbfgs", "newton"], None),
        (
            "squared_hinge",
            TEXT | {"n": 9000},
            {"alpha": 1e-7},
            ["lbfgs", "sdca", "newton", "interior-point"],
            None,
        ),
        ("hinge", LARGE, {"alpha": 0.1}, ["sdca", *2 * ["interior-point"]], WorkingRows),
        ("logistic", BROAD, {}, ["lbfgs", "newton"], None),
        ("hinge", TALL, {}, ["lbfgs", "interior-point", "interior-point"], WorkingRows),
    ],
)
def test_auto_takes_these_solvers_and_then_lbfgs(loss, sizes, parameters, names, wrapper):
    stages = plan_for(loss, sizes, **parameters)
    assert [stage.name for stage in stages] == [*names, "lbfgs"]
    assert wrapper is None or wrapper in [getattr(stage.make, "func", None) for stage in stages]
    if names[0] in ("lbfgs", "sdca", "cd"):  # it may crawl, so it must hand over in time
        assert stages[0].patience < 1000 or stages[0].overtaken


@pytest.mark.parametrize(("sizes", "name"), [(SMALL, "lbfgs"), (WIDE, "cd")])
def test_iterates_that_must_follow_the_start_come_from_one_descent_method(sizes, name):
    assert [stage.name for stage in plan_for("hinge", sizes, follows_start=True, **L1)] == [name]


def test_a_loss_that_is_not_convex_gets_lbfgs_alone():
    stages = plan_for(lambda residual: np.log1p(residual**2), SMALL)  # Cauchy's
    assert [stage.name for stage in stages] == ["lbfgs"]


@pytest.mark.parametrize("solver", ["lbfgs", "newton", "interior-point", "cd", "sdca"])
def test_a_named_solver_is_the_whole_plan(solver):
    assert [stage.name for stage in plan_for("hinge", SMALL, solver)] == [solver]


@pytest.mark.parametrize(
    ("solver", "sizes", "parameters", "reason"),
    [
        ("interior-point", SMALL, {}, "piecewise"),
        ("newton", {"n": 10, "d": 5000}, L1, "too large"),
        ("cd", SMALL, {"alpha": 0}, "alpha > 0"),
        ("sdca", SMALL, L1, "l1_ratio=0"),
        ("sdca", SMALL, {"penalty_factor": {0: 2}}, "one penalty_factor"),
    ],
)
def test_a_named_solver_says_why_it_cannot_take_a_problem(solver, sizes, parameters, reason):
    with pytest.raises(ValueError, match=f"solver='{solver}' cannot .*{reason}.*solver='auto'"):
        plan_for("logistic", sizes, solver, **parameters)


def test_the_manual_prints_the_rules_as_they_are():
    manual = (Path(__file__).parents[2] / "docs" / "solvers.md").read_text(encoding="utf-8")
    table = manual.split("| Problem | Solvers, in order |\n| --- | --- |\n")[1].split("\n\n")[0]
    rows = [f"| {rule.problem} | {', '.join(step.name for step in rule.steps)} |" for rule in RULES]
    assert table.splitlines() == rows


def test_auto_gives_one_model_whatever_the_random_state():
    X, y = data_for("logistic", **TEXT)
    first, second = (LinearLossClassifier(random_state=seed).fit(X, y) for seed in (1, 2))
    assert first.solver_ == "sdca"
    assert np.array_equal(first.coef_, second.coef_)
