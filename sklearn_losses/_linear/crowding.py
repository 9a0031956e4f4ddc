"""Whether dual ascent is likely to be the quickest solver, from the sizes of X and of the penalty.

A row's step disturbs the scores of the rows that share its columns. The epochs that it takes to
settle that grow with the crowding: the mean column's mean square, over the penalty. They stay few
where there are so few rows that each can be fitted for itself.
"""

from __future__ import annotations

import numpy as np

from .problem import Problem
from .stages import in_row_space, refusal

MOST_CROWDING = 100  # it then takes about ten epochs
FEW_ROWS_PER_WEIGHT = 5
DEAR_HESSIAN = 1000  # columns, from which L-BFGS is left with a diagonal for many iterations
# Under the multi-class hinge most classes of a row have no slope, so epochs are short. It takes
# about as many as a row's step moves its own score, for each unit of slope.
MOST_REACH_IF_COUPLED = 5000
# On dense rows, such as embeddings, it is quicker only with a kink. From this size, that repays
# loading Numba.
LONG_ROW, MANY_CELLS = 250, 2**22
# Where this many columns hold this share of a row's squared length, they are no words.
FEW_COLUMNS, MOST_OF_A_ROW = 32, 0.9


def has_many_sparse_columns(problem: Problem) -> bool:
    return _mostly_zero(problem) and problem.shape[1] > DEAR_HESSIAN


def suits_dual_ascent(problem: Problem) -> bool:
    """For a problem that it can take."""
    calculus, (n, d), moments = problem.calculus, problem.data.shape, problem.moments.overall
    centred = problem.model.constant and not _mostly_zero(problem)
    squares = moments.variance if centred else moments.variance + moments.mean**2
    crowding = squares.mean() / problem.raw_penalty.l2[0]
    if not calculus.goes_flat and _few_columns_dominate(problem):
        return False  # L-BFGS treats those exactly, and is quick under a loss that is curved
    if in_row_space(problem) and (calculus.goes_flat or refusal("newton", problem)):
        return _mostly_zero(problem) or len(problem.dominant_columns(1)) == 1
    few_rows = n < FEW_ROWS_PER_WEIGHT * problem.block_size
    if calculus.coupled and calculus.kinked:
        return few_rows and crowding * d / n < MOST_REACH_IF_COUPLED
    if has_many_sparse_columns(problem) and (calculus.kinked or n < FEW_ROWS_PER_WEIGHT * d):
        return True
    if problem.samples.matrix.sparse:
        return crowding < MOST_CROWDING or (_mostly_zero(problem) and n < d)
    return crowding < MOST_CROWDING and calculus.kinked and d > LONG_ROW and n * d > MANY_CELLS


def _mostly_zero(problem: Problem) -> bool:
    """Whether X is sparse, and so empty that its products cost less than a dense one's."""
    return problem.data.density < 1


def _few_columns_dominate(problem: Problem) -> bool:
    """In most rows. Sums would not do: in word counts, a few long texts decide them."""
    samples, moments = problem.samples, problem.moments.overall
    if len(moments.variance) <= 2 * FEW_COLUMNS:
        return False
    largest = np.argpartition(moments.variance, -FEW_COLUMNS)[-FEW_COLUMNS:]
    if not moments.variance[largest].sum() > MOST_OF_A_ROW * moments.variance.sum():
        return False  # which spares most data the two passes
    chosen = np.zeros(len(moments.variance))
    chosen[largest] = 1
    part = samples.matrix.squared_norms(moments.mean, chosen)
    whole = samples.matrix.squared_norms(moments.mean, np.ones_like(chosen))
    return bool(samples.weights @ (part > MOST_OF_A_ROW * whole) > 0.5)
