"""What makes an estimator a regressor."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._data.matrix import Dense
from .._data.moments import Moments
from .._data.samples import Dataset, Samples
from .._typing import Array
from ..losses import ResidualFunction, ResidualLoss
from ..losses._calculus import Calculus, ScalarCalculus
from ..losses._names import resolve
from .inputs import is_dask
from .supervised import SupervisedEstimator, Task, can_stream
from .target_scale import as_real, centre_and_scale, standardised

KEPT_TARGETS = 512  # of a stream, evenly spaced, from which its centre and scale are taken


class Regressor(RegressorMixin, SupervisedEstimator):
    target_scale_: float
    _vector_target: bool

    def _scaled_task(self, data: Dataset, centre: Array, scale: float) -> Task:
        self.target_scale_ = scale
        self.loss_ = resolve(self.loss, (ResidualLoss,), ResidualFunction, "a regressor").resolved(
            scale
        )
        offset = centre if getattr(self, "fit_intercept", True) else np.zeros_like(centre)
        data = data.map(standardised, offset, scale)
        return Task(data, 0.0, ScalarCalculus(self.loss_, scale), len(centre), offset)

    def _task(self, data: Dataset, resumed: bool) -> Task:
        shape = data.total(_target_shape)[0]
        data, self._vector_target = data.map(as_real), not shape
        centre, scale = centre_and_scale(data, shape[0] if shape else 1)
        if data.dtype == np.float32 and (size := np.abs(centre).max()) > 2**20 * scale:
            warnings.warn(
                "Predictions are float32, as X is, and that cannot resolve a y that varies "
                f"by {scale:.3g} around {size:.3g}. Use float64 for X, or subtract y's offset.",
                stacklevel=5,
            )
        return self._scaled_task(data, centre, scale)

    def _stream_task(self, samples: Samples, stream: dict[str, Any], classes: Any) -> Task:
        self.__dict__.setdefault("_vector_target", samples.targets.ndim == 1)
        samples = as_real(samples)
        if "unit" in stream and "targets" not in stream:  # after `fit`, which saw more
            return self._scaled_task(samples, stream["offset"], stream["unit"])
        new, spacing = samples.targets[samples.weights > 0], stream.get("spacing", 1)
        kept = stream.get("targets", new[:0])
        if kept.shape[1] != new.shape[1]:
            raise ValueError(f"y has {new.shape[1]} outputs; the model has {kept.shape[1]}.")
        kept = np.concatenate([kept, new[-stream["rows"] % spacing :: spacing]])
        while len(kept) > KEPT_TARGETS:
            kept, spacing = kept[::2], 2 * spacing
        stream |= {"targets": kept, "spacing": spacing}
        if stream["rows"] + len(new) >= 1.25 * stream.get("scaled_at", 0):
            centre, scale = centre_and_scale(
                Samples(samples.matrix, kept, np.ones(len(kept))), kept.shape[1]
            )
            stream |= {"median": centre, "scale": scale, "scaled_at": stream["rows"] + len(new)}
        return self._scaled_task(samples, stream["median"], stream["scale"])

    def _encode(self, data: Dataset, task: Task | None) -> tuple[Dataset, Calculus]:
        calculus = task.calculus if task else ScalarCalculus(self.loss_, self.target_scale_)
        offset = task.offset if task else np.zeros(len(self._layers()[-1][0]))
        return data.map(as_real).map(standardised, offset, calculus.unit), calculus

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
        return self._apply(X, self._predictions)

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
        self._require_fitted()
        errors, spread = self._read(X, y, sample_weight, reset=False).total(_squared_errors, self)
        total = spread.weight * spread.variance
        return float(1 - np.divide(errors, total, 1.0 * (errors > 0), where=total > 0).mean())

    def _predictions(self, scores: Array) -> Array:
        return scores[:, 0] if self._vector_target else scores


def _squared_errors(samples: Samples, model: Regressor) -> tuple[Array, Moments]:
    scores = model._outputs(samples.matrix.X, None)
    y = standardised(as_real(samples), np.zeros(scores.shape[1]), 1.0).targets
    return samples.weights @ (y - scores) ** 2, Dense(y).moments(samples.weights)


def _target_shape(samples: Samples) -> list[tuple[int, ...]]:
    return [samples.targets.shape[1:]]
