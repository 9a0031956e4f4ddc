"""What the package asks of its process: compiled kernels, threads and memory."""

from __future__ import annotations

import functools
import mmap
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Everything in `fastmath=True` except the flags that would compile NaN checks away.
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep it on disk where that is possible.

    Numba hashes only a kernel's own file, so its helpers must live in that file too.
    Import a module of kernels where it is used: importing Numba takes longer than a small fit.
    """
    import numba

    try:
        compiled = numba.njit(cache=True, **JIT_OPTIONS)(function)
    except RuntimeError:  # no writable cache folder
        compiled = numba.njit(**JIT_OPTIONS)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*args)
        except (EOFError, pickle.UnpicklingError):  # a damaged cache file
            compiled.recompile()  # empties the cache's index
        except OSError:  # a full or unreadable cache folder
            compiled = numba.njit(**JIT_OPTIONS)(function)
        return compiled(*args)

    return call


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
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


class TooLargeError(MemoryError, ValueError):
    """A request that cannot fit in memory."""


def require_memory(n_bytes: float, purpose: str, remedy: str) -> None:
    """Refuse at once if the system will not grant `n_bytes`. No page is touched."""
    if n_bytes < 2**27:
        return
    try:
        mmap.mmap(-1, int(n_bytes)).close()
    except (OSError, OverflowError):
        raise TooLargeError(
            f"{purpose} would need {n_bytes / 1e9:,.1f} GB of memory, which this process "
            f"cannot get. {remedy}"
        ) from None
