"""Proximal SGD. It is not exact: it proves nothing, and stops when its cycles gain little."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._data.moments import Moments
from ...._data.wild import ColumnMoments
from ...._threads import in_threads
from ...._typing import Array
from ...certificate import Tolerance
from ...objective import Objective
from ...problem import Problem, standardising
from ...shard import LinearShard
from .rows import OutputBlock, shuffled
from .stacked_rows import row_loop

# The best first rate, measured on tables and text, is near RATE / (slope * sqrt(length * rows)).
RATE = 3.0
STREAM_SHARE = 0.35  # of that rate, for a stream, where it never falls to zero


class Visits(NamedTuple):
    """The rows of one epoch, with weights whose mean is 1."""

    rows: Array
    weights: Array
    seed: int
    rate: float  # a multiple of the one that suits the data
    steps_before: int | None = None  # those of a stream's earlier batches


class ProximalSGD:
    """In a stream, the rate of step t falls as 1 / sqrt(t). Otherwise it follows the cycles. Where
    the penalty supplies much of the curvature, as on text, it starts higher and also falls as
    1 / t, the best rate for a strongly convex objective."""

    def __init__(self, problem: Problem, start: Array, visits: Visits) -> None:
        self.given, self.visits, self.best, self.done = problem, visits, np.inf, 0
        self._begin(problem, start)

    def _begin(self, problem: Problem, start: Array) -> None:
        self.problem, visits, model = problem, self.visits, problem.model
        typical, n = problem.moments.typical, len(visits.rows)
        squares = typical.variance if model.constant else typical.variance + typical.mean**2
        self.length = (
            float(squares * model.scaler.factor @ model.scaler.factor) + model.constant or 1.0
        )
        self.rate = visits.rate * RATE / (problem.calculus.typical_slope * self.length)
        if visits.steps_before is None:
            self.rate *= math.sqrt(self.length / (self.length + n))
            l2 = problem.penalty.l2[:-1][model.scaler.factor > 0]
            convexity = len(l2) / ((1 / (l2 + 1e-100)).sum() + 1e-100)  # the weakest count most
            forgetting = self.rate * convexity * n  # by the penalty, in one epoch
            self.rate *= 1 + 2 * forgetting / (1 + forgetting)
            self.decay = 0.2 * convexity * self.rate
        else:
            self.rate *= STREAM_SHARE
        about = problem.samples, problem.calculus, problem.n_outputs, model, n
        self.loop = row_loop(*about, problem.elastic_net)
        self.blocks = self.loop.output_blocks(problem.penalty.within_bounds(start), visits.seed)

    def _params(self) -> Array:
        return np.concatenate([self.loop.flip(block.params) for block in self.blocks])

    def solution(self) -> Array:
        if self.problem is self.given:
            return self._params()
        return self.given.model.load(self.problem.model.export(self._params()))

    def epoch(self, first: float, last: float) -> Array:
        losses = in_threads(lambda block: self._sweep(block, first, last), self.blocks)
        self.done += len(self.visits.rows)
        penalties = [self.problem.penalty.value(self.loop.flip(own.params)) for own in self.blocks]
        return np.concatenate(losses) + self.problem.by_block(np.concatenate(penalties))

    def _sweep(self, block: OutputBlock, first: float, last: float) -> Array:
        visits, n, loss = self.visits, len(self.visits.rows), np.zeros(1)
        order = shuffled(np.arange(n), block.rng)
        for start in range(0, n, self.loop.piece):
            piece = order[start : start + self.loop.piece]
            rows, weights = visits.rows.take(piece), visits.weights.take(piece)
            times = np.arange(start, start + len(rows), dtype=float)
            if visits.steps_before is None:
                rates = times * (self.rate * (last - first) / n) + self.rate * first
                rates /= times * self.decay + (1 + self.done * self.decay)
            else:
                rates = self.rate / np.sqrt(1 + (times + visits.steps_before) / self.length)
            scores = self.loop.sweep(block, rows, rates * weights)
            loss = loss + self.loop.loss_met(block, rows, scores, weights)
        return loss / n

    @cached_property
    def _floor(self) -> float:
        return float(Tolerance(self.given, 0).floor.sum())

    def settled(self, tol: float) -> bool:
        """Each cycle is twice as long as the last, so it gains about as much as it leaves."""
        if self._rescale_wild_columns():
            return False
        value, previous = float(self.problem.value(self._params()).sum()), self.best
        self.best = min(value, previous)
        return abs(previous - value) <= tol * max(abs(value), self._floor)

    def _rescale_wild_columns(self) -> bool:
        """A column's scale leaves out its wild cells, which is right while their rows have no
        slope. Where they outweigh the other rows in the gradient, they decide that column's
        weight, and its scale must count them. Training then begins again on that column."""
        problem, (overall, typical) = self.problem, self.problem.moments
        wild = np.flatnonzero(typical.variance < overall.variance)
        if not len(wild):
            return False
        objective = Objective(problem, self._params())
        shard, decisive = objective.shards.local, np.zeros(len(typical.variance), bool)
        sizes = np.abs(shard.state.slopes) * shard.weights[:, None]
        usual = sizes.sum(axis=0)[:, None]  # what a column of unit scale would have
        decisive[wild] = (shard.features.design.magnitudes(sizes)[:, wild] > 2 * usual).any(axis=0)
        if not decisive.any():
            return False
        mixed = (
            np.where(decisive, *pair)
            for pair in ((overall.mean, typical.mean), (overall.variance, typical.variance))
        )
        moments = ColumnMoments(overall, Moments(overall.weight, *mixed))
        model = standardising(moments, bool(problem.model.constant), problem.raw_penalty)
        start = self._params() * np.append(~decisive, True)
        self._begin(
            Problem.of(
                problem.data,
                problem.calculus,
                problem.n_outputs,
                model,
                moments,
                problem.raw_penalty,
            ),
            start,
        )
        self.best, self.done = np.inf, 0
        return True

    def pruned(self, params: Array, tol: float) -> Array:
        """The last steps' noise leaves small `params` where L1 wants none. Those that a Newton step
        on their own column would take to zero are set to it, if that costs less than `tol`."""
        problem = self.given
        if not problem.penalty.steepness.any() or self.visits.steps_before is not None:
            return params
        objective = Objective(problem, params)
        gradient = objective.gradient - objective.penalty_slopes
        curvature = objective.shards.sum(LinearShard.diagonals, 1.0, problem.mean_squares)
        negligible = np.abs(curvature * params - gradient) < problem.penalty.steepness
        pruned = problem.penalty.within_bounds(np.where(negligible, 0, params))
        self.problem = problem
        before, after = problem.value(params), problem.value(pruned)
        return np.where((after <= before + tol * np.abs(before))[:, None], pruned, params)


@dataclass
class Together:
    """Several problems that step through the same cycles. `total` adds up their blocks."""

    parts: list[ProximalSGD]
    total: Callable[[Array], float]

    def epoch(self, first: float, last: float) -> float:
        return self.total(np.concatenate([part.epoch(first, last) for part in self.parts]))

    def settled(self, tol: float) -> bool:
        verdicts = [part.settled(tol) for part in self.parts]  # each notes its value
        return all(verdicts)

    def solution(self) -> Array:
        return np.concatenate([part.solution() for part in self.parts])
