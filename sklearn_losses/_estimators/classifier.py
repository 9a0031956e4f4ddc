"""What makes an estimator a classifier."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from .._data.samples import Dataset, Samples
from .._runtime import TooLargeError, require_memory
from .._typing import Array
from ..losses import MarginFunction, MarginLoss, MulticlassLoss, ResidualLoss
from ..losses._calculus import Calculus, MulticlassCalculus, ScalarCalculus
from ..losses._names import choices, resolve
from .calibration import fit_multiplier, probabilities, scored
from .inputs import is_dask
from .labels import LabelCoding, Tally, class_weights, factorise
from .supervised import SupervisedEstimator, Task, can_stream

FAMILIES = (MarginLoss, MulticlassLoss, ResidualLoss)
SCORE_BYTES = 32.0  # what training holds for each class of each row


class Classifier(ClassifierMixin, SupervisedEstimator):
    class_weight: Any
    classes_: Array
    multilabel_: bool
    score_multiplier_: float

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

    def _set_targets(self, classes: Array, ndim: int, resumed: bool, dtype: np.dtype) -> None:
        """Resolve `loss_`, `classes_` and `multilabel_` for a y of `ndim` dimensions."""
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
        self.loss_, self.classes_, self.multilabel_ = loss, classes, multilabel
        self._indicator_type = dtype.name if multilabel and dtype.kind in "biuf" else "int64"

    def _coding(
        self, totals: Array | None = None, weighted: bool = True
    ) -> tuple[LabelCoding, Calculus]:
        classes, multilabel = self.classes_, self.multilabel_
        if multilabel and weighted and self.class_weight is not None:
            raise ValueError("class_weight is ambiguous for a multi-label y. Use sample_weight.")
        loss = self.loss_ if multilabel else self.loss_.for_classes(len(classes))
        factors = class_weights(self.class_weight, classes, totals) if weighted else None
        calculus = (
            MulticlassCalculus(loss, len(classes))
            if isinstance(loss, MulticlassLoss)
            else ScalarCalculus(loss)
        )
        return LabelCoding(classes, multilabel, loss, factors), calculus

    def _task(self, data: Dataset, resumed: bool) -> Task:
        width, dtype = data.total(_describe)[0]
        if width == (1,) and isinstance(self._loss(), MulticlassLoss):
            column_or_1d([[0]], warn=True)  # scikit-learn's warning, where y has one output
        data, ndim = data.map(_flattened), 1 + (width > (1,))
        tally = data.total(Tally.of)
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
        self._set_targets(classes, ndim, resumed, dtype)
        coding, calculus = self._coding(totals)
        if coding.factors is not None and np.count_nonzero(coding.factors * totals) < 2:
            raise ValueError(
                "class_weight leaves only one class of any weight, or gives all weight zero."
            )
        self.score_multiplier_ = 1.0
        return Task(data.map(coding.encode), 0.0, calculus, coding.n_outputs, coding=coding)

    def _stream_task(self, samples: Samples, stream: dict[str, Any], classes: Any) -> Task:
        samples, known = _flattened(samples), hasattr(self, "classes_")
        y = samples.targets
        if y.ndim == 2:
            classes = np.arange(y.shape[1])
        elif classes is not None:
            classes = list(classes) if isinstance(classes, Set) else classes
            classes = factorise(np.asarray(classes).ravel())[0]
        elif not known:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        self._set_targets(self.classes_ if classes is None else classes, y.ndim, known, y.dtype)
        if (count := len(self.classes_) * len(y)) > 2**22:
            purpose = f"Scoring {len(self.classes_):,} classes on {len(y):,} rows"
            require_memory(SCORE_BYTES * count, purpose, "Use smaller batches.")
        coding, calculus = self._coding()
        self.__dict__.setdefault("score_multiplier_", 1.0)
        return Task(coding.encode(samples), 0.0, calculus, coding.n_outputs)

    def _encode(self, data: Dataset, task: Task | None) -> tuple[Dataset, Calculus]:
        coding, calculus = (task.coding, task.calculus) if task else self._coding(weighted=False)
        return data.map(_flattened).map(coding.encode), calculus

    def _strata(self, samples: Samples) -> Array:
        targets = samples.targets
        if self.multilabel_:
            return super()._strata(samples)
        if targets.ndim == 1:
            return targets
        return targets.argmax(axis=1) if targets.shape[1] > 1 else (targets[:, 0] > 0).astype(int)

    def _finish(self, task: Task) -> None:
        if task.calculus.loss.log_likelihood:
            self.score_multiplier_ = 1.0
            return
        layers = self._layers()
        data = task.data.map(scored, layers, self.activation_)
        n_parameters = sum(weights.size for weights, _ in layers) / task.n_outputs
        if task.stream is None:
            n_rows = max(task.weight, task.data.total(_count_rows))
            self.score_multiplier_ = fit_multiplier(data, self.multilabel_, n_rows, n_parameters)
            return
        # In a stream, each batch has a say in proportion to its rows, and old rows fade.
        n_rows, old = task.stream["rows"] + data.shape[0], self.score_multiplier_
        share = data.shape[0] / (data.shape[0] + min(task.stream["rows"] / 4, 1000))
        self.score_multiplier_ = fit_multiplier(
            data, self.multilabel_, n_rows, n_parameters, old, share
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
        return self._apply(X, self._decisions)

    def _decisions(self, scores: Array) -> Array:
        if self.multilabel_ or scores.shape[1] > 2:
            return scores
        return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score or, for a multi-label model, a 0/1 matrix.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
        """
        return self._apply(X, self._labels)

    def _labels(self, scores: Array) -> Array:
        if self.multilabel_:
            return (scores > 0).astype(self._indicator_type)
        return self.classes_.take(
            scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1)
        )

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
        self._require_fitted()
        right, weight = self._read(X, y, sample_weight, reset=False).total(_weight_right, self)
        return right / weight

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
        return self._apply(X, self._probabilities)

    def _probabilities(self, scores: Array) -> Array:
        return probabilities(scores, self.score_multiplier_, self.multilabel_)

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


def _flattened(samples: Samples) -> Samples:
    """A single column of labels is a vector of labels."""
    y = samples.targets
    return Samples(samples.matrix, y[:, 0], samples.weights) if y.shape[1:] == (1,) else samples


def _weight_right(samples: Samples, model: Classifier) -> tuple[float, float]:
    if not (weight := samples.weight()):
        return 0.0, 0.0
    labels = model._outputs(samples.matrix.X, model._labels)
    return weight * accuracy_score(samples.targets, labels, sample_weight=samples.weights), weight


def _describe(samples: Samples) -> list[tuple[tuple[int, ...], np.dtype]]:
    return [(samples.targets.shape[1:], samples.targets.dtype)]


def _count_rows(samples: Samples) -> int:
    return int(np.count_nonzero(samples.weights))
