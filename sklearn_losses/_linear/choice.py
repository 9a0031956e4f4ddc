"""Which solvers run, and in what order. `plan` is the table behind `solver="auto"`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from .._data.samples import Samples
from .._typing import Array
from .objective import Objective
from .problem import Problem
from .run import Stage
from .solvers.augmented import AugmentedLagrangian
from .solvers.base import DescentSolver, Solver
from .solvers.coordinates import CoordinateDescent
from .solvers.interior_point import InteriorPoint
from .solvers.lbfgs import LBFGS
from .solvers.newton import Newton
from .solvers.row_space import RowSpace
from .solvers.sdca import DualAscent
from .solvers.working_columns import WorkingColumns
from .work import Work

Make = Callable[[Problem, Array], Solver]
REFUSALS: dict[str, Callable[[Problem], str | None]] = {
    "lbfgs": lambda problem: None,
    "newton": Newton.refusal,
    "interior-point": InteriorPoint.refusal,
    "cd": CoordinateDescent.refusal,
    "sdca": DualAscent.refusal,
}
MOST_SPANNING_ROWS = 4000  # whose inner products are factored


def _descent(kind: type[DescentSolver], problem: Problem, start: Array) -> Solver:
    """A descent method, inside an augmented Lagrangian if there may be anything to smooth."""
    inner, smooth_penalty = (
        kind(Objective(problem, start)),
        kind is LBFGS and not problem.penalty.smooth,
    )
    if problem.calculus.goes_flat or smooth_penalty:
        return AugmentedLagrangian(inner, smooth_penalty)
    return inner


def _maker(name: str, seed: int) -> Make:
    makers: dict[str, Make] = {
        "lbfgs": partial(_descent, LBFGS),
        "newton": partial(_descent, Newton),
        "cd": partial(_descent, CoordinateDescent),
        "interior-point": InteriorPoint,
        "sdca": partial(DualAscent, seed),
    }
    return makers[name]


def in_row_space(problem: Problem) -> bool:
    if not (isinstance(problem.data, Samples) and problem.penalty.smooth):
        return False
    (n, d), l2 = problem.data.shape, problem.raw_penalty.l2
    few_unpenalised = bool((l2 == 0).sum() <= n or not l2.any())  # each stays a column
    return d > 100 and n < 0.8 * d and n <= MOST_SPANNING_ROWS and few_unpenalised


def _exact(problem: Problem) -> list[Stage]:
    stages = []
    if not (problem.calculus.kinked or Newton.refusal(problem)):
        stages.append(Stage("newton", _maker("newton", 0), 40))
    if not InteriorPoint.refusal(problem):
        stages.append(Stage("interior-point", InteriorPoint))
    return stages


def plan(problem: Problem, solver: str, tol: float, seed: int, follows_start: bool) -> list[Stage]:
    """`follows_start` asks for iterates that go on from the start, each a sensible model."""
    wide = in_row_space(problem)
    n = problem.data.shape[0]
    sized = problem.with_width(n + 1) if wide else problem

    def stage(name: str, patience: float = math.inf) -> Stage:
        make = _maker(name, seed)
        second_order = name in ("newton", "interior-point")
        return Stage(name, partial(RowSpace, make) if wide and second_order else make, patience)

    if solver != "auto":
        if reason := REFUSALS[solver](sized if solver in ("newton", "interior-point") else problem):
            raise ValueError(
                f"solver={solver!r} cannot fit this model: {reason}. Use solver='auto'."
            )
        return [stage(solver)]
    calculus, penalty = problem.calculus, problem.penalty
    many_columns = problem.shape[1] > (200 if problem.data.density < 1 else 500)
    if not isinstance(problem.data, Samples):
        return [stage("lbfgs")]
    if follows_start or not calculus.convex:
        return [stage("cd" if penalty.l1 is not None and many_columns else "lbfgs")]

    work, small = Work.of(problem, n), Work.of(sized, n)
    count = problem.n_blocks
    hessian = small.hessians(count, sized.shape[0] * sized.shape[1] // count, None)
    setup = wide * n * n * problem.shape[1] * problem.data.density**2 / 2
    exact = []
    if not (calculus.kinked or Newton.refusal(sized)):
        exact.append(stage("newton", 40 if not InteriorPoint.refusal(sized) else 200))
    if not InteriorPoint.refusal(sized):
        exact.append(stage("interior-point"))
    cost = setup + (20 if calculus.kinked else 6) * hessian
    patience = cost / work.iteration if exact else math.inf
    if penalty.l1 is not None and many_columns:
        name = "interior-point" if calculus.kinked else "newton"
        return [
            stage("cd", 30),
            Stage(name, partial(WorkingColumns, _exact, tol)),
            stage("cd", 1000),
            stage("lbfgs"),
        ]
    elif (not penalty.smooth and exact and not (calculus.kinked and patience > 100)) or patience < (
        60 if calculus.kinked else 15
    ):
        first = []
    elif not DualAscent.refusal(problem) and _suits_dual_ascent(problem):
        first = [stage("sdca", max(min(patience / 2, 300), 20))]
    else:
        first = [stage("lbfgs", max(patience, 50))]
    return [*first, *exact, stage("lbfgs")]


def _suits_dual_ascent(problem: Problem) -> bool:
    calculus, (n, d), moments = problem.calculus, problem.data.shape, problem.moments.overall
    squares = (
        moments.variance
        if problem.model.constant and problem.data.density == 1
        else moments.variance + moments.mean**2
    )
    reach = squares.sum() / (n * problem.raw_penalty.l2[0])
    if len(problem.dominant_columns(3)) > 2 and problem.data.density == 1:
        return False
    if calculus.goes_flat and n <= d:
        return True
    if calculus.coupled and calculus.kinked:
        return reach < 5000 and n < 5 * problem.shape[0] * d
    return problem.data.density < 1 and d > 1000 and reach < (300 if calculus.goes_flat else 12)
