"""How a fit uses the cores.

BLAS's threads wait for work by spinning. That slows small products, stalls them on a busy machine,
and takes the cores from all that is not BLAS. So a fit holds BLAS to one thread, and shares out
large jobs among threads of its own. Only a very large product gets BLAS's threads back.

The unit of `work` is a multiply-add inside a large matrix product.
"""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import joblib
from threadpoolctl import LibController, ThreadpoolController

T = TypeVar("T")

THREAD_WORK = 2**23  # the least that a thread is given: about 0.2 ms, twice what waking it takes
BLAS_WORK = 2**27  # a few milliseconds, beside which a stall of BLAS's threads is short
_SHARED_OUT = ContextVar("shared_out", default=False)  # whether this is a part of a job already


@functools.cache
def _blas() -> list[LibController]:
    """Some packages bring a BLAS that was built without threads. Its limit of 1 is not the user's,
    so it is left out if there is another."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    threaded = [each for each in libraries if getattr(each, "threading_layer", "") != "disabled"]
    return threaded or libraries


class _OneBlasThread:
    """BLAS's limit belongs to the whole process, so fits in several threads share one hold on it:
    the first lowers it, and the last puts it back. The package's own threads last as long, so none
    outlives a fit, and forking is safe."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.limits: list[int] = []  # each library's, before the hold
        self.pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limits = [library.num_threads for library in _blas()]
                self._set_limits(held=True)
            self.holders += 1

    def __exit__(self, error: object, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if self.holders:
                return
            self._set_limits(held=False)
            pool, self.pool = self.pool, None
        if pool:
            pool.shutdown(wait=not error)  # Ctrl-C does not wait for the work in hand

    def helpers(self, count: int) -> ThreadPoolExecutor:
        """For a holder. The threads start as they are needed."""
        with self.lock:
            self.pool = self.pool or ThreadPoolExecutor(count)
            return self.pool

    @contextmanager
    def lifted(self) -> Iterator[None]:
        with self:  # so that the limits are known, and are put back in the end
            try:
                self._set_limits(held=False)
                yield
            finally:
                self._set_limits(held=True)

    def _set_limits(self, held: bool) -> None:
        for library, limit in zip(_blas(), self.limits):
            library.set_num_threads(1 if held else limit)


_HOLD, _NOTHING = _OneBlasThread(), nullcontext()


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[None]:
    return _HOLD if wanted else _NOTHING


def blas_threads_for(work: float) -> AbstractContextManager[None]:
    """A context in which BLAS has its threads, in spite of a hold, if `work` repays them."""
    return _HOLD.lifted() if work > BLAS_WORK and not _SHARED_OUT.get() else _NOTHING


def thread_limit() -> int:
    """The threads that the user lets BLAS have. joblib lowers this in the workers of a search.

    Where threadpoolctl lists no BLAS, as with Apple's Accelerate, it is the number of cores.
    """
    with _HOLD.lock:
        present = (library.num_threads for library in _blas())
        limits = _HOLD.limits if _HOLD.holders else list(present)
    return min(limits) if limits else joblib.cpu_count()


def threads_for(work: float) -> int:
    if work < 2 * THREAD_WORK or _SHARED_OUT.get():
        return 1
    return int(min(work // THREAD_WORK, thread_limit()))


def bands(length: int, work: float) -> list[slice]:
    """A range cut into one slice for each thread that `work` repays."""
    count = min(threads_for(work), max(length, 1))
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def in_threads(function: Callable[[Any], T], items: Sequence[Any], work: float = 1e300) -> list[T]:
    """Map a function that releases the GIL.

    The caller takes part, and each thread takes the next item when it is free. So on a busy
    machine, nothing waits for a thread that has not been given a core.
    """
    if len(items) < 2 or (threads := min(len(items), threads_for(work))) == 1:
        return [function(item) for item in items]
    results: dict[int, T] = {}
    waiting = enumerate(items)

    def take_items(task: tuple[int, Any] | None = None) -> None:
        _SHARED_OUT.set(True)
        while task := task or next(waiting, None):
            results[task[0]], task = function(task[1]), None

    with _HOLD:
        pool, first = _HOLD.helpers(thread_limit() - 1), next(waiting)
        try:  # the context holds NumPy's handling of errors too
            helpers = [pool.submit(copy_context().run, take_items) for _ in range(threads - 1)]
            copy_context().run(take_items, first)
        finally:
            deque(waiting, maxlen=0)  # after an error, no more is begun
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return [results[i] for i in range(len(items))]
