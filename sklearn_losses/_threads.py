"""How a fit uses the cores.

BLAS's threads wait for work by spinning, so two small fits that share the cores can stall each
other fiftyfold. And their number shows in rounding, which training a network magnifies. So a fit
holds BLAS to one thread, and shares out large jobs among helper threads of its own.

threadpoolctl's README gives two kinds of limit. MKL's belongs to a thread, so each fit lowers and
restores its own. OpenBLAS's belongs to the process, so the last of the running fits restores it.

Ctrl-C can come between any two steps here. So a change is recorded before it is made, and
`_release` can be run again from the start.

The unit of `work` is a multiply-add inside a large matrix product.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

T = TypeVar("T")

THREAD_WORK = 2**23  # the least that a thread is given: about 0.2 ms, twice what waking it takes
BLAS_WORK = 2**27  # a few milliseconds, beside which a stall of BLAS's threads is short
HELPER_BYTES = 2**26  # for the partial sums of all of a job's helpers, unless one needs more
PATIENCE = 1.0  # seconds for which Ctrl-C waits for a helper's work in hand
_SHARED_OUT = ContextVar("shared_out", default=False)  # whether this is a part of a job already


@cache
def _blas() -> list[LibController]:
    """Some packages bring a BLAS that was built without threads. Its limit of 1 is not the user's,
    so it is left out if there is another."""
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    threaded = [each for each in libraries if getattr(each, "threading_layer", "") != "disabled"]
    return threaded or libraries


def _is_process_wide(library: LibController) -> bool:
    return library.internal_api == "openblas" and library.threading_layer != "openmp"


def _clear_control(library: LibController, force: bool = False) -> None:
    """From version 3.8, threadpoolctl heeds only the first thread to set OpenBLAS's limit, until
    that thread is cleared. With `force`, any thread is cleared, and otherwise only this one."""
    if _is_process_wide(library) and hasattr(OpenBLASController, "clear_controlling_thread"):
        OpenBLASController.clear_controlling_thread(force=force)


def _set_limit(library: LibController, limit: int) -> None:
    library.set_num_threads(limit)
    _clear_control(library)  # so that the next fit, or the user, is heeded in any thread


class _Limits:
    """Libraries that are held to one thread, and the limits that they had."""

    def __init__(self) -> None:
        self.before: dict[LibController, int] = {}
        self.lifted = False

    def lower(self, libraries: list[LibController]) -> None:
        threaded = {each: limit for each in libraries if (limit := each.num_threads or 1) > 1}
        if not self.lifted:
            self.before |= threaded
        for library in threaded:
            _clear_control(library, force=True)  # the user's limit is a ceiling, and comes back
            _set_limit(library, 1)
        self.lifted = False

    def lift(self, most: int) -> None:
        self.lifted = True
        for library, limit in self.before.items():
            _set_limit(library, min(limit, most))

    def restore(self) -> None:
        for library, limit in self.before.items():
            ours = self.lifted or library.num_threads == 1  # else the user has set it since
            _set_limit(library, limit if ours else library.num_threads)
        self.before, self.lifted = {}, False


class _Helpers:
    """Threads that run jobs. `ThreadPoolExecutor` takes locks that Ctrl-C can leave taken."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.threads: list[threading.Thread] = []

    def run(self, jobs: list[Callable[[], object]]) -> None:
        with suppress(RuntimeError):  # the system grants no more threads: fewer do the work
            while len(self.threads) < len(jobs):
                thread = threading.Thread(target=self._serve, name=__package__, daemon=True)
                thread.start()
                self.threads.append(thread)
        for job in jobs[: len(self.threads)]:
            self.jobs.put(job)

    def _serve(self) -> None:
        limits = _Limits()
        limits.lower([each for each in _blas() if not _is_process_wide(each)])
        while job := self.jobs.get():
            job()
            del job  # it holds the job's arrays
        self.jobs.put(None)  # for the next helper
        limits.restore()


class _Hold:
    """One thread's hold on BLAS."""

    def __init__(self) -> None:
        self.limits = _Limits()  # those that belong to the thread

    @cached_property
    def n_threads(self) -> int:
        with _PROCESS.lock:
            before = _PROCESS.limits.before | self.limits.before
            limits = [before.get(each, each.num_threads) for each in _blas()]
        return min([joblib.cpu_count(), *filter(None, limits)])


@dataclass
class _Process:
    """What running fits share. Once the last has ended, it is empty again."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    holds: dict[int, _Hold] = field(default_factory=dict)  # by thread
    limits: _Limits = field(default_factory=_Limits)
    helpers: _Helpers = field(default_factory=_Helpers)


_PROCESS = _Process()


def _is_held() -> bool:
    return threading.get_ident() in _PROCESS.holds or _SHARED_OUT.get()


def _hold() -> None:
    libraries = _blas()
    with _PROCESS.lock:
        hold = _PROCESS.holds.setdefault(threading.get_ident(), _Hold())
        _PROCESS.limits.lower([each for each in libraries if _is_process_wide(each)])
        hold.limits.lower([each for each in libraries if not _is_process_wide(each)])


def _release() -> None:
    if not (hold := _PROCESS.holds.get(threading.get_ident())):
        return
    leaving = []
    with _PROCESS.lock:
        hold.limits.restore()
        if len(_PROCESS.holds) == 1:
            _PROCESS.limits.restore()
            _PROCESS.helpers.jobs.put(None)
            leaving, _PROCESS.helpers = _PROCESS.helpers.threads, _Helpers()
        del _PROCESS.holds[threading.get_ident()]
    for helper in leaving:
        helper.join(PATIENCE)


def _after_fork() -> None:
    """Only the thread that forked lives on in the child, so the other threads' fits have ended."""
    own = _PROCESS.holds.get(threading.get_ident())
    _PROCESS.holds, _PROCESS.helpers = {threading.get_ident(): own} if own else {}, _Helpers()
    if not own:
        _PROCESS.limits.restore()
    _PROCESS.lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_PROCESS.lock.acquire,
        after_in_parent=_PROCESS.lock.release,
        after_in_child=_after_fork,
    )


def run_held(function: Callable[[], T], hold: bool = True) -> T:
    """Call `function`, with BLAS on one thread if `hold`. No hold outlasts the call.

    A `with` block could not promise that: Ctrl-C can come as its `__exit__` begins.
    """
    if _is_held():
        return function()
    try:
        try:
            if hold:
                _hold()
            return function()
        finally:
            _release()
    finally:
        _release()  # in case that one was interrupted


@dataclass
class _Block(AbstractContextManager[None]):
    """Not a generator, whose clean-up could run long after an interrupt, in another fit."""

    enter: Callable[[], None]
    leave: Callable[[], None]

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *_: object) -> None:
        self.leave()


def one_blas_thread() -> AbstractContextManager[None]:
    """A hold for a part of a call that `run_held` guards, such as a search's path of alphas."""
    return nullcontext() if _is_held() else _Block(_hold, _release)


def _lift() -> None:
    with _PROCESS.lock:
        if list(_PROCESS.holds) == [threading.get_ident()]:
            for limits in _PROCESS.limits, _PROCESS.holds[threading.get_ident()].limits:
                limits.lift(thread_limit())


def blas_threads_for(work: float) -> AbstractContextManager[None]:
    """A context in which BLAS has its threads, if `work` repays them and no other fit is running.

    A fit that begins meanwhile lowers the limit again.
    """
    repays = work > BLAS_WORK and _is_held() and not _SHARED_OUT.get()
    return _Block(_lift, _hold) if repays else nullcontext()


def thread_limit() -> int:
    """The threads that the user lets BLAS have, within the cores of a container's quota.

    joblib lowers BLAS's limit in the workers of a search. threadpoolctl does not list Apple's
    Accelerate, so there it is the number of cores.
    """
    return (_PROCESS.holds.get(threading.get_ident()) or _Hold()).n_threads


def threads_for(work: float, bytes_each: float = 0) -> int:
    """The threads that `work` repays, if each needs `bytes_each` for partial sums of its own."""
    if work < 2 * THREAD_WORK or _SHARED_OUT.get():
        return 1
    helpers = max(HELPER_BYTES // max(bytes_each, 1), 1)
    return int(min(work // THREAD_WORK, 1 + helpers, thread_limit()))


def bands(length: int, work: float, bytes_each: float = 0) -> list[slice]:
    """A range cut into one slice for each of the `threads_for` it."""
    return even_slices(length, min(threads_for(work, bytes_each), max(length, 1)))


def even_slices(length: int, count: int) -> list[slice]:
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def in_threads(
    function: Callable[[Any], T], items: Sequence[Any], work: float = 1e300, bytes_each: float = 0
) -> list[T]:
    """Map a function that releases the GIL.

    The caller takes part, and each thread takes the next item when it is free. So on a busy
    machine, nothing waits for a thread that has not been given a core.
    """
    if len(items) < 2 or (threads := min(len(items), threads_for(work, bytes_each))) == 1:
        return [function(item) for item in items]
    return run_held(partial(_share_out, function, items, threads - 1))


def _share_out(function: Callable[[Any], T], items: Sequence[Any], n_helpers: int) -> list[T]:
    results: dict[int, T] = {}
    waiting = iter(range(1, len(items)))  # the first is the caller's
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()  # one for each item

    def take_items(i: int | None) -> None:
        _SHARED_OUT.set(True)
        while i is not None:
            results[i] = function(items[i])
            outcomes.put(None)
            i = next(waiting, None)

    def assist() -> None:
        try:
            take_items(next(waiting, None))
        except BaseException as error:
            outcomes.put(error)

    try:
        with _PROCESS.lock:  # the context holds NumPy's handling of errors too
            _PROCESS.helpers.run([partial(copy_context().run, assist) for _ in range(n_helpers)])
        copy_context().run(take_items, 0)
        for _ in items:
            if error := outcomes.get():
                raise error
    finally:
        deque(waiting, maxlen=0)  # after an error, no more is begun
    return [results.pop(i) for i in range(len(items))]
