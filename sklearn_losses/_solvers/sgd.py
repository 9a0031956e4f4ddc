"""Proximal SGD for a linear model."""

from __future__ import annotations

import numpy as np

from .._runtime import in_threads
from .._typing import Array
from .rows import Lane, RowProblem, RowSolver


class ProximalSGD(RowSolver):
    """With a `clock`, (t, t0), the rate of a stream's t-th step is `rate / sqrt(1 + t / t0)`.

    Otherwise it follows the cycles. Where the penalty supplies much of the curvature, as on text,
    it starts higher and also falls as 1 / t, the best rate for a strongly convex objective.
    """

    def __init__(
        self,
        problem: RowProblem,
        start: Array,
        rate: float,
        seed: int,
        clock: tuple[int, float] | None = None,
    ) -> None:
        super().__init__(problem, start, seed, primal=True)
        self.rate, self.clock, self.best, self.done = rate, clock, np.inf, 0
        if clock is None:
            l2 = problem.penalty.l2[:-1][problem.model.scaler.factor > 0]
            convexity = len(l2) / ((1 / (l2 + 1e-100)).sum() + 1e-100)  # the weakest count most
            forgetting = rate * convexity * len(problem.rows)  # by the penalty, in one epoch
            self.rate *= 1 + 2 * forgetting / (1 + forgetting)
            self.decay = 0.2 * convexity * self.rate

    def epoch(self, first: float, last: float) -> float:
        loss = sum(in_threads(lambda lane: self._sweep(lane, first, last), self.lanes))
        self.done += len(self.problem.rows)
        return loss + self.problem.penalty.value(self.solution())

    def _sweep(self, lane: Lane, first: float, last: float) -> float:
        problem, n, loss = self.problem, len(self.problem.rows), 0.0
        order = lane.shuffler.order(n)
        for start in range(0, n, self.loop.piece):
            visits = order[start : start + self.loop.piece]
            rows, weights = problem.rows[visits], problem.weights[visits]
            times = np.arange(start, start + len(rows))
            if self.clock:
                rates = self.rate / np.sqrt(1 + (times + self.clock[0]) / self.clock[1])
            else:
                rates = times * (self.rate * (last - first) / n) + self.rate * first
                rates /= 1 + (times + self.done) * self.decay
            targets = lane.targets.take(rows, axis=0)
            terms = targets if lane.terms is lane.targets else lane.terms.take(rows, axis=0)
            scores = self.loop.sweep(lane.params, rows, rates * weights, terms)
            loss += self.loss_met(targets, scores, weights)
        return loss / n

    def settled(self, tol: float) -> bool:
        """Each cycle is twice as long as the last, so it gains about as much as it leaves."""
        value, previous = self.problem.value(self.solution()), self.best
        self.best = min(value, previous)
        return abs(previous - value) <= tol * max(abs(value), self.problem.floor)
