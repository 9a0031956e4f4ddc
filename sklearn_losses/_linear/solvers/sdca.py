"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), for an L2 penalty.

It keeps a slope for each row, and the weights that those slopes imply. Each step makes one row's
slope the best for the others'. So the certificate needs only the slopes as they stand.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..._data.distinct import grouped_rows, merged
from ..._data.matrix import Sparse, as_matrix, row_blocks
from ..._data.moments import Scaler
from ..._models.linear import LinearModel
from ..._runtime import in_threads
from ..._typing import Array
from ...losses._multiclass_calculus import MulticlassCalculus
from ...losses._pointwise_calculus import PointwiseCalculus
from ..certificate import Certificate, Tolerance, certify
from ..problem import Problem
from .base import Solver
from .rivals import RIVALS, Rivals
from .rows import OutputBlock, RowLoop

# A free bias would carry every row's step into every other row's score. So it is held to a centre,
# as a weight would be on a column whose square is this share of a typical row's squared length.
# The centre follows it after each sweep, which is a proximal point method.
INTERCEPT_SCALING = 0.03
GAP_PER_CHANGE = 0.05  # the duality gap over the mean squared change of the slopes in one sweep
SHORT_SWEEPS = 6  # times the work of a full sweep may go into the rows whose slopes still move
SETTLED = 1e-3  # of a full sweep's changes: sweeps of rivals are so cheap that they go on to here


@dataclass
class DualBlock:
    """Some outputs with their slopes, and what their last full sweep met."""

    outputs: OutputBlock
    duals: Array
    losses: Array
    changes: Array
    rivals: Rivals | None = None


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

        intercept = bool(problem.model.constant)
        centre = Scaler.standardising(problem.moments.typical, intercept).coarse().centre
        if isinstance(samples.matrix, Sparse):  # columns that are not full stay sparse
            centre = centre * samples.matrix.full(moments.variance < centre**2)
        self.scaling = self._intercept_scaling(centre)
        self.model = LinearModel(
            Scaler(centre, np.ones(len(centre))), intercept * math.sqrt(self.scaling)
        )
        self.loop = RowLoop(
            samples, problem.calculus, problem.n_outputs, self.model, len(self.rows)
        )
        self.column, levels = None, moments.mean * (moments.variance == 0)
        if samples.matrix.sparse and not intercept and np.abs(levels).max() ** 2 > self.scaling:
            # The intercept's place takes back most of what that column's weight moves.
            self.column = (j := int(np.abs(levels).argmax())), float(levels[j])
            self.loop.constant, self.loop.pull = 1.0, self.scaling - levels[j] ** 2
        # Rows whose slopes stay put are skipped, and few do so for many outputs at once.
        groups = self.loop.output_blocks(0 * start, seed, apart=problem.calculus.goes_flat)
        self.blocks = [
            DualBlock(
                own,
                np.zeros((len(self.rows), own.count)),
                *problem.by_block(np.full((2, own.count), np.inf)),
            )
            for own in groups
        ]
        self.values = np.full(problem.n_blocks, np.inf)
        maximum = problem.calculus.coupled and problem.calculus.kinked
        if maximum and problem.n_outputs > 2 * RIVALS and not self.loop.sparse:
            self.blocks[0].rivals = Rivals.blank(len(self.rows))

    def _intercept_scaling(self, centre: Array) -> float:
        """From the typical row, which a few long ones must not outweigh, without its constant
        columns. A power of two, so that the order of the rows does not show in it."""
        variance = self.problem.moments.typical.variance
        some = as_matrix(self.problem.samples.matrix.take(self.rows[:512]))  # in a random order
        lengths = some.squared_norms(centre, 1.0 * (variance > 0))
        logs = np.log2(lengths + 1e-2 * variance.sum() + 1e-200)
        typical = np.average(logs, weights=self.weights[:512]) + math.log2(INTERCEPT_SCALING)
        # However short the rows, the loss must pull on the bias harder than its centre does.
        return 2.0 ** round(max(typical, math.log2(50 * self.alpha)))

    def _raw_params(self) -> Array:
        params = np.concatenate([self.loop.flip(block.outputs.params) for block in self.blocks])
        if self.column:
            params[:, self.column[0]] += params[:, -1] / self.column[1]
            params[:, -1] = 0
        return params

    def params(self) -> Array:
        return self.problem.model.load(self.model.export(self._raw_params()))

    def step(self, goal: Array) -> bool:
        goals = np.split(goal, np.cumsum([len(block.changes) for block in self.blocks[:-1]]))
        going = [
            b for b, own in zip(self.blocks, goals) if not (GAP_PER_CHANGE * b.changes < own).all()
        ]
        in_threads(self._sweeps, going or self.blocks)
        weights = self._raw_params()[:, :-1]
        penalties = self.problem.by_block(self.alpha / 2 * np.einsum("ij,ij->i", weights, weights))
        self.values = np.concatenate([block.losses for block in self.blocks]) + penalties
        self.expected_gap = GAP_PER_CHANGE * np.concatenate(
            [block.changes for block in self.blocks]
        )
        return bool(self.expected_gap.any())

    def _sweeps(self, block: DualBlock) -> None:
        """One sweep over all the rows, then short ones over those whose slopes moved."""
        n = len(self.rows)
        visits, block.losses, block.changes = self._sweep(block, np.arange(n), measure=True)
        if block.rivals:
            self._sweeps_of_rivals(block, visits)
            return
        budget, recent = SHORT_SWEEPS * n, block.changes
        while (
            0 < len(visits) < 0.7 * n and budget > 0 and recent.sum() > 0.02 * block.changes.sum()
        ):
            budget -= len(visits) + 300  # a call costs as much as that many rows
            visits, _, recent = self._sweep(block, visits, measure=False)

    def _sweeps_of_rivals(self, block: DualBlock, visits: Array) -> None:
        assert block.rivals
        visits = visits[np.count_nonzero(block.duals[visits], axis=1) < RIVALS]
        rivals, outputs, drift = block.rivals.take(visits), block.outputs, self._drift(block)
        places = visits[:, None], rivals.classes
        duals = block.duals[places]
        for _ in range(SHORT_SWEEPS * outputs.count // RIVALS):
            order = outputs.shuffler.order(len(visits))
            own, after, piece = rivals.take(order), duals[order], visits[order]
            self.loop.sweep_rivals(outputs, self.rows[piece], self.steps[piece], after, own)
            moves, duals[order] = after - duals[order], after
            if self.loop.constant:
                pulls = self.scaling * self.steps[piece, None] * moves
                drift -= np.bincount(own.classes.ravel(), pulls.ravel(), outputs.count)
                outputs.params[:, -1] += drift / self.loop.constant
            if np.einsum("i,ij,ij", self.weights[piece], moves, moves) < SETTLED * block.changes[0]:
                break
        block.duals[places] = duals

    def _sweep(self, block: DualBlock, visits: Array, measure: bool) -> tuple[Array, Array, Array]:
        """The visits whose slopes moved, the loss met, and the weighted squares of the moves."""
        outputs, moved = block.outputs, []
        losses, changes = np.zeros(len(block.losses)), np.zeros(outputs.count)
        order = visits[outputs.shuffler.order(len(visits))]
        for cut in row_blocks(len(order), 1, self.loop.piece):
            piece = order[cut]
            rows, weights, before = (
                self.rows[piece],
                self.weights[piece],
                block.duals.take(piece, axis=0),
            )
            after = before.copy()
            scores = self.loop.sweep(outputs, rows, self.steps[piece], after)
            block.duals[piece] = after
            if block.rivals:
                offset = None if outputs.offset is None else outputs.offset[rows]
                found = Rivals.of(outputs.terms[rows], scores, after, offset)
                block.rivals.classes[piece], block.rivals.terms[piece] = found
            before -= after
            before *= before
            changes += np.einsum("i,ij->j", weights, before)
            moved.append(piece[np.einsum("ij->i", before) > 0])
            if measure:
                losses += self.loop.loss_met(outputs, rows, scores, weights)
        if self.loop.constant:
            self.loop.flip(outputs.params)[:, -1] += self._drift(block) / self.loop.constant
        return np.concatenate(moved), losses, self.problem.by_block(changes)

    def _drift(self, block: DualBlock) -> Array:
        """How far the bias's centre has to move: zero at the optimum."""
        if not self.column:
            return -self.scaling * np.einsum("i,ij->j", self.steps, block.duals)
        share = self.scaling / self.column[1] ** 2
        return -share * (1 - share) * self.loop.flip(block.outputs.params)[:, -1]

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
