"""What linear SGD and dual coordinate ascent share: a problem, and the compiled loop over it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.matrix import Sparse, is_mapped, row_blocks
from .._data.samples import Samples
from .._models.linear import LinearModel
from .._objective.penalty import Penalty
from .._objective.shards import LinearShard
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

    def lanes(self, apart: bool) -> list[slice]:
        """Groups of outputs that threads can train apart. They depend on the problem alone."""
        k = self.model.n_outputs
        if self.calculus.coupled or k == 1 or self.samples.matrix.stored * k < 2**20:
            return [slice(0, k)]
        return row_blocks(k, 1, 1 if apart else -(-k // (2 * -(-k // 32))), least=1)


class RowLoop:
    """The kernel's arguments for one problem. Parameters are kept in the kernel's layout."""

    def __init__(self, problem: RowProblem, primal: bool) -> None:
        from .._data.kernels import csr_parts, read_only
        from . import row_kernels as kernels

        self.problem, self.kernels, self.read_only = problem, kernels, read_only
        calculus, matrix, scaler = problem.calculus, problem.samples.matrix, problem.model.scaler
        self.table, self.rule = _NO_TABLE, kernels.GIVEN
        if isinstance(calculus, ScalarCalculus):
            self.table = calculus.table.pairs
            self.rule = kernels.RESIDUAL if calculus.residual else kernels.MARGIN
        elif calculus.convex:
            self.rule = kernels.SOFTMAX if calculus.softmax_link else kernels.MAXIMUM
        self.constant = self.pull = problem.model.constant
        self.strengths = self.overlaps = None
        if primal:
            l2, l1 = problem.penalty.l2, problem.penalty.l1
            self.strengths = np.array([l2, 0 * l2 if l1 is None else l1, 0 * l2])[:, :-1].copy()
        self.sparse, self.X = matrix.sparse, matrix.X
        if isinstance(matrix, Sparse):
            self.parts, centre = csr_parts(matrix.X), scaler.centre
            # Implicit centring squares an offset's rounding, so take a large one off the entries.
            far = matrix.full(np.abs(centre * scaler.factor) > (10 if primal else 0))
            if primal or far.any():
                entries, overlaps = np.empty_like(self.parts[0]), np.empty(matrix.shape[0])
                scaling = np.column_stack(
                    [centre * far, scaler.factor, centre * ~far * scaler.factor]
                )
                matrix.by_bands("scale_entries", scaling, entries, overlaps)
                self.parts = read_only(entries), *self.parts[1:]
                if self.strengths is not None:
                    self.strengths[2], self.overlaps = scaling[:, 2], overlaps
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

    def terms(self, targets: Array) -> Array:
        """Targets as `sweep` takes them."""
        calculus = self.problem.calculus
        if isinstance(calculus, MulticlassCalculus) and self.rule != self.kernels.GIVEN:
            return np.ascontiguousarray(calculus.link_terms(targets, self.problem.model.n_outputs))
        return targets

    def sweep(
        self, params: Array, rows: Array, steps: Array, targets: Array, duals: Array | None = None
    ) -> Array:
        """Step on each row in turn, and return the scores that each one met."""
        calculus, k = self.problem.calculus, len(self.flip(params))
        scores = np.zeros((len(rows), k))
        if self.rule != self.kernels.GIVEN:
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
        rest = (steps, self.rule, self.table, targets, scores, duals, params, self.constant)
        model = (self.overlaps if self.sparse else self.scaling, self.strengths)
        if self.sparse:
            self.kernels.sweep_sparse(*self.parts, self.pull, rows, *rest, *model)
        elif self.X.flags.c_contiguous:
            self.kernels.sweep_dense(self.read_only(self.X), rows, *rest, *model)
        else:
            gathered = self.read_only(np.ascontiguousarray(self.X[rows]))
            self.kernels.sweep_dense(gathered, np.arange(len(rows)), *rest, *model)


class Lane:
    """Some of the outputs, with their own parameters, targets and row order."""

    # Under dual ascent: each row's slopes; the loss and the motion of the last full sweep.
    duals: Array
    loss, motion = 0.0, np.inf

    def __init__(self, loop: RowLoop, outputs: slice, start: Array, seed: int) -> None:
        targets = loop.problem.samples.targets
        self.params, self.shuffler = loop.flip(start[outputs]).copy(), Shuffler(seed)
        self.targets = np.ascontiguousarray(
            targets if loop.problem.calculus.coupled else targets[:, outputs]
        )
        self.terms = loop.terms(self.targets)


class RowSolver:
    def __init__(self, problem: RowProblem, start: Array, seed: int, primal: bool) -> None:
        self.problem, self.loop = problem, RowLoop(problem, primal)
        # Dual ascent skips rows whose slopes stay put, and few do so for many outputs at once.
        groups = problem.lanes(apart=not primal and problem.calculus.goes_flat)
        self.lanes = [Lane(self.loop, outputs, start, seed) for outputs in groups]

    def solution(self) -> Array:
        return np.concatenate([self.loop.flip(lane.params) for lane in self.lanes])

    def loss_met(self, targets: Array, scores: Array, weights: Array) -> float:
        # Not by BLAS, whose idle threads would spin on the cores that the lanes need.
        return np.einsum("i,ij->", weights, self.problem.calculus.value(targets, scores))
