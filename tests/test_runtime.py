"""The package in a process that has threads, forks, is interrupted or cannot keep a cache."""

import os
import platform
import tracemalloc
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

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


def test_a_kernel_is_compiled_for_the_types_that_numba_sees():
    """Code for another layout or type would be refused, or would be given converted numbers."""
    square, Pair = np.ones((3, 3)), namedtuple("Pair", "left right")
    values = [None, True, 1, 1.0, np.float32(1), np.uint64(1), (1, 2), (1, 2.0), Pair(1, 2)]
    for array in square, square.T, square[:, ::2], square[0], square[:, 0], square[:1], square > 0:
        values += [array, array.astype(np.float32), np.broadcast_to(array, array.shape), (array,)]
    for first, second in combinations(values, 2):
        if _runtime._kinds((first,)) == _runtime._kinds((second,)):
            assert numba.typeof(first) == numba.typeof(second)


def test_numbas_own_objects_are_not_changed(tmp_path, monkeypatch):
    made, njit = [], numba.njit

    def recording(*args, **options):
        return lambda function: made.append(njit(*args, **options)(function)) or made[-1]

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba, "njit", recording)
    assert load_kernel(tmp_path)(2) == 4
    assert [set(vars(each)) - set(vars(njit(lambda: 0))) for each in made] == [set()]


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
    assert (double := load_kernel(tmp_path))(2) == 4
    (tmp_path / "cache").rename(tmp_path / "gone")
    (tmp_path / "cache").touch()
    assert double(2.5) == 5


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


NO_JIT = """
import pytest, scipy.sparse as sp
from tests.setups import SETUPS

X, y = SETUPS[0].data(classes=3)
print(SETUPS[0].make().fit(X, y).score(X, y))
for setup in SETUPS:
    with pytest.raises(RuntimeError, match="NUMBA_DISABLE_JIT"):
        setup.brief().fit(sp.csr_array(X), y)
"""


def test_without_the_compiler_a_fit_works_or_names_the_setting():
    assert float(run_python("-c", NO_JIT, NUMBA_DISABLE_JIT="1")) > 0.8


# glibc maps a large array on its own, unless the process has freed a larger one (mallopt(3)).
IS_MAPPED_ALONE = """
import numpy as np
import sklearn_losses

array = np.empty(2**24, np.uint8)
heap = [line.split()[0].split("-") for line in open("/proc/self/maps") if "[heap]" in line]
print(not any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in heap))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's malloc")
def test_an_import_leaves_the_allocator_as_it_was():
    assert run_python("-c", IS_MAPPED_ALONE).strip() == "True"


def test_a_dask_task_allocates_nothing_of_its_own():
    from sklearn_losses._data.partitions import each

    (task,) = each(abs, [-1])
    task.compute(scheduler="synchronous")
    tracemalloc.start()
    try:
        assert task.compute(scheduler="synchronous") == 1
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


MARKS = """
import os, random, signal, sys, threading, warnings
import numba, numpy as np, pandas, scipy.sparse as sp, sklearn.callback, sklearn.model_selection
import sklearn.neighbors, sklearn.neural_network, pytest
from threadpoolctl import threadpool_info

def marks():
    return dict(
        filters=list(warnings.filters), errors=np.geterr(), variables=dict(os.environ),
        numpy=np.random.get_state()[1].tolist(), position=np.random.get_state()[2],
        python=random.getstate(), threads=threading.enumerate(), limits=threadpool_info(),
        config=sklearn.get_config(), interrupt=signal.getsignal(signal.SIGINT),
    )

before = marks()
from sklearn_losses import LossSearchCV
from tests.setups import SETUPS

for setup in SETUPS:
    X, y = setup.data()
    setup.brief().fit(X, y).raw_predict(sp.csr_array(X))
X, y = SETUPS[0].data(30_000, 100)  # large enough for helpers
SETUPS[0].make().fit(X, y)
LossSearchCV(SETUPS[0].make(), ["logistic"], cv=2).fit(X[:500], y[:500])
print([name for name, mark in marks().items() if mark != before[name]])
"""


def test_an_import_and_seeded_fits_leave_no_mark_on_the_process():
    assert run_python("-c", MARKS, OPENBLAS_NUM_THREADS="2").strip() == "[]"
