"""Most rows lie far from a kink, where the loss is a straight line (Portnoy and Koenker, 1997).

So keep the rows nearest to one, and replace all those on each straight piece by their mean. That
can only lower the objective, and is exact while they stay on their piece. Solve the small problem,
take in the rows that have left their piece or are about to, and solve again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from zlib import crc32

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
from ...row_sample import RowSample, joined, most_size
from ...run import Run, Stage
from ...shard import LinearShard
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


def rows_after_a_sample(problem: Problem) -> int:
    """Portnoy and Koenker's size for a first sample, and for the rows that it leaves in doubt."""
    return int((problem.data.shape[0] * problem.shape[1]) ** (2 / 3) / 2)


class WorkingRows(Solver):
    """For a loss of ramps, from a start near the optimum. `plan` solves a small problem.

    On a cluster, the start is found on a sample, and only the small problems' rows travel.
    """

    def __init__(
        self, plan: Callable[[Problem], Sequence[Stage]], tol: float, problem: Problem, start: Array
    ) -> None:
        self.plan, self.tol, self.problem, self.x = plan, tol, problem, start.copy()
        self.shards, (n, _), (k, width) = problem.shards(), problem.data.shape, problem.shape
        count, self.most_share = first_rows(n, width), 1.0
        if not isinstance(problem.data, Samples):
            count, self.most_share = rows_after_a_sample(problem), most_size(problem) / n
            sample = RowSample.drawn(problem, self.shards, count)
            self.x = self._run(problem.rows(sample.weighted), start).best.copy()
        self.unfinished, self.share = list(range(k)), count / n
        self.shards.sum(_review, self.x, {}, self.share)

    def _run(self, small: Problem, start: Array) -> Run:
        run = Run(small, self.plan(small), start, self.tol / 2, INNER_ITERATIONS)
        run.finish()
        return run

    def step(self, goal: Array) -> bool:
        solved = {j: duals for j in self.unfinished if (duals := self._solve(j))}
        losses, strays = self.shards.sum(_review, self.x, solved, self.share)
        self.unfinished = np.flatnonzero(strays).tolist()
        self.values = losses + self.problem.penalty.value(self.x)
        self.expected_gap = np.where(strays, np.inf, 0.0)
        return bool(self.unfinished)

    def _solve(self, j: int) -> dict[int, Array] | None:
        """One output's small problem. Returns its slopes for each partition's rows, by key."""
        found = self.shards.sum(_small_rows, j, self.most_share)
        if not all(found):
            return None
        keys, parts = zip(*found)
        run = self._run(self._problem_of(joined(list(parts))), self.x[[j]])
        if not run.proved.all():
            return None
        self.x[j], ends = run.best[0], np.cumsum([part.shape[0] for part in parts])
        return dict(zip(keys, np.split(run.duals[:, 0], ends[:-1])))

    def _problem_of(self, samples: Samples) -> Problem:
        """Its X is standardised already, so its weights are the parameters."""
        d, moments = samples.shape[1], samples.matrix.moments(samples.weights)
        model = LinearModel(Scaler(np.zeros(d), np.ones(d)), self.problem.model.constant)
        penalty = self.problem.elastic_net.select(np.arange(d))
        columns = ColumnMoments(moments, moments)
        return Problem.of(samples, self.problem.calculus, 1, model, columns, penalty)

    def params(self) -> Array:
        return self.x.copy()

    def refined(self, aim: Array, most_steps: int) -> Array | None:
        """On all the rows, which are few: from so near, that takes a step or two."""
        return self.plan(self.problem)[0].make(self.problem, self.x).refined(aim, most_steps)

    def certify(self, params: Array, tolerance: Tolerance) -> Certificate:
        return certify(self.problem, self.shards, params, tolerance)


# What follows runs beside each partition. Its `state.pieces` hold the straight piece that each row
# is taken to lie on, or KEPT, and its `state.slopes` those that the small problems have found.


def _review(
    shard: LinearShard, params: Array, solved: dict[int, dict[int, Array]], share: float
) -> tuple[Array, Array]:
    """Take the `solved` outputs' slopes, and keep their rows that have left their piece, with this
    `share` of the rows nearest to a ramp. Returns each output's loss and number of such strays."""
    calculus, state, weighs = shard.calculus, shard.state, shard.weights > 0
    assert isinstance(calculus, ScalarCalculus) and calculus.ramps
    arguments = calculus.argument(shard.targets, shard.scores(params))
    count, n_strays = max(round(share * len(weighs)), 1), np.zeros(shard.shape[1], int)
    if state.pieces is None:
        state.pieces, distances = calculus.ramps.place(arguments)
        state.slopes = np.zeros(shard.shape, order="F")
        for taken, own in zip(state.pieces.T, distances.T):
            taken[_nearest(own, weighs, count)] = KEPT
    elif solved:
        state.pieces, state.slopes = state.pieces.copy("F"), state.slopes.copy("F")
    for j, by_key in solved.items():
        if (duals := by_key.get(state.keys[j])) is None:  # a lost worker's rows were chosen anew
            n_strays[j] = 1
            continue
        taken, (kept, groups) = state.pieces[:, j], _members(shard, j)
        state.slopes[:, j] = groups @ duals[len(kept) :]
        state.slopes[kept, j] = duals[: len(kept)]
        pieces, distances = calculus.ramps.place(arguments[:, j])
        strays = np.flatnonzero((taken != KEPT) & (taken != pieces) & weighs)
        # A solution far off sends many rows astray, most of which will return.
        taken[strays[np.argsort(-distances[strays], kind="stable")[: len(kept) or 1]]] = KEPT
        if len(strays):  # the rows that have come near would be the next to stray
            taken[_nearest(distances, weighs, count)] = KEPT
        n_strays[j] = len(strays)
    return shard.weights @ calculus.value_at(arguments), n_strays


def _nearest(distances: Array, weighs: Array, count: int) -> Array:
    """Which rows are among the `count` nearest to a ramp."""
    distances = np.where(weighs, distances, np.inf)
    # Copies of a row are at one distance, and stay together.
    reach = np.partition(distances, nearest := min(count, len(distances)) - 1)[nearest]
    return (distances <= reach * (1 + 1e-9)) & weighs


def _members(shard: LinearShard, j: int) -> tuple[Array, Array]:
    """The kept rows, and a column of 0 and 1 for each group of rows that one row can stand for.
    Rows with no slope need none. A margin is linear in the row only among rows of one sign."""
    calculus, targets = shard.calculus, shard.targets[:, j]
    assert isinstance(calculus, ScalarCalculus) and calculus.ramps
    assert shard.state.pieces is not None
    pieces, sides = (
        shard.state.pieces[:, j],
        [True] if calculus.residual else [targets > 0, targets < 0],
    )
    sloped = [2 * i for i, slope in enumerate(calculus.ramps.straight_slopes) if slope]
    masks = [(pieces == piece) & side for piece in sloped for side in sides]
    groups = np.array(masks, float).reshape(-1, len(pieces)).T
    return np.flatnonzero(pieces == KEPT), groups[:, shard.weights @ groups > 0]


def _small_rows(shard: LinearShard, j: int, most_share: float) -> list[tuple[int, Samples] | None]:
    """The kept rows and the groups' means, under a key by which their slopes can come back. None
    if too many are kept, as when a whole class lies on a kink."""
    (kept, groups), targets, design = _members(shard, j), shard.targets[:, j], shard.features.design
    if len(kept) > max(most_share * len(targets), design.width):
        return [None]
    totals = shard.weights @ groups
    means = shard.backward(groups) / totals[:, None] if len(totals) else np.empty((0, design.width))
    X = np.vstack([design.cells(kept).T, means])[:, :-1]

    def pooled(column: Array) -> Array:
        return np.append(column[kept], (shard.weights * column) @ groups / totals)[:, None]

    assert isinstance(shard.calculus, ScalarCalculus)
    y = pooled(targets) if shard.calculus.residual else np.sign(pooled(targets))
    offset = None if shard.offset is None else pooled(shard.offset[:, j])
    # Partitions share a key only if they hold the same rows, which can then share their slopes.
    key = len(X) << 32 | crc32(kept.tobytes(), crc32(X[: len(kept)].tobytes()))
    shard.state.keys = shard.state.keys | {j: key}
    return [(key, Samples(Dense(X), y, np.append(shard.weights[kept], totals), offset))]
