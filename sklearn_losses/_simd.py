"""Vector instructions for compiled loops, where Numba would not choose them itself."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ._runtime import JIT_OPTIONS
from ._typing import Array

LANES = 16
Vector = Any  # LANES float64 numbers in registers. It exists only in compiled code
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # compiles faster
helper = numba.njit(**JIT_OPTIONS, **_INNER, forceinline=True)


def _prefetch_code(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the element at a flat offset. Rows come in an order no CPU can foresee."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args[0], args[1], cgutils.int8_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type] + [cgutils.int32_t] * 3)
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address] + [cgutils.int32_t(flag) for flag in (0, 3, 1)])

    return numba.void(array, offset), generate


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, to: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), to.as_pointer())


def _vector_code(_: Any, to: Any, at: Any, scale: Any, of: Any, start: Any, n: Any) -> Any:
    """`add_scaled` for a literal number of float64 elements, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector, lane = ir.VectorType(ir.DoubleType(), n.literal_value), cgutils.int32_t
        target = _address(context, builder, to, args[0], args[1], vector)
        source = _address(context, builder, of, args[3], args[4], vector)
        first = builder.insert_element(vector(None), args[2], lane(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(lane, vector.count)(None))
        change = builder.fmul(spread, builder.load(source, align=8), flags=["contract"])
        total = builder.fadd(builder.load(target, align=8), change, flags=["contract"])
        builder.store(total, target, align=8)

    return numba.void(to, at, scale, of, start, n), generate


def _dot_code(_: Any, left: Any, at: Any, right: Any, n: Any) -> Any:
    """The product of left[at:] and right over n float64 elements, for a multiple n of eight."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, fast = ir.VectorType(ir.DoubleType(), 8), ["contract", "reassoc"]
        sums, index = cgutils.alloca_once_value(builder, vector(None)), args[3].type
        with cgutils.for_range_slice(builder, index(0), args[3], index(8)) as (j, _):
            a = _address(context, builder, left, args[0], builder.add(args[1], j), vector)
            b = _address(context, builder, right, args[2], j, vector)
            terms = builder.fmul(builder.load(a, align=8), builder.load(b, align=8), flags=fast)
            builder.store(builder.fadd(builder.load(sums), terms, flags=fast), sums)
        kind = ir.FunctionType(vector.element, [vector.element, vector])
        add = cgutils.get_or_insert_function(builder.module, kind, "llvm.vector.reduce.fadd.v8f64")
        return builder.call(add, [vector.element(0), builder.load(sums)], fastmath=fast)

    return numba.float64(left, at, right, n), generate


prefetch: Any = intrinsic(_prefetch_code)
_dot_of_eights: Any = intrinsic(_dot_code)
_vector: Any = intrinsic(prefer_literal=True)(_vector_code)


@helper
def dot(left: Array, at: int, right: Array, n: int) -> float:
    """The product of left[at:][:n] and right[:n]."""
    total = _dot_of_eights(left, at, right, n & -8)
    for j in range(np.uintp(n & -8), np.uintp(n)):
        total += left[np.uintp(at) + j] * right[j]
    return total


@helper
def add_scaled(target: Array, at: int, scale: float, source: Array, start: int, n: int) -> None:
    """target[at:][:n] += scale * source[start:][:n]. For the few classes of a row, a plain loop
    spends most of its time on choosing how to vectorise."""
    for k in range(0, n - 7, 8):
        _vector(target, at + k, scale, source, start + k, 8)
    if n & 4:
        _vector(target, at + (n & -8), scale, source, start + (n & -8), 4)
    if n & 2:
        _vector(target, at + (n & -4), scale, source, start + (n & -4), 2)
    if n & 1:
        _vector(target, at + n - 1, scale, source, start + n - 1, 1)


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


load: Any = intrinsic(_load_code)
store: Any = intrinsic(_store_code)
if_below: Any = intrinsic(_if_below_code)
lane_sum = _reduction(lambda builder, a, b: builder.fadd(a, b))
lane_max = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@numba.njit(**JIT_OPTIONS, **_INNER)
def vectors(count: int) -> Array:
    """Zeros (count, LANES) that begin on a cache line: a load across two is slower."""
    memory = np.zeros(count * LANES + 8)
    first = 8 - np.intp(memory.ctypes.data) // 8 % 8
    return memory[first : first + count * LANES].reshape(count, LANES)
