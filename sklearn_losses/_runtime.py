"""How numerical code is run: kernels that Numba compiles, and NumPy without its warnings."""

from __future__ import annotations

import functools
import pickle
import threading
import zlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

# Everything in `fastmath=True` except the flags that would compile NaN checks away.
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
_COMPILING = threading.RLock()  # so that threads which need the same code compile it once


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep it on disk where that is possible.

    Its arguments are arrays, numbers, None, and tuples of those.
    A loop over neighbouring elements may store or sum, but not both. For one that stores, LLVM
    picks vector or scalar code by how far apart the arrays lie in memory, and the two sum in
    different orders: one seed would give several models.
    Import a module of kernels where it is used: importing Numba takes longer than a small fit.
    """
    import numba

    function.__qualname__ += f"_{_kernels_checksum():08x}"  # it names the files of the cache
    for_types = functools.cache(functools.partial(_compiled, function))
    for_kinds: dict[Hashable, Callable[..., Any]] = {}

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if (kinds := _kinds(args)) not in for_kinds:
            with _COMPILING:
                for_kinds[kinds] = for_types(tuple(map(numba.typeof, args)))
        return for_kinds[kinds](*args)

    return call


def _kinds(values: tuple[Any, ...]) -> Hashable:
    """All that Numba's types of these values depend on, found far sooner than by `typeof`."""
    kinds: list[object] = [type(values)]
    for value in values:
        if isinstance(value, np.ndarray):
            flags = value.flags
            order = flags.c_contiguous, flags.f_contiguous
            kinds.append((value.dtype, value.ndim, order, flags.writeable))
        else:
            kinds.append(_kinds(value) if isinstance(value, tuple) else type(value))
    return tuple(kinds)


def _compiled(function: Callable[..., Any], types: tuple[Any, ...]) -> Callable[..., Any]:
    """The function's code for these types, from the cache unless that is faulty.

    Two processes that compile at once can leave one's code under the other's name in the cache's
    index. Numba would run it, and misread the arrays. So the code is loaded before it is called.
    """
    import numba

    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        raise RuntimeError(
            "This fit needs loops that Numba compiles, but NUMBA_DISABLE_JIT is set. "
            "Unset it, or set it to 0, before Python starts."
        )
    try:
        compiled = numba.njit([types], cache=True, **JIT_OPTIONS)(function)
        if compiled.signatures == [types]:
            return compiled
    except TimeoutError:  # from the caller's alarm, though it is an OSError
        raise
    except (EOFError, pickle.UnpicklingError, OSError, RuntimeError):
        pass  # a damaged file, a full disk, or no writable folder
    with suppress(OSError, RuntimeError):  # empty the cache, for the next process to fill
        numba.njit(cache=True)(function).recompile()
    return numba.njit([types], **JIT_OPTIONS)(function)


@functools.cache
def _kernels_checksum() -> int:
    """Numba notices an edit only in a kernel's own file, and not in a helper that it imports."""
    package = Path(__file__).parent
    files = sorted([*package.glob("_simd.py"), *package.rglob("*kernels.py")])
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


def ignoring_float_errors(function: Callable[..., T]) -> Callable[..., T]:
    """`function`, with NumPy silent on overflow and NaN: for code that checks its results.

    NumPy keeps that setting in a context variable. In a copy of the context, it cannot outlast the
    call, even if Ctrl-C interrupts `errstate` itself.
    """
    silent = np.errstate(all="ignore")(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        return copy_context().run(silent, *args, **kwargs)

    return call
