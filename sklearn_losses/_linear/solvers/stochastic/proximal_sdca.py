"""Proximal dual ascent (Shalev-Shwartz and Zhang, 2016), for L1 or bounds on a sparse X.

Dual ascent needs a penalty that is strongly convex. So each weight w is also held to a centre c, by
a proximal term kappa / 2 * (w - c)^2. The rows' slopes u then imply the weights

    w = clip(soft_threshold(kappa * c - X' (weights * u), l1) / (l2 + kappa), lower, upper).

After a few sweeps the centres move to the weights, which leaves the optimum where it was
(Rockafellar, 1976). The intercept is one more column, with no penalty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ...._calculus.scalar import ScalarCalculus
from ...._data.distinct import grouped_rows, merged
from ...._data.matrix import Sparse
from ...._data.samples import Samples
from ...._threads import in_threads
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...elastic_net import ElasticNet
from ...problem import Problem
from ..base import Solver
from .rows import row_loss
from .sdca import slopes_of_copies

# An iteration moves the centres ROUNDS times, each after a sweep of all the rows and SHORT_SWEEPS
# of those whose slopes moved. Measuring the gap then takes a small part of its time.
ROUNDS, SHORT_SWEEPS = 3, 4
PASSES_PER_STEP = 10  # about what that costs, in iterations of L-BFGS
# A larger kappa steadies the weights, and a smaller one the slopes. Each column's moves by this
# factor when one's part of the gap is IMBALANCE times the other's (Boyd et al., 2011, 3.4.1).
ADAPTATION, IMBALANCE, LEAST_MULTIPLE = 1.3, 3.0, 1e-3
RECENCY = 6  # the mean is of about the last 1 / RECENCY of the iterates


class ProximalDualAscent(Solver):
    @staticmethod
    def takes(problem: Problem) -> bool:
        """A column with no penalty would need slopes that are right to rounding."""
        calculus, penalty = problem.calculus, problem.raw_penalty
        scalar = isinstance(calculus, ScalarCalculus) and calculus.convex
        held = isinstance(penalty, ElasticNet) and penalty.strength.all()
        sparse = isinstance(problem.data, Samples) and isinstance(problem.data.matrix, Sparse)
        return bool(scalar and held and sparse)

    def __init__(self, problem: Problem, start: Array) -> None:
        samples = problem.samples
        self.problem, self.shards = problem, problem.shards()
        self.groups = grouped_rows(samples)
        rows, weights = merged(samples, *self.groups)
        weights = weights / weights.sum()
        constant = np.full((len(rows), 1), problem.model.constant)
        X = sp.hstack([sp.csr_array(samples.matrix.X)[rows], constant], "csr", float)
        X.eliminate_zeros()
        kappa = proximal_strengths(X, weights)
        offset = np.zeros(self.shards.local.shape) if samples.offset is None else samples.offset
        weights_at_start = np.column_stack(problem.model.export(start)[0])
        self.outputs = [
            _Output(problem, X, np.column_stack([targets, offsets, weights]), kappa, centres)
            for targets, offsets, centres in zip(
                samples.targets[rows].T, offset[rows].T, weights_at_start
            )
        ]
        self.values = self.expected_gap = np.full(problem.n_blocks, np.inf)

    def step(self, goal: Array) -> bool:
        going = [each for each, aim in zip(self.outputs, goal) if not each.gap < aim / 2]
        in_threads(_Output.step, going or self.outputs)
        self.values, self.expected_gap = np.array([[o.value, o.gap] for o in self.outputs]).T
        return True

    def params(self) -> Array:
        weights = np.array([output.mean.weights for output in self.outputs])
        params = self.problem.model.load([(weights[:, :-1], weights[:, -1])])
        return self.problem.penalty.within_bounds(params)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        shard = self.shards.local
        slopes = np.array([output.mean.row_slopes for output in self.outputs])
        shard.state.slopes = slopes_of_copies(slopes, *self.groups, shard.shape[0])
        return certify(self.problem, self.shards, params, tolerance)


def proximal_strengths(X: sp.csr_array, weights: Array) -> Array:
    """Each column's first kappa, from one round of equilibration (Ruiz, 2001): the norm that it has
    once every row has length 1, in units of its typical entry. One long row then counts little."""
    pattern = X.indices, X.indptr

    def sums(entries: Array, by_row: Array) -> Array:
        return by_row @ sp.csr_array((entries, *pattern), X.shape)

    mass = sums(np.ones(X.nnz), weights)
    units = np.exp(sums(2 * np.log(np.abs(X.data)), weights) / np.where(mass > 0, mass, 1))
    squares = X.data**2 / units[X.indices]
    lengths = sp.csr_array((squares, *pattern), X.shape).sum(axis=1)
    norms = sums(squares, weights / np.where(lengths > 0, lengths, 1))
    return units * np.sqrt(np.where(norms > 0, norms, 1e-30) / len(weights))


class Point(NamedTuple):
    """Weights, the rows' slopes u, and the penalty's slopes v = -X' (weights * u)."""

    weights: Array
    row_slopes: Array
    penalty_slopes: Array


class _Output:
    """The state of one output. `rows` hold each distinct row's target, offset and weight.

    Its solution is the `mean` of the recent iterates. At a kink, the objective is of the first
    order in their noise, so the mean is proved in under half the time.
    """

    def __init__(
        self, problem: Problem, X: sp.csr_array, rows: Array, kappa: Array, centres: Array
    ) -> None:
        from ...._data.kernels import csr_parts
        from . import proximal_sdca_kernels as kernels

        self.kernels, self.X, self.parts, self.calculus = kernels, X, csr_parts(X), problem.calculus
        penalty = problem.raw_penalty.on_parameters(np.ones(len(kappa) - 1))
        assert isinstance(penalty, ElasticNet)
        self.penalty, self.loss = penalty, row_loss(problem.calculus)
        self.rows = np.ascontiguousarray(np.hstack([rows, np.zeros((len(rows), 2))]))
        self.table = table = np.zeros((len(kappa), kernels.COLUMN_FIELDS))
        table[:, kernels.L1] = penalty.steepness
        table[:, kernels.LOWER], table[:, kernels.UPPER] = penalty.bounds or (-np.inf, np.inf)
        self.first_kappa, self.multiples = kappa, np.ones(len(kappa))
        self.last = self.mean = Point(centres, np.zeros(len(rows)), np.zeros(len(kappa)))
        self.value = self.gap = np.inf
        self.rng, self.n_steps = np.random.default_rng(0), 0

    def step(self) -> None:
        self.last = last = self._proximal_steps(self.last.weights, self.last.penalty_slopes)
        self.n_steps += 1
        share = min(RECENCY / self.n_steps, 1)
        mean = Point(*(old + share * (new - old) for old, new in zip(self.mean, last)))
        free = self.penalty.is_free(last.weights)  # zeros stay exact
        self.mean = mean._replace(weights=np.where(free, mean.weights, last.weights))
        self.value, of_rows, of_columns = self._gap_parts(self.mean)
        self.gap = of_rows + of_columns.max()
        _, of_rows, of_columns = self._gap_parts(last)  # the mean's would lag behind kappa
        self.multiples[of_rows > IMBALANCE * of_columns] *= ADAPTATION
        self.multiples[of_columns > IMBALANCE * of_rows] /= ADAPTATION
        self.multiples = np.clip(self.multiples, LEAST_MULTIPLE, 1)

    def _proximal_steps(self, centres: Array, slopes: Array) -> Point:
        kernels, table, l2 = self.kernels, self.table, self.penalty.l2
        kappa = np.maximum(self.multiples * self.first_kappa - l2, 0)
        table[:, kernels.FACTOR] = 1 / (l2 + kappa)
        table[:, kernels.SUM] = slopes + kappa * centres
        for _ in range(ROUNDS):
            kernels.renew_weights(table)
            self._sweeps()
            weights = table[:, kernels.WEIGHT].copy()
            table[:, kernels.SUM] += kappa * (weights - centres)
            centres = weights
        slopes = table[:, kernels.SUM] - kappa * centres
        return Point(centres, self.rows[:, kernels.SLOPE].copy(), slopes)

    def _sweeps(self) -> None:
        order = np.arange(len(self.rows))
        for count in range(1 + SHORT_SWEEPS):
            self.rng.shuffle(order)
            self.kernels.sweep(*self.parts, order, self.loss, self.rows, self.table)
            order = order if count else np.flatnonzero(self.rows[:, self.kernels.CHANGE])

    def _gap_parts(self, point: Point) -> tuple[float, float, Array]:
        """The objective; the rows' part of its gap; and the penalty's, as each column would make
        it. A slope beyond L1's, or a sum that is not zero, makes all the slopes shrink."""
        targets, offset, weights = self.rows[:, :3].T
        x, u, v = point
        columns = (each[:, None] for each in (targets, self.X @ x + offset, u))
        loss, of_rows = (weights @ each[:, 0] for each in self.calculus.conjugate_gap(*columns))
        value, nearest = loss + self.penalty.value(x[None])[0], self.penalty.nearest_slopes(v)
        sizes = np.append(np.abs(v[:-1]), weights @ np.abs(u))
        shrinkage = np.abs(v - nearest) / (sizes + 1e-300)
        of_penalty = self.penalty.conjugate_gap(x[None], nearest[None])[0]
        return value, abs(of_rows), of_penalty + shrinkage * abs(value)
