"""The fitting path of the classifiers and regressors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags

from .._data.matrix import as_matrix
from .._data.moments import Moments, Scaler
from .._data.samples import Dataset, Samples
from .._models.linear import Layers, LinearModel
from .._models.network import Network
from .._models.predict import outputs
from .._typing import Array
from ..losses._calculus import Calculus
from .base import LossEstimator, Plan, all_or_nothing
from .inputs import is_dask, read_features, read_weights
from .parameters import seed_of
from .progress import Progress


@dataclass
class Task:
    """Training data as the loss takes them, and what a model family needs to know of them."""

    data: Dataset  # its weights sum to 1
    weight: float  # what they summed to
    calculus: Calculus
    n_outputs: int
    offset: Array | float = 0.0  # taken off the targets, before dividing by `calculus.unit`
    coding: Any = None  # a classifier's, for its validation data
    resumed: bool = False  # whether training goes on from the fitted model
    seed: int = 0
    moments: Moments | None = None
    stream: dict[str, Any] | None = None  # under `partial_fit`, what earlier calls left

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """`distinct_rows` of data in memory, once their weights are final."""
        from .._data.distinct import distinct_rows

        assert isinstance(self.data, Samples)
        return distinct_rows(self.data)


def can_stream(estimator: Any) -> bool:
    if estimator.solver in ("auto", "sgd", "adam"):
        return True
    raise AttributeError(f"partial_fit needs a stochastic solver, not solver={estimator.solver!r}.")


def read_targets(y: Any, n_rows: int, name: str = "y") -> Array:
    """A 1-D or 2-D array of any type, with a row for each row of X."""
    if sp.issparse(y):
        y = y.toarray()
    elif isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, object)  # NumPy would turn the numbers into text
    elif np.ma.is_masked(y):
        raise ValueError(f"{name} has masked (missing) values. Drop those rows.")
    array = np.asarray(y)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} is complex.")
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{name} should be a 1d array or a 2d array; got shape {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, {name} has {len(array)}."
        )
    return array


class SupervisedEstimator(LossEstimator):
    """A kind of target supplies `_task` and `_encode`; a model family supplies `_plan`."""

    _stream: dict[str, Any]

    def _task(self, data: Dataset, resumed: bool) -> Task:
        """Learn what the targets are, resolve `loss_`, and encode them. Weights stay as given."""
        raise NotImplementedError

    def _stream_task(self, samples: Samples, stream: dict[str, Any], classes: Any) -> Task:
        """The same for one batch, adding what must be remembered to `stream`."""
        raise NotImplementedError

    def _encode(self, data: Dataset, task: Task | None) -> tuple[Dataset, Calculus]:
        """Encode more data as those of `task` were or, without one, in the units of y."""
        raise NotImplementedError

    def _plan(self, task: Task) -> Plan:
        """Resolve `alpha_` and `solver_`, and set up the solver."""
        raise NotImplementedError

    def _finish(self, task: Task) -> None:
        """Fit whatever follows from the trained model."""

    def _strata(self, samples: Samples) -> Array:
        """A group for each row, of which a validation split keeps the proportions."""
        return np.zeros(samples.shape[0], np.intp)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read(
        self, X: Any, y: Any, weights: Any, reset: bool, suffix: str = "", lazy: bool = True
    ) -> Any:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y{suffix} to be passed, but the target "
                f"y{suffix} is None."
            )
        if lazy and is_dask(X):
            from .cluster import read_partitions

            return read_partitions(self, X, y, weights, reset, suffix)
        X = read_features(self, X, reset, ordered=not self._linear)
        if is_dask(y) or is_dask(weights):
            raise ValueError(
                "y or sample_weight is a Dask collection but X is not. Compute them first."
            )
        y = read_targets(y, X.shape[0], "y" + suffix)
        return Samples(as_matrix(X), y, read_weights(weights, len(y), "sample_weight" + suffix))

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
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
        X_val, y_val, sample_weight_val : default=None
            Validation data. Their loss is recorded in `validation_loss_curve_`, and
            `early_stopping` uses them instead of a split.

        Returns
        -------
        self
        """
        self._check_parameters()
        if X_val is None and not (y_val is None and sample_weight_val is None):
            raise ValueError("y_val and sample_weight_val need X_val.")
        if is_dask(X) and (self.solver not in ("auto", "lbfgs") or vars(self).get("dropout")):
            setting = "dropout" if self.solver in ("auto", "lbfgs") else f"solver={self.solver!r}"
            raise ValueError(
                f"{setting} cannot run on a Dask collection: it steps on a few rows at a time. Use "
                "solver='lbfgs' or 'auto' and no dropout, or pass each block to partial_fit."
            )
        if is_dask(X) and self.early_stopping and X_val is None:
            raise ValueError("On a Dask collection, early_stopping needs X_val and y_val.")
        resumed = self.warm_start and self.__sklearn_is_fitted__()
        data = self._read(X, y, sample_weight, reset=not resumed)
        if not data.total(Samples.weight):
            raise ValueError("All sample weights are zero; at least one must be positive.")
        task = self._task(data, resumed)
        task.resumed, task.seed = resumed, seed_of(self.random_state)
        held_out = None
        if X_val is not None:
            held_out = self._read(X_val, y_val, sample_weight_val, reset=False, suffix="_val")
            self._moments(held_out)
            held_out = self._encode(held_out, task)[0]
        elif self.early_stopping:
            held_out = self._split(task)
        task.weight = task.data.total(Samples.weight)
        task.data = task.data.map(_normalised, task.weight)

        progress, plan = Progress(self, X, y, sample_weight), self._plan(task)
        result = self._run(plan, progress, self._validator(held_out, task))
        self._finish(task)
        self._keep_stream(task, plan, result.params, task.data.shape[0], 20 * task.data.shape[0])
        self._stream["seed"] = task.seed
        progress.end()
        self._warn_if_short(result)
        return self

    def _split(self, task: Task) -> Samples:
        """Hold rows out by weighing them zero. Copies of a row stay together."""
        from .._data.distinct import hold_out

        samples = task.data
        assert isinstance(samples, Samples)
        held = hold_out(samples, self._strata(samples), self.validation_fraction, task.seed)
        task.data = samples.reweighted(~held)
        return samples.take(np.flatnonzero(held))

    def _validator(self, held_out: Dataset | None, task: Task) -> Any:
        if held_out is None:
            return None
        if not (weight := held_out.total(Samples.weight)):
            raise ValueError(
                "There are no validation rows of any weight. Pass X_val, use more rows, or set "
                "early_stopping=False."
            )
        return lambda layers: (
            held_out.total(_summed_loss, layers, self.activation_, task.calculus) / weight
        )

    @all_or_nothing
    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        self._check_parameters()
        if self.early_stopping:
            raise ValueError("partial_fit cannot stop early: set early_stopping=False.")
        resumed = self.__sklearn_is_fitted__()
        samples = self._read(
            X, y, sample_weight, reset=not hasattr(self, "n_features_in_"), lazy=False
        )
        before = vars(self).get("_stream", {"weight": 0.0, "rows": 0, "steps": 0})
        stream = (
            {"seed": seed_of(self.random_state)} | before if "seed" not in before else dict(before)
        )
        task = self._stream_task(samples, stream, classes)
        moments = self._moments(task.data)
        if not moments.weight:
            return self
        task.resumed, task.seed, task.stream = resumed, stream["seed"] + stream["steps"], before
        task.weight, task.data = (
            before["weight"] + moments.weight,
            task.data.map(_normalised, moments.weight),
        )
        # Old rows count for a third, so that an unusual start fades as the cube of time.
        task.moments = moments
        if "mean" in before:
            task.moments = (
                Moments(before["weight"] / 3, before["mean"], before["variance"]) + moments
            )

        curve, plan, progress = (
            vars(self).get("loss_curve_", []),
            self._plan(task),
            Progress(self, X, y, sample_weight),
        )
        progress.verbose = 0
        n_iter = vars(self).get("n_iter_", 0)
        result = self._run(plan, progress)
        self.loss_curve_, self.n_iter_ = curve[-9999:] + self.loss_curve_, n_iter + 1
        self._finish(task)
        n_rows = int(np.count_nonzero(samples.weights))
        self._keep_stream(
            task, plan, result.params, before["rows"] + n_rows, before["steps"] + n_rows
        )
        self._stream = stream | self._stream
        progress.end()
        return self

    def _keep_stream(self, task: Task, plan: Plan, params: Array, rows: int, steps: int) -> None:
        """Keep what `partial_fit` goes on from, as arrays and numbers."""
        self._stream = {"weight": task.weight, "rows": rows, "steps": steps, **plan.state()}
        if task.moments is not None:
            self._stream |= {
                "mean": task.moments.mean,
                "variance": task.moments.variance,
                "centre": plan.model.scaler.centre,
                "factor": plan.model.scaler.factor,
                "unit": plan.unit,
                "offset": plan.offset,
                "largest": np.inf if self.solver_ == "sdca" else float(np.abs(params).max()),
            }

    def _resume(self, model: LinearModel | Network, task: Task) -> Array:
        """The fitted model as parameters of `model`, whose scaler is that of the new data.

        In a stream, a column or target can turn out to be on quite another scale than it seemed.
        What was learnt then carries over in standard units, not in the raw ones.
        """
        params = self._start(model, task.calculus.unit, task.offset)
        before = {} if self._linear and task.stream is None else vars(self).get("_stream", {})
        if "largest" not in before:
            return params
        # A network whose first weights shrink is slow to learn again; a linear model is not.
        known = before["factor"] > 0
        shrunk = not self._linear and 2 * np.count_nonzero(
            model.scaler.factor[known] > 1.5 * before["factor"][known]
        ) > np.count_nonzero(known)
        if shrunk or np.abs(params).max() > 2 * before["largest"] + 0.5:
            model = replace(model, scaler=Scaler(before["centre"], before["factor"]))
            return self._start(model, before["unit"], before["offset"])
        return params

    def loss_samples(self, X: Any, y: Any) -> Array:
        """Return each row's loss under `loss_`, with no weights and no penalty.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
        y : array-like
            Targets, of the kind that `fit` took.

        Returns
        -------
        losses : ndarray of shape (n_samples,)
        """
        self._require_fitted()
        with np.errstate(all="ignore"):
            data, calculus = self._encode(self._read(X, y, None, reset=False), None)
        return data.per_row(partial(_row_losses, self, calculus))


def _normalised(samples: Samples, total: float) -> Samples:
    return Samples(samples.matrix, samples.targets, samples.weights / total)


def _summed_loss(samples: Samples, layers: Layers, activation: str, calculus: Calculus) -> float:
    scores = outputs(layers, activation, samples.matrix.X).astype(float, copy=False)
    return float((samples.weights @ calculus.value(samples.targets, scores)).sum())


def _row_losses(estimator: LossEstimator, calculus: Calculus, samples: Samples) -> Array:
    scores = estimator._outputs(samples.matrix.X, None)
    values = calculus.value(samples.targets, scores.astype(float) / calculus.unit).sum(axis=1)
    return (calculus.height * values).astype(scores.dtype)
