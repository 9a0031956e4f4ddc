"""What makes an estimator a regressor."""

from __future__ import annotations

import warnings
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._data.samples import Dataset, Samples
from .._input.datasets import target_layout
from .._input.features import is_dask
from .._input.targets import as_real, standardised
from .._models.predictor import Predictor
from .._training import evaluation
from .._training.stream import Stream, TargetSample
from .._training.target_scale import centre_and_scale, sample_with
from .._training.units import Units
from .._typing import Array
from ..losses import Loss, ResidualFunction, ResidualLoss
from ..losses._names import resolve
from ..losses._scalar_calculus import calculus_in_units
from .supervised import SupervisedEstimator, Targets, can_stream


class Regressor(RegressorMixin, SupervisedEstimator):
    target_scale_: Array | float
    _vector_target: bool

    def _scaled_targets(
        self, centre: Array, scale: Array | float, vector: bool, sample: TargetSample | None = None
    ) -> Targets:
        if isinstance(scale, np.ndarray) and len(scale) == 1:
            scale = float(scale[0])
        loss = resolve(self.loss, (ResidualLoss,), ResidualFunction, "a regressor").resolved(scale)
        if not getattr(self, "fit_intercept", True):
            centre = np.zeros_like(centre)
        return _real_targets(loss, centre, scale, vector, sample)

    def _targets(self, data: Dataset, resumed: bool) -> Targets:
        centre, scale = centre_and_scale(data.map(as_real))
        worst = np.argmax(np.abs(centre) / scale)
        if data.dtype == np.float32 and abs(centre[worst]) > 2**20 * scale[worst]:
            warnings.warn(
                "Predictions are float32, as X is, and that cannot resolve a y that varies "
                f"by {scale[worst]:.3g} around {abs(centre[worst]):.3g}. Use float64 for X, or "
                "subtract y's offset.",
                stacklevel=6,
            )
        return self._scaled_targets(centre, scale, vector=not target_layout(data)[0])

    def _batch_targets(self, batch: Samples, stream: Stream, classes: Any) -> Targets:
        vector = vars(self).get("_vector_target", batch.targets.ndim == 1)
        if (units := stream.units) and stream.target_sample is None:  # `fit` saw more
            return self._scaled_targets(np.asarray(units.centre), units.target_scale, vector)
        sample = sample_with(stream, as_real(batch))
        return self._scaled_targets(sample.centre, sample.scale, vector, sample)

    def _fitted_targets(self) -> Targets:
        centre = np.zeros(len(self._layers()[-1][0]))
        return _real_targets(self.loss_, centre, self.target_scale_, self._vector_target)

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one pass over a batch, in memory that does not grow with the stream.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """Return the predicted targets.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs), as y was in `fit`
        """
        predictor = self._predictor()
        return self._apply(predictor, X, partial(_predictions, predictor, self._vector_target))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2, averaged over the outputs.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or Dask collection of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        score : float
        """
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        predictor = self._predictor()
        zeros = np.zeros(len(predictor.layers[-1][0]))
        data = self._read(X, y, sample_weight).map(standardised, zeros, 1.0)
        return evaluation.r2(data, self._on_block(predictor, predictor.response))


def _real_targets(
    loss: Loss,
    centre: Array,
    scale: Array | float,
    vector: bool,
    sample: TargetSample | None = None,
) -> Targets:
    calculus, loss_scale = calculus_in_units(loss, scale)
    return Targets(
        encode=partial(standardised, centre=centre, scale=scale),
        calculus=calculus,
        n_outputs=len(centre),
        units=Units(centre, scale, loss_scale),
        attributes={"loss_": loss, "target_scale_": scale, "_vector_target": vector},
        vector=vector,
        sample=sample,
    )


def _predictions(predictor: Predictor, vector: bool, scores: Array) -> Array:
    response = predictor.response(scores)
    return response[:, 0] if vector else response
