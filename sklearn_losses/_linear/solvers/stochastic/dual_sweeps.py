"""One sweep of dual ascent over some rows, for some outputs. Rows are numbered by their place among
the distinct ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from ...._data.matrix import row_blocks
from ...._typing import Array
from .rows import OutputBlock, RowLoop


class Swept(NamedTuple):
    """Sums in which each row counts by its step. The last two have an entry for each block."""

    by_visit: Array  # the `changes` that each visit made
    losses: Array  # as the rows were met. Only a sweep of all the rows need give them
    changes: Array  # of the slopes, squared


class Sweeps(ABC):
    """The state of some outputs, in the layout that one kernel wants.

    Attributes
    ----------
    params : (outputs, width), a view of the kernel's own.
    duals : (rows, outputs), likewise.
    rng : for the order of the rows.
    """

    params: Array
    duals: Array
    rng: np.random.Generator

    @abstractmethod
    def sweep(self, order: Array) -> Swept:
        """Step on these rows in turn."""


class BlockSweeps(Sweeps):
    """For any loss and X."""

    def __init__(self, loop: RowLoop, rows: Array, steps: Array, block: OutputBlock) -> None:
        self.loop, self.rows, self.steps, self.block, self.rng = loop, rows, steps, block, block.rng
        self.params, self.duals = loop.flip(block.params), np.zeros((len(rows), block.count))
        self.terms = np.ascontiguousarray(block.terms.take(rows, axis=0), float)

    def sweep(self, order: Array) -> Swept:
        from .step_kernels import SOFTMAX

        loop, losses = self.loop, np.zeros(1)
        relaxation = 1.0 if loop.loss.rule == SOFTMAX else loop.kernels.OVER_RELAXATION
        by_visit, by_output = np.zeros(len(order)), np.zeros(self.block.count)
        for cut in row_blocks(len(order), 1, loop.piece):
            rows, steps = self.rows[order[cut]], self.steps[order[cut]]
            duals = loop.kernels.Duals(self.duals, order[cut], relaxation, by_visit[cut], by_output)
            scores = loop.offsets(self.block, rows)
            loop.run(loop.kernels.Batch(rows, steps, self.terms, scores), self.block.params, duals)
            if len(order) == len(self.rows):
                losses = losses + loop.loss_met(self.block, rows, scores, steps)
        return Swept(by_visit, losses, loop.calculus.by_block(by_output))


class OneOutputSweeps(Sweeps):
    """For one margin or residual on a sparse X."""

    def __init__(self, loop: RowLoop, rows: Array, steps: Array, seed: int) -> None:
        self.loop, self.steps, self.rng = loop, steps, np.random.default_rng(seed)
        kernels, samples, starts = loop.kernels, loop.samples, loop.csr.starts
        self.records = records = _aligned_zeros(len(rows), kernels.RECORD)
        records[:, kernels.FIRST], records[:, kernels.LAST] = (
            starts.take(rows),
            starts.take(rows + 1),
        )
        records[:, kernels.STEP] = steps
        records[:, kernels.TARGET] = self.targets = samples.targets[:, 0].take(rows)
        if samples.offset is not None:
            records[:, kernels.OFFSET] = samples.offset[:, 0].take(rows)
        self.params = np.zeros((1, samples.shape[1] + 1))
        self.duals = records[:, kernels.SLOPE, None]

    def sweep(self, order: Array) -> Swept:
        loop, by_visit, losses = self.loop, np.zeros(len(order)), np.zeros(1)
        for cut in row_blocks(len(order), 1, loop.piece):
            loop.kernels.sdca_one_output(
                loop.csr, self.records, order[cut], loop.loss, self.params[0], by_visit[cut]
            )
        if len(order) == len(self.steps):
            scores = self.records[:, loop.kernels.SCORE, None]
            losses = self.steps @ loop.calculus.value(self.targets[:, None], scores)
        return Swept(by_visit, losses, by_visit.sum(keepdims=True))


def sweeps_for(loop: RowLoop, rows: Array, steps: Array, seed: int) -> list[Sweeps]:
    """One for each group of outputs. `rows` are the distinct rows of X."""
    if loop.sparse and loop.n_outputs == 1 and not loop.calculus.coupled:
        return [OneOutputSweeps(loop, rows, steps, seed)]
    blocks = loop.output_blocks(np.zeros((loop.n_outputs, loop.samples.shape[1] + 1)), seed)
    return [BlockSweeps(loop, rows, steps, block) for block in blocks]


def _aligned_zeros(n: int, width: int) -> Array:
    """They begin on a cache line, since a load across two is slower."""
    memory = np.zeros(n * width + 8)
    first = -memory.ctypes.data // 8 % 8
    return memory[first : first + n * width].reshape(n, width)
