"""The package in a process that has threads, forks, is interrupted or cannot keep a cache."""

import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from sklearn_losses import _runtime
from tests.setups import SETUPS, assert_same, run_python

FORK = """
import os, signal
import numpy as np, scipy.sparse as sp
from tests.setups import SETUPS

def results():
    found = [s.brief().fit(*s.data()).raw_predict(s.data()[0]) for s in SETUPS]
    X, y = SETUPS[0].data(9000, 50, classes=3)  # large enough for the package's own threads
    for setup in SETUPS[:3]:
        found.append(setup.brief(loss="hinge", max_iter=2).fit(sp.csr_array(X), y).coef_)
    return np.concatenate(found, axis=None)

expected = results()
if not os.fork():
    signal.alarm(120)
    os._exit(0 if np.array_equal(results(), expected) else 1)
print(os.wait()[1])
"""
# The timer's signal comes wherever the fit happens to be. Unheard, it leaves the fit running.
CTRL_C = """
import signal
from tests.setups import SETUPS

signal.signal(signal.SIGALRM, signal.default_int_handler)
for setup in SETUPS:
    X, y = setup.data(600)
    model = setup.brief(max_iter=1).fit(X, y).set_params(max_iter=10**9)
    before = model.raw_predict(X)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while True:
            model.fit(X, y)
    except KeyboardInterrupt:
        print(setup, (model.raw_predict(X) == before).all())
"""
# The first line printed shows whether the options took effect: that loop both stores and sums.
DIGESTS = """
import hashlib, sys
import llvmlite.binding, numba, numpy as np, scipy.sparse as sp

for option in sys.argv[1:]:
    llvmlite.binding.set_option("", option)
from sklearn_losses._runtime import JIT_OPTIONS
from tests.setups import SETUPS

@numba.njit(**JIT_OPTIONS)
def copy_and_sum(source, target):
    total = 0.0
    for i in range(len(source)):
        target[i] = source[i]
        total += target[i]
    return total

print(copy_and_sum(np.random.default_rng(0).normal(size=9999), np.empty(9999)))
for setup in SETUPS:
    losses = ["hinge", "cross_entropy", "multiclass_hinge"]
    if setup.embedder or setup.regressor:
        losses = ["triplet", "contrastive", "circle"] if setup.embedder else ["huber"]
    X, y = setup.data(300, 71, classes=37)
    for loss in losses:
        for form in (np.array, sp.csr_array):
            scores = setup.brief(loss=loss, max_iter=2).fit(form(X), y).raw_predict(X)
            print(setup, loss, form.__name__, hashlib.sha256(scores.tobytes()).hexdigest())
"""
KERNEL = """
from sklearn_losses._runtime import kernel

@kernel
def double(x):
    return 2 * x
"""


def test_fits_in_threads_equal_fits_in_turn():
    def fit(setup):
        return setup.brief().fit(*setup.data())

    expected = [fit(setup) for setup in SETUPS]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, [setup for setup in SETUPS for _ in range(2)]))
    for i, model in enumerate(found):
        assert_same(model, expected[i // 2], SETUPS[0].data()[0], tolerance=1e-12)


def test_a_forked_child_fits_as_its_parent_did():
    assert run_python("-c", FORK, OPENBLAS_NUM_THREADS="2").strip() == "0"


def test_a_fit_does_not_depend_on_where_its_arrays_lie_in_memory(tmp_path):
    """A compiled loop runs as scalar code if its arrays are close. Here every such loop does."""
    options = ["-vectorize-memory-check-threshold=0", "-runtime-memory-check-threshold=0"]
    scalar = run_python("-c", DIGESTS, *options, NUMBA_CACHE_DIR=str(tmp_path)).splitlines()
    vector = run_python("-c", DIGESTS).splitlines()
    assert scalar[0] != vector[0]
    assert scalar[1:] == vector[1:]


def test_ctrl_c_stops_an_endless_fit_and_leaves_the_earlier_model():
    assert run_python("-c", CTRL_C).splitlines() == [f"{setup} True" for setup in SETUPS]


def load_kernel(folder):
    """A kernel as a new process would meet it: with nothing compiled, and its cache on disk."""
    if not (source := folder / "source.py").exists():
        source.write_text(KERNEL)
    namespace = {"__name__": __name__}
    exec(compile(KERNEL, source, "exec"), namespace)
    return namespace["double"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_cache_file_is_survived_and_replaced(tmp_path, monkeypatch, suffix, share):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert load_kernel(tmp_path)(2) == 4
    (file,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(file, size := int(share * file.stat().st_size))
    assert [load_kernel(tmp_path)(3) for _ in range(2)] == [6, 6]
    assert file.stat().st_size > size


@pytest.mark.parametrize("other", ["float32", "int64"])
def test_cache_files_that_hold_each_others_code_are_survived(tmp_path, monkeypatch, other):
    """Code for another type of the same size raises nothing: it would misread the numbers."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    arrays, double = [np.array([1.0, 3.0]), np.array([1, 3], other)], load_kernel(tmp_path)
    for array in arrays:
        double(array)
    first, second = tmp_path.rglob("*.nbc")
    code = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(code)
    for _ in range(2):  # this process, and the next
        double = load_kernel(tmp_path)
        assert [double(array).tolist() for array in arrays] == [[2, 6], [2, 6]]
    repaired = numba.njit(cache=True, **_runtime.JIT_OPTIONS)(double.__wrapped__)
    assert [repaired(array).tolist() for array in arrays] == [[2, 6], [2, 6]]
    assert repaired.stats.cache_hits.total() == 2


def test_a_cache_folder_that_fails_later_is_survived(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / "cache"))
    double = load_kernel(tmp_path)
    (tmp_path / "cache").rename(tmp_path / "gone")
    (tmp_path / "cache").touch()
    assert double(2) == 4


def test_a_timeout_in_a_kernel_is_not_taken_for_a_faulty_cache(tmp_path, monkeypatch):
    """An alarm's handler raises it as the kernel returns. Running that again would step twice."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    @_runtime.kernel
    def step(count):
        count[0] += 1
        raise TimeoutError

    with pytest.raises(TimeoutError):
        step(count := np.zeros(1))
    assert count == 1


def test_a_timeout_while_a_kernel_compiles_is_not_swallowed(tmp_path, monkeypatch):
    def alarm(*_):
        raise TimeoutError

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("numba.core.caching.Cache.load_overload", alarm)
    with pytest.raises(TimeoutError):
        load_kernel(tmp_path)(2)


NO_CACHE = """
import numba, pytest
from tests.setups import SETUPS

with pytest.raises(RuntimeError, match="cannot cache"):
    numba.njit(cache=True)(SETUPS[1].data.__func__)
X, y = SETUPS[1].data()
print(SETUPS[1].make().fit(X, y).score(X, y))
"""


def test_a_fit_needs_no_writable_cache_folder(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    found = run_python(
        "-c",
        NO_CACHE,
        NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
    )
    assert float(found) > 0.85


def test_an_edit_to_a_helper_in_another_file_outdates_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert load_kernel(tmp_path)(2) == 4
    before = set(tmp_path.rglob("*.nbi"))
    monkeypatch.setattr(_runtime, "_kernels_checksum", lambda: 0)
    assert load_kernel(tmp_path)(2) == 4
    assert len(set(tmp_path.rglob("*.nbi")) - before) == 1
