"""With fewer rows than columns, the weights under an L2 penalty are a combination of the rows (the
representer theorem). So the problem is solved in a basis of the rows, with one column for each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from ...._data.matrix import Dense
from ...._data.wild import ColumnMoments
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...design import ALL
from ...dual_search import certify
from ...elastic_net import ElasticNet
from ...newton_system import threads_to_factor
from ...problem import Problem, standardising
from ..base import Solver

DOMINANCE = 1e5  # times the usual mean square: such a column takes five digits from the others
RANK_TOLERANCE = 1e-13  # a row that is this near the span of others, squared, adds no column


class RowSpace(Solver):
    """`make` gives the solver of the small problem. The gap is computed on the whole one."""

    def __init__(self, make: Callable[[Problem, Array], Solver], problem: Problem, start: Array):
        self.problem, self.shards = problem, problem.shards()
        self.design, samples = self.shards.local.features.design, problem.samples
        # A dominant column would round the others out of the rows' inner products, so it stays.
        self.dominant = dominant = problem.dominant_columns(samples.shape[0], DOMINANCE)
        l2 = problem.penalty.l2
        # Scaled like this, the other columns all have a penalty of 1, or else none.
        held, otherwise = l2[:-1] > 0, np.full(len(l2) - 1, 0.0 if l2.any() else 1.0)
        self.scales = np.divide(1, np.sqrt(l2[:-1]), out=otherwise, where=held)
        self.scales[dominant[:-1]] = 0
        basis = self._factor(self.design.row_gram(self.scales), samples.weights > 0)

        X = np.vstack([self.design.cells(ALL, dominant)[:-1], basis.T, np.zeros(len(basis))]).T
        strengths = np.concatenate([l2[dominant[:-1]], np.full(basis.shape[1] + 1, 1.0 * l2.any())])
        data, penalty = replace(samples, matrix=Dense(X)), ElasticNet(strengths)
        moments = ColumnMoments(own := data.matrix.moments(data.weights), own)
        model = standardising(moments, bool(problem.model.constant), penalty)
        self.small = Problem.of(data, problem.calculus, problem.n_outputs, model, moments, penalty)
        self.inner = make(self.small, self.small.model.load([self._lowered(start)]))
        self.values = self.inner.values

    def _factor(self, gram: Array, weighs: Array) -> Array:
        """L with gram = L L', by Cholesky's method with pivots, on rows scaled to length 1."""
        lengths = np.sqrt(np.abs(gram.diagonal()))
        inverse = np.divide(1, lengths, np.zeros(len(gram)), where=weighs & (lengths > 0))
        gram = np.nan_to_num(gram * inverse * inverse[:, None], copy=False)
        with threads_to_factor(len(gram)):
            factor, pivots, rank, _ = dpstrf(gram.T, RANK_TOLERANCE, lower=1, overwrite_a=1)
        lower = np.tril(factor[:, :rank]) * (lengths * (inverse > 0))[pivots - 1, None]
        self.spanning, self.triangle = pivots[:rank] - 1, lower[:rank]
        return lower[np.argsort(pivots)]

    def _lowered(self, params: Array) -> tuple[Array, Array]:
        """The small problem's weights and intercepts that give the same scores."""
        others = params * np.append(self.scales > 0, 0)
        scores = self.shards.local.forward(others)[self.spanning]
        in_basis = solve_triangular(self.triangle, scores, lower=True, check_finite=False).T
        weights = np.hstack([params[:, self.dominant[:-1]], in_basis, 0 * params[:, :1]])
        return weights, params[:, -1]

    def params(self) -> Array:
        ((weights, intercept),) = self.small.model.export(self.inner.params())
        count, shares = len(self.dominant) - 1, np.zeros(self.shards.local.shape)
        in_basis = weights[:, count:-1].T
        shares[self.spanning] = solve_triangular(
            self.triangle, in_basis, "T", True, check_finite=False
        )
        params = self.design.backward(shares) * np.append(self.scales**2, 0)
        params[:, self.dominant] = np.column_stack([weights[:, :count], intercept])
        return params

    def step(self, goal: Array) -> bool:
        progressing = self.inner.step(goal)
        self.values, self.expected_gap = self.inner.values, self.inner.expected_gap
        return progressing

    @property
    def excess(self) -> Array:
        return self.inner.excess

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        self.inner.certify(self.inner.params(), tolerance)
        self.shards.local.state.slopes = self.inner.shards.local.state.duals
        return certify(self.problem, self.shards, params, tolerance)
