"""One sweep of dual ascent over some rows, for some outputs: in general, and by quicker kernels for
the usual losses on a sparse X. Rows are numbered by their place among the distinct ones."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.scalar import ScalarCalculus
from ...._data.matrix import row_blocks
from ...._optimize.epochs import Shuffler
from ...._typing import Array
from .rivals import FEWEST_RIVALS, Rivals
from .rows import GROUP, OutputBlock, RowLoop

MOST_SPARE = 2**23  # numbers in lanes that hold no output, where those are the majority: 67 MB


class Swept(NamedTuple):
    """The sums have an entry for each block, and count each row by its step."""

    by_visit: Array  # the `changes` that each visit made
    losses: Array  # as the rows were met. Only a sweep of all the rows need give them
    changes: Array  # of the slopes, squared


class Sweeps(ABC):
    """The state of some outputs, in the layout that one kernel wants.

    Attributes
    ----------
    params : (outputs, width), a view of the kernel's own.
    duals : (rows, outputs), likewise.
    """

    params: Array
    duals: Array

    def __init__(self, loop: RowLoop, steps: Array, seed: int) -> None:
        self.loop, self.steps, self.shuffler = loop, steps, Shuffler(seed)

    def sweep(self, order: Array) -> Swept:
        """Step on these rows in turn."""
        cuts = row_blocks(len(order), 1, self.loop.piece)
        whole = len(order) == len(self.steps)
        by_visit, losses, changes = zip(*(self._piece(order[cut], whole) for cut in cuts))
        return Swept(np.concatenate(by_visit), np.add.reduce(losses), np.add.reduce(changes))

    @abstractmethod
    def _piece(self, order: Array, measure: bool) -> Swept: ...


class GatheredSweeps(Sweeps):
    """For any loss and X: the loop of SGD, on copies of what it needs of each row."""

    def __init__(self, loop: RowLoop, rows: Array, steps: Array, outputs: OutputBlock) -> None:
        super().__init__(loop, steps, outputs.shuffler.state)
        self.rows, self.outputs = rows, outputs
        self.params, self.duals = loop.flip(outputs.params), np.zeros((len(rows), outputs.count))
        maximum = loop.calculus.coupled and loop.calculus.kinked
        self.finds_rivals = maximum and outputs.count > 2 * FEWEST_RIVALS and not loop.sparse
        self.rivals: Rivals | None = None

    def sweep(self, order: Array) -> Swept:
        if self.finds_rivals:
            self.rivals = Rivals.blank(self.duals)
        return super().sweep(order)

    def _piece(self, order: Array, measure: bool) -> Swept:
        outputs, rows, steps = self.outputs, self.rows[order], self.steps[order]
        before = self.duals.take(order, axis=0)
        after = before.copy()
        scores = self.loop.sweep(outputs, rows, steps, after)
        self.duals[order] = after
        if self.rivals:
            offset = None if outputs.offset is None else outputs.offset[rows]
            self.rivals.choose(order, outputs.terms[rows], scores, after, offset)
        before -= after
        before *= before
        changes = self.loop.calculus.by_block(steps @ before)
        losses = self.loop.loss_met(outputs, rows, scores, steps) if measure else 0 * changes
        return Swept(steps * np.einsum("ij->i", before), losses, changes)


class OneOutputSweeps(Sweeps):
    """For a margin or residual loss on a sparse X."""

    def __init__(self, loop: RowLoop, rows: Array, steps: Array, seed: int, output: int) -> None:
        super().__init__(loop, steps, seed)
        kernels, samples = loop.kernels, loop.samples
        self.records = _records(loop, rows, steps)
        self.records[:, kernels.TARGET] = self.targets = samples.targets[:, output].take(rows)
        if samples.offset is not None:
            self.records[:, kernels.OFFSET] = samples.offset[:, output].take(rows)
        self.params = np.zeros((1, samples.shape[1] + 1))
        self.duals = self.records[:, kernels.DUAL, None]

    def sweep(self, order: Array) -> Swept:
        swept = super().sweep(order)
        if len(order) < len(self.steps):
            return swept
        scores = self.records[:, self.loop.kernels.SCORE, None]
        losses = self.steps @ self.loop.calculus.value(self.targets[:, None], scores)
        return swept._replace(losses=losses)

    def _piece(self, order: Array, measure: bool) -> Swept:
        loop, changes = self.loop, np.zeros(len(order))
        loop.kernels.ascend_sparse(
            *loop.parts[:2], self.records, order, loop.rule, loop.table, loop.ramps,
            self.params[0], loop.constant, loop.pull, changes,
        )  # fmt: skip
        return Swept(changes, np.zeros(1), changes.sum(keepdims=True))


class LaneSweeps(Sweeps):
    """For several outputs on a sparse X, which lie in the lanes of SIMD vectors."""

    def __init__(
        self, loop: RowLoop, records: Array, steps: Array, seed: int, targets: Array
    ) -> None:
        super().__init__(loop, steps, seed)
        from . import lane_kernels

        (n, k), width = targets.shape, loop.samples.shape[1] + 1
        self.kernels, self.records, count = lane_kernels, records, math.ceil(k / GROUP)
        self.labels = _aligned_zeros(2 * count * n, GROUP)
        self.weights = _aligned_zeros(count * width, GROUP)
        by_row = self.labels.reshape(n, 2, -1)
        by_row[:, 0, :k] = targets
        self.duals, self.params = by_row[:, 1, :k], self.weights.reshape(width, -1)[:, :k].T
        self.used = (np.arange(count * GROUP) < k).reshape(count, GROUP)


class RampSweeps(LaneSweeps):
    """For up to GROUP outputs under a piecewise linear or quadratic loss."""

    def _piece(self, order: Array, measure: bool) -> Swept:
        loop, changes, k = self.loop, np.zeros(len(order)), len(self.params)
        assert isinstance(loop.calculus, ScalarCalculus) and loop.calculus.ramps
        sums = np.vstack([np.zeros((2, GROUP)), self.used])
        self.kernels.ascend_ramps(
            *loop.parts[:2], self.records, order, loop.calculus.residual, loop.ramps,
            self.labels, self.weights, loop.constant, loop.pull, changes, sums,
        )  # fmt: skip
        if least := loop.calculus.ramps.least:
            sums[0] += least * self.steps[order].sum()
        return Swept(changes, sums[0, :k], sums[1, :k])


class SoftmaxSweeps(LaneSweeps):
    """For any number of classes under a softmax link."""

    def __init__(self, loop: RowLoop, rows: Array, steps: Array, seed: int) -> None:
        calculus, targets, k = loop.calculus, loop.samples.targets, loop.n_outputs
        assert isinstance(calculus, MulticlassCalculus)
        terms = calculus.link_terms(targets).T.take(rows, axis=1).T
        super().__init__(loop, _records(loop, rows, steps), steps, seed, terms)
        # The loss may add a constant to the kernel's, such as the targets' entropy. Only the curve
        # shows it, so a few rows, which come at random, are enough to go by.
        some = rows[:256]
        constants = calculus.value(targets[some], np.zeros((len(some), k)))[:, 0] - math.log(k)
        self.constant = steps.sum() * np.average(constants, weights=steps[: len(some)])

    def sweep(self, order: Array) -> Swept:
        swept = super().sweep(order)
        return swept._replace(losses=swept.losses + self.constant)

    def _piece(self, order: Array, measure: bool) -> Swept:
        loop, changes = self.loop, np.zeros(len(order))
        losses = self.kernels.ascend_softmax(
            *loop.parts[:2], self.records, order, self.kernels.SPARE_SCORE * ~self.used,
            self.labels, self.weights, loop.constant, loop.pull, changes,
        )  # fmt: skip
        return Swept(changes, np.array([losses]), changes.sum(keepdims=True))


def sweeps_for(loop: RowLoop, rows: Array, steps: Array, seed: int) -> list[Sweeps]:
    """One for each group of outputs. `rows` are the distinct rows of X."""
    calculus, samples, k = loop.calculus, loop.samples, loop.n_outputs
    in_lanes = loop.sparse and k > 1 and samples.offset is None and _fills_lanes(loop)
    if in_lanes and isinstance(calculus, MulticlassCalculus) and calculus.softmax_link:
        return [SoftmaxSweeps(loop, rows, steps, seed)]
    if in_lanes and isinstance(calculus, ScalarCalculus) and calculus.ramps:
        records = _records(loop, rows, steps)
        targets = (samples.targets.T[own].take(rows, axis=1).T for own in loop.output_groups())
        return [RampSweeps(loop, records, steps, seed, own) for own in targets]
    # Rows whose slopes stay put are skipped, and few do so for many outputs at once.
    if loop.sparse and not calculus.coupled and (k == 1 or calculus.goes_flat):
        return [OneOutputSweeps(loop, rows, steps, seed, output) for output in range(k)]
    blocks = loop.output_blocks(np.zeros((k, samples.shape[1] + 1)), seed)
    return [GatheredSweeps(loop, rows, steps, own) for own in blocks]


def _fills_lanes(loop: RowLoop) -> bool:
    (n, d), used = loop.samples.shape, loop.output_groups()[0].stop
    spare = -used % GROUP
    return spare <= used or spare * (d + 2 * n) <= MOST_SPARE


def _aligned_zeros(n: int, width: int) -> Array:
    """They begin on a cache line, since a load across two is slower."""
    memory = np.zeros(n * width + 8)
    first = -memory.ctypes.data // 8 % 8
    return memory[first : first + n * width].reshape(n, width)


def _records(loop: RowLoop, rows: Array, steps: Array) -> Array:
    kernels, starts = loop.kernels, loop.parts[2]
    records = _aligned_zeros(len(rows), kernels.RECORD)
    records[:, kernels.FIRST], records[:, kernels.LAST] = starts.take(rows), starts.take(rows + 1)
    records[:, kernels.STEP] = steps
    return records
