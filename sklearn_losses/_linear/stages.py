"""Each exact solver by its name, set up for a problem."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from .._data.moments import Scaler
from .._data.samples import Samples
from .._typing import Array
from .elastic_net import ElasticNet
from .objective import Objective
from .problem import Problem
from .run import Make, Stage
from .solvers.base import DescentSolver, Solver
from .solvers.first_order.coordinates import CoordinateDescent
from .solvers.first_order.lbfgs import LBFGS
from .solvers.second_order.interior_point import InteriorPoint
from .solvers.second_order.newton import Newton
from .solvers.stochastic.sdca import DualAscent
from .solvers.wrappers.augmented import AugmentedLagrangian
from .solvers.wrappers.row_space import RowSpace

SECOND_ORDER = ("newton", "interior-point")
MOST_SPANNING_ROWS = 4000  # whose inner products are factored, in about half a second
FEWEST_SPANNED_COLUMNS = 100  # with fewer, the Hessian costs less than the change of basis


def in_row_space(problem: Problem) -> bool:
    """Whether a second-order solver works in a basis of the rows, not on the columns."""
    if not (isinstance(problem.data, Samples) and problem.penalty.quadratic):
        return False
    n, d = problem.data.shape
    if not (d > FEWEST_SPANNED_COLUMNS and n < 0.8 * d and n <= MOST_SPANNING_ROWS):
        return False
    l2 = problem.raw_penalty.l2
    return bool((l2 == 0).sum() <= n or not l2.any())  # each unpenalised column stays a column


def as_second_order_sees(problem: Problem) -> Problem:
    """A problem of the size that a second-order solver would work on: to judge, not to solve."""
    if not in_row_space(problem):
        return problem
    ones = np.ones(problem.data.shape[0])
    model = replace(problem.model, scaler=Scaler(0 * ones, ones))
    return replace(problem, model=model, raw_penalty=ElasticNet(ones))


def refusal(name: str, problem: Problem) -> str | None:
    """Why this solver cannot take the problem, or None if it can."""
    reasons: dict[str, Callable[[Problem], str | None]] = {
        "lbfgs": lambda problem: None,
        "newton": Newton.refusal,
        "interior-point": InteriorPoint.refusal,
        "cd": CoordinateDescent.refusal,
        "sdca": DualAscent.refusal,
    }
    return reasons[name](as_second_order_sees(problem) if name in SECOND_ORDER else problem)


def stage(name: str, problem: Problem, patience: float = math.inf, seed: int = 0) -> Stage:
    makers: dict[str, Make] = {
        "lbfgs": partial(_descent, LBFGS),
        "newton": partial(_descent, Newton),
        "cd": partial(_descent, CoordinateDescent),
        "interior-point": InteriorPoint,
        "sdca": partial(DualAscent, seed),
    }
    reduced = name in SECOND_ORDER and in_row_space(problem)
    return Stage(name, partial(RowSpace, makers[name]) if reduced else makers[name], patience)


def second_order_stages(problem: Problem) -> list[Stage]:
    """Newton's method for a smooth loss, and then the interior-point method for a piecewise one."""
    if refusal("newton", problem):  # for its Hessian's size or its penalty, which both share
        return []
    interior = problem.calculus.piecewise
    # With hardly more rows than columns, Newton's active sets change one weight at a time.
    degenerate = not problem.penalty.quadratic and problem.data.shape[0] < 2 * problem.shape[1]
    stages = [stage("interior-point", problem)] if interior else []
    if problem.calculus.kinked or (interior and degenerate):
        return stages
    return [stage("newton", problem, 30 if interior else 200), *stages]


def _descent(kind: type[DescentSolver], problem: Problem, start: Array) -> Solver:
    """A descent method, inside an augmented Lagrangian if it may need anything smoothed. L-BFGS
    needs that for L1 and bounds too, and for a flat loss if the rows turn out to separate."""
    inner, gradient_only = kind(Objective(problem, start)), kind is LBFGS
    smooth_penalty = gradient_only and not problem.penalty.quadratic
    if problem.calculus.kinked or smooth_penalty or (gradient_only and problem.calculus.goes_flat):
        return AugmentedLagrangian(inner, smooth_penalty)
    return inner
