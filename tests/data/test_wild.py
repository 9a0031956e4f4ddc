"""Column moments with and without wild cells, against NumPy's on the cells that are known."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import sklearn_losses as sl
from sklearn_losses._data import wild
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.samples import Samples
from sklearn_losses._data.wild import column_moments

N = 400


def moments_of(X, weights):
    return column_moments(Samples(as_matrix(X), np.zeros((N, 1)), weights / weights.sum()))


def assert_moments(found, X, weights):
    mean = np.average(X, axis=0, weights=weights)
    assert found.mean == pytest.approx(mean)
    assert found.variance == pytest.approx(np.average((X - mean) ** 2, axis=0, weights=weights))


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    seed=st.integers(0, 1000),
    count=st.integers(1, 8),
    value=st.sampled_from([99999, -9999, 1e12]),
    form=st.sampled_from([np.asarray, sp.csr_array]),
)
def test_typical_moments_are_those_of_the_other_cells(seed, count, value, form):
    rng = np.random.default_rng(seed)
    X, weights = 40 + 3 * rng.normal(size=(N, 2)), rng.integers(1, 4, N).astype(float)
    is_wild = np.zeros(X.shape, bool)
    is_wild[rng.choice(N, count, replace=False), 1] = True
    X[is_wild] = value
    overall, typical = moments_of(form(X), weights)
    assert_moments(overall, X, weights)
    assert_moments(typical, X, weights[:, None] * ~is_wild)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rare_categories_common_codes_and_long_tails_are_not_wild(form):
    rng = np.random.default_rng(0)
    rare, code = np.arange(N) < 2, np.where(np.arange(N) % 10, rng.normal(size=N), -999)
    X = np.column_stack([rare, code, rng.lognormal(size=N), np.full(N, 7)])
    assert_moments(moments_of(form(X), np.ones(N)).typical, X, np.ones(N))


def test_weights_decide_what_is_wild():
    X, weights = np.random.default_rng(0).normal(size=(N, 1)), np.ones(N)
    X[5], weights[5] = 1e6, 100  # as if it were in a fifth of the rows
    assert_moments(moments_of(X, weights).typical, X, weights)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_sparse_column_counts_its_zeros(weighted):
    rng = np.random.default_rng(0)
    X = rng.lognormal(sigma=0.3, size=(N, 3)) * (rng.random((N, 3)) < [0.4, 0.7, 0.4])
    weights = rng.integers(0, 4, N).astype(float) if weighted else np.ones(N)
    is_wild = np.zeros(X.shape, bool)
    is_wild[7, :2], weights[7] = True, 1
    X[is_wild] = 1e7
    assert_moments(moments_of(sp.csr_array(X), weights).typical, X, weights[:, None] * ~is_wild)


def test_one_row_of_small_entries_does_not_have_each_of_its_columns_examined(monkeypatch):
    """As a long document has under tf-idf."""
    X = sp.random_array((N, 2000), density=0.005, rng=0, data_sampler=lambda size: np.ones(size))
    X, examined = X.tolil(), []
    X[0] = 1e-3
    exact = wild._tame_moments
    monkeypatch.setattr(wild, "_tame_moments", lambda *a: examined.extend(a[0]) or exact(*a))
    moments_of(X.tocsr(), np.ones(N))
    assert len(examined) < 20


def ordered(column, order):
    """The column's cells, in an order in which rows a fixed step apart are alike."""
    rising = np.sort(column)
    return {
        "sorted": rising,
        "reversed": rising[::-1],
        "twice": np.r_[rising[::2], rising[1::2]],
        "periodic": rising.reshape(8, -1).T.ravel(),
    }[order]


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("order", ["sorted", "reversed", "twice", "periodic"])
@pytest.mark.parametrize("usual", [0, 7])
@pytest.mark.parametrize("n_unusual", [8, 60, N])
def test_a_wild_cell_is_found_in_any_order_of_rows(form, order, usual, n_unusual):
    column = np.full(N, float(usual))
    column[:n_unusual] += np.random.default_rng(0).integers(1, 6, n_unusual)
    column[0] = 99999
    X = ordered(column, order)[:, None]
    assert_moments(moments_of(form(X), np.ones(N)).typical, X, 1.0 * (X < 99999))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    seed=st.integers(0, 1000),
    tail=st.floats(0.2, 3),
    form=st.sampled_from([np.asarray, sp.csr_array]),
    weighted=st.booleans(),
)
def test_the_screen_passes_over_no_column_that_would_change(seed, tail, form, weighted):
    rng = np.random.default_rng(seed)
    X = rng.pareto(tail, (N, 12)) * (rng.random((N, 12)) < np.geomspace(0.01, 1.5, 12))
    X[:, ::2], X[:, ::3] = np.ceil(X[:, ::2]), X[:, ::3] + 5
    weights = rng.integers(0, 4, N) ** 3.0 if weighted else np.ones(N)
    order = np.argsort(X[:, -1])
    found = moments_of(form(X[order]), weights[order]).typical
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wild, "suspects", lambda *_: np.arange(12))
        expected = moments_of(X, weights).typical
    assert found.variance == pytest.approx(expected.variance)


def test_a_network_on_a_panel_with_a_wild_cell_is_that_of_the_shuffled_rows():
    rng = np.random.default_rng(0)
    X = np.c_[np.tile(np.arange(8.0), N // 8), rng.normal(size=N)]  # the visit, and a reading
    y = np.sin(X[:, 0]) + X[:, 1]
    X[3, 0] = 99999
    model = sl.MLPLossRegressor(hidden_layer_sizes=(8,), max_iter=5, tol=0, random_state=0)
    shuffled = rng.permutation(N)
    expected = model.fit(X[shuffled], y[shuffled]).predict(X[4:])
    assert model.fit(X, y).predict(X[4:]) == pytest.approx(expected, abs=1e-4)


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 999), st.floats(0.3, 3))
def test_on_tall_data_too_the_screen_passes_over_no_column_that_would_change(seed, tail):
    """There it draws more rows, and trusts them further."""
    rng, n = np.random.default_rng(seed), 2**16
    X = rng.standard_t(tail, (n, 8)) * (rng.random((n, 8)) < np.geomspace(0.02, 1, 8))
    X[:, ::2] = X[:, ::2].round()
    X[rng.random(n) < 0.048, 7] = 99_999  # a code in just too few rows to be part of the bulk
    found = moments_of(X, np.ones(n)).typical
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(wild, "suspects", lambda *_: np.arange(8))
        np.testing.assert_array_equal(found.variance, moments_of(X, np.ones(n)).typical.variance)


def test_a_tall_column_with_a_long_tail_and_no_wild_cell_is_not_sorted(monkeypatch):
    X = np.random.default_rng(0).exponential(size=(2**18, 4)) ** 3
    monkeypatch.setattr(wild, "_tame_moments", lambda *_: pytest.fail("a column was sorted"))
    moments = moments_of(X, np.ones(len(X)))
    assert moments.typical is moments.overall
