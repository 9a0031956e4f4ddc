"""The hold on BLAS's threads, and the package's own."""

import itertools
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest.mock import Mock

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from sklearn.model_selection import cross_val_score
from threadpoolctl import ThreadpoolController, threadpool_limits

from sklearn_losses import LinearLossClassifier, LossSearchCV, MLPLossClassifier, _runtime, _threads
from sklearn_losses._data import products
from sklearn_losses._data.matrix import Dense, Sparse
from sklearn_losses._data.moments import Scaler
from sklearn_losses._estimators.base import all_or_nothing
from sklearn_losses._linear.designs import make_design
from tests.callbacks import After
from tests.setups import SETUPS, blas_threads

X, y = SETUPS[0].data()
needs_openblas = pytest.mark.skipif(
    not ThreadpoolController().select(threading_layer="pthreads"),
    reason="it is about a limit that belongs to the whole process",
)


def test_ctrl_c_does_not_wait_for_other_threads(monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: 2)
    monkeypatch.setattr(_threads, "PATIENCE", 0.01)
    started, release, finished = (threading.Event() for _ in range(3))

    def work(interrupted):
        if interrupted:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        release.wait(30)
        finished.set()

    with pytest.raises(KeyboardInterrupt):
        _threads.in_threads(work, [True, False])
    assert not finished.is_set()
    release.set()


def test_threads_follow_the_limit_of_blas():
    with threadpool_limits(1):
        used = _threads.in_threads(lambda _: threading.get_ident(), range(4))
    assert set(used) == {threading.get_ident()}


def test_every_core_is_used_where_no_blas_is_listed(monkeypatch):
    """As on macOS with Accelerate. Each call waits until all three run at once."""
    monkeypatch.setattr(_threads, "_blas", list)
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    barrier = threading.Barrier(3, timeout=30)
    assert sorted(_threads.in_threads(lambda _: barrier.wait(), range(3))) == [0, 1, 2]
    with _threads.one_blas_thread():
        assert _threads.thread_limit() == 3


@pytest.mark.parametrize(("layers", "limit"), [(["pthreads", "disabled"], 4), (["disabled"], 1)])
def test_another_packages_serial_blas_sets_no_limit(monkeypatch, layers, limit):
    """cvxpy loads one. Where it is the only BLAS, it is NumPy's, and its limit stands."""
    libraries = [
        Mock(threading_layer=layer, num_threads=1 if layer == "disabled" else 4) for layer in layers
    ]
    controller = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=libraries))
    monkeypatch.setattr(_threads, "ThreadpoolController", lambda: controller)
    monkeypatch.setattr(_threads, "_blas", _threads._blas.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert _threads.thread_limit() == limit


@pytest.fixture
def two_threads(monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: 2)


def on_both_threads(work):
    """`work` once in the caller's thread and once in a helper's."""
    barrier = threading.Barrier(2, timeout=30)
    return _threads.in_threads(lambda item: (barrier.wait(), work(item))[1], range(2))


def test_results_keep_the_order_of_the_items(two_threads):
    assert _threads.in_threads(lambda i: i * i, range(200)) == [i * i for i in range(200)]


def test_a_helpers_error_reaches_the_caller(two_threads):
    with pytest.raises(ZeroDivisionError):
        on_both_threads(lambda item: 1 / (1 - item))


def test_helpers_treat_overflow_as_the_caller_does(two_threads):
    with np.errstate(over="raise"):
        assert on_both_threads(lambda _: np.geterr()["over"]) == ["raise", "raise"]


def test_a_part_of_a_job_is_not_shared_out_again(two_threads):
    assert on_both_threads(lambda _: len(_threads.bands(100, 1e12))) == [1, 1]
    assert _threads.bands(101, 1e12) == [slice(0, 50), slice(50, 101)]


def test_no_thread_outlives_a_fit(two_threads, monkeypatch):
    monkeypatch.setattr(_threads, "THREAD_WORK", 1)
    X, before, started = np.random.default_rng(0).normal(size=(200, 5)), threading.enumerate(), []
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda own: (started.append(own), start(own)))
    LinearLossClassifier().fit(np.tile(X, 700), X[:, 0] > 0)
    assert len(started) == 1 and set(threading.enumerate()) <= set(before)


def test_the_caller_does_the_work_if_no_thread_can_start(two_threads, monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError))
    assert _threads.in_threads(abs, [-1, -2, -3]) == [1, 2, 3]


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def blas(monkeypatch):
    """BLAS has two threads, and as in a new process, no thread has control of it."""
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    before = in_another_thread(lambda: threadpool_limits(2, "blas"))
    yield
    with threadpool_limits(None):
        before.restore_original_limits()


def limit_set_in_another_thread():
    def limited():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    return in_another_thread(limited)


def fit_calling(action):
    """A linear fit that calls `action` after its first iteration."""
    model = LinearLossClassifier(solver="lbfgs")
    model.set_callbacks(After(1, lambda: bool(action()) and False))
    return model.fit(X, y)


@contextmanager
def fit_under_way(pool, action=lambda: None):
    """A fit in the pool, which waits in mid-course. It gives the function that lets it end."""
    begun, resume = threading.Event(), threading.Event()

    def wait():
        with action() or nullcontext():
            begun.set()
            assert resume.wait(30)

    def finish():
        resume.set()
        fit.result()

    fit = pool.submit(fit_calling, wait)
    try:
        assert begun.wait(30)
        yield finish
    finally:
        finish()


@needs_openblas
@pytest.mark.parametrize("under_a_limit", [False, True])
@pytest.mark.parametrize("first_ends_first", [True, False])
def test_fits_that_overlap_are_both_held_and_give_blas_back(blas, first_ends_first, under_a_limit):
    limit = threadpool_limits(3, "blas") if under_a_limit else nullcontext()
    with limit, ThreadPoolExecutor(2) as pool:
        with fit_under_way(pool) as end_first, fit_under_way(pool) as end_second:
            (end_first if first_ends_first else end_second)()
            assert blas_threads() == {1}
        assert blas_threads() == {3 if under_a_limit else 2}
    assert blas_threads() == {2}


@needs_openblas
def test_cross_validation_in_threads_gives_blas_back(blas):
    with joblib.parallel_config(backend="threading"):
        cross_val_score(LinearLossClassifier(), X, y, cv=20, n_jobs=2)
    assert blas_threads() == {2}


@needs_openblas
@pytest.mark.parametrize(
    "model", [LinearLossClassifier(), LossSearchCV(LinearLossClassifier(), ["logistic"])]
)
def test_a_limit_set_in_another_thread_after_a_fit_holds(blas, model):
    model.fit(X, y)
    assert limit_set_in_another_thread() == {1}


@needs_openblas
@pytest.mark.parametrize("limit", [1, 3])
def test_a_limit_set_during_a_fit_outlasts_it(blas, limit):
    with ThreadPoolExecutor(1) as pool, fit_under_way(pool):
        threadpool_limits(limit, "blas")
    assert blas_threads() == {limit}


@needs_openblas
def test_a_fit_that_fails_gives_blas_back(blas):
    with pytest.raises(ZeroDivisionError):
        fit_calling(lambda: 1 / 0)
    assert blas_threads() == {2}


def interrupted(function, moment):
    """Whether `function` lasts until Ctrl-C at this moment. Python runs a signal's handler as a
    function begins or returns, and those are counted in the code that changes the process."""
    files = {module.__file__ for module in (_threads, _runtime, threadpoolctl)}
    files |= {
        np.errstate.__enter__.__code__.co_filename,
        LinearLossClassifier.fit.__code__.co_filename,
    }
    moments = itertools.count()

    def profile(frame, event, _):
        if event != "c_call" and frame.f_code.co_filename in files and next(moments) == moment:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


@needs_openblas
@pytest.mark.parametrize("hold", [True, False], ids=["a model", "a search"])
def test_ctrl_c_at_any_moment_leaves_the_process_as_it_was(blas, hold):
    def work(_):
        with _threads.one_blas_thread():
            _threads.in_threads(abs, [1, 2])
            with _threads.blas_threads_for(1e12):
                pass

    model = LinearLossClassifier() if hold else LossSearchCV(LinearLossClassifier())
    fit, errors, threads = all_or_nothing(work), np.geterr(), threading.enumerate()
    libraries = ThreadpoolController().select(filepath=[each.filepath for each in _threads._blas()])

    def limits():
        return {library.num_threads for library in libraries.lib_controllers}

    def limited():
        with libraries.limit(limits=1):
            return limits()

    for moment in itertools.count():
        if not interrupted(lambda: fit(model), moment):
            break
        assert (limits(), np.geterr(), in_another_thread(limited)) == ({2}, errors, {1})
        for thread in set(threading.enumerate()) - set(threads):  # one that was just started
            thread.join(30)
        assert set(threading.enumerate()) <= set(threads)
    assert moment > 50


@needs_openblas
@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_beside_a_fit_has_the_threads_of_blas(blas):
    libraries = _threads._blas()
    with ThreadPoolExecutor(1) as pool, fit_under_way(pool):
        if not (child := os.fork()):
            os._exit(min(library.num_threads for library in libraries))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@needs_openblas
def test_only_a_large_product_of_the_only_fit_gets_the_threads_of_blas(blas):
    def threads_for(work):
        with _threads.blas_threads_for(work):
            return blas_threads()

    def check():
        assert [threads_for(1e3), threads_for(1e12), blas_threads()] == [{1}, {2}, {1}]
        with ThreadPoolExecutor(1) as pool, fit_under_way(pool):
            assert threads_for(1e12) == {1}

    fit_calling(check)
    assert blas_threads() == {2}


class PerThreadLibrary(threading.local):
    """A BLAS whose limit belongs to each thread, as MKL's does."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, limit):
        self.num_threads = limit


@pytest.fixture
def library(monkeypatch):
    library = PerThreadLibrary()
    monkeypatch.setattr(_threads, "_blas", lambda: [library])
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    return library


def test_helpers_are_held_where_a_limit_belongs_to_its_thread(library):
    assert on_both_threads(lambda _: library.num_threads) == [1, 1]


def test_each_thread_is_held_and_gets_its_own_limit_back(library):
    seen = []

    def pool_with(limit):
        return ThreadPoolExecutor(1, initializer=library.set_num_threads, initargs=[limit])

    def look():
        seen.append((library.num_threads, _threads.thread_limit()))

    with pool_with(3) as first, pool_with(5) as second:
        with fit_under_way(first, look) as end_first, fit_under_way(second, look):
            end_first()
        after = [pool.submit(lambda: library.num_threads).result() for pool in (first, second)]
    assert (seen, after, library.num_threads) == ([(1, 3), (1, 5)], [3, 5], 4)


def test_a_containers_quota_limits_the_helpers_and_blas(library, monkeypatch):
    def look():
        with _threads.blas_threads_for(1e12):
            seen.extend([library.num_threads, len(_threads.bands(1000, 1e12))])

    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    library.num_threads, seen = 32, []
    fit_calling(look)
    assert (seen, library.num_threads) == ([2, 2], 32)


def peak_bytes(function, threads, monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: threads)
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("job", ["sparse Gram matrix", "sparse gradient", "dense gradient"])
def test_many_threads_need_little_more_memory_than_one(monkeypatch, job):
    rng = np.random.default_rng(0)
    cells, slopes = sp.random_array((64, 500), density=0.02, format="csr", rng=rng), np.eye(64)
    design = make_design(Sparse(cells), Scaler(np.zeros(500), np.ones(500)), 1.0)
    run = {
        "sparse Gram matrix": lambda: design.gram(slice(None), np.ones((64, 1))),
        "sparse gradient": lambda: design.backward(slopes),
        "dense gradient": lambda: products.combined_rows(slopes, cells.toarray()),
    }[job]
    run()
    monkeypatch.setattr(_threads, "THREAD_WORK", 1)
    monkeypatch.setattr(_threads, "HELPER_BYTES", allowed := 2**22, raising=False)
    assert peak_bytes(run, 32, monkeypatch) < peak_bytes(run, 1, monkeypatch) + 1.05 * allowed


@pytest.mark.parametrize("even", [True, False])
def test_many_threads_do_not_each_keep_a_dense_gram_matrix(monkeypatch, even):
    rng = np.random.default_rng(0)
    design = make_design(
        Dense(rng.normal(size=(1800, 300))), Scaler(np.zeros(300), np.ones(300)), 1
    )
    run = partial(design.gram, slice(None), np.ones((1800, 1)) if even else rng.random((1800, 1)))
    monkeypatch.setattr(_threads, "THREAD_WORK", 1)
    monkeypatch.setattr(_threads, "HELPER_BYTES", allowed := 2**23)
    assert peak_bytes(run, 32, monkeypatch) < peak_bytes(run, 1, monkeypatch) + allowed


@pytest.mark.parametrize("shape", [(400, 300, 90), (90, 300, 400), (3, 4, 5)])
def test_a_product_in_pieces_is_the_same_on_any_number_of_threads(monkeypatch, shape):
    rng, found = np.random.default_rng(0), []
    left, right = (rng.standard_normal(size, np.float32) for size in itertools.pairwise(shape))
    for threads in 1, 2, 3:
        monkeypatch.setattr(_threads, "thread_limit", lambda threads=threads: threads)
        found.append(np.full(shape[::2], np.nan, np.float32))
        _threads.run_held(lambda: products.multiply_in_pieces(left, right, found[-1]))
    np.testing.assert_allclose(found[0], left.astype(float) @ right, atol=1e-4)
    assert all(np.array_equal(each, found[0]) for each in found)


@needs_openblas
@pytest.mark.parametrize("in_a_pool", [False, True])
def test_a_seeded_network_is_the_same_beside_a_linear_fit(blas, in_a_pool):
    """Even one that is in a large product. BLAS rounds differently on two threads."""
    X, y = SETUPS[0].data(600, 700)

    def scores():
        model = MLPLossClassifier(hidden_layer_sizes=(150,), max_iter=2, tol=0, random_state=0)
        return model.fit(X, y).raw_predict(X[:5])

    alone = scores()
    for action in nullcontext, lambda: _threads.blas_threads_for(1e12):
        with ThreadPoolExecutor(2) as pool, fit_under_way(pool, action):
            beside = pool.submit(scores).result() if in_a_pool else scores()
        np.testing.assert_allclose(beside, alone, rtol=1e-12)
