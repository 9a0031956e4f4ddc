"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for an L2 penalty.

It keeps a slope for each row, and the weights that those slopes imply. Each step makes one row's
slope the best for the others'. So the certificate needs only the slopes as they stand.
"""

from __future__ import annotations

import numpy as np

from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.pointwise import PointwiseCalculus
from ...._calculus.scalar import ScalarCalculus
from ...._data.distinct import grouped_rows, merged
from ...._threads import in_threads
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...elastic_net import needs_elastic_net
from ...problem import EPSILON, Problem
from ..base import Solver
from .dual_sweeps import Sweeps, sweeps_for
from .proximal_point import ProximalPoint, proximal_model
from .rows import RowLoop, shuffled

# The duality gap is about this times the mean squared change of the slopes in one sweep. At a kink
# it is of the first order in that change: about the second number times the root.
GAP_PER_CHANGE, GAP_PER_ROOT = 0.25, 0.035
# Between full sweeps, short ones go over at most this share of the rows: those whose slopes moved
# most. They end once they have cut the changes by FALL, or cost SHORT_SWEEPS full ones.
BUSIEST, BUSIEST_AT_A_KINK, FALL, SHORT_SWEEPS = 0.45, 0.7, 0.02, 6
AT_REST = 0.003  # of the mean squared change: a row with less leaves the short sweeps


class DualAscent(Solver):
    @staticmethod
    def refusal(problem: Problem) -> str | None:
        calculus, l2 = problem.calculus, problem.raw_penalty.l2
        unknown = isinstance(calculus, MulticlassCalculus) and not calculus.linked
        unknown |= isinstance(calculus, PointwiseCalculus)
        ridge = problem.penalty.quadratic and 0 < l2.min() == l2.max()
        if calculus.convex and not unknown and ridge:
            return None
        return needs_elastic_net(problem.raw_penalty) or (
            "it needs alpha > 0, l1_ratio=0, one penalty_factor for all columns, no bounds, and a "
            "convex margin or residual loss, cross-entropy or the multi-class hinge"
        )

    def __init__(self, seed: int, problem: Problem, start: Array) -> None:
        """It cannot use a `start`: weights do not tell the slopes that they came from."""
        samples = problem.samples
        self.problem, self.shards, self.alpha = problem, problem.shards(), problem.raw_penalty.l2[0]
        self.copies, self.starts = grouped_rows(samples)
        self.rows, weights = merged(samples, self.copies, self.starts)
        weights = weights / weights.sum()
        self.model = proximal_model(problem, self.alpha, self.rows, weights)
        loop = RowLoop(samples, problem.calculus, problem.n_outputs, self.model, len(self.rows))
        blocks = sweeps_for(loop, self.rows, weights / self.alpha, seed)
        if self.model.constant:
            self._start_one_sided_outputs(blocks)
        self.blocks = [ProximalPoint(block, self.model) for block in blocks]
        self.values = np.full(problem.n_blocks, np.inf)
        # What the last full sweep of each block met: the loss, and the slopes' squared changes.
        self.met = [problem.by_block(np.full((2, len(own.params)), np.inf)) for own in self.blocks]

    def _start_one_sided_outputs(self, blocks: list[Sweeps]) -> None:
        """A label that is the same in every row may have its optimum at an infinite bias, which a
        proximal term lets it near only as the logarithm of the sweeps. So it starts out there."""
        calculus, samples = self.problem.calculus, self.problem.samples
        if not isinstance(calculus, ScalarCalculus) or calculus.residual or calculus.goes_flat:
            return
        signs = samples.targets[self.rows]
        one_sided = np.ptp(signs, axis=0) == 0
        if not one_sided.any():
            return
        margins = 2.0 ** np.arange(10)  # by the last, the logistic loss is below 1e-200
        losses = calculus.value_at(margins[:, None].copy())[:, 0]
        margin = margins[np.argmax(losses <= losses.min() + EPSILON)]
        biases = iter(one_sided * signs[0] * margin / self.model.constant)
        for block in blocks:
            block.params[:, -1] = [next(biases) for _ in block.params]

    def params(self) -> Array:
        own = np.concatenate([np.ascontiguousarray(block.params) for block in self.blocks])
        return self.problem.model.load(self.model.export(own))

    def step(self, goal: Array) -> bool:
        goals = np.split(goal, np.cumsum([met.shape[1] for met in self.met[:-1]]))
        going = [i for i, own in enumerate(goals) if not (self._gap(self.met[i][1]) < own).all()]
        in_threads(self._sweeps, going or range(len(self.blocks)))
        losses, changes = np.hstack(self.met)
        factors = self.model.scaler.factor**2
        squares = np.concatenate([block.params[:, :-1] ** 2 @ factors for block in self.blocks])
        self.values = losses + self.problem.by_block(self.alpha / 2 * squares)
        self.expected_gap = self._gap(changes)
        return bool(changes.any())

    def _gap(self, changes: Array) -> Array:
        kinked = self.problem.calculus.kinked
        return GAP_PER_ROOT * np.sqrt(changes) if kinked else GAP_PER_CHANGE * changes

    def _sweeps(self, index: int) -> None:
        """One sweep over all the rows, then short ones over those whose slopes moved, as in
        LIBLINEAR's shrinking (Hsieh et al., 2008)."""
        n, block = len(self.rows), self.blocks[index]
        swept = block.sweep(order := shuffled(np.arange(n), block.rng))
        self.met[index] = self.alpha * np.array([swept.losses, swept.changes])
        changes = recent = swept.by_visit.sum()
        # Visits come in a random order, so the first few give the quantile, to 2%.
        some = np.sort(swept.by_visit[:1024])
        share = BUSIEST_AT_A_KINK if self.problem.calculus.kinked else BUSIEST
        busy = swept.by_visit > some[int((1 - share) * len(some))]
        # Once these rows change little more than those left out did, a full sweep gains more.
        enough = max(2 * (changes - swept.by_visit @ busy), FALL * changes)
        visits, budget = order[busy], SHORT_SWEEPS * n
        while len(visits) and budget > 0 and recent > enough:
            budget -= len(visits) + 300  # a call costs as much as that many rows
            swept = block.sweep(order := shuffled(visits, block.rng))
            recent = swept.by_visit.sum()
            visits = order[swept.by_visit > AT_REST * recent / len(order)]

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        shard = self.shards.local
        slopes = np.vstack([block.duals.T for block in self.blocks])
        shard.state.slopes = slopes_of_copies(slopes, self.copies, self.starts, shard.shape[0])
        return certify(self.problem, self.shards, params, tolerance)


def slopes_of_copies(slopes: Array, copies: Array, starts: Array, n_rows: int) -> Array:
    """From (outputs, distinct rows) to (rows, outputs), by the result of `grouped_rows`."""
    place = np.zeros(n_rows, np.intp)
    place[copies] = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(copies)))
    return slopes.take(place, axis=1).T
