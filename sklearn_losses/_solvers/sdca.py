"""Stochastic dual coordinate ascent for a linear model with an L2 penalty."""

from __future__ import annotations

import numpy as np

from .._data.matrix import row_blocks
from .._objective.shards import STRETCH
from .._runtime import in_threads
from .._typing import Array
from .rows import Lane, RowProblem, RowSolver


class DualAscent(RowSolver):
    """Rows whose slopes stay put are left out of the short sweeps that follow each full one.

    A bias that moves freely would carry every row's step into every other row's score. So it is
    held, as a weight on a column of squared value `mobility` would be, to a centre that follows it
    after each sweep (a proximal point method). The bias is the intercept or, without one, what a
    `constant` column (index, value) of a sparse X adds.
    """

    def __init__(
        self,
        problem: RowProblem,
        alpha: float,
        seed: int,
        mobility: float,
        constant: tuple[int, float] | None,
    ) -> None:
        super().__init__(problem, np.zeros(problem.model.shape), seed, primal=False)
        self.alpha, self.mobility, self.column = alpha, mobility, constant
        if constant:  # the intercept's slot takes back most of what that column's weight moves
            self.loop.constant, self.loop.pull = 1.0, mobility - constant[1] ** 2
        for lane in self.lanes:
            lane.duals = np.zeros((len(problem.rows), len(self.loop.flip(lane.params))))
        self.steps = problem.weights / (alpha * len(problem.rows))
        self.value, self.motion, self.gap_per_motion = np.inf, np.inf, 0.05
        self.stretched = False

    def solution(self) -> Array:
        params = super().solution()
        if self.column:
            params[:, self.column[0]] += params[:, -1] / self.column[1]
            params[:, -1] = 0
        return STRETCH * params if self.stretched else params

    def epoch(self, first: float, last: float) -> float:
        # Outputs that have all but settled wait for the others.
        least = 0.3 * self.motion / len(self.lanes)
        in_threads(self._sweeps, [lane for lane in self.lanes if lane.motion >= least])
        loss, self.motion = np.sum([(lane.loss, lane.motion) for lane in self.lanes], axis=0)
        weights = self.solution()[:, :-1]
        self.value = loss + self.alpha / 2 * np.einsum("ij,ij", weights, weights)
        return float(self.value)

    def _sweeps(self, lane: Lane) -> None:
        """One sweep over all rows, then up to four times the work on those that moved."""
        n = len(self.problem.rows)
        visits, loss, motion = self._sweep(lane, np.arange(n), measure=True)
        budget, recent = 4 * n, motion
        while 0 < len(visits) < 0.7 * n and budget > 0 and recent > 0.02 * motion:
            budget -= len(visits) + 300
            visits, _, recent = self._sweep(lane, visits, measure=False)
        lane.loss, lane.motion = loss / n, motion / n

    def _sweep(self, lane: Lane, visits: Array, measure: bool) -> tuple[Array, float, float]:
        """The visits whose slopes moved, the loss met, and the weighted squares of the moves."""
        problem, loss, motion, moved = self.problem, 0.0, 0.0, []
        order = visits[lane.shuffler.order(len(visits))]
        for cut in row_blocks(len(order), 1, self.loop.piece):
            piece = order[cut]
            rows, before = problem.rows[piece], lane.duals.take(piece, axis=0)
            terms, after = lane.terms.take(rows, axis=0), before.copy()
            scores = self.loop.sweep(lane.params, rows, self.steps[piece], terms, after)
            lane.duals[piece] = after
            before -= after
            sizes, weights = np.einsum("ij,ij->i", before, before), problem.weights[piece]
            motion += np.einsum("i,i", sizes, weights)
            moved.append(piece[sizes > 0])
            if measure:
                loss += self.loss_met(lane.targets.take(rows, axis=0), scores, weights)
        if self.loop.constant:
            self.loop.flip(lane.params)[:, -1] += self._drift(lane) / self.loop.constant
        return np.concatenate(moved), loss, motion

    def _drift(self, lane: Lane) -> Array:
        """How far the bias's centre has to move: zero at the optimum."""
        if not self.column:
            return -self.mobility * np.einsum("i,ij->j", self.steps, lane.duals)
        share = self.mobility / self.column[1] ** 2
        return -share * (1 - share) * self.loop.flip(lane.params)[:, -1]

    def settled(self, tol: float) -> bool:
        """The duality gap costs a pass, so it is taken when the slopes' motion says it is due."""
        problem = self.problem
        if self.motion * self.gap_per_motion > tol * abs(self.value):
            return False
        params, calculus, n = self.solution(), problem.calculus, len(problem.rows)
        duals = np.hstack([lane.duals for lane in self.lanes])
        scores = problem.shard.design.forward(params)
        loss = gap = stretched = 0.0
        for cut in row_blocks(n, duals.shape[1]):
            rows, weights = problem.rows[cut], problem.weights[cut] / n
            targets, met = problem.samples.targets[rows], scores[rows].astype(float)
            losses = calculus.value(targets, met).sum(axis=1)
            loss += np.einsum("i,i", weights, losses)
            stretched += np.einsum("i,ij->", weights, calculus.value(targets, STRETCH * met))
            gap += np.einsum("i,i", weights, losses - calculus.tangents(targets, duals[cut], met))
        if self.loop.constant:  # allow the bias 100 more moves like its last
            drift = np.concatenate([self._drift(lane) for lane in self.lanes])
            gap += 100 * self.alpha * (drift @ drift) / self.mobility
        penalty = problem.penalty.value(params)
        saving = max(loss - stretched - (STRETCH**2 - 1) * penalty, 0.0)
        self.gap_per_motion = 0.7 * (gap - saving) / (self.motion + 1e-300)
        done = gap - saving <= tol * max(abs(loss + penalty - saving), problem.floor)
        self.stretched = done and saving > 0
        return done
