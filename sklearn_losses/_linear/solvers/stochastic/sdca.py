"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for an L2 penalty.

It keeps a slope for each row, and the weights that those slopes imply. Each step makes one row's
slope the best for the others'. So the certificate needs only the slopes as they stand.
"""

from __future__ import annotations

import math

import numpy as np

from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.pointwise import PointwiseCalculus
from ...._calculus.scalar import ScalarCalculus
from ...._data.distinct import grouped_rows, merged
from ...._data.matrix import Sparse, as_matrix
from ...._data.moments import Scaler
from ...._threads import in_threads
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...model import LinearModel
from ...problem import EPSILON, Problem
from ..base import Solver
from .dual_sweeps import GatheredSweeps, Sweeps, Swept, sweeps_for
from .rows import RowLoop
from .swamping import SAMPLE, Anchor, tamed

# A free bias would carry every row's step into every other row's score. So it is held to a centre,
# as a weight would be on a column whose square is this share of a typical row's squared length.
# The centre follows it after each sweep, which is a proximal point method.
INTERCEPT_SCALING = 0.03
# The duality gap is about this times the mean squared change of the slopes in one sweep. At a kink
# it is of the first order in that change: about the second number times the root.
GAP_PER_CHANGE, GAP_PER_ROOT = 0.25, 0.035
# Between full sweeps, short ones go over at most this share of the rows: those whose slopes moved
# most. They end once they have cut the changes by FALL, or cost SHORT_SWEEPS full ones.
BUSIEST, BUSIEST_AT_A_KINK, FALL, SHORT_SWEEPS = 0.45, 0.7, 0.02, 6
QUANTILE_VISITS = 1024  # give that share to 2%. `np.partition` of all is slow, as many are zero
AT_REST = 0.003  # of the mean squared change: a row with less leaves the short sweeps
SETTLED = 4e-3  # of a full sweep's changes: sweeps of rivals are so cheap that they go on to here
FAR_MARGINS = 2.0 ** np.arange(10)  # by the last, the logistic loss is below 1e-200


class DualAscent(Solver):
    """The bias is the intercept or, without one, what a constant column of a sparse X adds."""

    @staticmethod
    def refusal(problem: Problem) -> str | None:
        calculus, l2 = problem.calculus, problem.raw_penalty.l2
        unknown = isinstance(calculus, MulticlassCalculus) and not calculus.linked
        unknown |= isinstance(calculus, PointwiseCalculus)
        if calculus.convex and not unknown and problem.penalty.smooth and 0 < l2.min() == l2.max():
            return None
        return (
            "it needs alpha > 0, l1_ratio=0, one penalty_factor for all columns, no bounds, and a "
            "convex margin or residual loss, cross-entropy or the multi-class hinge"
        )

    def __init__(self, seed: int, problem: Problem, start: Array) -> None:
        """It cannot use a `start`: weights do not tell the slopes that they came from."""
        samples, moments = problem.samples, problem.moments.overall
        self.problem, self.shards, self.alpha = problem, problem.shards(), problem.raw_penalty.l2[0]
        self.copies, self.starts = grouped_rows(samples)
        self.rows, weights = merged(samples, self.copies, self.starts)
        self.weights = weights / weights.sum()
        self.steps = self.weights / self.alpha

        intercept, varies = bool(problem.model.constant), problem.moments.typical.variance > 0
        scaler = tamed(problem, Scaler(self._centre(), 1.0 * varies), self.rows, self.weights)
        self.scaling = self._intercept_scaling(scaler)
        factor = np.where(varies, scaler.factor, 1)  # the sweeps need the constant columns too
        self.model = LinearModel(Scaler(scaler.centre, factor), intercept * math.sqrt(self.scaling))
        swamping = np.flatnonzero(factor < 1)
        self.loop = RowLoop(
            samples, problem.calculus, problem.n_outputs, self.model, len(self.rows)
        )
        self.column, levels = None, moments.mean * (moments.variance == 0)
        if samples.matrix.sparse and not intercept and np.abs(levels).max() ** 2 > self.scaling:
            # The intercept's place takes back most of what that column's weight moves.
            self.column = (j := int(np.abs(levels).argmax())), float(levels[j])
            self.loop.constant, self.loop.pull = 1.0, self.scaling - levels[j] ** 2
        self.blocks = sweeps_for(self.loop, self.rows, self.steps, seed)
        if intercept:
            self._start_one_sided_outputs()
        self.anchors = {
            block: Anchor(swamping, factor[swamping], len(block.params))
            for block in self.blocks
            if len(swamping)
        }
        self.values = np.full(problem.n_blocks, np.inf)
        # What the last full sweep of each block met: the loss, and the slopes' squared changes.
        self.met = [problem.by_block(np.full((2, len(own.params)), np.inf)) for own in self.blocks]

    def _start_one_sided_outputs(self) -> None:
        """A label that is the same in every row may have its optimum at an infinite bias, which a
        proximal term lets it near only as the logarithm of the sweeps. So it starts out there."""
        calculus, samples = self.problem.calculus, self.problem.samples
        if not isinstance(calculus, ScalarCalculus) or calculus.residual or calculus.goes_flat:
            return
        signs = samples.targets[self.rows]
        one_sided = np.ptp(signs, axis=0) == 0
        if not one_sided.any():
            return
        losses = calculus.value_at(FAR_MARGINS[:, None].copy())[:, 0]
        margin = FAR_MARGINS[np.argmax(losses <= losses.min() + EPSILON)]
        biases = iter(one_sided * signs[0] * margin / self.loop.constant)
        for block in self.blocks:
            block.params[:, -1] = [next(biases) for _ in block.params]

    def _centre(self) -> Array:
        """What is taken off each row. The columns of a sparse X that are not full stay sparse."""
        matrix, (overall, typical) = self.problem.samples.matrix, self.problem.moments
        centre = Scaler.standardising(typical, bool(self.problem.model.constant)).coarse().centre
        if isinstance(matrix, Sparse):
            return centre * matrix.full(overall.variance < centre**2)
        return centre

    def _intercept_scaling(self, scaler: Scaler) -> float:
        """From the typical row, which a few long ones must not outweigh, without its constant
        columns. A power of two, so that the order of the rows does not show in it."""
        some = as_matrix(self.problem.samples.matrix.take(self.rows[:SAMPLE]))  # in a random order
        mean = self.problem.moments.typical.variance @ scaler.factor**2
        logs = np.log2(some.squared_norms(scaler.centre, scaler.factor) + 1e-2 * mean + 1e-200)
        typical = np.average(logs, weights=self.weights[:SAMPLE]) + math.log2(INTERCEPT_SCALING)
        # However short the rows, the loss must pull on the bias harder than its centre does.
        return 2.0 ** round(max(typical, math.log2(50 * self.alpha)))

    def _raw_params(self) -> Array:
        params = np.concatenate([np.ascontiguousarray(block.params) for block in self.blocks])
        if self.column:
            params[:, self.column[0]] += params[:, -1] / self.column[1]
            params[:, -1] = 0
        return params

    def params(self) -> Array:
        return self.problem.model.load(self.model.export(self._raw_params()))

    def step(self, goal: Array) -> bool:
        goals = np.split(goal, np.cumsum([met.shape[1] for met in self.met[:-1]]))
        going = [i for i, own in enumerate(goals) if not (self._gap(self.met[i][1]) < own).all()]
        in_threads(self._sweeps, going or range(len(self.blocks)))
        losses, changes = np.hstack(self.met)
        squares = np.concatenate([self._squared_weights(block) for block in self.blocks])
        self.values = losses + self.problem.by_block(self.alpha / 2 * squares)
        self.expected_gap = self._gap(changes)
        return bool(changes.any())

    def _gap(self, changes: Array) -> Array:
        kinked = self.problem.calculus.kinked
        return GAP_PER_ROOT * np.sqrt(changes) if kinked else GAP_PER_CHANGE * changes

    def _squared_weights(self, block: Sweeps) -> Array:
        weights = block.params[:, :-1]
        if self.anchors:
            weights = weights * self.model.scaler.factor
        squares = np.einsum("ij,ij->i", weights, weights)
        if self.column:
            own, part = weights[:, self.column[0]], block.params[:, -1] / self.column[1]
            squares += part * (2 * own + part)
        return squares

    def _sweeps(self, index: int) -> None:
        """One sweep over all the rows, then short ones over those whose slopes moved."""
        n, block = len(self.rows), self.blocks[index]
        order, swept = self._sweep(block, np.arange(n))
        self.met[index] = self.alpha * np.array([swept.losses, swept.changes])
        changes = recent = swept.by_visit.sum()
        if isinstance(block, GatheredSweeps) and block.rivals:
            self._sweeps_of_rivals(block, order[swept.by_visit > 0], changes)
            return
        # Visits come in a random order, so the first few give the quantile.
        some = np.sort(swept.by_visit[:QUANTILE_VISITS])
        share = BUSIEST_AT_A_KINK if self.problem.calculus.kinked else BUSIEST
        busy = swept.by_visit > some[int((1 - share) * len(some))]
        # Once these rows change little more than those left out did, a full sweep gains more.
        enough = max(2 * (changes - swept.by_visit @ busy), FALL * changes)
        visits, budget = order[busy], SHORT_SWEEPS * n
        while len(visits) and budget > 0 and recent > enough:
            budget -= len(visits) + 300  # a call costs as much as that many rows
            order, swept = self._sweep(block, visits)
            recent = swept.by_visit.sum()
            visits = order[swept.by_visit > AT_REST * recent / len(order)]

    def _sweeps_of_rivals(self, block: GatheredSweeps, visits: Array, changes: float) -> None:
        assert block.rivals
        visits = visits[np.count_nonzero(block.duals[visits], axis=1) < block.rivals.number]
        rivals, params, drift = block.rivals.take(visits), block.params, self._drift(block)
        rows, steps = self.rows[visits], self.steps[visits]
        places = visits[:, None], rivals.classes
        duals, busy = block.duals[places], np.arange(len(visits))
        for _ in range(SHORT_SWEEPS * len(params) // rivals.number):
            before, order = duals.copy(), busy[block.shuffler.order(len(busy))]
            self.loop.sweep_rivals(params, rows, steps, duals, rivals, order)
            moves = duals - before
            if self.loop.constant:
                pulls = self.scaling * steps[:, None] * moves
                drift -= np.bincount(rivals.classes.ravel(), pulls.ravel(), len(params))
                params[:, -1] += drift / self.loop.constant
            sizes = steps * np.vecdot(moves, moves)
            if sizes.sum() <= SETTLED * changes:
                break
            busy = np.flatnonzero(sizes > AT_REST * sizes.mean())
        block.duals[places] = duals

    def _sweep(self, block: Sweeps, visits: Array) -> tuple[Array, Swept]:
        swept = block.sweep(order := visits[block.shuffler.order(len(visits))])
        if self.loop.constant:
            block.params[:, -1] += self._drift(block) / self.loop.constant
        if self.anchors:
            self.anchors[block].follow(block.params)
        return order, swept

    def _drift(self, block: Sweeps) -> Array:
        """How far the bias's centre has to move: zero at the optimum."""
        if not self.column:
            return -self.scaling * (self.steps @ block.duals)
        share = self.scaling / self.column[1] ** 2
        return -share * (1 - share) * block.params[:, -1]

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        shard = self.shards.local
        place = np.zeros(shard.shape[0], np.intp)  # of each row among the distinct ones
        place[self.copies] = np.repeat(
            np.arange(len(self.rows)), np.diff(self.starts, append=len(self.copies))
        )
        shard.state.slopes = (
            np.vstack([block.duals.T for block in self.blocks]).take(place, axis=1).T
        )
        return certify(self.problem, self.shards, params, tolerance)
