"""How sure each weight of a fitted linear model is."""

from __future__ import annotations

from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import stdtr, stdtrit

from ._inference import errors
from ._inference.fitted import fits_of, read_observations, read_task
from ._inference.weights import Reported, column_names, index_of, output_names, reported_by
from ._runtime import ignoring_float_errors
from ._search.paths import is_linear
from ._search.wrappers import final_model
from ._threads import run_held
from ._warn import warn

if TYPE_CHECKING:
    import pandas as pd

WARNINGS = {
    errors.PENALISED: (
        "The penalty moves {} by more than a quarter of a standard error, so their intervals and "
        "p-values are too sure. Fit with alpha=0."
    ),
    errors.UNFINISHED: (
        "The fit left {} more than a quarter of a standard error from the optimum. Fit with a "
        "lower tol, such as 1e-8."
    ),
}


def coef_table(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    groups: Any = None,
    confidence_level: float = 0.95,
    robust: bool = True,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return each weight of a linear model with its standard error, p-value and interval.

    Parameters
    ----------
    estimator : estimator
        A fitted `LinearLossClassifier` or `LinearLossRegressor` with any loss and no L1 penalty,
        or a pipeline or search that holds one. It is not changed.
    X, y : array-like, sparse matrix, DataFrame or Dask collection
        The data that it was fitted on.
    sample_weight : array-like of shape (n_samples,), default=None
        As in its fit.
    offset : array-like, default=None
        As in its fit.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster, such as its customer. Rows of one cluster may depend on each other.
    confidence_level : float, default=0.95
        Of the intervals.
    robust : bool, default=True
        True gives the sandwich (HC3), which holds for any loss and under overdispersion. False
        trusts the loss as a likelihood, as R's `summary()` does.
    frequency_weights : bool, default=False
        Whether a row of weight k stands for k observations. Otherwise it is one, as exposure and
        survey weights need.

    Returns
    -------
    table : DataFrame
        A row for each column and the intercept, for each output if there are several. Its columns
        are `coef`, `std_error`, `z`, `p_value`, `lower`, `upper` and `note`, which says why a
        weight has no error, or one that is too sure. Under a softmax, the weights are relative to
        those of the first class, which the heading and `attrs["relative_to"]` name.

    See Also
    --------
    coef_covariance : The whole covariance, for sums and differences of weights.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_losses import LinearLossRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> model = LinearLossRegressor(alpha=0).fit(X, y)
    >>> coef_table(model, X, y, robust=False).loc[["bmi"], ["coef", "std_error"]].round(2)
            coef  std_error
    column...
    bmi      5.6       0.72
    """
    import pandas as pd

    if not (isinstance(confidence_level, Real) and 0 < float(confidence_level) < 1):
        raise ValueError(f"confidence_level must lie between 0 and 1; got {confidence_level!r}.")
    weights, blocks = _errors(
        estimator, X, y, sample_weight, offset, groups, robust, frequency_weights
    )
    coef = np.concatenate([own.coef for own in weights])
    variances = [np.where(own.known, own.covariance.diagonal(), np.nan) for own in blocks]
    error = np.sqrt(np.concatenate(variances))
    freedom = np.concatenate([np.full(len(own.notes), own.freedom) for own in blocks])
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact fit has errors of 0
        z = coef / error
    reach = stdtrit(freedom, (1 + confidence_level) / 2) * error
    columns = {
        "coef": coef,
        "std_error": error,
        "z": z,
        "p_value": 2 * stdtr(freedom, -np.abs(z)),
        "lower": coef - reach,
        "upper": coef + reach,
        "note": np.concatenate([own.notes for own in blocks]),
    }
    table = pd.DataFrame(columns, index_of(weights))
    if (first := weights[0].relative_to) is not None:
        table.attrs["relative_to"], table.columns.name = first, f"relative to class {first!r}"
    return table


def coef_covariance(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    offset: Any = None,
    groups: Any = None,
    robust: bool = True,
    frequency_weights: bool = False,
) -> pd.DataFrame:
    """Return the covariance of the weights in `coef_table`.

    Parameters
    ----------
    estimator : estimator
        A fitted linear model, or a pipeline or search that holds one.
    X, y : array-like, sparse matrix, DataFrame or Dask collection
        The data that it was fitted on.
    sample_weight : array-like of shape (n_samples,), default=None
        As in its fit.
    offset : array-like, default=None
        As in its fit.
    groups : array-like of shape (n_samples,), default=None
        Each row's cluster.
    robust : bool, default=True
        As in `coef_table`.
    frequency_weights : bool, default=False
        As in `coef_table`.

    Returns
    -------
    covariance : DataFrame
        With the table's index on both axes. It is NaN for a weight that has no standard error and,
        under `robust=False`, between outputs that the loss fits apart.
    """
    import pandas as pd

    weights, blocks = _errors(
        estimator, X, y, sample_weight, offset, groups, robust, frequency_weights
    )
    index = index_of(weights)
    errors.require_size(len(index))
    known = np.concatenate([own.known for own in blocks])
    known = np.outer(known, known)
    if robust and len(blocks) > 1:
        matrix = run_held(partial(ignoring_float_errors(errors.sandwich), blocks))[0]
    else:
        matrix = block_diag(*(own.covariance for own in blocks))
        known &= block_diag(*(np.ones(own.covariance.shape, bool) for own in blocks))
    covariance = pd.DataFrame(np.where(known, matrix, np.nan), index, index)
    if (first := weights[0].relative_to) is not None:
        covariance.attrs["relative_to"] = first
    return covariance


def _errors(
    estimator: Any,
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    groups: Any,
    robust: bool,
    frequency_weights: bool,
) -> tuple[list[Reported], list[errors.Errors]]:
    for name, flag in ("robust", robust), ("frequency_weights", frequency_weights):
        if not isinstance(flag, bool | np.bool_):
            raise ValueError(f"{name} must be True or False; got {flag!r}.")
    model, X, targets = final_model(estimator, X, y)
    _check_model(model, groups, robust)
    names = output_names(model, y), column_names(estimator, model)

    @ignoring_float_errors
    def compute() -> tuple[list[Reported], list[errors.Errors]]:
        task = read_task(model, X, targets, weights, offset)
        n_rows, n_columns = task.data.shape
        errors.require_size((n_columns + 1) * (task.n_outputs if task.calculus.coupled else 1))
        observations = read_observations(n_rows, weights if frequency_weights else None, groups)
        n_groups = 0 if observations.groups is None else int(observations.groups.max()) + 1
        request = errors.Request(robust, n_groups, task.weight, model.dual_gap_)
        fits = fits_of(task, observations)
        reported = [reported_by(fit, model, *names) for fit in fits]
        return reported, [errors.Errors(*pair, request) for pair in zip(fits, reported)]

    reported, blocks = run_held(compute)
    for note, message in WARNINGS.items():
        if marked := [*dict.fromkeys(n for own in blocks for n in own.names[own.notes == note])]:
            warn(message.format(f"the weights of {marked[:10]}{' and more' * (len(marked) > 10)}"))
    return reported, blocks


def _check_model(model: Any, groups: Any, robust: bool) -> None:
    if not is_linear(model):
        raise ValueError(
            f"Only a linear model has standard errors; the weights of {type(model).__name__} can "
            "be exchanged and rescaled. Fit LinearLossClassifier or LinearLossRegressor, or use "
            "sklearn.inspection.permutation_importance."
        )
    if model.l1_ratio and np.any(model.alpha_):
        raise ValueError(
            "A model with an L1 penalty has no standard errors, since the same rows chose its "
            "columns. Fit with l1_ratio=0 and alpha=0; to keep only the chosen columns, use "
            "other rows than those that chose them."
        )
    if not robust and getattr(model, "thresholds_", None) is not None:
        raise ValueError(
            "robust=False takes the objective for a likelihood. An ordinal loss is none, since it "
            "counts each row at every threshold. Use robust=True."
        )
    if not robust and (groups is not None or getattr(model, "class_weight", None) is not None):
        cause = "class_weight" if groups is None else "groups"
        raise ValueError(
            f"robust=False takes the objective for the likelihood of independent rows, which with "
            f"{cause} it is not. Use robust=True."
        )
