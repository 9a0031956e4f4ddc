"""What makes an estimator a regressor."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from .._data.samples import Dataset, Samples
from .._input.datasets import target_layout
from .._input.features import is_dask
from .._input.targets import as_real, less_offset, require_in_range, standardised
from .._task import evaluation
from .._task.layers import Layers
from .._task.predictor import Link, Predictor
from .._task.stream import Stream
from .._task.target_scale import centre_and_scale, mean_offset, sample_with
from .._task.task import WarmStart
from .._task.units import Units
from .._typing import Array
from .._warn import warn
from ..losses import MultiScoreLoss, PointwiseLoss, ResidualFunction, ResidualLoss
from ..losses._names import resolve
from ..losses.base import is_general
from . import multi_score
from .base import Attributes
from .real_targets import plain_targets, pointwise_targets, residual_targets
from .supervised import SupervisedEstimator, Targets, can_stream

LINKS = {"identity": Link.IDENTITY, "log": Link.EXP, "logit": Link.SIGMOID}


class Regressor(RegressorMixin, SupervisedEstimator):
    fit_intercept = True  # a network always has one
    target_scale_: Array | float
    constants_: dict[str, float]
    _vector_target: bool

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            loss = self._loss()
            tags.target_tags.positive_only = not loss.accepts(np.array(-1e-300))
            tags.target_tags.multi_output = _takes_any_matrix(loss)
        except (TypeError, ValueError):  # fit will say what is wrong
            pass
        return tags

    def _loss(self) -> Any:
        """With its parameters as they were given."""
        loss: Any = resolve(
            self.loss,
            (PointwiseLoss, ResidualLoss, MultiScoreLoss),
            ResidualFunction,
            "a regressor",
        )
        if loss.link not in LINKS:
            raise ValueError(
                f"The link of loss {loss!r} must be one of {list(LINKS)}; got {loss.link!r}."
            )
        return loss

    def _read(
        self,
        X: Any,
        y: Any,
        weights: Any,
        reset: bool = False,
        suffix: str = "",
        offset: Any = None,
    ) -> Dataset:
        data = super()._read(X, y, weights, reset, suffix, offset)
        require_in_range(data, self._loss().resolved(), "y" + suffix)
        return data

    def _targets(self, data: Dataset, resumed: bool) -> Targets:
        loss, width = self._loss(), target_layout(data)[0]
        if vector := width == (1,) and not _takes_any_matrix(loss) and _n_targets(loss) == 1:
            column_or_1d([[0]], warn=True)  # as from scikit-learn's own `PoissonRegressor`
        if isinstance(loss, MultiScoreLoss):
            return multi_score.fit_targets(loss, data, self.fit_intercept)
        vector = vector or not width
        if is_general(loss):
            data = data.map(as_real)
            return pointwise_targets(loss, data, mean_offset(data), self.fit_intercept, vector)
        centre, scale = centre_and_scale(data.map(less_offset))
        worst = np.argmax(np.abs(centre) / scale)
        if data.dtype == np.float32 and abs(centre[worst]) > 2**20 * scale[worst]:
            warn(
                "Predictions are float32, as X is, and that cannot resolve a y that varies "
                f"by {scale[worst]:.3g} around {abs(centre[worst]):.3g}. Use float64 for X, or "
                "subtract its mean from y."
            )
        return residual_targets(loss, centre * self.fit_intercept, scale, vector)

    def _batch_targets(self, batch: Samples, stream: Stream, classes: Any) -> Targets:
        loss, intercept = self._loss(), self.fit_intercept
        vector = getattr(self, "_vector_target", batch.targets.ndim == 1)
        require_in_range(batch, loss.resolved())
        if isinstance(loss, MultiScoreLoss):
            fitted = getattr(self, "loss_", None)
            return multi_score.batch_targets(loss, batch, intercept, stream.units, fitted)
        batch = as_real(batch) if is_general(loss) else less_offset(batch)
        if is_general(loss) and not batch.weight():  # no target says where the scores lie
            n_outputs = batch.targets.shape[1] if loss.levels is None else len(loss.levels)
            return plain_targets(loss.resolved(), n_outputs)
        units, old = stream.units, stream.target_sample
        sample = None if units and old is None else sample_with(stream, batch)  # `fit` saw more
        if is_general(loss):
            shift = mean_offset(batch)
            if sample and not (old and old.scaled_at == sample.scaled_at):
                kept = Samples(batch.matrix, sample.targets, np.ones(len(sample.targets)))
                return pointwise_targets(loss, kept, shift, intercept, vector, None, sample)
            return pointwise_targets(loss, batch, shift, intercept, vector, units, sample)
        if sample:
            return residual_targets(loss, sample.centre * intercept, sample.scale, vector, sample)
        assert units
        return residual_targets(
            loss, np.asarray(units.centre) * intercept, units.target_scale, vector
        )

    def _fitted_targets(self) -> Targets:
        if isinstance(self.loss_, MultiScoreLoss):
            return multi_score.plain_targets(self.loss_)
        n_outputs = len(self._layers()[-1][0])
        if is_general(self.loss_):
            return plain_targets(self.loss_, n_outputs)
        return residual_targets(
            self.loss_, np.zeros(n_outputs), self.target_scale_, self._vector_target
        )

    def _predictor(self) -> Predictor:
        self._require_fitted()
        link, rising = LINKS[self.loss_.link], self.loss_.levels is not None
        first_only = isinstance(self.loss_, MultiScoreLoss)
        return Predictor(
            self._layers(), self.activation_, link, rising=rising, first_only=first_only
        )

    def _loss_predictor(self) -> Predictor:
        predictor = self._predictor()
        return predictor._replace(
            layers=multi_score.with_constants(predictor.layers, self.constants_)
        )

    def _start(self, units: Units) -> WarmStart:
        return WarmStart(self._loss_predictor().layers, units, self._stream)

    def _describe(self, targets: Targets, alpha: Array | float, layers: Layers) -> Attributes:
        layers, constants = multi_score.without_constants(layers, targets.attributes["loss_"])
        return super()._describe(targets, alpha, layers) | {"constants_": constants}

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> Self:
        """Train for one pass over a batch, in memory that does not grow with the stream.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The batch's features, in any units.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Its targets, as in `fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        offset : array-like, default=None
            Added to the scores, as in `fit`.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._partial_fit(X, y, sample_weight, offset=offset)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return the predicted targets: the inverse of the loss's link, at the scores.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs), as y was in `fit`
            With a list of quantiles or expectiles, a column for each, rising along every row.
            Under a `MultiScoreLoss`, one number for each row, from the first score.
        """
        predictor = self._predictor()
        finish = partial(_predictions, predictor, self._vector_target)
        return self._apply(predictor, X, finish, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the coefficient of determination, R^2, averaged over the outputs.

        With a list of quantiles or expectiles, it is that of the one nearest to 0.5. Under a
        `MultiScoreLoss`, it is that of the first column of y.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or Dask collection of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the score.
        offset : array-like, default=None
            As in `predict`.

        Returns
        -------
        score : float
            1 for perfect predictions, and 0 for those no better than the mean.
        """
        predictor, levels = self._predictor(), self.loss_.levels
        middle = slice(None) if levels is None else [int(np.abs(levels - 0.5).argmin())]
        if predictor.first_only:
            return self._score_first_column(X, y, sample_weight, offset)
        if not is_dask(X):
            predicted = self.predict(X, offset=offset)
            predicted = predicted if levels is None else predicted[:, middle]
            return r2_score(y, predicted, sample_weight=sample_weight)
        n_outputs = len(predictor.layers[-1][0]) if levels is None else 1
        data = super()._read(X, y, sample_weight, offset=self._offset_or_refuse(offset))
        predict = self._on_block(predictor, lambda scores: predictor.response(scores)[:, middle])
        return evaluation.r2(data.map(_for_scoring, n_outputs), predict)

    def _score_first_column(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
        predictor, offset = self._predictor(), self._offset_or_refuse(self._offset_of(X, offset))
        data = super()._read(X, y, sample_weight, offset=offset)
        predict = self._on_block(predictor, predictor.response)
        return evaluation.r2(data.map(multi_score.first_column, self.loss_), predict)


def _n_targets(loss: PointwiseLoss | MultiScoreLoss) -> int:
    return loss.n_targets if isinstance(loss, MultiScoreLoss) else 1


def _takes_any_matrix(loss: PointwiseLoss | MultiScoreLoss) -> bool:
    """What scikit-learn's tag `multi_output` promises, whatever its tag `positive_only` says."""
    plain = isinstance(loss, PointwiseLoss) and loss.levels is None
    return plain and loss.y_range == PointwiseLoss.y_range


def _for_scoring(samples: Samples, n_outputs: int) -> Samples:
    plain = standardised(replace(samples, offset=None), np.zeros(n_outputs), 1.0, repeated=False)
    return replace(plain, offset=samples.offset)


def _predictions(predictor: Predictor, vector: bool, scores: Array) -> Array:
    response = predictor.response(scores)
    return response[:, 0] if vector else response
