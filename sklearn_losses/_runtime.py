"""What the package asks of its process: compiled kernels, threads and memory."""

from __future__ import annotations

import functools
import math
import mmap
import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import LibController, ThreadpoolController

T = TypeVar("T")

# Everything in `fastmath=True` except the flags that would compile NaN checks away.
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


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
def _blas() -> list[LibController]:
    """Some packages bring a BLAS that was built without threads. Its limit of 1 is not the user's,
    so it is left out if there is another."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    threaded = [each for each in libraries if getattr(each, "threading_layer", "") != "disabled"]
    return threaded or libraries


class _OneBlasThread:
    """BLAS's limit belongs to the whole process, so fits in several threads share one hold on it:
    the first lowers it, and the last puts it back."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.limits: list[int] = []  # each library's, before the hold

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limits = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self.holders += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                for library, limit in zip(_blas(), self.limits):
                    library.set_num_threads(limit)


_HOLD = _OneBlasThread()


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[None]:
    """A context for small products: threads slow them, and on a busy machine many times over."""
    return _HOLD if wanted else nullcontext()


def thread_limit() -> int:
    """The threads that the user lets BLAS have. joblib lowers this in the workers of a search.

    Where threadpoolctl lists no BLAS, as with Apple's Accelerate, it is the number of cores.
    """
    with _HOLD.lock:
        present = (library.num_threads for library in _blas())
        limits = _HOLD.limits if _HOLD.holders else list(present)
    return min(limits) if limits else joblib.cpu_count()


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


def _cgroup_limit_files() -> Iterator[Path]:
    """The files that may limit this process's control group, and each group above it.

    Containers, Slurm and systemd all limit memory so. A line is "number:controllers:path", with no
    controllers under cgroup v2. A container may see the host's path, with its own group as root.
    """
    lines: list[str] = []
    with suppress(OSError):  # not Linux
        lines = os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        group = PurePosixPath(path.lstrip("/"))
        for folder in group, *group.parents:
            if not controllers:
                yield CGROUP_ROOT / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUP_ROOT / "memory" / folder / "memory.limit_in_bytes"


def _memory_ceiling() -> float:
    """The machine's memory, or its control group's limit if that is less.

    A system may grant more than either, and then kill the process that uses it.
    """
    ceiling = math.inf
    with suppress(AttributeError, OSError, ValueError):  # Windows has no sysconf
        ceiling = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for file in _cgroup_limit_files():
        with suppress(OSError, ValueError):  # no such file, or a limit of "max"
            ceiling = min(ceiling, int(file.read_text()))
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
