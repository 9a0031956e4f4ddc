"""Which weights a table reports, under which names, and how the solvers' parameters give them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from .._typing import Array
from ..losses import MultiScoreLoss
from .fitted import Fit


class Reported(NamedTuple):
    """One block's rows of the table."""

    outputs: list[Any]
    columns: list[str]
    coef: Array
    from_params: Array  # their derivatives in the block's flattened parameters
    is_offset: Array
    relative_to: Any  # the output whose weights have been subtracted, or None


def reported_by(fit: Fit, model: Any, outputs: list[Any], columns: list[str]) -> Reported:
    """Where only the differences of the scores matter, they are those from the first."""
    coef, intercept = np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)
    ((by_param, intercept_by_param),) = fit.problem.model.export(np.eye(fit.params.shape[1]))
    scored = fit.outputs[: len(fit.outputs) - fit.problem.calculus.n_constants]
    values, derivatives = coef[scored].astype(float), by_param.T
    if (position := model._offset_position) is not None:
        derivatives = np.insert(derivatives, position, 0, axis=0)
    if (thresholds := getattr(model, "thresholds_", None)) is not None:
        # Each is minus the intercept and, after the first, minus a weight of its own.
        levels = np.insert(derivatives[len(columns) :], 0, 0, axis=0) + intercept_by_param
        values = np.column_stack([values, thresholds[None]])
        derivatives = np.vstack([derivatives[: len(columns)], -levels])
        columns = [*columns, *(f"{low} | {high}" for low, high in pairwise(model.class_order_))]
    elif model.fit_intercept:
        values = np.column_stack([values, intercept[scored]])
        derivatives = np.vstack([derivatives, intercept_by_param])
        columns = [*columns, "(intercept)" if "intercept" in columns else "intercept"]
    outputs, contrasts, first = [outputs[j] for j in scored], np.eye(len(values)), None
    if fit.problem.calculus.shift_invariant:
        (first, *outputs), contrasts = outputs, contrasts[1:] - contrasts[0]
    reported = Reported(
        outputs=[output for output in outputs for _ in columns],
        columns=columns * len(outputs),
        coef=(contrasts @ values).ravel(),
        from_params=np.kron(contrasts @ np.diag(fit.unit)[: len(scored)], derivatives),
        is_offset=np.tile([j == position for j in range(len(columns))], len(outputs)),
        relative_to=first,
    )
    if not fit.problem.calculus.n_constants:
        return reported
    by_constant = np.kron(np.diag(fit.unit)[len(scored) :], np.eye(fit.params.shape[1])[-1])
    return _with_constants(reported, model.constants_, by_constant)


def _with_constants(scores: Reported, constants: dict[str, float], from_params: Array) -> Reported:
    """A loss's constants follow the weights. Beside several scores, they have an output."""
    output = scores.outputs[0] if len(set(scores.outputs)) == 1 else "constants"
    return scores._replace(
        outputs=scores.outputs + [output] * len(constants),
        columns=[*scores.columns, *constants],
        coef=np.append(scores.coef, list(constants.values())),
        from_params=np.vstack([scores.from_params, from_params]),
        is_offset=np.append(scores.is_offset, [False] * len(constants)),
    )


def index_of(blocks: list[Reported]) -> Any:
    """The table's pandas index."""
    import pandas as pd

    outputs = [output for block in blocks for output in block.outputs]
    columns = [column for block in blocks for column in block.columns]
    if len(set(outputs)) == 1:
        return pd.Index(columns, name="column")
    return pd.MultiIndex.from_arrays([outputs, columns], names=["output", "column"])


def output_names(model: Any, y: Any) -> list[Any]:
    count = len(model._layers()[0][0])
    if hasattr(model, "classes_"):
        return model.classes_.tolist()[-count:]
    if isinstance(model.loss_, MultiScoreLoss):
        return list(model.loss_.scores)
    if model.loss_.levels is not None:
        return model.loss_.levels.tolist()
    names = list(getattr(y, "columns", ()))
    return names if len(set(names)) == count else list(range(count))


def column_names(estimator: Any, model: Any) -> list[str]:
    """The model's own, or those that its pipeline gives, or scikit-learn's x0, x1 and so on."""
    names = getattr(model, "feature_names_in_", None)
    names = _names_from_steps(estimator, None) if names is None else names
    if names is None or len(names) != model.n_features_in_:
        return [f"x{j}" for j in range(model.n_features_in_)]
    return [str(name) for name in names]


def _names_from_steps(estimator: Any, names: Any) -> Any:
    for wrapped in "best_estimator_", "regressor_":
        if hasattr(estimator, wrapped):
            return _names_from_steps(getattr(estimator, wrapped), names)
    if not isinstance(estimator, Pipeline):
        return names
    try:
        names = estimator[:-1].get_feature_names_out(names)
    except (AttributeError, ValueError):  # a step does not name its outputs
        return None
    return _names_from_steps(estimator[-1], names)
