"""Linear SGD for a few classes on short dense rows, with a class in each lane of a SIMD vector.

The steps are those of `row_kernels.sweep_dense`. On a short row, that spends its time on starting a
loop for each class, and on branches that no CPU can foresee. Here there are neither.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..._runtime import JIT_OPTIONS, kernel
from ..._typing import Array

LANES = 16
GROUP = 32  # rows that are fetched together, and after which the penalty is applied
LEAST_LOG = -30.0  # a class this far behind the likeliest has probability 0
Vector = Any  # LANES float64 numbers in registers. It exists only in compiled code
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # compiles faster
helper = numba.njit(**JIT_OPTIONS, **_INNER, forceinline=True)


# Numba has no vector type, and does not vectorise loops this short. So here is one, for which a
# number stands for itself in every lane.


class _VectorType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("sklearn_losses.Vector")


_VECTOR, _LLVM_VECTOR = _VectorType(), ir.VectorType(ir.DoubleType(), LANES)
_FLAGS = ["contract", "reassoc"]
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(manager, kind, _LLVM_VECTOR)
)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _LLVM_VECTOR:
        return value
    first = builder.insert_element(_LLVM_VECTOR(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*(_spread(builder, a) for a in args), flags=_FLAGS)

    def result_type(left: Any, right: Any) -> Any:
        return _VECTOR if left == _VECTOR and right in (_VECTOR, numba.float64) else None

    type_callable(function)(lambda _: result_type)
    for right in _VECTOR, numba.float64:
        lower_builtin(function, _VECTOR, right)(generate)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def _row_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _LLVM_VECTOR.as_pointer()), [args[1]])


def _load_code(_: Any, array: Any, row: Any) -> Any:
    """array[row], of a C-ordered array with LANES columns."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_row_address(context, builder, signature, args), align=8)

    return _VECTOR(array, row), generate


def _store_code(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """array[row] = vector."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _row_address(context, builder, signature, args), align=8)

    return numba.void(array, row, vector), generate


def _if_below_code(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    """np.where(value < limit, then, otherwise)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [_spread(builder, argument) for argument in args]
        return builder.select(builder.fcmp_ordered("<", *vectors[:2]), *vectors[2:])

    return _VECTOR(value, limit, then, otherwise), generate


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """The function that folds a vector in half until one number is left."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            places = ir.VectorType(cgutils.int32_t, half)
            halves = (places(list(range(start, start + half))) for start in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, h) for h in halves))
        return builder.extract_element(vector, cgutils.int32_t(0))

    def code(_: Any, vector: Any) -> Any:
        return numba.float64(vector), generate

    return intrinsic(code)


_load: Any = intrinsic(_load_code)
_store: Any = intrinsic(_store_code)
_if_below: Any = intrinsic(_if_below_code)
_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
_max = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@numba.njit(**JIT_OPTIONS, **_INNER)
def _vectors(count: int) -> Array:
    """Zeros (count, LANES) that begin on a cache line: a load across two is slower."""
    memory = np.zeros(count * LANES + 8)
    first = 8 - np.intp(memory.ctypes.data) // 8 % 8
    return memory[first : first + count * LANES].reshape(count, LANES)


@helper
def _margin_slopes(table: Array, signs: Vector, scores: Vector, reach: float) -> Vector:
    """The slopes at the margins p that solve p + reach * slope(p) = signs * scores. Each lane
    takes the last segment of the table that begins at or below its margin."""
    margins, slopes = signs * scores, signs
    for low in range(len(table) - 1):
        begin = table[low, 0] + reach * table[low, 1] if low else -np.inf
        rise = table[low + 1, 1] - table[low, 1]
        run = table[low + 1, 0] - table[low, 0] + reach * rise
        end = low + (abs(table[low + 1, 1]) < abs(table[low, 1]))  # a tiny slope keeps its digits
        distances = margins - (table[end, 0] + reach * table[end, 1])
        line = distances * (rise / run if run > 0 else 0.0) + table[end, 1]
        slopes = _if_below(margins, begin, slopes, line)
    return signs * slopes


@helper
def _exp(logs: Vector) -> Vector:
    """exp(x / 256)^256, by Taylor's series to degree 6, for x <= 0. Its error is below 1e-13."""
    x = logs * (1 / 256)
    result = x * (1 / 720)
    for coefficient in 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0:
        result = (result + coefficient) * x
    result = result + 1.0
    for _ in range(8):
        result = result * result
    return _if_below(logs, LEAST_LOG, 0.0, result)


@helper
def _softmax_slopes(targets: Vector, scores: Vector, reach: float) -> Vector:
    """One Newton step on the implicit equation, bounded where the curvature is about to grow."""
    odds = _exp(scores - _max(scores))
    probabilities = odds * (1 / _sum(odds))
    slopes = probabilities - targets
    mean, squares = _sum(probabilities * slopes), slopes * slopes
    curvature = (_sum(probabilities * squares) - mean * mean) / (_sum(squares) + 1e-300)
    least = _max(_if_below(slopes, 0.0, slopes * -1.0, slopes)) / 2
    return slopes * (1 / (1 + reach * (curvature if curvature > least else least)))


@helper
def _penalise(weights: Array, penalty: Array, step: float) -> None:
    """The proximal step of L1, L2 and the bounds. It also flushes what would become denormal."""
    for j in range(penalty.shape[1]):
        weight, threshold = _load(weights, j), step * penalty[1, j] + 1e-30
        weight = weight - _clip(weight, -threshold, threshold)
        weight = weight * (1 / (1 + step * penalty[0, j]))
        if len(penalty) > 3:
            weight = _clip(weight, penalty[3, j], penalty[4, j])
        _store(weights, j, weight)


@helper
def _clip(values: Vector, low: float, high: float) -> Vector:
    return _if_below(values, low, low, _if_below(values, high, values, high))


@kernel
def sweep_lanes(
    X: Array, rows: Array, steps: Array, table: Array | None, targets: Array, scores: Array,
    params: Array, constant: float, scaling: Array, penalty: Array,
) -> None:  # fmt: skip
    """`sweep_dense` for a margin loss, or with no `table` for the softmax."""
    n_outputs, d = len(params), X.shape[1]
    weights, inputs = _vectors(d + 1), np.zeros((GROUP, d + 1))
    wanted, offsets, met = _vectors(GROUP), _vectors(GROUP), _vectors(GROUP)
    for k in range(n_outputs):
        for j in range(d + 1):
            weights[j, k] = params[k, j]
    # A spare lane has no slope: its sign is zero, and its score is far behind.
    for i in range(GROUP):
        inputs[i, d] = constant
        for k in range(n_outputs, LANES):
            offsets[i, k] = -1e100
    for start in range(0, len(rows), GROUP):
        count, pending = min(GROUP, len(rows) - start), 0.0
        for i in range(count):
            source, at = np.uintp(rows[start + i]), np.uintp(start + i)
            for j in range(d):
                inputs[i, j] = (X[source, j] - scaling[0, j]) * scaling[1, j]
            for k in range(n_outputs):
                wanted[i, k], offsets[i, k] = targets[at, k], scores[at, k]
        for i in range(count):
            step, score, length = steps[start + i], _load(offsets, i), 0.0
            for j in range(d + 1):
                score = score + _load(weights, j) * inputs[i, j]
                length += inputs[i, j] * inputs[i, j]
            _store(met, i, score)
            if table is None:
                move = _softmax_slopes(_load(wanted, i), score, step * length) * step
            else:
                move = _margin_slopes(table, _load(wanted, i), score, step * length) * step
            for j in range(d + 1):
                _store(weights, j, _load(weights, j) - move * inputs[i, j])
            pending += step
        _penalise(weights, penalty, pending)
        for i in range(count):
            for k in range(n_outputs):
                scores[np.uintp(start + i), k] = met[i, k]
    for k in range(n_outputs):
        for j in range(d + 1):
            params[k, j] = weights[j, k]
