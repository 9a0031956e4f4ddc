"""Linear SGD and dual coordinate ascent: what drives the compiled row loop."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.matrix import is_mapped, row_blocks
from .._data.samples import Samples
from .._models.linear import LinearModel
from .._objective.penalty import Penalty
from .._objective.shards import LinearShard
from .._runtime import in_threads
from .._typing import Array
from ..losses._calculus import Calculus, MulticlassCalculus, ScalarCalculus
from .epochs import Shuffler

_NO_TABLE = np.zeros((2, 2))


@dataclass
class RowProblem:
    """A linear objective as a sum over `rows`, whose `weights` have mean 1."""

    samples: Samples
    rows: Array
    weights: Array
    calculus: Calculus
    model: LinearModel
    penalty: Penalty

    @cached_property
    def shard(self) -> LinearShard:
        return LinearShard(self.samples, self.calculus, self.model)

    def value(self, params: Array) -> float:
        return self.shard.loss_at(params) + self.penalty.value(params)

    @cached_property
    def floor(self) -> float:
        """The smallest objective that a relative tolerance refers to."""
        return 1e-7 * abs(self.value(np.zeros(self.model.shape)))

    def lanes(self) -> list[slice]:
        """Groups of outputs that threads can train apart. They depend on the problem alone."""
        k = self.model.n_outputs
        if self.calculus.coupled or k == 1 or self.samples.matrix.stored * k < 2**20:
            return [slice(0, k)]
        return row_blocks(k, 1, -(-k // (2 * -(-k // 32))), least=1)


class RowLoop:
    """The kernel's arguments for one problem. Parameters are kept in the kernel's layout."""

    def __init__(self, problem: RowProblem, primal: bool) -> None:
        from .._data.kernels import csr_parts, read_only
        from . import row_kernels as kernels

        self.problem, self.kernels, self.read_only = problem, kernels, read_only
        calculus, matrix, scaler = problem.calculus, problem.samples.matrix, problem.model.scaler
        if isinstance(calculus, ScalarCalculus):
            self.rule, self.table = (
                kernels.RESIDUAL if calculus.residual else kernels.MARGIN,
                calculus.table.pairs,
            )
        else:
            self.rule, self.table = (
                kernels.SOFTMAX if calculus.softmax_link else kernels.GIVEN,
                _NO_TABLE,
            )
        self.strengths = self.scaling = None
        if primal:
            l2, l1 = problem.penalty.l2, problem.penalty.l1
            self.strengths = np.array([l2, 0 * l2 if l1 is None else l1])
        self.sparse, self.X = matrix.sparse, matrix.X
        if matrix.sparse:
            self.parts, centre = csr_parts(matrix.X), scaler.centre
            # Implicit centring squares an offset's rounding, so take a large one off the entries.
            if (far := matrix.full(np.abs(centre * scaler.factor) > (10 if primal else 0))).any():
                entries = matrix.X.data - (centre * far)[matrix.X.indices]
                self.parts, centre = (read_only(entries), *self.parts[1:]), centre * ~far
            if primal:
                self.scaling = np.column_stack([scaler.factor, centre * scaler.factor])
        else:
            self.scaling = np.array([scaler.centre, scaler.factor])
            if not (is_mapped(self.X) or self.X.nbytes > 2**27):
                self.X = np.ascontiguousarray(self.X)
        # Pieces short enough for Ctrl-C, and for a gathered copy of their rows to be small.
        gathered = not (self.sparse or self.X.flags.c_contiguous)
        work = matrix.stored // max(matrix.shape[0], 1) * (8 if gathered else 1) + 512
        self.piece = max(min(2**25 // work, 2**18 // problem.model.n_outputs), 64)

    def flip(self, params: Array) -> Array:
        """Between (outputs, d + 1) and the kernel's layout, as a view."""
        return params.T if self.sparse else params

    def sweep(
        self, params: Array, rows: Array, steps: Array, targets: Array, duals: Array | None = None
    ) -> Array:
        """Step on each row in turn, and return the scores that each one met."""
        calculus, k = self.problem.calculus, len(self.flip(params))
        scores = np.zeros((len(rows), k))
        if self.rule != self.kernels.GIVEN:
            if isinstance(calculus, MulticlassCalculus):
                targets = calculus.distributions(targets, k)
            self._run(params, rows, steps, np.ascontiguousarray(targets, float), scores, duals)
            return scores
        # Any other loss of all the scores gives its slopes in NumPy, a few rows at a time.
        for cut in row_blocks(len(rows), 1, max(min(len(self.problem.rows) // 16, 32), 1), least=1):
            self._run(params, rows[cut], 0 * steps[cut], scores[cut].copy(), scores[cut], None)
            slopes = calculus.value_and_slope(targets[cut], scores[cut])[1]
            slopes = slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True) / 4, 1)
            self._run(
                params,
                rows[cut],
                steps[cut],
                np.ascontiguousarray(slopes),
                scores[cut].copy(),
                None,
            )
        return scores

    def _run(
        self,
        params: Array,
        rows: Array,
        steps: Array,
        targets: Array,
        scores: Array,
        duals: Array | None,
    ) -> None:
        rest = (steps, self.rule, self.table, targets, scores, duals, params)
        rest += (self.problem.model.constant, self.scaling, self.strengths)  # type: ignore[assignment]
        if self.sparse:
            self.kernels.sweep_sparse(*self.parts, rows, *rest)
        elif self.X.flags.c_contiguous:
            self.kernels.sweep_dense(self.read_only(self.X), rows, *rest)
        else:
            gathered = self.read_only(np.ascontiguousarray(self.X[rows]))
            self.kernels.sweep_dense(gathered, np.arange(len(rows)), *rest)


class Lane:
    """Some of the outputs, with their own parameters, targets and row order."""

    def __init__(self, loop: RowLoop, outputs: slice, start: Array, seed: int) -> None:
        problem, self.outputs = loop.problem, outputs
        self.params = loop.flip(start[outputs]).copy()
        targets = problem.samples.targets
        self.targets = np.ascontiguousarray(
            targets if problem.calculus.coupled else targets[:, outputs]
        )
        self.shuffler = Shuffler(seed)


class ProximalSGD:
    """With a `clock`, (t, t0), the rate of a stream's t-th step is `rate / sqrt(1 + t / t0)`."""

    def __init__(
        self,
        problem: RowProblem,
        start: Array,
        rate: float,
        seed: int,
        clock: tuple[int, float] | None = None,
    ) -> None:
        self.clock = clock
        self.problem, self.loop, self.rate = problem, RowLoop(problem, primal=True), rate
        self.lanes = [Lane(self.loop, outputs, start, seed) for outputs in problem.lanes()]
        self.best = np.inf

    def solution(self) -> Array:
        return np.concatenate([self.loop.flip(lane.params) for lane in self.lanes])

    def epoch(self, first: float, last: float) -> float:
        loss = sum(in_threads(lambda lane: self.sweep(lane, first, last), self.lanes))
        return loss + self.problem.penalty.value(self.solution())

    def sweep(self, lane: Lane, first: float, last: float) -> float:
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
            targets = lane.targets.take(rows, axis=0)
            scores = self.loop.sweep(lane.params, rows, rates * weights, targets)
            with np.errstate(all="ignore"):
                loss += np.einsum("i,ij->", weights, problem.calculus.value(targets, scores))
        return loss / n

    def settled(self, tol: float) -> bool:
        """Each cycle is twice as long as the last, so it gains about as much as it leaves."""
        value, previous = self.problem.value(self.solution()), self.best
        self.best = min(value, previous)
        return abs(previous - value) <= tol * max(abs(value), self.problem.floor)


class DualAscent:
    """SDCA. An unpenalised intercept is a penalised one whose centre follows it after each sweep.

    Rows whose slopes stay put are left out of the short sweeps that follow each full one.
    """

    def __init__(self, problem: RowProblem, alpha: float, seed: int) -> None:
        self.problem, self.loop, self.alpha = problem, RowLoop(problem, primal=False), alpha
        start = np.zeros(problem.model.shape)
        self.lanes = [Lane(self.loop, outputs, start, seed) for outputs in problem.lanes()]
        self.duals = {
            id(lane): np.zeros((len(problem.rows), len(start[lane.outputs]))) for lane in self.lanes
        }
        self.steps = problem.weights / (alpha * len(problem.rows))
        self.value, self.motion, self.gap_per_motion = np.inf, np.inf, 0.05

    solution = ProximalSGD.solution

    def epoch(self, first: float, last: float) -> float:
        loss, self.motion = np.sum(in_threads(self._sweeps, self.lanes), axis=0)
        self.value = loss + self.alpha / 2 * sum(
            np.vdot(w := self.loop.flip(lane.params)[:, :-1].T, w) for lane in self.lanes
        )
        return float(self.value)

    def _sweeps(self, lane: Lane) -> tuple[float, float]:
        """One sweep over all rows, then as much work again on those that moved."""
        n = len(self.problem.rows)
        visits, loss, motion = self._sweep(lane, np.arange(n), measure=True)
        budget, recent = 2 * n, motion
        while 0 < len(visits) < 0.7 * n and budget > 0 and recent > 0.02 * motion:
            budget -= len(visits) + 100
            visits, _, recent = self._sweep(lane, visits, measure=False)
        return loss / n, motion / n

    def _sweep(self, lane: Lane, visits: Array, measure: bool) -> tuple[Array, float, float]:
        problem, duals, loss, motion, moved = self.problem, self.duals[id(lane)], 0.0, 0.0, []
        order = visits[lane.shuffler.order(len(visits))]
        for cut in row_blocks(len(order), 1, self.loop.piece):
            piece = order[cut]
            rows, before = problem.rows[piece], duals.take(piece, axis=0)
            targets, after = lane.targets.take(rows, axis=0), before.copy()
            scores = self.loop.sweep(lane.params, rows, self.steps[piece], targets, after)
            duals[piece] = after
            before -= after
            sizes = np.einsum("ij,ij->i", before, before)
            motion += np.einsum("i,i", sizes, problem.weights[piece])
            moved.append(piece[sizes > 0])
            if measure:
                with np.errstate(all="ignore"):
                    loss += np.einsum(
                        "i,ij->", problem.weights[piece], problem.calculus.value(targets, scores)
                    )
        if constant := problem.model.constant:
            self.loop.flip(lane.params)[:, -1] -= constant * np.einsum("i,ij->j", self.steps, duals)
        return np.concatenate(moved), loss, motion

    def settled(self, tol: float) -> bool:
        """The duality gap costs a pass, so it is taken when the slopes' motion says it is due."""
        problem = self.problem
        if self.motion * self.gap_per_motion > tol * abs(self.value):
            return False
        params, calculus, n = self.solution(), problem.calculus, len(problem.rows)
        duals = np.hstack(list(self.duals.values()))
        scores = problem.shard.design.forward(params)
        loss = gap = 0.0
        for cut in row_blocks(n, duals.shape[1]):
            rows, weights = problem.rows[cut], problem.weights[cut] / n
            targets, met = problem.samples.targets[rows], scores[rows].astype(float)
            points = calculus.scores_at(targets, duals[cut])
            losses = calculus.value(targets, met).sum(axis=1)
            loss += weights @ losses
            tangents = calculus.value(targets, points).sum(axis=1) + np.vecdot(
                duals[cut], met - points
            )
            gap += weights @ (losses - tangents)
        # The slopes sum to zero only at the intercept's optimum: allow it 100 more such moves.
        gap += 100 * self.alpha * np.sum((problem.model.constant * self.steps @ duals) ** 2)
        self.gap_per_motion = 0.7 * gap / (self.motion + 1e-300)
        return gap <= tol * max(abs(loss + problem.penalty.value(params)), problem.floor)
