"""What SGD and dual coordinate ascent share: a problem's rows and loss, as kernels take them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...._calculus.base import ExactCalculus
from ...._calculus.multi_score import MultiScoreCalculus
from ...._calculus.multiclass import MulticlassCalculus
from ...._calculus.pointwise import PointwiseCalculus
from ...._calculus.scalar import ScalarCalculus
from ...._data.matrix import Sparse, is_mapped, row_blocks
from ...._data.samples import Samples
from ...._typing import Array
from ...design import score_blocks
from ...elastic_net import ElasticNet
from ...model import LinearModel

if TYPE_CHECKING:  # at run time kernels are imported where they are used, as they load Numba
    from .row_kernels import Batch, Duals
    from .step_kernels import Prox, RowLoss

THREADED_WORK = 2**20  # stored cells times outputs, below which a thread costs more than it saves
GROUP = 16  # outputs, at most, that one thread trains at a time
# The rows whose slopes, or parabolas, NumPy gives at a time. A parabola stays true for longer.
SLOPES, PARABOLAS = 32, 256
STEEP_SLOPE, ORDINARY_SCORE = 1e4, 4.0  # a row with such a slope gets the parabola at such a score
TRUSTED_DISTANCE = 2.0  # the furthest that a parabola lets its row's score move, in its units
UNBOUNDED_SLOPES = PointwiseCalculus, MultiScoreCalculus  # the kinds of loss that get parabolas


def row_loss(calculus: ExactCalculus) -> RowLoss:
    from .step_kernels import GIVEN, MAXIMUM, PARABOLA, SOFTMAX, RowLoss

    if isinstance(calculus, ScalarCalculus):
        if calculus.ramps and calculus.ramps.parts:
            return RowLoss(ramps=np.array(calculus.ramps.parts, float), residual=calculus.residual)
        return RowLoss(table=calculus.table.pairs, residual=calculus.residual)
    if isinstance(calculus, MulticlassCalculus) and calculus.linked:
        return RowLoss(rule=SOFTMAX if calculus.softmax_link else MAXIMUM)
    return RowLoss(rule=PARABOLA if isinstance(calculus, UNBOUNDED_SLOPES) else GIVEN)


def prox_of(penalty: ElasticNet) -> Prox:
    from .step_kernels import Prox

    lower, upper = penalty.bounds or (penalty.l2, penalty.l2)  # stand-ins, which are never read
    return Prox(penalty.l2, penalty.steepness, penalty.bounds is not None, lower, upper)


def shuffled(values: Array, rng: np.random.Generator) -> Array:
    from .row_kernels import shuffle

    if len(values) < 512:  # a kernel's call would cost more than it saves
        return rng.permutation(values)
    shuffle(order := values.copy(), rng.random(len(values)))
    return order


@dataclass
class OutputBlock:
    """Outputs that one thread trains, with their own parameters, targets and order of rows."""

    count: int
    params: Array  # in the kernel's layout
    targets: Array
    terms: Array  # the targets as the kernel takes them
    offset: Array | None
    rng: np.random.Generator


class RowLoop:
    """Steps on the rows of one problem: those of SGD if it has a `penalty`, and else those of dual
    ascent. `n_visits` is the length of an epoch."""

    def __init__(
        self,
        samples: Samples,
        calculus: ExactCalculus,
        n_outputs: int,
        model: LinearModel,
        n_visits: int,
        penalty: ElasticNet | None = None,
    ) -> None:
        from ...._data.kernels import read_only
        from . import row_kernels

        self.samples, self.calculus, self.n_outputs = samples, calculus, n_outputs
        self.kernels, self.read_only, self.n_visits = row_kernels, read_only, n_visits
        self.loss, self.prox = row_loss(calculus), None if penalty is None else prox_of(penalty)
        self.penalty, matrix = penalty, samples.matrix
        self.sparse, X = matrix.sparse, matrix.X
        if isinstance(matrix, Sparse):
            self._scale_entries(matrix, model)
        else:
            X = X if is_mapped(X) or X.nbytes > 2**27 else np.ascontiguousarray(X)
            centre, factor = np.array([model.scaler.centre, model.scaler.factor])
            self.dense = row_kernels.DenseRows(read_only(X), centre, factor, float(model.constant))
        # Pieces short enough for Ctrl-C, and for a gathered copy of their rows to be small.
        gathered = not (self.sparse or X.flags.c_contiguous)
        work = matrix.stored // max(matrix.shape[0], 1) * (8 if gathered else 1) + 512
        self.piece = max(min(2**25 // work, 2**18 // n_outputs), 64)

    def _scale_entries(self, matrix: Sparse, model: LinearModel) -> None:
        from ...._data.kernels import csr_parts

        values, columns, starts = csr_parts(matrix.X)
        centre, factor, sgd = model.scaler.centre, model.scaler.factor, self.prox is not None
        # Implicit centring squares an offset's rounding, so take a large one off the entries.
        far = matrix.full(np.abs(centre * factor) > (10 if sgd else 0))
        if sgd or far.any() or factor.min() < 1:  # dual ascent seldom scales a column
            scaled, products = np.empty_like(values), np.empty(matrix.shape[0])
            implicit = centre * ~far * factor
            scaling = np.column_stack([centre * far, factor, implicit])
            matrix.by_bands("scale_entries", scaling, scaled, products)
            values, self.centring = (
                self.read_only(scaled),
                self.kernels.Centring(implicit, products),
            )
        self.csr = self.kernels.SparseRows(values, columns, starts, float(model.constant))

    def flip(self, params: Array) -> Array:
        """Between (outputs, d + 1) and the kernel's layout, as a view."""
        return params.T if self.sparse else params

    def output_groups(self) -> list[slice]:
        """Outputs for threads to train: an even number of groups of up to GROUP. They depend on the
        problem alone, so the threads do not show."""
        k = self.n_outputs
        light = self.samples.matrix.stored * k < THREADED_WORK and k <= GROUP
        if self.calculus.coupled or light:
            return [slice(0, k)]
        return row_blocks(k, 1, math.ceil(k / (2 * math.ceil(k / (2 * GROUP)))), least=1)

    def output_blocks(self, start: Array, seed: int) -> list[OutputBlock]:
        calculus, blocks = self.calculus, []
        for outputs in self.output_groups():
            targets = self.samples.targets if calculus.coupled else self.samples.targets[:, outputs]
            terms = targets = np.ascontiguousarray(targets)
            if isinstance(calculus, MulticlassCalculus) and calculus.linked:
                terms = np.ascontiguousarray(calculus.link_terms(self.samples.targets))
            params, rng = self.flip(start[outputs]).copy(), np.random.default_rng(seed)
            offset = None if self.samples.offset is None else self.samples.offset[:, outputs].copy()
            blocks.append(OutputBlock(len(start[outputs]), params, targets, terms, offset, rng))
        return blocks

    def loss_met(self, block: OutputBlock, rows: Array, scores: Array, weights: Array) -> Array:
        total = np.zeros(1)
        for cut in score_blocks(*scores.shape):
            targets, own = block.targets.take(rows[cut], axis=0), scores[cut]
            if self.calculus.coupled:  # NumPy is slow to sum a short row
                targets, own = np.asfortranarray(targets), np.asfortranarray(own)
            total = total + weights[cut] @ self.calculus.value(targets, own)
        return total

    def offsets(self, block: OutputBlock, rows: Array) -> Array:
        return np.zeros((len(rows), block.count)) if block.offset is None else block.offset[rows]

    def sweep(self, block: OutputBlock, rows: Array, steps: Array) -> Array:
        """Take a step of SGD on each row in turn, and return the scores that each one met."""
        from .step_kernels import GIVEN, PARABOLA

        Batch, params, terms = self.kernels.Batch, block.params, block.terms.take(rows, axis=0)
        scores = self.offsets(block, rows)
        if self.loss.rule not in (GIVEN, PARABOLA):
            self.run(Batch(rows, steps, np.ascontiguousarray(terms, float), scores), params)
            return scores
        # Any other loss gives its slopes in NumPy, a few rows at a time. Steps of zero find their
        # scores.
        most = PARABOLAS if self.loss.rule == PARABOLA else SLOPES
        for cut in row_blocks(len(rows), 1, max(min(self.n_visits // 16, most), 1), least=1):
            offset, unused = scores[cut].copy(), np.zeros((len(rows[cut]), 2 * block.count))
            self.run(Batch(rows[cut], 0 * steps[cut], unused, scores[cut]), params)
            given = np.ascontiguousarray(self._given(terms[cut], scores[cut]))
            batch = Batch(rows[cut], steps[cut], given, offset)
            if isinstance(self.calculus, MultiScoreCalculus):
                self._run_several_scores(batch, given, params)
            else:
                self.run(batch, params)
        return scores

    def _run_several_scores(self, batch: Batch, parabolas: Array, params: Array) -> None:
        """As a learnt spread shrinks, the first score's curvature grows. So that score's steps are
        cut by its mean curvature, while the other outputs keep theirs."""
        assert self.penalty is not None
        k, by_output = self.n_outputs, self.flip(params)
        curvature = max(parabolas[:, k].mean(), 1.0)
        parabolas[:, np.arange(2 * k) % k > 0] *= curvature
        self.run(batch._replace(steps=batch.steps / curvature), params)
        by_output[1:] = self.penalty.prox(by_output[1:], batch.steps.sum() * (1 - 1 / curvature))
        by_output[k - self.calculus.n_constants :, :-1] = 0  # a constant has only its intercept

    def _given(self, targets: Array, scores: Array) -> Array:
        """What stands in for the loss near these scores."""
        slopes = self.calculus.value_and_slope(targets, scores)[1]
        if not isinstance(self.calculus, UNBOUNDED_SLOPES):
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

    def run(self, batch: Batch, params: Array, duals: Duals | None = None) -> None:
        if not self.sparse:
            rows = self.dense
            if not rows.X.flags.c_contiguous:
                rows = rows._replace(X=self.read_only(np.ascontiguousarray(rows.X[batch.rows])))
                batch = batch._replace(rows=np.arange(len(batch.rows)))
            self.kernels.sweep_dense(rows, batch, self.loss, params, self.prox, duals)
        elif duals is None:
            self.kernels.sgd_sparse(self.csr, self.centring, batch, self.loss, params, self.prox)
        else:
            self.kernels.sdca_sparse(self.csr, batch, self.loss, params, duals)
