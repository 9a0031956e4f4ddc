"""What SGD and dual coordinate ascent share: the compiled loop that steps on one row at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...._calculus.base import ExactCalculus
from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.pointwise import PointwiseCalculus
from ...._calculus.scalar import ScalarCalculus
from ...._data.matrix import Sparse, is_mapped, row_blocks
from ...._data.samples import Samples
from ...._optimize.epochs import Shuffler
from ...._typing import Array
from ...model import LinearModel
from ...penalty import Penalty
from .rivals import Rivals

_NO_TABLE = np.zeros((2, 2))
THREADED_WORK = 2**20  # stored cells times outputs, below which a thread costs more than it saves
GROUP = 16  # outputs, at most, that one thread trains at a time: as many as a vector has lanes
# The rows whose slopes, or parabolas, NumPy gives at a time. A parabola stays true for longer.
SLOPES, PARABOLAS = 32, 256
STEEP_SLOPE, ORDINARY_SCORE = 1e4, 4.0  # a row with such a slope gets the parabola at such a score
TRUSTED_DISTANCE = 2.0  # the furthest that a parabola lets its row's score move, in its units
# A vector's lanes all work on every column. Beyond this many columns for each class, two threads
# that take the classes one by one win.
LANE_COLUMNS = 4
LANE_PIECE = 2**13  # rows, whose scores stay in cache until their loss is taken


@dataclass
class OutputBlock:
    """Outputs that one thread trains, with their own parameters, targets and order of rows."""

    count: int
    params: Array  # in the kernel's layout
    targets: Array
    terms: Array  # the targets as the kernel takes them
    shuffler: Shuffler
    offset: Array | None


class RowLoop:
    """The kernel's arguments for one problem. With a `penalty` it takes steps of SGD; without one,
    those of dual ascent. `n_visits` is the length of an epoch."""

    def __init__(
        self,
        samples: Samples,
        calculus: ExactCalculus,
        n_outputs: int,
        model: LinearModel,
        n_visits: int,
        penalty: Penalty | None = None,
    ) -> None:
        from ...._data.kernels import read_only
        from . import row_kernels as kernels

        self.samples, self.calculus, self.n_outputs = samples, calculus, n_outputs
        self.kernels, self.read_only, self.n_visits = kernels, read_only, n_visits
        self.table, self.rule = _NO_TABLE, kernels.GIVEN
        if isinstance(calculus, ScalarCalculus):
            self.table = calculus.table.pairs
            self.rule = kernels.RESIDUAL if calculus.residual else kernels.MARGIN
        elif isinstance(calculus, MulticlassCalculus) and calculus.linked:
            self.rule = kernels.SOFTMAX if calculus.softmax_link else kernels.MAXIMUM
        elif isinstance(calculus, PointwiseCalculus):
            self.rule = kernels.PARABOLA
        self.constant = self.pull = model.constant
        self.strengths: Array | None = None
        self.overlaps: Array | None = None
        if penalty is not None:
            l2, l1 = penalty.l2, penalty.l1
            rows = [l2, 0 * l2 if l1 is None else l1, 0 * l2, *(penalty.bounds or ())]
            self.strengths = np.array(rows)[:, :-1].copy()
        matrix = samples.matrix
        self.sparse, self.X = matrix.sparse, matrix.X
        if isinstance(matrix, Sparse):
            self._scale_entries(matrix, model)
        else:
            self.scaling = np.array([model.scaler.centre, model.scaler.factor])
            if not (is_mapped(self.X) or self.X.nbytes > 2**27):
                self.X = np.ascontiguousarray(self.X)
        # Pieces short enough for Ctrl-C, and for a gathered copy of their rows to be small.
        gathered = not (self.sparse or self.X.flags.c_contiguous)
        work = matrix.stored // max(matrix.shape[0], 1) * (8 if gathered else 1) + 512
        self.piece = max(min(2**25 // work, 2**18 // n_outputs), 64)
        self.in_lanes = penalty is not None and self._suits_lanes()
        if self.in_lanes:  # a whole number of the kernel's groups of rows
            self.piece = LANE_PIECE

    def _suits_lanes(self) -> bool:
        """Whether SGD is faster with a class in each lane of a vector."""
        if self.sparse or self.n_outputs < 3 or self.X.shape[1] > LANE_COLUMNS * self.n_outputs:
            return False
        of_ramps = self.rule == self.kernels.MARGIN and self.calculus.piecewise
        return self.n_outputs <= GROUP and (of_ramps or self.rule == self.kernels.SOFTMAX)

    @cached_property
    def ramps(self) -> Array:
        """A row for each ramp of a margin or residual loss, if it has any."""
        assert isinstance(self.calculus, ScalarCalculus)
        ramps = self.calculus.ramps
        return np.array(ramps.parts if ramps else np.zeros((0, 5)), float)

    def _scale_entries(self, matrix: Sparse, model: LinearModel) -> None:
        from ...._data.kernels import csr_parts

        self.parts, centre, factor = csr_parts(matrix.X), model.scaler.centre, model.scaler.factor
        primal = self.strengths is not None
        # Implicit centring squares an offset's rounding, so take a large one off the entries.
        far = matrix.full(np.abs(centre * factor) > (10 if primal else 0))
        if primal or far.any() or factor.min() < 1:  # dual ascent seldom scales a column
            entries, overlaps = np.empty_like(self.parts[0]), np.empty(matrix.shape[0])
            scaling = np.column_stack([centre * far, factor, centre * ~far * factor])
            matrix.by_bands("scale_entries", scaling, entries, overlaps)
            self.parts = self.read_only(entries), *self.parts[1:]
            if self.strengths is not None:
                self.strengths[2], self.overlaps = scaling[:, 2], overlaps

    def flip(self, params: Array) -> Array:
        """Between (outputs, d + 1) and the kernel's layout, as a view."""
        return params.T if self.sparse else params

    def output_groups(self) -> list[slice]:
        """Outputs for threads to train: an even number of groups of up to GROUP. They depend on the
        problem alone, so the threads do not show."""
        k = self.n_outputs
        light = self.samples.matrix.stored * k < THREADED_WORK and k <= GROUP
        if self.calculus.coupled or self.in_lanes or light:
            return [slice(0, k)]
        return row_blocks(k, 1, math.ceil(k / (2 * math.ceil(k / (2 * GROUP)))), least=1)

    def output_blocks(self, start: Array, seed: int) -> list[OutputBlock]:
        calculus, blocks = self.calculus, []
        for outputs in self.output_groups():
            targets = self.samples.targets if calculus.coupled else self.samples.targets[:, outputs]
            terms = targets = np.ascontiguousarray(targets)
            if isinstance(calculus, MulticlassCalculus) and calculus.linked:
                terms = np.ascontiguousarray(calculus.link_terms(self.samples.targets))
            params = self.flip(start[outputs]).copy()
            offset = None if self.samples.offset is None else self.samples.offset[:, outputs].copy()
            blocks.append(
                OutputBlock(len(start[outputs]), params, targets, terms, Shuffler(seed), offset)
            )
        return blocks

    def loss_met(self, block: OutputBlock, rows: Array, scores: Array, weights: Array) -> Array:
        targets = block.targets.take(rows, axis=0)
        if self.in_lanes and self.calculus.coupled:  # NumPy is slow to sum along a short row
            targets, scores = np.asfortranarray(targets), np.asfortranarray(scores)
        return weights @ self.calculus.value(targets, scores)

    def sweep(
        self, block: OutputBlock, rows: Array, steps: Array, duals: Array | None = None
    ) -> Array:
        """Step on each row in turn, and return the scores that each one met."""
        params, terms = block.params, block.terms.take(rows, axis=0)
        # The kernel adds the model's part to these scores.
        scores = np.zeros((len(rows), block.count)) if block.offset is None else block.offset[rows]
        if self.rule not in (self.kernels.GIVEN, self.kernels.PARABOLA):
            self._run(params, rows, steps, np.ascontiguousarray(terms, float), scores, duals)
            return scores
        # Any other loss gives its slopes in NumPy, a few rows at a time.
        most = PARABOLAS if self.rule == self.kernels.PARABOLA else SLOPES
        for cut in row_blocks(len(rows), 1, max(min(self.n_visits // 16, most), 1), least=1):
            offset, unused = scores[cut].copy(), np.zeros((len(rows[cut]), 2 * block.count))
            self._run(params, rows[cut], 0 * steps[cut], unused, scores[cut], None)
            given = np.ascontiguousarray(self._given(terms[cut], scores[cut]))
            self._run(params, rows[cut], steps[cut], given, offset, None)
        return scores

    def sweep_rivals(
        self, params: Array, rows: Array, steps: Array, duals: Array, rivals: Rivals, order: Array
    ) -> None:
        """Dual ascent on a few classes of `rows[order]` of a dense X, which `duals` are for."""
        loss = self.rule, self.table, rivals.terms, np.zeros(duals.shape), duals
        model = params, self.constant, self.scaling, None, rivals.classes
        self.kernels.sweep_dense(*self._dense_rows(rows), steps, *loss, *model, order)

    def _given(self, targets: Array, scores: Array) -> Array:
        """What stands in for the loss near these scores."""
        slopes = self.calculus.value_and_slope(targets, scores)[1]
        if self.rule == self.kernels.GIVEN:
            return slopes / np.maximum(np.abs(slopes).max(axis=1, keepdims=True) / 4, 1)
        if (steep := ~(np.abs(slopes) < STEEP_SLOPE)).any():
            # From high on an exponential, a parabola would lead down by only 1 at each visit.
            nearer = np.clip(scores, -ORDINARY_SCORE, ORDINARY_SCORE)
            milder = self.calculus.value_and_slope(targets, nearer)[1]
            steep &= ~(np.abs(slopes) < 2 * np.abs(milder))
            scores, slopes = np.where(steep, nearer, scores), np.where(steep, milder, slopes)
        # Cutting a steep slope would bias the fit. Curvature only shortens a long step.
        curvature = np.abs(slopes) / TRUSTED_DISTANCE
        if not self.calculus.kinked:
            curvature = np.fmax(curvature, self.calculus.curvature(targets, scores).diagonal)
        return np.hstack([slopes - curvature * scores, curvature])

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
        elif self.in_lanes:
            from .lane_kernels import sweep_lanes

            ramps = None if self.rule == self.kernels.SOFTMAX else self.ramps
            about = (steps, ramps, targets, scores, params, self.constant)
            sweep_lanes(*self._dense_rows(rows), *about, *model)
        else:
            self.kernels.sweep_dense(
                *self._dense_rows(rows), *rest, *model, None, np.arange(len(rows))
            )

    def _dense_rows(self, rows: Array) -> tuple[Array, Array]:
        """A C-ordered array, and where in it these rows are."""
        if self.X.flags.c_contiguous:
            return self.read_only(self.X), rows
        return self.read_only(np.ascontiguousarray(self.X[rows])), np.arange(len(rows))
