"""The fitting path of the classifiers and regressors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags

from .._calculus.base import Calculus
from .._data.samples import Dataset, Samples
from .._data.wild import ColumnMoments
from .._input.columns import read_position
from .._input.datasets import checked_moments, read_dataset, read_samples
from .._input.features import is_dask
from .._input.labels import ClassWeights
from .._input.offsets import OffsetColumn
from .._task import evaluation
from .._task.convex_start import with_convex_start
from .._task.layers import Layers
from .._task.predictor import Predictor
from .._task.stream import Stream, TargetSample
from .._task.task import Monitor, Task, Trained, WarmStart, normalised
from .._task.units import Units
from .._typing import Array
from ..losses import MultiScoreLoss
from .base import Attributes, LossEstimator, all_or_nothing
from .parameters import seed_of
from .progress import Progress

FIT_AS_PASSES = 20  # a stream goes on from `fit` at the learning rate of so many passes
LONGEST_CURVE = 10_000  # of a stream, whose memory must not grow


@dataclass(frozen=True)
class Targets:
    """What y turned out to be, and how a loss takes it."""

    encode: Callable[[Samples], Samples]
    calculus: Calculus
    n_outputs: int
    units: Units
    attributes: Attributes  # those that y and the loss settle, such as `classes_`
    strata: Callable[[Array], Array] | None = None  # groups that a validation split keeps in step
    vector: bool = False  # whether the one output has no axis of its own
    sample: TargetSample | None = None  # for a regressor's stream to keep
    class_weights: ClassWeights | None = None
    ordered: bool = False  # as in `Task`


def can_stream(estimator: Any) -> bool:
    if estimator.solver in ("auto", "sgd", "adam"):
        return True
    raise AttributeError(f"partial_fit needs a stochastic solver, not solver={estimator.solver!r}.")


class SupervisedEstimator(LossEstimator):
    """Read the input, build a `Task`, train, and set the attributes.

    `Classifier` and `Regressor` say what the targets are; a linear model or an MLP how to train.
    """

    activation: str
    dropout: float
    offset_column: str | int | None
    n_features_in_: int
    _sorts_indices: ClassVar[bool] = True  # even those of a large sparse X, which is slow
    _lent_offsets: Sequence[tuple[Any, Any]] = ()  # by `Progress`, to a callback's copy

    def _loss(self) -> Any:
        """The loss object that the parameter `loss` stands for."""
        raise NotImplementedError

    def _targets(self, data: Dataset, resumed: bool) -> Targets:
        """The targets of `fit`."""
        raise NotImplementedError

    def _batch_targets(self, batch: Samples, stream: Stream, classes: Any) -> Targets:
        """The targets of `partial_fit`."""
        raise NotImplementedError

    def _fitted_targets(self) -> Targets:
        """The targets that the fitted model expects, with no class weights."""
        raise NotImplementedError

    def _named(self, targets: Targets, *ys: Any) -> Targets:
        """The targets with what the column names of these y say, which must agree."""
        return targets

    def _calibrate(
        self, task: Task, targets: Targets, predictor: Predictor, duals: Array | None
    ) -> Attributes:
        """The attributes that are fitted to the trained model's scores."""
        return {}

    def _warn_if_constant(self, task: Task, trained: Trained) -> None:
        """Say so if the best model of the task ignores X."""

    def _alpha(self, task: Task) -> Array | float:
        return self._default_alpha(task) if isinstance(self.alpha, str) else float(self.alpha)

    def _default_alpha(self, task: Task) -> Array | float:
        raise NotImplementedError

    def _train(self, task: Task, alpha: Array | float, monitor: Monitor | None) -> Trained:
        raise NotImplementedError

    def _layer_attributes(self, layers: Layers, vector: bool) -> Attributes:
        """The inverse of `_layers`."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read(
        self,
        X: Any,
        y: Any,
        weights: Any,
        reset: bool = False,
        suffix: str = "",
        offset: Any = None,
    ) -> Dataset:
        data = read_dataset(
            self,
            X,
            y,
            weights,
            reset=reset,
            ordered=self._sorts_indices,
            suffix=suffix,
            offset=offset,
        )
        return self._split_offset(data, reset)

    def _split_offset(self, data: Dataset, reset: bool) -> Any:
        """Move `offset_column` from X to the offset. With `reset`, first find where it is."""
        if reset:
            self._offset_position = self._find_offset_column()
        column = self._offset_column()
        return column.moved_out_of(data) if column else data

    def _offset_column(self) -> OffsetColumn | None:
        if self._offset_position is None:
            return None
        return OffsetColumn(self._offset_position, isinstance(self._loss(), MultiScoreLoss))

    def _find_offset_column(self) -> int | None:
        if self.offset_column is None:
            return None
        width = self.n_features_in_
        position = read_position(self.offset_column, "offset_column", width, self._names)
        if width == 1:
            raise ValueError("X has only 1 feature(s), its offset_column. It needs another.")
        return position

    def _require_same_offset_column(self) -> None:
        if self._find_offset_column() != self._offset_position:
            raise ValueError(
                "Training cannot go on from the fitted model: its offset_column was "
                f"{self._offset_position}, not {self.offset_column!r}. Call fit with "
                "warm_start=False."
            )

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array-like, sparse matrix, DataFrame or Dask collection of shape (n_samples, n_features)
            Features, in any units.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            For a classifier: labels of any type, a 0/1 matrix of labels, or with a loss that takes
            soft labels a distribution in each row. For a regressor: real numbers.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of k counts as k copies of the row.
        offset : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            A known part of each score, which is added to the model's: under a log link, the
            logarithm of the exposure. Predicting then needs one too.
        X_val, y_val, sample_weight_val, offset_val : default=None
            Validation data. Their loss is recorded in `validation_loss_curve_`, and
            `early_stopping` uses them instead of a split.

        Returns
        -------
        self
            The fitted estimator.
        """
        task, targets, held_out = self._read_task(
            X,
            y,
            sample_weight,
            offset=offset,
            X_val=X_val,
            y_val=y_val,
            sample_weight_val=sample_weight_val,
            offset_val=offset_val,
        )
        validation = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        offsets = [(X, offset), (X_val, offset_val)]
        progress = Progress(self, X, y, sample_weight, offsets=offsets, **validation)
        trained, attributes = self._learn(task, targets, progress, held_out)
        n_rows = task.data.shape[0]
        stream = _stream_after(task, targets, trained, task.seed, n_rows, FIT_AS_PASSES * n_rows)
        self.__dict__.update(attributes, _stream=stream)
        progress.end()
        self._warn_if_short(trained.status)
        self._warn_if_constant(task, trained)
        return self

    def _read_task(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> tuple[Task, Targets, Dataset | None]:
        """All that does not depend on alpha, from the arguments of `fit`; and validation data."""
        self._check_parameters()
        if X_val is None and not (
            y_val is None and sample_weight_val is None and offset_val is None
        ):
            raise ValueError("y_val, sample_weight_val and offset_val need X_val.")
        if X_val is not None and offset is not None and offset_val is None:
            raise ValueError("With an offset, X_val needs offset_val.")
        if is_dask(X):
            self._check_dask_parameters(X_val)
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        data = self._read(X, y, sample_weight, reset=not resumed, offset=offset)
        self._require_same_offset_column()
        if not data.total(Samples.weight):
            raise ValueError("All sample weights are zero; at least one must be positive.")
        targets = self._named(self._targets(data, resumed), y, y_val)
        seed = seed_of(self.random_state)
        targets.attributes["_fitted_with_offset"] = offset is not None
        data, held_out = data.map(targets.encode), None
        if X_val is not None:
            held_out = self._read(X_val, y_val, sample_weight_val, suffix="_val", offset=offset_val)
            checked_moments(held_out, self._input_names)
            held_out = held_out.map(targets.encode)
        elif self.early_stopping:
            assert isinstance(data, Samples)
            strata = targets.strata(data.targets) if targets.strata else None
            data, held_out = evaluation.split(data, strata, self.validation_fraction, seed)

        weight = data.total(Samples.weight)
        data = data.map(normalised, weight)
        task = Task(
            data=data,
            weight=weight,
            columns=checked_moments(data, self._input_names),
            calculus=targets.calculus,
            n_outputs=targets.n_outputs,
            units=targets.units,
            seed=seed,
            start=self._start(targets.units) if resumed else None,
            stream=None,
            ordered=targets.ordered,
        )
        return task, targets, held_out

    def _check_dask_parameters(self, X_val: Any) -> None:
        if self.solver not in ("auto", "lbfgs") or self.dropout:
            setting = "dropout" if self.solver in ("auto", "lbfgs") else f"solver={self.solver!r}"
            raise ValueError(
                f"{setting} cannot run on a Dask collection: it needs the rows in one place. Use "
                "solver='lbfgs' or 'auto' and no dropout, or pass each block to partial_fit."
            )
        if self.early_stopping and X_val is None:
            raise ValueError("On a Dask collection, early_stopping needs X_val and y_val.")

    @all_or_nothing
    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, classes: Any = None, offset: Any = None
    ) -> Self:
        self._check_parameters()
        if self.early_stopping:
            raise ValueError("partial_fit cannot stop early: set early_stopping=False.")
        reset, resumed = not hasattr(self, "n_features_in_"), self.__sklearn_is_fitted__()
        offset = self._offset_or_refuse(offset)
        batch = read_samples(
            self, X, y, sample_weight, reset=reset, ordered=self._sorts_indices, offset=offset
        )
        batch = self._split_offset(batch, reset)
        self._require_same_offset_column()
        before = self._stream or Stream(seed_of(self.random_state))
        targets = self._named(self._batch_targets(batch, before, classes), y)
        targets.attributes["_fitted_with_offset"] = offset is not None
        encoded = targets.encode(batch)
        moments = checked_moments(encoded, self._input_names).typical
        if not moments.weight:
            self.__dict__.update(targets.attributes)  # the next call need not name the classes
            return self

        task = Task(
            data=normalised(encoded, moments.weight),
            weight=before.weight + moments.weight,
            columns=ColumnMoments(running := before.moments_with(moments), running),
            calculus=targets.calculus,
            n_outputs=targets.n_outputs,
            units=targets.units,
            seed=before.seed + before.n_steps,
            start=self._start(targets.units) if resumed else None,
            stream=before,
            ordered=targets.ordered,
        )
        progress = Progress(self, X, y, sample_weight, offsets=[(X, offset)])
        progress.verbose = 0
        trained, attributes = self._learn(task, targets, progress, None)
        if resumed:
            attributes["n_iter_"] += self.n_iter_
            attributes["loss_curve_"] = (
                self.loss_curve_[1 - LONGEST_CURVE :] + attributes["loss_curve_"]
            )
        new = int(np.count_nonzero(batch.weights))
        n_rows, n_steps = before.n_rows + new, before.n_steps + new
        stream = _stream_after(task, targets, trained, before.seed, n_rows, n_steps)
        self.__dict__.update(attributes, _stream=stream)
        progress.end()
        return self

    def _loss_predictor(self) -> Predictor:
        """The one whose scores are all that the loss takes."""
        return self._predictor()

    def _start(self, units: Units) -> WarmStart:
        return WarmStart(self._layers(), units, self._stream)

    def _describe(self, targets: Targets, alpha: Array | float, layers: Layers) -> Attributes:
        model = self._layer_attributes(layers, targets.vector)
        return {**targets.attributes, **model, "alpha_": alpha}

    def _learn(
        self, task: Task, targets: Targets, progress: Progress, held_out: Dataset | None
    ) -> tuple[Trained, Attributes]:
        """Train and calibrate. Returns the result and every public fitted attribute."""
        alpha = self._alpha(task)
        describe = partial(self._describe, targets, alpha)

        def train(task: Task, monitor: Monitor | None) -> Trained:
            return self._train(task, alpha, monitor)

        validate = None
        if held_out is not None:
            validate = evaluation.validator(held_out, task.calculus, task.units, self.activation)
        # Dual ascent takes no start, and says itself that it needs a convex loss.
        started = task if self.solver == "sdca" else with_convex_start(task, train)
        trained, layers, attributes = self._run(
            partial(train, started),
            describe,
            targets.attributes["loss_"],
            task.units,
            progress,
            validate,
        )
        attributes["alpha_"] = alpha * trained.alpha_factor
        predictor = Predictor(layers, self.activation)
        return trained, attributes | self._calibrate(task, targets, predictor, trained.duals)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_lent_offsets", None)  # a callback's checkpoint must not hold the data
        return state

    def _offset_of(self, X: Any, offset: Any) -> Any:
        """The offset that was given, or else the one lent for this very X."""
        if offset is not None:
            return offset
        return next((lent for rows, lent in self._lent_offsets if rows is X), None)

    def _apply(
        self,
        predictor: Predictor,
        X: Any,
        finish: Callable[[Array], Array] | None = None,
        offset: Any = None,
    ) -> Any:
        return super()._apply(predictor, X, finish, self._offset_of(X, offset))

    def raw_predict(self, X: Any, *, offset: Any = None) -> Array:
        """Return the scores, before any choice of class or link function.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        offset : array-like, default=None
            Added to the scores. A model that was fitted with one needs one.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_outputs)
            The last layer's outputs, plus the offset.
        """
        return self._apply(self._raw_predictor(), X, offset=offset)

    def _raw_predictor(self) -> Predictor:
        return self._predictor()

    def loss_samples(self, X: Any, y: Any, *, offset: Any = None) -> Array:
        """Return each row's loss under `loss_`, with no weights and no penalty.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.
        y : array-like
            Targets, of the kind that `fit` took.
        offset : array-like, default=None
            As in `raw_predict`.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
            In the units of the loss.
        """
        predict = self._on_block(self._loss_predictor())
        with np.errstate(all="ignore"):
            targets = self._fitted_targets()
            offset = self._offset_or_refuse(self._offset_of(X, offset))
            data = self._read(X, y, None, offset=offset).map(targets.encode)
        return data.per_row(
            partial(evaluation.row_losses, predict, targets.calculus, targets.units)
        )


def _stream_after(
    task: Task, targets: Targets, trained: Trained, seed: int, n_rows: int, n_steps: int
) -> Stream:
    return Stream(
        seed=seed,
        weight=task.weight,
        n_rows=n_rows,
        n_steps=n_steps,
        moments=task.columns.typical,
        units=task.units,
        scaling=trained.scaling,
        optimiser=trained.optimiser,
        target_sample=targets.sample,
        alpha_factor=trained.alpha_factor,
        distinct_rows=trained.distinct_rows,
    )
