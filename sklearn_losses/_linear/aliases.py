"""Columns of a float32 X that differ from a combination of the others only by their rounding.

Computed in float64, x and float32(x + 10) are two columns, and with no penalty the optimum puts
huge weights on their difference, which is noise. Such a column is aliased, as R calls it: it is
left out of the model, and has a weight of 0.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from .._data.moments import Scaler
from .._typing import Array
from .design import ALL
from .newton_system import affordable
from .problem import Problem
from .shard import LinearShard

PRECISION = float(np.finfo(np.float32).eps)
# A remainder below this share of a column's precision is float64's own rounding. The columns then
# depend on each other exactly, as a category's levels do, and share their weight as in float64.
EXACT = 1e-3


def without_aliases(problem: Problem) -> Problem:
    """Only a column with no penalty and no bound can be aliased, or stand in for one that is."""
    if problem.data.dtype != np.float32:
        return problem
    penalty, scaler = problem.raw_penalty, problem.model.scaler
    columns = np.flatnonzero((penalty.strength == 0) & ~penalty.bounded & (scaler.factor > 0))
    if not (1 < len(columns) < problem.data.shape[0] and affordable(1, len(columns))):
        return problem
    if not len(aliased := _aliased(problem, columns)):
        return problem
    factor = scaler.factor.copy()
    factor[aliased] = 0
    model = replace(problem.model, scaler=Scaler(scaler.centre, factor))
    return Problem.of(
        problem.data, problem.calculus, problem.n_outputs, model, problem.moments, penalty
    )


def _aliased(problem: Problem, columns: Array) -> Array:
    """By Cholesky's method with pivots, on columns in units of their own precision."""
    shards, scaler = problem.shards(), problem.model.scaler
    gram = shards.sum(_gram, np.append(columns, problem.shape[1] - 1))
    total = gram[-1, -1] or 1.0  # with no intercept, there are no centres and no means
    means, centres = gram[-1, :-1] / total, (scaler.centre * scaler.factor)[columns]
    covariance = gram[:-1, :-1] / total - np.outer(means, means)
    precisions = PRECISION * np.sqrt(covariance.diagonal() + (means + centres) ** 2)
    # A column that varies by little more than its own precision may still be exact, as years are.
    precisions = np.minimum(precisions, np.sqrt(PRECISION * covariance.diagonal()))
    factor, pivots, rank, _ = dpstrf(covariance / np.outer(precisions, precisions), 1.0)
    kept, others = pivots[:rank] - 1, pivots[rank:] - 1
    if not (rank and len(others)):
        return others[:0]

    # The Gram matrix has too few digits to tell a small remainder from none, so take it from X.
    remainders = np.zeros((len(others), len(columns)))
    remainders[:, kept] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:]).T
    remainders[np.arange(len(others)), others] = 1
    params = np.zeros((len(others), problem.shape[1]))
    params[:, columns] = remainders / precisions
    params[:, -1] = -params[:, columns] @ means
    return columns[others[shards.sum(_sums_of_squares, params) / total > EXACT**2]]


def _row_weights(shard: LinearShard) -> Array:
    """Each row counts as if of length 1, so that one with wild cells does not hide the others."""
    return shard.weights / (1 + shard.features.design.squared_lengths())


def _gram(shard: LinearShard, columns: Array) -> Array:
    return shard.features.design.gram(ALL, np.sqrt(_row_weights(shard))[:, None], columns)


def _sums_of_squares(shard: LinearShard, params: Array) -> Array:
    weights, forward = _row_weights(shard), shard.features.design.forward
    return np.array([weights @ forward(own[None])[:, 0] ** 2 for own in params])
