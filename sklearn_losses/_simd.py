"""Vector instructions for compiled loops, where Numba would not choose them itself."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from ._runtime import JIT_OPTIONS
from ._typing import Array

# A helper is inlined into kernels, and needs no wrapper. It allocates nothing, so it goes without
# Numba's runtime, whose counts of references would make a step on a short row up to twice as slow.
# Numba has no public option for these three, and raises an error on one that it does not know.
_INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
helper = numba.njit(**JIT_OPTIONS, **_INNER, forceinline=True)
# One whose arithmetic is done as written. A loop that stores has a vector and a scalar form, picked
# by where its arrays lie, and for some processors LLVM would rearrange a long formula in only one.
_STRICT: dict[str, Any] = JIT_OPTIONS | {"fastmath": False}
strict_helper = numba.njit(**_STRICT, **_INNER, forceinline=True)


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


def _multiply_add(builder: Any, total: Any, scale: Any, address: Any) -> Any:
    """total + scale * the vector at this address."""
    vector, index = total.type, cgutils.int32_t
    first = builder.insert_element(vector(None), scale, index(0))
    scales = builder.shuffle_vector(first, first, ir.VectorType(index, vector.count)(None))
    product = builder.fmul(scales, builder.load(address, align=8), flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


def _vector_code(_: Any, to: Any, at: Any, scale: Any, of: Any, start: Any, n: Any) -> Any:
    """`add_scaled` for a literal number of float64 elements, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), n.literal_value)
        target = _address(context, builder, to, args[0], args[1], vector)
        source = _address(context, builder, of, args[3], args[4], vector)
        total = _multiply_add(builder, builder.load(target, align=8), args[2], source)
        builder.store(total, target, align=8)

    return numba.void(to, at, scale, of, start, n), generate


def _product_code(_: Any, to: Any, values: Any, columns: Any, flat: Any, at: Any, n: Any) -> Any:
    """`add_product` for a literal number of outputs from `at`, whose sums stay in a register."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def length(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).nitems

        def element(kind: Any, array: Any, index: Any, as_type: Any) -> Any:
            stored = context.get_data_type(kind.dtype)
            value = builder.load(_address(context, builder, kind, array, index, stored))
            return context.cast(builder, value, kind.dtype, as_type)

        vector = ir.VectorType(ir.DoubleType(), n.literal_value)
        target = _address(context, builder, to, args[0], args[4], vector)
        sums = cgutils.alloca_once_value(builder, builder.load(target, align=8))
        with cgutils.for_range(builder, length(values, args[1])) as entry:
            value = element(values, args[1], entry.index, numba.float64)
            column = element(columns, args[2], entry.index, numba.intp)
            start = builder.add(builder.mul(column, length(to, args[0])), args[4])
            source = _address(context, builder, flat, args[3], start, vector)
            builder.store(_multiply_add(builder, builder.load(sums), value, source), sums)
        builder.store(builder.load(sums), target, align=8)

    return numba.void(to, values, columns, flat, numba.intp, n), generate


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
_product: Any = intrinsic(prefer_literal=True)(_product_code)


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


@helper
def add_product(target: Array, values: Array, columns: Array, flat: Array) -> None:
    """target += values @ matrix[columns], for a flat matrix of len(target) columns. With
    `add_scaled`, each entry would wait for the last one's sums to pass through memory."""
    n = len(target)
    for k in range(0, n - 7, 8):
        _product(target, values, columns, flat, k, 8)
    if n & 4:
        _product(target, values, columns, flat, n & -8, 4)
    if n & 2:
        _product(target, values, columns, flat, n & -4, 2)
    if n & 1:
        _product(target, values, columns, flat, n - 1, 1)
