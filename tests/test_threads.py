"""The hold on BLAS's threads, and the package's own."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from sklearn_losses import LinearLossClassifier, _threads
from tests.setups import blas_threads


def test_ctrl_c_does_not_wait_for_other_threads(monkeypatch):
    monkeypatch.setattr(_threads, "thread_limit", lambda: 2)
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


needs_blas = pytest.mark.skipif(not blas_threads(), reason="threadpoolctl lists no BLAS")


@needs_blas
def test_one_blas_thread_lasts_until_its_last_holder_leaves():
    """As when two fits in threads overlap, and the first to begin is the first to end."""
    with threadpool_limits(2):
        with ExitStack() as second:
            with _threads.one_blas_thread():
                second.enter_context(_threads.one_blas_thread())
            assert blas_threads() == {1}
            assert _threads.thread_limit() == 2  # the package's own threads keep the user's limit
        assert blas_threads() == {2}


@needs_blas
@pytest.mark.parametrize("wanted", [True, False])
def test_one_blas_thread_gives_the_limit_back_after_an_error(wanted):
    with threadpool_limits(2):
        with pytest.raises(KeyboardInterrupt), _threads.one_blas_thread(wanted):
            assert blas_threads() == {1 if wanted else 2}
            raise KeyboardInterrupt
        assert blas_threads() == {2}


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
        SimpleNamespace(threading_layer=layer, num_threads=1 if layer == "disabled" else 4)
        for layer in layers
    ]
    controller = SimpleNamespace(select=lambda user_api: SimpleNamespace(lib_controllers=libraries))
    monkeypatch.setattr(_threads, "ThreadpoolController", lambda: controller)
    monkeypatch.setattr(_threads, "_blas", _threads._blas.__wrapped__)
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


@needs_blas
def test_only_a_large_product_gets_the_threads_of_blas_back():
    with threadpool_limits(2):
        with _threads.one_blas_thread():
            with _threads.blas_threads_for(1e3):
                assert blas_threads() == {1}
            with _threads.blas_threads_for(1e12):
                assert blas_threads() == {2}
            assert blas_threads() == {1}
        with _threads.blas_threads_for(1e12):
            assert blas_threads() == {2}
        assert blas_threads() == {2}
