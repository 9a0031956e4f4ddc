"""What makes an estimator a classifier."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.metaestimators import available_if

from .._calibration.calibrate import Estimate, recalibrate
from .._data.samples import Dataset, Samples
from .._input.class_order import class_order, natural_order, ranks_of
from .._input.datasets import target_layout
from .._input.features import is_dask
from .._input.labels import (
    ClassWeights,
    class_weights,
    factorise,
    flattened,
    label_names,
    plain_labels,
)
from .._input.targets import read_targets
from .._task import evaluation
from .._task.layers import Layers
from .._task.ordering import class_scores, with_thresholds, without_thresholds
from .._task.predictor import Calibration, Link, Predictor
from .._task.stream import Stream
from .._task.task import Task, WarmStart
from .._task.units import Units
from .._threads import one_blas_thread
from .._typing import Array
from ..losses import (
    MarginFunction,
    MarginLoss,
    MulticlassLoss,
    Ordinal,
    PointwiseLoss,
    ResidualLoss,
)
from ..losses._names import choices, resolve
from .base import Attributes
from .class_targets import classes_in, coded_targets, in_order, require_memory_for_scores
from .supervised import SupervisedEstimator, Targets, can_stream

FAMILIES = (MarginLoss, MulticlassLoss, ResidualLoss, PointwiseLoss, Ordinal)
ONE_CLASS_EACH = (MulticlassLoss, Ordinal)  # the families that take no multi-label y


class Classifier(ClassifierMixin, SupervisedEstimator):
    class_weight: Any
    classes_: Array
    class_order_: Any  # these two are None unless the loss is ordinal
    thresholds_: Any
    multilabel_: bool
    score_multiplier_: Array | float
    score_offset_: Array | float
    _calibration_hessian: Array | None  # these two are as in `Estimate`
    _agreement_slack: Array | float
    _indicator_type: str  # of a multi-label model's predictions

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            separate = not isinstance(self._loss(), ONE_CLASS_EACH)
        except (TypeError, ValueError):  # fit will say what is wrong
            separate = False
        tags.classifier_tags.multi_label = tags.target_tags.multi_output = separate
        return tags

    def _loss(self) -> Any:
        loss = resolve(self.loss, FAMILIES, MarginFunction, "a classifier").resolved()
        if loss.levels is not None:
            raise ValueError(f"A classifier takes one {loss.levels_parameter}, not a list.")
        return loss

    def _class_targets(
        self, classes: Array, totals: Array | None, ndim: int, dtype: np.dtype, resumed: bool
    ) -> Targets:
        """For a y of `ndim` dimensions. `totals`, if known, are in proportion to the classes'
        weights; for a matrix y they are shares of the whole."""
        loss = self._loss()
        multilabel = ndim == 2 and not isinstance(loss, ONE_CLASS_EACH)
        if ndim == 2 and not multilabel and not getattr(loss, "soft_labels", False):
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
        if resumed and multilabel and self.multilabel_ and len(classes) == len(self.classes_):
            classes = self.classes_  # they may be names
        kind = classes.tolist(), multilabel, isinstance(loss, Ordinal)
        if resumed and kind != (self.classes_.tolist(), self.multilabel_, self._ordered):
            raise ValueError(
                f"Training cannot go on from the fitted model: its classes are {self.classes_}, "
                f"not {classes}, or its y was of another kind, or only one of the two losses is "
                "ordinal. Call fit with warm_start=False."
            )
        attributes = {
            "loss_": loss,
            "classes_": classes,
            "class_order_": self.class_order_ if resumed and self._ordered else None,
            "thresholds_": None,
            "multilabel_": multilabel,
            **_calibration_attributes(self._estimate() if resumed else Estimate()),
            "_indicator_type": dtype.name if multilabel and dtype.kind in "biuf" else "int64",
        }
        factors = self._class_weights(classes, totals, multilabel)
        return coded_targets(loss, classes, multilabel, factors, attributes)

    def _class_weights(
        self, classes: Array, totals: Array | None, multilabel: bool
    ) -> ClassWeights | None:
        return class_weights(self.class_weight, classes, totals, multilabel)

    def _targets(self, data: Dataset, resumed: bool) -> Targets:
        width, dtype = target_layout(data)
        if width == (1,) and isinstance(self._loss(), ONE_CLASS_EACH):
            column_or_1d([[0]], warn=True)  # scikit-learn's warning, where y has one output
        ndim = 1 + (width > (1,))
        classes, totals = classes_in(data, ndim)
        if self.class_weight is not None and ndim == 2:
            totals = totals / data.total(Samples.weight)
        return self._class_targets(classes, totals, ndim, dtype, resumed)

    def _batch_targets(self, batch: Samples, stream: Stream, classes: Any) -> Targets:
        y, resumed, given = flattened(batch.targets), hasattr(self, "classes_"), classes
        if y.ndim == 2:
            classes = np.arange(y.shape[1])
        elif classes is not None:
            classes = list(classes) if isinstance(classes, Set) else classes
            classes = factorise(np.asarray(classes).ravel())[0]
        elif resumed:
            classes = self.classes_
        else:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        require_memory_for_scores(len(classes), len(y), "Use smaller batches.")
        targets = self._class_targets(classes, None, y.ndim, y.dtype, resumed)
        if targets.ordered:
            known = targets.attributes["class_order_"]
            targets.attributes["class_order_"] = class_order(classes, known, [given])
        return targets

    def _fitted_targets(self) -> Targets:
        targets = coded_targets(self.loss_, self.classes_, self.multilabel_, None, {})
        return in_order(targets, self.classes_, self.class_order_) if self._ordered else targets

    def _named(self, targets: Targets, *ys: Any) -> Targets:
        attributes = targets.attributes
        if targets.ordered:
            classes = attributes["classes_"]
            order = class_order(classes, attributes["class_order_"], ys)
            return in_order(targets, classes, natural_order(classes) if order is None else order)
        if not attributes["multilabel_"]:
            return targets
        names = label_names(attributes["classes_"], *ys)
        return replace(targets, attributes=attributes | {"classes_": names})

    @property
    def _ordered(self) -> bool:
        return isinstance(self.loss_, Ordinal)

    def _describe(self, targets: Targets, alpha: Array | float, layers: Layers) -> Attributes:
        if not targets.ordered:
            return super()._describe(targets, alpha, layers)
        layers, thresholds = without_thresholds(layers)
        return super()._describe(targets, alpha, layers) | {"thresholds_": thresholds}

    def _trained_layers(self) -> Layers:
        """With an output for each threshold, if there are any."""
        layers = self._layers()
        return with_thresholds(layers, self.thresholds_) if self._ordered else layers

    def _start(self, units: Units) -> WarmStart:
        return replace(super()._start(units), fitted=self._trained_layers())

    def _read(
        self,
        X: Any,
        y: Any,
        weights: Any,
        reset: bool = False,
        suffix: str = "",
        offset: Any = None,
    ) -> Dataset:
        if not (reset or suffix) and self.multilabel_:
            label_names(self.classes_, y)
        return super()._read(X, y, weights, reset, suffix, offset)

    def _calibrate(
        self, task: Task, targets: Targets, predictor: Predictor, duals: Array | None
    ) -> Attributes:
        if task.calculus.loss.log_likelihood:
            return _calibration_attributes(Estimate())
        if task.stream and task.start:
            estimate = recalibrate(task, predictor, self._predictor(), self._estimate())
            return _calibration_attributes(estimate)
        predictor = predictor._replace(
            link=_link(targets.attributes["multilabel_"], targets.ordered)
        )
        with one_blas_thread():
            return _calibration_attributes(self._new_estimate(task, targets, predictor, duals))

    def _new_estimate(
        self, task: Task, targets: Targets, predictor: Predictor, duals: Array | None
    ) -> Estimate:
        """The calibration of a model that goes on from no earlier one."""
        raise NotImplementedError

    def _estimate(self) -> Estimate:
        calibration = Calibration(self.score_multiplier_, self.score_offset_)
        return Estimate(calibration, self._calibration_hessian, self._agreement_slack)

    def _predictor(self) -> Predictor:
        self._require_fitted()
        calibration, _, slack = self._estimate()
        layers, link = self._trained_layers(), _link(self.multilabel_, self._ordered)
        ranks = ranks_of(self.classes_, self.class_order_) if self._ordered else None
        return Predictor(
            layers, self.activation_, link, calibration, agrees=slack >= 0, ranks=ranks
        )

    def _raw_predictor(self) -> Predictor:
        return self._predictor()._replace(layers=self._layers())

    @available_if(can_stream)
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Train for one pass over a batch, in memory that does not grow with the stream.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            The batch's features, in any units.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Its targets, as in `fit`.
        classes : array-like, default=None
            Every label that the stream will hold. Needed on the first call, unless y is a matrix.
            For an ordinal loss, text needs an order: these or y must be ordered categories.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._partial_fit(X, y, sample_weight, classes, offset)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """Return scores: one for each class or label, or with two classes one for the second.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            Higher for a likelier class. Under an ordinal loss, higher for one nearer the median.
        """
        predictor = self._predictor()
        finish = None if self.multilabel_ else partial(_decisions, predictor.ranks)
        return self._apply(predictor, X, finish, offset)

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return the class with the highest score or, for a multi-label model, a 0/1 matrix.

        Under an ordinal loss that is the median class, which need not be the likeliest.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        labels : ndarray of shape (n_samples,) or (n_samples, n_labels)
            Entries of `classes_`, or for each label whether the row has it.
        """
        predictor = self._predictor()
        return self._apply(predictor, X, self._labeller(predictor, self.classes_), offset)

    def _labeller(self, predictor: Predictor, classes: Array) -> Callable[[Array], Array]:
        """The function from scores to predictions."""
        if self.multilabel_:
            return partial(_indicators, self._indicator_type)
        return partial(_highest_scoring, classes, predictor.ranks)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return the accuracy: for a multi-label model, the share of rows with every label right.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or Dask collection of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight in the score.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        accuracy : float
            From 0 to 1.
        """
        predictor = self._predictor()
        label = self._labeller(predictor, plain_labels(self.classes_))
        if is_dask(X):
            data = self._read(X, y, sample_weight, offset=self._offset_or_refuse(offset))
            data = data.map(_with_plain_labels)
            return evaluation.accuracy(data, self._on_block(predictor, label))
        if self.multilabel_:
            label_names(self.classes_, y)
        predicted = self._apply(predictor, X, label, offset)
        y = plain_labels(read_targets(y, len(predicted)))
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Return probabilities, strictly between 0 and 1.

        They are the softmax of the scores, or for a multi-label model each score's sigmoid. Under
        a loss that is no log-likelihood, scores are first calibrated by `score_multiplier_` and
        `score_offset_`. The likeliest class is the one that `predict` gives, unless `fit` found
        that this would cost 1% of the log loss or more, as under unequal costs. Under an
        ordinal loss they are the steps of a cumulative logit model, and `predict` is their median.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.

        References
        ----------
        Platt, J. (1999). "Probabilistic outputs for support vector machines and comparisons to
        regularized likelihood methods."
        """
        predictor = self._predictor()
        return self._apply(predictor, X, partial(predictor.response, overwrite=True), offset)

    def predict_log_proba(self, X: Any, *, offset: Any = None) -> Array:
        """Return the logarithm of `predict_proba`, which is always finite.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return np.log(self.predict_proba(X, offset=offset))


def _link(multilabel: bool, ordered: bool) -> Link:
    if ordered:
        return Link.CUMULATIVE
    return Link.SIGMOID if multilabel else Link.SOFTMAX


def _calibration_attributes(estimate: Estimate) -> Attributes:
    return {
        "score_multiplier_": estimate.calibration.multiplier,
        "score_offset_": estimate.calibration.offset,
        "_calibration_hessian": estimate.hessian,
        "_agreement_slack": estimate.slack,
    }


def _with_plain_labels(samples: Samples) -> Samples:
    return replace(samples, targets=plain_labels(samples.targets))


def _decisions(ranks: Array | None, scores: Array) -> Array:
    scores = scores if ranks is None else class_scores(ranks, scores)
    if scores.shape[1] > 2:
        return scores
    return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]


def _highest_scoring(classes: Array, ranks: Array | None, scores: Array) -> Array:
    scores = scores if ranks is None else class_scores(ranks, scores)
    return classes.take(scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(axis=1))


def _indicators(dtype: str, scores: Array) -> Array:
    return (scores > 0).astype(dtype)
