"""What all five estimators share: running a solver, keeping its result, and saving it."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data.moments import Moments
from .._data.samples import Dataset, Samples
from .._models.linear import Layers, LinearModel
from .._models.network import Network
from .._models.predict import outputs
from .._runtime import require_memory
from .._solvers.result import Monitor, Result, Status
from .._typing import Array
from . import parameters
from .inputs import is_dask, read_columns, refuse_values, require_finite
from .progress import CallbackSupportMixin, Progress, with_callbacks

FORMAT_VERSION = 1
Method = TypeVar("Method", bound=Callable[..., Any])


def all_or_nothing(method: Method) -> Method:
    """Leave the estimator as it was if a fit fails or is interrupted.

    Fits replace fitted arrays and never write into them, so a shallow copy is enough.
    """
    managed = with_callbacks(method)

    @functools.wraps(method)
    def fit(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = vars(self).copy()
        try:
            with np.errstate(all="ignore"):  # a trial step may overflow; results are checked
                return managed(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return fit  # type: ignore[return-value]


class Versioned(BaseEstimator):
    """Saved with the version of its format."""

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_format_version", 1)) > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {version} by a newer "
                f"sklearn_losses; this one reads formats up to {FORMAT_VERSION}. Upgrade "
                "sklearn_losses to load it."
            )
        super().__setstate__(state)


@dataclass
class Plan:
    """A solver, ready to run. It works on targets less `offset` and divided by `unit`, and on
    a loss divided by `height`."""

    model: LinearModel | Network
    solve: Callable[[Monitor | None], Result]
    max_iter: int
    dtype: np.dtype
    offset: Array | float = 0.0
    unit: float = 1.0
    height: float = 1.0
    state: Callable[[], dict[str, Any]] = field(default=dict)  # what `partial_fit` carries on


def rescaled(layers: Layers, factor: float, shift: Array | float) -> Layers:
    """The layers whose outputs are `factor` times these layers' outputs, plus `shift`."""
    weights, intercept = layers[-1]
    return [
        *layers[:-1],
        (weights if factor == 1 else weights * factor, intercept * factor + shift),
    ]


class LossEstimator(CallbackSupportMixin, Versioned):
    """A model family supplies `_layers` and `_attributes`; a fit supplies a `Plan` to `_run`."""

    _rules: ClassVar[dict[str, parameters.Rule]]
    _linear: ClassVar[bool] = False
    loss: Any
    alpha: Any
    solver: str
    tol: float | None
    max_iter: int | None
    learning_rate_init: Any
    warm_start: bool
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    random_state: Any
    loss_: Any
    alpha_: float
    solver_: str
    activation_ = "identity"

    def _layers(self) -> Layers:
        raise NotImplementedError

    def _attributes(self, layers: Layers) -> dict[str, Any]:
        """The fitted attributes that hold these layers."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "n_iter_" in vars(self)

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    def _check_parameters(self) -> None:
        parameters.check(self, self._rules)

    @property
    def _names(self) -> Array | None:
        return vars(self).get("feature_names_in_")

    def _moments(self, data: Dataset) -> Moments:
        """The columns' statistics, which is also where values that are not finite show."""
        if (d := data.shape[1]) > 2**20:  # a sparse X may be far smaller than its statistics
            require_memory(64.0 * d, f"Standardising {d:,} columns", "Use fewer features.")
        moments = data.total(Samples.moments)
        if not math.isfinite(moments.variance.sum() + moments.mean @ moments.mean):
            data.total(_refuse_if_large, self._names)
            raise ValueError("X holds values too large to compute with. Rescale them.")
        return moments

    def raw_predict(self, X: Any) -> Array:
        """Return the model's outputs, before any choice of class or link function.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)

        Returns
        -------
        outputs : ndarray of shape (n_samples, n_outputs)
        """
        return self._apply(X, None)

    def _apply(self, X: Any, finish: Callable[[Array], Array] | None) -> Any:
        """`finish` of the model's outputs; lazily, block by block, for a Dask collection."""
        self._require_fitted()
        if is_dask(X):
            from .cluster import map_rows

            return map_rows(self, X, finish)
        return self._outputs(read_columns(self, X, reset=False), finish)

    def _outputs(self, X: Any, finish: Callable[[Array], Array] | None) -> Array:
        with np.errstate(all="ignore"):
            scores = outputs(self._layers(), self.activation_, X)
            if not math.isfinite(scores.sum()) and not np.isfinite(scores).all():
                refuse_values(X, self._names)
            return scores if finish is None else finish(scores)

    def _run(
        self, plan: Plan, progress: Progress, validate: Callable[[Layers], float] | None = None
    ) -> Result:
        """Run the solver under early stopping and callbacks, and keep the model it ends with."""
        scores: list[float] = []
        best: tuple[int, Array] | None = None

        def attributes(params: Array) -> dict[str, Any]:
            layers = rescaled(plan.model.export(params), plan.unit, plan.offset)
            return self._attributes(
                [(w.astype(plan.dtype), b.astype(plan.dtype)) for w, b in layers]
            )

        def monitor(current: Callable[[], Array]) -> bool:
            nonlocal best
            stop = progress.step(lambda: attributes(current()) | {"n_iter_": progress.done})
            if validate:
                scores.append(plan.height * validate(plan.model.export(params := current())))
                if self.early_stopping and (best is None or scores[-1] < scores[best[0] - 1]):
                    best = len(scores), params
            return stop or (best is not None and len(scores) - best[0] >= self.n_iter_no_change)

        progress.begin(plan.max_iter)
        result = plan.solve(monitor if validate or progress.active else None)
        if best is not None:
            result.params = best[1]
        self.__dict__.update(attributes(result.params))
        finite = all(np.isfinite(array).all() for layer in self._layers() for array in layer)
        if not (finite and math.isfinite(result.curve[-1])):
            raise ValueError(
                f"Training with loss {self.loss_!r} reached NaN or infinity. Check that the loss "
                "is finite for large scores, that X and y hold no extreme values, and that "
                "learning_rate_init is 'auto'."
            )
        self.n_iter_ = len(result.curve)
        self.loss_curve_ = [plan.height * value for value in map(float, result.curve)]
        self.validation_loss_curve_ = scores if validate else None
        self.best_iteration_ = best[0] if best else None
        return result

    def _warn_if_short(self, result: Result) -> None:
        if self.tol == 0 or result.status in (Status.CONVERGED, Status.STOPPED):
            return
        remedy = f"Raise max_iter above {self.n_iter_}, or raise tol or alpha"
        if result.status is Status.STALLED:
            remedy = "Raise tol or alpha, or use float64 data"
        elif result.status is Status.DIVERGED:
            remedy = "Lower learning_rate_init, or leave it at 'auto'"
        if self._linear and self.solver_ != "lbfgs":
            remedy += ", or use solver='lbfgs'"
        warnings.warn(
            f"{type(self).__name__} with loss {self.loss_!r} did not converge: solver "
            f"{self.solver_!r} {result.status.value}. {remedy}.",
            ConvergenceWarning,
            stacklevel=5,
        )

    def _start(
        self, model: LinearModel | Network, unit: float = 1.0, offset: Array | float = 0.0
    ) -> Array:
        """The fitted model as parameters of `model`."""
        layers = self._layers()
        found = (layers[0][0].shape[1], *(len(weights) for weights, _ in layers))
        if found != model.sizes:
            raise ValueError(
                f"Training cannot go on from the fitted model: its layers have sizes {found}, but "
                f"these data and parameters need {model.sizes}. Call fit with warm_start=False."
            )
        return model.load(rescaled(layers, 1 / unit, -offset / unit))


def _refuse_if_large(samples: Samples, names: Array | None) -> int:
    require_finite(samples.matrix.X, names)
    return 0
