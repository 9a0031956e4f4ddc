"""What makes an estimator a classifier."""

from __future__ import annotations

from collections.abc import Callable, Set
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from .._data.samples import Dataset, Samples
from .._input.datasets import target_layout
from .._input.features import is_dask
from .._input.labels import LabelCoding, Tally, class_weights, factorise, flattened
from .._models.linear import Layers
from .._models.predictor import Calibration, Link, Predictor
from .._runtime import TooLargeError, require_memory
from .._training import evaluation
from .._training.calibration import calibrate
from .._training.stream import Stream
from .._training.task import Task
from .._training.units import Units
from .._typing import Array
from ..losses import Loss, MarginFunction, MarginLoss, MulticlassLoss, ResidualLoss
from ..losses._calculus import Calculus
from ..losses._multiclass_calculus import MulticlassCalculus
from ..losses._names import choices, resolve
from ..losses._scalar_calculus import ScalarCalculus
from .base import Attributes
from .supervised import SupervisedEstimator, Targets, can_stream

FAMILIES = (MarginLoss, MulticlassLoss, ResidualLoss)
SCORE_BYTES = 32.0  # what training holds for each class of each row


class Classifier(ClassifierMixin, SupervisedEstimator):
    class_weight: Any
    classes_: Array
    multilabel_: bool
    score_multiplier_: float
    _indicator_type: str  # of a multi-label model's predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            separate = not isinstance(self._loss(), MulticlassLoss)
        except (TypeError, ValueError):  # fit will say what is wrong
            separate = False
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = separate
        return tags

    def _loss(self) -> Any:
        return resolve(self.loss, FAMILIES, MarginFunction, "a classifier").resolved()

    def _class_targets(
        self, classes: Array, totals: Array | None, ndim: int, dtype: np.dtype, resumed: bool
    ) -> Targets:
        """For a y of `ndim` dimensions. `totals` is each class's weight, if that is known."""
        loss = self._loss()
        multilabel = ndim == 2 and not isinstance(loss, MulticlassLoss)
        if ndim == 2 and not multilabel and not loss.soft_labels:
            raise ValueError(
                f"loss={self.loss!r} needs one class label for each row, but y is a matrix. For "
                f"multi-label targets choose from {choices((MarginLoss,))}; for a distribution "
                "in each row, 'cross_entropy' or 'kl_divergence'."
            )
        if len(classes) < 2:
            raise ValueError(
                f"y holds only one class of any weight, {classes.tolist()}; a classifier needs "
                "at least two."
            )
        if resumed and (classes.tolist(), multilabel) != (self.classes_.tolist(), self.multilabel_):
            raise ValueError(
                f"Training cannot go on from the fitted model: its classes are {self.classes_}, "
                f"not {classes}, or its y was of another kind. Call fit with warm_start=False."
            )
        if multilabel and self.class_weight is not None:
            raise ValueError("class_weight is ambiguous for a multi-label y. Use sample_weight.")
        factors = class_weights(self.class_weight, classes, totals)
        if factors is not None and totals is not None and np.count_nonzero(factors * totals) < 2:
            raise ValueError(
                "class_weight leaves only one class of any weight, or gives all weight zero."
            )
        attributes = {
            "loss_": loss,
            "classes_": classes,
            "multilabel_": multilabel,
            "score_multiplier_": self.score_multiplier_ if resumed else 1.0,
            "_indicator_type": dtype.name if multilabel and dtype.kind in "biuf" else "int64",
        }
        return _coded_targets(loss, classes, multilabel, factors, attributes)

    def _targets(self, data: Dataset, resumed: bool) -> Targets:
        width, dtype = target_layout(data)
        if width == (1,) and isinstance(self._loss(), MulticlassLoss):
            column_or_1d([[0]], warn=True)  # scikit-learn's warning, where y has one output
        tally, ndim = data.total(Tally.of), 1 + (width > (1,))
        # A class whose rows all weigh zero is as absent as if they had been dropped.
        kept = (tally.weights > 0) | (ndim == 2)
        classes, totals, n_rows = tally.labels[kept], tally.weights[kept], data.shape[0]
        size = SCORE_BYTES * len(classes) * n_rows
        if ndim == 1 and len(classes) > max(2000, 0.9 * tally.n_rows):
            raise TooLargeError(
                f"y has {len(classes):,} classes in {tally.n_rows:,} rows, and training would need "
                f"{size / 1e9:,.1f} GB of memory for their scores. Is y an ID column, or a "
                "quantity for a regressor?"
            )
        if isinstance(data, Samples):
            require_memory(
                size,
                f"Scoring {len(classes):,} classes on {n_rows:,} rows",
                "Is y an ID column? If not, use partial_fit on batches.",
            )
        return self._class_targets(classes, totals, ndim, dtype, resumed)

    def _batch_targets(self, batch: Samples, stream: Stream, classes: Any) -> Targets:
        y, known = flattened(batch.targets), hasattr(self, "classes_")
        if y.ndim == 2:
            classes = np.arange(y.shape[1])
        elif classes is not None:
            classes = list(classes) if isinstance(classes, Set) else classes
            classes = factorise(np.asarray(classes).ravel())[0]
        elif known:
            classes = self.classes_
        else:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if (count := len(classes) * len(y)) > 2**22:
            purpose = f"Scoring {len(classes):,} classes on {len(y):,} rows"
            require_memory(SCORE_BYTES * count, purpose, "Use smaller batches.")
        return self._class_targets(classes, None, y.ndim, y.dtype, known)

    def _fitted_targets(self) -> Targets:
        return _coded_targets(self.loss_, self.classes_, self.multilabel_, None, {})

    def _calibrate(self, task: Task, targets: Targets, predictor: Predictor) -> Attributes:
        multilabel, multiplier = (
            targets.attributes[n] for n in ("multilabel_", "score_multiplier_")
        )
        predictor = _for_classes(predictor.layers, predictor.activation, multilabel, multiplier)
        return {"score_multiplier_": calibrate(task, predictor).multiplier}

    def _predictor(self) -> Predictor:
        self._require_fitted()
        return _for_classes(
            self._layers(), self.activation_, self.multilabel_, self.score_multiplier_
        )

    @available_if(can_stream)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one pass over a batch, in memory that does not grow with the stream.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        classes : array-like, default=None
            Every label that the stream will hold. Needed on the first call, unless y is a matrix.
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        self
        """
        return self._partial_fit(X, y, sample_weight, classes)

    def decision_function(self, X: Any) -> Array:
        """Return scores: one for each class or label, or with two classes one for the second.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
        """
        return self._apply(self._predictor(), X, None if self.multilabel_ else _decisions)

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score or, for a multi-label model, a 0/1 matrix.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
        """
        return self._apply(self._predictor(), X, self._labeller())

    def _labeller(self) -> Callable[[Array], Array]:
        """The function from scores to predictions."""
        if self.multilabel_:
            return partial(_indicators, self._indicator_type)
        return partial(_likeliest, self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: for a multi-label model, the share of rows with every label right.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or Dask collection of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
        sample_weight : array-like of shape (n_samples,), default=None

        Returns
        -------
        accuracy : float
        """
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        predict = self._on_block(self._predictor(), self._labeller())
        return evaluation.accuracy(self._read(X, y, sample_weight), predict)

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities, strictly between 0 and 1, that agree with `predict`.

        They are the softmax of the scores, or for a multi-label model each score's sigmoid. Under
        a loss that is no log-likelihood, scores are first multiplied by `score_multiplier_`.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
        """
        predictor = self._predictor()
        return self._apply(predictor, X, predictor.response)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, which is always finite.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
        """
        return np.log(self.predict_proba(X))


def _coded_targets(
    loss: Loss, classes: Array, multilabel: bool, factors: Array | None, attributes: Attributes
) -> Targets:
    loss = loss if multilabel else loss.for_classes(len(classes))
    coding = LabelCoding(classes, multilabel, loss, factors)
    calculus: Calculus = (
        MulticlassCalculus(loss, len(classes))
        if isinstance(loss, MulticlassLoss)
        else ScalarCalculus(loss)
    )
    units = Units(loss_scale=calculus.height)
    return Targets(coding.encode, calculus, coding.n_outputs, units, attributes, coding.strata)


def _for_classes(layers: Layers, activation: str, multilabel: bool, multiplier: float) -> Predictor:
    link = Link.SIGMOID if multilabel else Link.SOFTMAX
    return Predictor(layers, activation, link, Calibration(multiplier))


def _decisions(scores: Array) -> Array:
    if scores.shape[1] > 2:
        return scores
    return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]


def _likeliest(classes: Array, scores: Array) -> Array:
    return classes.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1))


def _indicators(dtype: str, scores: Array) -> Array:
    return (scores > 0).astype(dtype)
