"""The inputs of a model's graph: its columns, and its offset."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from skl2onnx.common.data_types import DoubleTensorType, SequenceType, StringTensorType

from .._estimators.base import LossEstimator

if TYPE_CHECKING:
    from skl2onnx.common._topology import Operator, Scope, Variable


def precision(variables: list[Variable]) -> np.dtype:
    double = any(isinstance(variable.type, DoubleTensorType) for variable in variables)
    return np.dtype(np.float64 if double else np.float32)


def features(operator: Operator) -> list[Variable]:
    """The inputs in the order of the model's columns. A DataFrame gives one for each."""
    model, inputs = operator.raw_operator, list(operator.inputs)
    name = type(model).__name__
    for variable in inputs:
        if isinstance(variable.type, StringTensorType):
            raise ValueError(
                f"{name} takes numbers, but the input {variable.raw_name!r} is text. Encode it in "
                "a Pipeline, and export that."
            )
    widths = [v.type.shape[1] if len(v.type.shape or ()) == 2 else 0 for v in inputs]
    if all(widths) and sum(widths) != model.n_features_in_:
        raise ValueError(
            f"{name} was fitted on {model.n_features_in_} columns, but its inputs have "
            f"{sum(widths)}. Export it with a row of the X that it was fitted on. If you did, "
            "skl2onnx has dropped columns that an earlier step makes, as it does for "
            "SimpleImputer(add_indicator=True): make those before the pipeline."
        )
    _check_earlier_steps(operator)
    if not (columns := _named_columns(operator)):
        return inputs
    by_name = {variable.raw_name: variable for variable in inputs}
    if missing := [column for column in columns if column not in by_name]:
        unknown = [found for found in by_name if found not in columns]
        raise ValueError(
            f"{name} was fitted on the columns {missing[:10]}, but has inputs named {unknown[:10]} "
            "in their place. Export it with a row of the X that it was fitted on, or with one "
            "array that has the columns in that order."
        )
    return [by_name[column] for column in columns]


def _named_columns(operator: Operator) -> list[str]:
    """The names of a model's columns, if it takes an input of the graph for each. A single input
    is a matrix, whose name is not a column's."""
    columns = list(getattr(operator.raw_operator, "feature_names_in_", ()))
    one_each = len(columns) == len(operator.inputs) > 1
    return columns if one_each and all(variable.is_root for variable in operator.inputs) else []


def _check_earlier_steps(operator: Operator) -> None:
    """skl2onnx's transformers take their inputs by position, whatever those are named."""
    for step in {step for variable in operator.inputs for step in variable.operators_outputs_}:
        if isinstance(step.raw_operator, LossEstimator):  # it has matched them by name
            continue
        names, columns = [variable.raw_name for variable in step.inputs], _named_columns(step)
        if columns and names != columns:
            raise ValueError(
                f"{type(step.raw_operator).__name__} was fitted on the columns {columns[:10]}, in "
                f"that order, but has inputs named {names[:10]}. Export with a row of the X that "
                "it was fitted on."
            )
        _check_earlier_steps(step)


def declare_offset(scope: Scope, kind: Any) -> Variable:
    """One more input of the whole graph, after the others, which no transformer sees."""
    return scope.declare_local_input(_free_name(scope, "offset"), kind, rename=False)


def named_apart(scope: Scope, outputs: list[Variable]) -> list[Variable]:
    """The outputs, renamed where a column has the same name: skl2onnx would rename the column."""
    columns = {variable.onnx_name for variable in scope.input_variables}
    if not (clashing := [output.raw_name for output in outputs if output.raw_name in columns]):
        return outputs
    if any(isinstance(output.type, SequenceType) for output in outputs):  # Identity takes no dicts
        raise ValueError(
            f"The column {clashing[0]!r} has the name of the graph's output. Rename it, or export "
            "with options={'zipmap': False}."
        )
    copies = []  # of all, since a graph lists its outputs in the order of their declaration
    for output in outputs:
        name = _free_name(scope, output.raw_name) if output.raw_name in columns else output.raw_name
        identity = scope.declare_local_operator("SklearnIdentity")
        identity.inputs = [output]
        identity.outputs.append(scope.declare_local_variable(name, output.type))
        copies += identity.outputs
    return copies


def _free_name(scope: Scope, name: str) -> str:
    while scope.has_variable_name(name):
        name += "_"
    return name
