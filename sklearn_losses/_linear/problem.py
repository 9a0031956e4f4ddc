"""What every linear solver is given, and what none of them changes:

    minimise  sum_i weight_i * loss(target_i, design_i @ params.T)  +  penalty(params).

The weights sum to 1. `params` have shape (outputs, width), in standardised units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from .._arrays import all_true
from .._calculus.base import ExactCalculus
from .._data.matrix import as_matrix
from .._data.moments import Scaler
from .._data.samples import Dataset, Samples, Shards
from .._data.wild import ColumnMoments
from .._typing import Array
from .elastic_net import ElasticNet
from .model import LinearModel
from .penalty import Penalty
from .shard import Features, LinearShard

EPSILON = float(np.finfo(float).eps)
# A column's scale counts its penalty this many times beside its variance. That is their ratio on
# the Hessian's diagonal for a typical curvature of the loss, 1/4.
PENALTY_SHARE = 4.0
# A column is dominant if its mean square is this many times the median column's.
DOMINANCE = 100.0


def standardising(moments: ColumnMoments, intercept: bool, penalty: Penalty) -> LinearModel:
    """The model on standardised columns, for a `penalty` on the weights in the units of X."""
    scaler = Scaler.standardising(moments.typical, intercept, PENALTY_SHARE * penalty.strength)
    if not penalty.quadratic:  # a constant column's weight is 0, unless a bound forbids that
        least = penalty.within_bounds(np.zeros((1, len(scaler.factor))))[0]
        scaler.factor[(scaler.factor == 0) & (least != 0)] = 1
    return LinearModel(scaler, float(intercept))


@dataclass(frozen=True)
class Problem:
    data: Dataset
    calculus: ExactCalculus
    n_outputs: int
    model: LinearModel  # from the parameters to weights in the units of X, and back
    moments: ColumnMoments
    raw_penalty: Penalty  # on those weights
    features: Features | None  # None on a cluster, where each partition makes its own

    @classmethod
    def of(
        cls,
        data: Dataset,
        calculus: ExactCalculus,
        n_outputs: int,
        model: LinearModel,
        moments: ColumnMoments,
        raw_penalty: Penalty,
    ) -> Problem:
        features = Features(data, model) if isinstance(data, Samples) else None
        return cls(data, calculus, n_outputs, model, moments, raw_penalty, features)

    @cached_property
    def penalty(self) -> Penalty:
        """On the parameters."""
        return self.raw_penalty.on_parameters(self.model.scaler.factor)

    @property
    def elastic_net(self) -> ElasticNet:
        """`penalty`, for a solver that refuses any other kind."""
        assert isinstance(self.penalty, ElasticNet)
        return self.penalty

    @cached_property
    def stiffness(self) -> Array:
        """The second derivative of the penalty's L2 part, of the shape of the parameters."""
        return self.penalty.l2 + np.zeros(self.shape)

    @cached_property
    def typical_l2(self) -> float:
        """The median column's, as the curvature of a row that would match it."""
        ratios = self.penalty.l2 / (self.mean_squares + 1e-300)
        return float(np.sort(ratios, axis=None)[(ratios.size - 1) // 2])

    @cached_property
    def takes_any_slopes(self) -> bool:
        """Whether the penalty has a tangent of every slope that the loss can give a weight."""
        return all_true((self.penalty.l2[..., :-1] > 0) | (self.model.scaler.factor == 0))

    @cached_property
    def rounding_matters(self) -> bool:
        """Whether some column's penalty is all but nothing beside that column's scale, so that
        rounding in X' u could show in the duality gap."""
        scaler = self.model.scaler
        squares = self.mean_squares[:-1] + (scaler.centre * scaler.factor) ** 2
        return not all_true(self.penalty.strength[..., :-1] >= EPSILON * squares)

    @property
    def penalised(self) -> bool:
        return bool(self.raw_penalty.strength.any())

    @cached_property
    def mean_squares(self) -> Array:
        """Of each of the design's columns, wild cells included."""
        overall, scaler = self.moments.overall, self.model.scaler
        squares = (overall.variance + (overall.mean - scaler.centre) ** 2) * scaler.factor**2
        return np.concatenate([squares, [self.model.constant**2]])

    def dominant_columns(self, most: int, dominance: float = DOMINANCE) -> Array:
        """The columns that the penalty holds far less than the others, for their scale in X: such
        as timestamps beside one-hot columns. They are sorted, and the constant comes last."""
        factor = self.model.scaler.factor
        squares = self.mean_squares[:-1] / np.where(factor > 0, factor, 1) ** 2
        strength = np.atleast_2d(self.raw_penalty.strength)[0]
        if strength.min() < strength.max():  # a column with no penalty dwarfs them all
            squares = np.where(squares > 0, squares / strength, 0)
        held = squares[(squares > 0) & (squares < np.inf)]
        usual = np.median(held) if len(held) else 0.0
        found = np.flatnonzero(squares > dominance * usual)
        largest = found[np.argsort(-squares[found], kind="stable")[:most]]
        return np.append(np.sort(largest), len(factor))

    def with_terms(self, calculus: ExactCalculus, raw_penalty: Penalty) -> Problem:
        return replace(self, calculus=calculus, raw_penalty=raw_penalty)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Of the parameters."""
        return self.n_outputs, self.raw_penalty.l2.shape[-1] + 1

    @cached_property
    def n_blocks(self) -> int:
        return 1 if self.calculus.coupled else self.n_outputs

    @property
    def block_size(self) -> int:
        """The number of parameters in one block."""
        return self.n_outputs // self.n_blocks * self.shape[1]

    @property
    def samples(self) -> Samples:
        """The data, for a solver that needs them in memory."""
        assert isinstance(self.data, Samples)
        return self.data

    def outputs(self, chosen: Array) -> Problem:
        """The problem of some of the outputs, which must not be coupled to the others."""
        if len(chosen) == self.n_outputs:
            return self
        return replace(
            self, data=self.data.map(Samples.with_outputs, chosen), n_outputs=len(chosen)
        )

    def columns(self, chosen: Array) -> Problem:
        """The problem in which only these columns of X, and the intercept, have weights."""
        samples, scaler = self.samples, self.model.scaler
        data = replace(samples, matrix=as_matrix(samples.matrix.X[:, chosen]))
        model = replace(self.model, scaler=Scaler(scaler.centre[chosen], scaler.factor[chosen]))
        moments = self.moments.each(lambda own: own.select(chosen))
        assert isinstance(self.raw_penalty, ElasticNet)
        penalty = self.raw_penalty.select(chosen)
        return Problem.of(data, self.calculus, self.n_outputs, model, moments, penalty)

    def rows(self, samples: Samples) -> Problem:
        """The problem on other rows, with the same parameters."""
        return replace(self, data=samples, features=Features(samples, self.model))

    def shards(self) -> Shards[LinearShard]:
        """A fresh place beside each partition for what a solver keeps of its rows."""
        about = self.calculus, self.n_outputs, self.model, self.features
        return self.data.attach(partial(LinearShard, *about))

    def value(self, params: Array) -> Array:
        """Each block's objective, from one pass over X."""
        losses = self.shards().sum(LinearShard.loss_at, params)
        return losses + self.by_block(self.penalty.value(params))

    def by_block(self, terms: Array) -> Array:
        """From a term for each output to one for each block."""
        return self.calculus.by_block(terms)

    def dot(self, first: Array, second: Array) -> Array:
        """The inner product in each block."""
        return self.calculus.by_block(np.vecdot(first, second))

    def centred(self, params: Array) -> Array:
        """Where adding one vector to every class's weights changes no loss, the optimum has none
        of it under L2, and the intercepts and other unpenalised weights need none."""
        if not self.calculus.shift_invariant:
            return params
        means = params.sum(axis=0) / len(params)
        if not self.penalty.quadratic:
            means[:-1] *= (self.raw_penalty.strength == 0) & ~self.raw_penalty.bounded
        return params - means
