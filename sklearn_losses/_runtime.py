"""What the package asks of its process: compiled kernels, threads and memory."""

from __future__ import annotations

import functools
import math
import mmap
import os
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Everything in `fastmath=True` except the flags that would compile NaN checks away.
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep it on disk where that is possible.

    Numba hashes only a kernel's own file, so its helpers must live in that file too.
    A loop over neighbouring elements may store or sum, but not both. For one that stores, LLVM
    picks vector or scalar code by how far apart the arrays lie in memory, and the two sum in
    different orders: one seed would give several models.
    Import a module of kernels where it is used: importing Numba takes longer than a small fit.
    """
    import numba

    try:
        compiled = _checking_cache(numba.njit(cache=True, **JIT_OPTIONS)(function))
    except RuntimeError:  # no writable cache folder
        compiled = numba.njit(**JIT_OPTIONS)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*args)
        except (EOFError, pickle.UnpicklingError, OSError):  # a damaged file, or a full disk
            with suppress(OSError, RuntimeError):  # empty the cache, for the next process to fill
                numba.njit(cache=True)(function).recompile()
            compiled = numba.njit(**JIT_OPTIONS)(function)
        return compiled(*args)

    return call


def _checking_cache(dispatcher: Any) -> Any:
    """Make a Numba function refuse cached code that is not for the types it asked for.

    Two processes that compile at once can leave one's code under the other's name in the cache's
    index. Numba would run it, and raise a TypeError or misread the arrays.
    """
    compile_or_load = dispatcher.compile

    def checked(types: tuple[Any, ...]) -> Any:
        code = compile_or_load(types)
        if types not in dispatcher.signatures:
            raise OSError(f"The cache of {dispatcher.__name__} holds code for other types.")
        return code

    dispatcher.compile = checked
    return dispatcher


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def thread_limit() -> int:
    """The threads that BLAS may use now. joblib lowers this in the workers of a search."""
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Map a function that releases the GIL. No pool outlives the call, so forking is safe."""
    if len(items) == 1 or (threads := min(len(items), thread_limit())) == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        results = list(pool.map(np.errstate(**np.geterr())(function), items))
    except BaseException:  # Ctrl-C does not wait for the work in hand
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()
    return results


class TooLargeError(MemoryError, ValueError):
    """A request that cannot fit in memory."""


def _memory_ceiling() -> float:
    """The machine's memory, or its container's if that is less.

    A system may grant more than either, and then kill the process that uses it.
    """
    ceiling = math.inf
    with suppress(AttributeError, OSError, ValueError):  # Windows has no sysconf
        ceiling = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # no container, or one whose limit is "max"
            ceiling = min(ceiling, int(Path(path).read_text()))
    return ceiling


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Refuse at once if the process cannot have `n_bytes`. No page is touched."""
    if n_bytes < 2**27:
        return
    if n_bytes < _memory_ceiling():
        with suppress(OSError, OverflowError):
            # Private, as an array's memory is: a limit on data does not count shared pages.
            mmap.mmap(-1, int(n_bytes), access=mmap.ACCESS_COPY).close()
            return
    raise TooLargeError(
        f"{purpose} would need {n_bytes / 1e9:,.1f} GB of memory, which this process cannot get. "
        f"{remedy}"
    )
