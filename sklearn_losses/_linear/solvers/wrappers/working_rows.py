"""Most rows lie far from a kink, where the loss is a straight line (Portnoy and Koenker, 1997).

So keep the rows nearest to one, and replace all those on each straight piece by their mean. That
can only lower the objective, and is exact while they stay on their piece. Solve the small problem,
take in the rows that have left their piece or are about to, and solve again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...._calculus.scalar import ScalarCalculus
from ...._data.matrix import Dense
from ...._data.moments import Scaler
from ...._data.samples import Samples
from ...._data.wild import ColumnMoments
from ...._typing import Array
from ...certificate import Certificate, Tolerance
from ...dual_search import certify
from ...model import LinearModel
from ...problem import Problem
from ...run import Run, Stage
from ..base import Solver

INNER_ITERATIONS = 100
# After this many iterations, L-BFGS has most scores right to about this much.
ROUGH_ITERATIONS, ROUGH_ERROR = 9, 0.04
MOST_UNSETTLED = 0.15  # the share of the outputs that may need several rounds all the same
KEPT = -1  # in the place of a row's piece


def first_rows(n_rows: int, width: int) -> int:
    """About as many rows lie on a kink as there are weights. A rough start leaves more in doubt."""
    return int(max(3 * width, math.sqrt(n_rows * width) / 2))


def would_suffice(problem: Problem, iterations: int, params: Callable[[], Array]) -> bool:
    """Whether a gradient method has come near enough for the first rows to hold nearly all that
    decide the fit. They do not where a whole class lies on the kink, as when it cannot be told
    apart. It looks once."""
    if iterations != ROUGH_ITERATIONS:
        return False
    calculus, shard = problem.calculus, problem.shards().local
    assert isinstance(calculus, ScalarCalculus) and calculus.ramps
    distances = calculus.ramps.place(calculus.argument(shard.targets, shard.scores(params())))[1]
    n, width = shard.shape[0], problem.shape[1]
    unsettled = shard.weights @ (distances < ROUGH_ERROR) > first_rows(n, width) / n
    return bool(unsettled.mean() <= MOST_UNSETTLED)


@dataclass
class Output:
    index: int
    pieces: Array  # the straight piece that each row is taken to lie on, or KEPT


class WorkingRows(Solver):
    """For a loss of ramps, from a start near the optimum. `plan` solves a small problem."""

    def __init__(
        self, plan: Callable[[Problem], Sequence[Stage]], tol: float, problem: Problem, start: Array
    ) -> None:
        calculus = problem.calculus
        assert isinstance(calculus, ScalarCalculus) and calculus.ramps
        self.plan, self.tol, self.problem, self.x = plan, tol, problem, start.copy()
        self.calculus, self.ramps, self.shards = calculus, calculus.ramps, problem.shards()
        self.shard = shard = self.shards.local
        self.duals, self.values = np.zeros(shard.shape, order="F"), np.zeros(problem.n_blocks)
        self.unfinished = []
        for j, argument in enumerate(self._arguments()):
            pieces, distances = self.ramps.place(argument)
            self._keep_nearest(pieces, distances)
            self.unfinished.append(Output(j, pieces))

    def _keep_nearest(self, pieces: Array, distances: Array) -> None:
        """Mark the rows that are nearest to a ramp as kept."""
        weighs, count = self.shard.weights > 0, first_rows(len(pieces), self.problem.shape[1])
        distances = np.where(weighs, distances, np.inf)
        # Copies of a row are at one distance, and stay together.
        reach = np.partition(distances, nearest := min(count, len(distances)) - 1)[nearest]
        pieces[(distances <= reach * (1 + 1e-9)) & weighs] = KEPT

    def _arguments(self) -> Array:
        return self.calculus.argument(self.shard.targets, self.shard.scores(self.x)).T

    def step(self, goal: Array) -> bool:
        solved = [output for output in self.unfinished if self._solve(output)]
        arguments, self.unfinished = self._arguments(), []
        for output in solved:
            pieces, distances = self.ramps.place(arguments[output.index])
            taken = output.pieces
            strays = np.flatnonzero((taken != KEPT) & (taken != pieces) & (self.shard.weights > 0))
            # A solution far off sends many rows astray, most of which will return.
            room = np.count_nonzero(taken == KEPT)
            taken[strays[np.argsort(-distances[strays], kind="stable")[:room]]] = KEPT
            if len(strays):  # the rows that have come near would be the next to stray
                self._keep_nearest(taken, distances)
                self.unfinished.append(output)
        losses = self.shard.weights @ self.calculus.value_at(arguments.T)
        self.values = losses + self.problem.penalty.value(self.x)
        self.expected_gap = np.zeros(len(losses))
        self.expected_gap[[output.index for output in self.unfinished]] = np.inf
        return bool(self.unfinished)

    def _solve(self, output: Output) -> bool:
        j, shard, design = output.index, self.shard, self.shard.features.design
        kept, targets = np.flatnonzero(output.pieces == KEPT), shard.targets[:, j]
        groups = self._groups(output.pieces, targets)
        totals = shard.weights @ groups
        groups, totals = groups[:, totals > 0], totals[totals > 0]
        means = shard.backward(groups) / totals[:, None]
        X = np.vstack([design.cells(kept).T, means])[:, :-1]

        def pooled(column: Array) -> Array:
            return np.append(column[kept], (shard.weights * column) @ groups / totals)[:, None]

        y = pooled(targets) if self.calculus.residual else np.sign(pooled(targets))
        offset = None if shard.offset is None else pooled(shard.offset[:, j])
        weights = np.append(shard.weights[kept], totals)
        small = self._problem_of(Samples(Dense(X), y, weights, offset))
        run = Run(small, self.plan(small), self.x[[j]], self.tol / 2, INNER_ITERATIONS)
        run.finish()
        if run.proved.all():
            self.x[j] = run.best[0]
            self.duals[:, j] = groups @ run.duals[len(kept) :, 0]
            self.duals[kept, j] = run.duals[: len(kept), 0]
        return bool(run.proved.all())

    def _groups(self, pieces: Array, targets: Array) -> Array:
        """A column of 0 and 1 for each group of rows that one row can stand for. Rows with no
        slope need none. A margin is linear in the row only among rows of one sign."""
        sides = [True] if self.calculus.residual else [targets > 0, targets < 0]
        sloped = [2 * i for i, slope in enumerate(self.ramps.straight_slopes) if slope]
        masks = [(pieces == piece) & side for piece in sloped for side in sides]
        return np.array(masks, float).reshape(-1, len(pieces)).T

    def _problem_of(self, samples: Samples) -> Problem:
        """Its X is standardised already, so its weights are the parameters."""
        d, moments = samples.shape[1], samples.matrix.moments(samples.weights)
        model = LinearModel(Scaler(np.zeros(d), np.ones(d)), self.problem.model.constant)
        penalty = self.problem.elastic_net.select(np.arange(d))
        return Problem.of(
            samples, self.calculus, 1, model, ColumnMoments(moments, moments), penalty
        )

    def params(self) -> Array:
        return self.x.copy()

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        """On all the rows: from so near, that takes a step or two."""
        return self.plan(self.problem)[0].make(self.problem, self.x).refined(aim, most_steps)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        self.shard.state.slopes = self.duals
        return certify(self.problem, self.shards, params, tolerance)
