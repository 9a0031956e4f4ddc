"""ONNX operators as expressions, so that a graph reads like the NumPy code that it follows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import helper, numpy_helper
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

from .._typing import Array

if TYPE_CHECKING:
    from skl2onnx.common._container import ModelComponentContainer
    from skl2onnx.common._topology import Scope

LEAST_OPSET = 11  # for the direction of TopK
AXES_AS_INPUT = {"ReduceSum": 13, "ReduceMax": 18}  # the opset from which `axes` is no attribute
REAL_TYPES = {np.dtype(np.float32): FloatTensorType, np.dtype(np.float64): DoubleTensorType}

Tensor = str  # its name in the graph
Operand = Tensor | Array | float


class Graph:
    """Adds nodes to the model that skl2onnx is building. A float is a constant of `dtype`."""

    def __init__(self, scope: Scope, container: ModelComponentContainer, dtype: np.dtype) -> None:
        if container.target_opset < LEAST_OPSET:
            raise ValueError(
                f"target_opset must be at least {LEAST_OPSET}; got {container.target_opset}."
            )
        self.scope, self.container, self.dtype = scope, container, dtype

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> Tensor:
        """The operator's first output."""
        n_outputs = 2 if operator == "TopK" else 1
        outputs = [self.scope.get_unique_variable_name(operator) for _ in range(n_outputs)]
        self._add(operator, operands, outputs, attributes)
        return outputs[0]

    def real_type(self) -> Any:
        return REAL_TYPES[self.dtype]()

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        return self("Cast", tensor, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def by_row(self, reduction: str, matrix: Tensor) -> Tensor:
        """A column of each row's sum or maximum."""
        if self.container.target_opset < AXES_AS_INPUT[reduction]:
            return self(reduction, matrix, axes=[1])
        return self(reduction, matrix, np.array([1], np.int64))

    def column(self, matrix: Tensor, index: int) -> Tensor:
        return self("Gather", matrix, np.array([index], np.int64), axis=1)

    def store(self, tensor: Tensor, name: str) -> None:
        self._add("Identity", (tensor,), [name], {})

    def _add(
        self,
        operator: str,
        operands: tuple[Operand, ...],
        outputs: list[str],
        attributes: dict[str, Any],
    ) -> None:
        inputs = [each if isinstance(each, str) else self._constant(each) for each in operands]
        name = self.scope.get_unique_operator_name(operator)
        self.container.add_node(operator, inputs, outputs, name=name, **attributes)

    def _constant(self, value: Array | float) -> Tensor:
        array, name = np.asarray(value), self.scope.get_unique_variable_name("constant")
        if array.dtype.kind == "f":
            array = array.astype(self.dtype)
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        text = array.dtype.kind == "U"
        content = [word.encode() for word in array] if text else numpy_helper.from_array(array)
        self.container.add_initializer(name, kind, list(array.shape), content)
        return name
