"""What the package asks of its process: compiled kernels and memory."""

from __future__ import annotations

import functools
import math
import mmap
import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

# Everything in `fastmath=True` except the flags that would compile NaN checks away.
JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
OWN_CGROUPS, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")

# glibc hands freed arrays back to the system unless it has once freed a larger one, of up to 2**25
# bytes (M_MMAP_THRESHOLD in mallopt(3)). Faulting their pages in again can be a third of a fit.
# This array is that larger one. It is never touched, so it takes no memory.
np.empty(2**25 - 2**16, np.uint8)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, and keep it on disk where that is possible.

    A loop over neighbouring elements may store or sum, but not both. For one that stores, LLVM
    picks vector or scalar code by how far apart the arrays lie in memory, and the two sum in
    different orders: one seed would give several models.
    Import a module of kernels where it is used: importing Numba takes longer than a small fit.
    """
    import numba

    function.__qualname__ += f"_{_kernels_checksum():08x}"  # it names the files of the cache
    try:
        compiled = _checking_cache(numba.njit(cache=True, **JIT_OPTIONS)(function))
    except RuntimeError:  # no writable cache folder
        compiled = numba.njit(**JIT_OPTIONS)(function)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*args)
        except _CacheError:
            with suppress(OSError, RuntimeError):  # empty the cache, for the next process to fill
                numba.njit(cache=True)(function).recompile()
            compiled = numba.njit(**JIT_OPTIONS)(function)
        return compiled(*args)

    return call


@functools.cache
def _kernels_checksum() -> int:
    """Numba notices an edit only in a kernel's own file, and not in a helper that it imports."""
    package = Path(__file__).parent
    files = sorted([*package.glob("_simd.py"), *package.rglob("*kernels.py")])
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


class _CacheError(Exception):
    """A kernel has not run, as its code could not be read from the disk or written to it."""


def _checking_cache(dispatcher: Any) -> Any:
    """Make a Numba function report a faulty cache, and code in it that is for other types.

    Two processes that compile at once can leave one's code under the other's name in the cache's
    index. Numba would run it, and raise a TypeError or misread the arrays.
    """
    compile_or_load = dispatcher.compile

    def checked(types: tuple[Any, ...]) -> Any:
        try:
            code = compile_or_load(types)
        except TimeoutError:  # from the caller's alarm, though it is an OSError
            raise
        except (EOFError, pickle.UnpicklingError, OSError) as error:  # a damaged file, a full disk
            raise _CacheError from error
        if types not in dispatcher.signatures:
            raise _CacheError(f"The cache of {dispatcher.__name__} holds code for other types.")
        return code

    dispatcher.compile = checked
    return dispatcher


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
