"""How far a fit at the default `tol` goes on once it is proved, for the sake of its weights.

`tol` bounds the objective, which is flat at its optimum: an excess of 1e-4 leaves about two correct
digits in a weight. Near the optimum, a few more steps of the same solver give several more.

With n rows whose slopes are u, and a curvature of order 1, an objective that is

    excess = k^2 * mean(u^2) / (2 * n)

above its optimum has no weight further from it than k standard errors (by Cauchy and Schwarz, in
the norm of the Hessian). So the aims below are shares of mean(u^2).
"""

from __future__ import annotations

import numpy as np

from .._typing import Array
from .certificate import Tolerance
from .problem import Problem
from .solvers.base import Solver
from .work import FEW_ROWS

AIM = 1e-10  # so that predicted totals are right even where events are rare
# The manual promises 1/20 of a standard error and 0.05% of a total, and the excess is an estimate.
STANDARD_ERRORS, TOTAL_ERROR = 1 / 50, 1e-4
AIM_ON_FEW_ROWS = 1e-14  # five digits of a weight that is a tenth of its standard error
# X is a table if it has no more columns than rows, or than this.
FEW_COLUMNS = 200
ROWS_PER_SPARSE_COLUMN = 5  # with fewer, the columns are words, whose weights nobody reads
MOST_STEPS = 100  # a method that needs more has no Hessian at hand
TIE_BREAK = 1e-9  # of a score: far above rounding, and far below the digits that anyone reads


def finished(problem: Problem, solver: Solver, tolerance: Tolerance) -> Array | None:
    """Better parameters than those which the solver has just proved, if they are worth seeking."""
    (n_rows, n_columns), kinked = problem.data.shape, problem.calculus.kinked
    rows_per_column = ROWS_PER_SPARSE_COLUMN if problem.data.density < 1 else 1
    if n_columns > max(n_rows / rows_per_column, FEW_COLUMNS) or (kinked and n_rows > FEW_ROWS):
        return None
    share = min(AIM, STANDARD_ERRORS**2 / (2 * n_rows))
    # A category with a share p of the rows has a total that is off by sqrt(2 * excess / p).
    share = min(share, TOTAL_ERROR**2 / 2 * _rarest_category(problem))
    if n_rows <= FEW_ROWS and not kinked:  # at a kink, a weight's error is of the excess's order
        share = AIM_ON_FEW_ROWS
    # One huge count swells mean(u^2) far beyond the loss, but a total must be right all the same.
    most = np.maximum(2 * np.abs(solver.values), 1)
    squares = tolerance.floored(np.minimum(problem.by_block(solver.mean_squared_slopes()), most))
    params = solver.refined(share * squares, MOST_STEPS)
    return _with_ties_broken(problem, params) if kinked and params is not None else params


def _with_ties_broken(problem: Problem, params: Array) -> Array:
    """At the optimum, the rows on a kink have one score but for rounding. A probability cannot show
    so small a difference, so scores and probabilities would rank those rows differently."""
    sizes, penalty = np.sqrt(problem.mean_squares), problem.penalty
    nudges = TIE_BREAK * np.cos(np.arange(len(sizes))) * (sizes > 0) / np.maximum(sizes, 1)
    return penalty.within_bounds(params + nudges * penalty.is_free(params))


def _rarest_category(problem: Problem) -> float:
    """The least share of the weight that a column of 0 and 1 marks."""
    mean, variance = problem.moments.overall.mean, problem.moments.overall.variance
    indicators = np.abs(variance - mean * (1 - mean)) < 1e-6 * variance
    return float(mean[indicators].min(initial=1.0))
