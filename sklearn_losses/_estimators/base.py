"""What all five estimators share: predicting, and turning a solver's result into attributes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._input.features import is_dask, read_columns, refuse_values
from .._input.offsets import OffsetColumn, for_outputs, for_scores, read_offset
from .._optimize.result import Status
from .._runtime import ignoring_float_errors
from .._task.evaluation import Predict, Validator
from .._task.layers import Layers, curves_of, with_curves
from .._task.predictor import Link, Predictor
from .._task.stream import Stream
from .._task.task import Monitor, Trained
from .._task.units import Units
from .._threads import run_held
from .._typing import Array
from .._warn import warn
from ..losses import Loss, get
from . import parameters
from .progress import CallbackSupportMixin, Progress, with_callbacks
from .saving import Versioned
from .watcher import Watcher

Attributes = dict[str, Any]  # fitted attributes by name, before they are set
Method = TypeVar("Method", bound=Callable[..., Any])

REMEDIES = {
    Status.STALLED: "Raise tol or alpha, or look for extreme values in X and y",
    Status.DIVERGED: "Lower learning_rate_init, or leave it at 'auto'",
    Status.TOO_SLOW: "Raise learning_rate_init, or leave it at 'auto'",
    Status.CONSTANT: (
        "Lower alpha or learning_rate_init, or for a rare class use class_weight='balanced'. "
        "If those do not help, X may hold nothing that predicts y"
    ),
}


def all_or_nothing(method: Method) -> Method:
    """Leave the estimator as it was if a fit fails or is interrupted, and the process always.

    Fits replace fitted arrays and never write into them, so a shallow copy is enough.
    """
    managed = ignoring_float_errors(with_callbacks(method))  # a trial step may overflow

    @functools.wraps(method)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            # A search leaves BLAS's threads to the other steps of its pipeline.
            hold = isinstance(self, LossEstimator)
            return run_held(functools.partial(managed, self, *args, **kwargs), hold)
        except BaseException:
            self.__dict__ = before
            raise

    return fit  # type: ignore[return-value]


class LossEstimator(CallbackSupportMixin, Versioned):
    """A subclass supplies `_layers`, and fits through `_run`."""

    _rules: ClassVar[dict[str, parameters.Rule]]
    # A network's layers are views of one array, which they would keep alive.
    _copies_layers: ClassVar[bool] = True
    loss: Any
    alpha: float | str
    solver: str
    tol: float | None
    max_iter: int | None
    learning_rate_init: float | str
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    random_state: Any
    loss_: Any
    alpha_: float
    solver_: str
    n_iter_: int
    loss_curve_: list[float]
    activation_ = "identity"
    _stream: Stream | None = None  # what a warm start or `partial_fit` goes on from
    _fitted_with_offset = False  # that was passed as an argument
    _offset_position: int | None = None  # of `offset_column`, which is no input of the layers
    _default_offset: Any = None  # for a search, whose scorers pass none

    def _layers(self) -> Layers:
        """The fitted attributes as layers."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters by name. `loss__name` also reaches into a loss that was given as a string.

        Parameters
        ----------
        **params : dict
            New values, by the names that `get_params` gives.

        Returns
        -------
        self
            This estimator.
        """
        loss = params.get("loss", self.loss)
        if nested := [name for name in params if name.startswith("loss__")]:
            if isinstance(loss, str):
                params["loss"] = get(loss).set_params(**{n[6:]: params.pop(n) for n in nested})
            elif not isinstance(loss, Loss):
                raise ValueError(
                    f"Cannot set {nested[0]}: loss={loss!r} has no parameters. Pass a loss object, "
                    "such as losses.Focal() or a subclass of losses.MarginLoss."
                )
        return super().set_params(**params)

    def __sklearn_is_fitted__(self) -> bool:
        return "n_iter_" in vars(self)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _check_parameters(self) -> None:
        parameters.check(self, self._rules)

    @property
    def _names(self) -> Array | None:
        return getattr(self, "feature_names_in_", None)

    @property
    def _input_names(self) -> Array | None:
        """What messages call the first layer's inputs."""
        if self._offset_position is None:
            return self._names
        places = np.arange(vars(self)["n_features_in_"]).astype(object)
        return self._of_inputs(places if self._names is None else self._names)

    def _of_inputs(self, values: Any) -> Any:
        """From a value for each column of X, along the last axis, to one for each input."""
        if self._offset_position is None or not np.ndim(values):
            return values
        return np.delete(values, self._offset_position, axis=-1)

    def _predictor(self) -> Predictor:
        """The fitted model as a function. It is made anew, to follow edits to the attributes."""
        self._require_fitted()
        return Predictor(self._layers(), self.activation_)

    def raw_predict(self, X: Any) -> Array:
        """Return the model's outputs, before any choice of class or link function.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.

        Returns
        -------
        outputs : ndarray of shape (n_samples, n_outputs)
            The last layer's outputs.
        """
        return self._apply(self._predictor(), X)

    def _on_block(
        self, predictor: Predictor, finish: Callable[[Array], Array] | None = None
    ) -> Predict:
        """`finish` of the scores, as a function of checked rows of the layers' inputs."""
        return functools.partial(_predict, predictor, finish, self._input_names)

    def _apply(
        self,
        predictor: Predictor,
        X: Any,
        finish: Callable[[Array], Array] | None = None,
        offset: Any = None,
    ) -> Any:
        """`finish` of the scores of a user's X; lazily, block by block, for a Dask collection."""
        offset, predict = self._offset_or_refuse(offset), self._on_block(predictor, finish)
        if self._offset_position is not None:
            column = OffsetColumn(self._offset_position, predictor.first_only)
            predict = functools.partial(column.through, predict)
        return self._map_rows(predict, X, offset)

    def _map_rows(self, function: Predict, X: Any, offset: Any = None) -> Any:
        if is_dask(X):
            from .._input.cluster import map_rows

            return map_rows(self, X, function, offset)
        X = read_columns(self, X, reset=False)
        return function(X, None if offset is None else read_offset(offset, X.shape[0]))

    def _offset_or_refuse(self, offset: Any) -> Any:
        offset = self._default_offset if offset is None else offset
        if offset is None and self._fitted_with_offset:
            raise ValueError(
                f"This {type(self).__name__} was fitted with an offset, so it needs one here too. "
                "Pass offset=0 for the model's own part of the score, such as a rate."
            )
        return offset

    def _run(
        self,
        train: Callable[[Monitor | None], Trained],
        describe: Callable[[Layers], Attributes],
        loss: Loss,
        units: Units,
        progress: Progress,
        validate: Validator | None,
    ) -> tuple[Trained, Layers, Attributes]:
        """Train under callbacks and early stopping. Nothing is set on the estimator.

        `describe` gives the attributes of a model with given layers, in the units of X and y.
        Returns the result, its layers as the model will hold them, and all the attributes.
        """
        patience = self.n_iter_no_change if self.early_stopping else None
        watcher = Watcher(progress, lambda now: describe(units.restored(now)), validate, patience)
        trained = watcher.chosen(train(watcher if watcher.needed else None))
        dtype, copy = trained.dtype, self._copies_layers
        layers = [
            (weights.astype(dtype, copy=copy), intercept.astype(dtype, copy=copy))
            for weights, intercept in units.restored(trained.layers)
        ]
        layers = with_curves(layers, curves_of(trained.layers))
        finite = all(np.isfinite(array).all() for layer in layers for array in layer)
        if not (finite and math.isfinite(trained.curve[-1])):
            raise ValueError(
                f"Training with loss {loss!r} reached NaN or infinity. Check that the loss "
                "does not overflow for large scores, that X and y hold no extreme values, and that "
                "learning_rate_init is 'auto'."
            )
        attributes = describe(layers) | {
            "solver_": trained.solver,
            "n_iter_": len(trained.curve),
            "loss_curve_": list(map(units.objective, trained.curve)),
            "validation_loss_curve_": validate and list(map(units.objective, watcher.losses)),
            "best_iteration_": watcher.best_iteration,
        }
        return trained, layers, attributes | self._proof_attributes(trained, units)

    def _proof_attributes(self, trained: Trained, units: Units) -> Attributes:
        """Those that bound the distance from the optimum."""
        return {}

    def _advice(self, status: Status) -> str:
        """The end of the warning about a fit that has ended with this status."""
        usual = f"Raise max_iter above {self.n_iter_}, or raise tol or alpha"
        return f". {REMEDIES.get(status, usual)}"

    def _warn_if_short(self, status: Status) -> None:
        if self.tol == 0 or status in (Status.CONVERGED, Status.STOPPED):
            return
        learnt = status not in (Status.TOO_SLOW, Status.CONSTANT)
        outcome = "did not converge" if learnt else "learnt nothing"
        warn(
            f"{type(self).__name__} with loss {self.loss_!r} {outcome}: solver "
            f"{self.solver_!r} {status.value}{self._advice(status)}.",
            ConvergenceWarning,
        )


@ignoring_float_errors
def _predict(
    predictor: Predictor,
    finish: Callable[[Array], Array] | None,
    names: Array | None,
    X: Any,
    offset: Array | None = None,
) -> Array:
    scores = predictor.scores(X)
    if not math.isfinite(scores.sum()) and not np.isfinite(scores).all():
        refuse_values(X, names)
    if offset is not None and predictor.first_only:
        scores += for_scores(offset, scores.shape[1])
    elif offset is not None:
        scores += for_outputs(offset, predictor.n_offsets, competing=predictor.link is Link.SOFTMAX)
    return scores if finish is None else finish(scores)
