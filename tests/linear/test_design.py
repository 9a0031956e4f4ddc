"""Each kind of design gives the products of the standardised matrix, written out in full."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import _threads
from sklearn_losses._data import products
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.moments import Scaler
from sklearn_losses._linear.design import ALL
from sklearn_losses._linear.designs import ImplicitDesign, SparseDesign, StoredDesign, make_design

FORMS = {
    "stored": (StoredDesign, np.asarray),
    "rows": (ImplicitDesign, np.asarray),
    "columns": (ImplicitDesign, np.asfortranarray),
    "gaps": (ImplicitDesign, lambda X: X.repeat(2, axis=1)[:, ::2]),
    "float32": (ImplicitDesign, lambda X: X.astype(np.float32)),
    "integers": (ImplicitDesign, lambda X: np.asfortranarray(X, np.int32)),
    "sparse": (SparseDesign, sp.csr_array),
}


@pytest.fixture(autouse=True, scope="module")
def small_jobs_are_shared_out():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_threads, "thread_limit", lambda: 3)
        for module in _threads, products:
            patch.setattr(module, "THREAD_WORK", 100)
        patch.setattr(products, "_block_rows", lambda X, cells: 16)
        yield


def design_and_cells(form, rng, intercept, offset):
    n, d = rng.integers(1, 700), rng.integers(12, 45)
    X = rng.integers(-9, 9, (n, d)) * (rng.random((n, d)) < 0.04) + offset * (np.arange(d) == 0.0)
    centre, factor = intercept * (X.mean(axis=0) + 0.5), rng.uniform(0.1, 0.5, d)
    kind, convert = FORMS[form]
    design = kind(as_matrix(convert(1.0 * X)), Scaler(centre, factor), 1.0 * intercept)
    return design, np.column_stack([(X - centre) * factor, np.full(n, intercept)])


examples = settings(derandomize=True, deadline=None, max_examples=8, database=None)
seeds = st.integers(0, 1000)


@pytest.mark.parametrize("form", FORMS)
@examples
@given(seed=seeds, intercept=st.booleans(), k=st.sampled_from([1, 4]))
def test_scores_and_gradients(form, seed, intercept, k):
    design, cells = design_and_cells(form, rng := np.random.default_rng(seed), intercept, 3)
    params, slopes = rng.normal(size=(k, cells.shape[1])), rng.normal(size=(len(cells), k))
    np.testing.assert_allclose(design.forward(params), cells @ params.T, atol=1e-11)
    np.testing.assert_allclose(design.backward(slopes), slopes.T @ cells, atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weighing", ["even", "uneven", "few"])
@pytest.mark.parametrize(("intercept", "offset"), [(False, 3), (True, 3), (True, 10**6)])
@examples
@given(seed=seeds, all_columns=st.booleans())
def test_hessians_keep_their_digits(form, weighing, intercept, offset, seed, all_columns):
    rng = np.random.default_rng(seed)
    design, cells = design_and_cells(form, rng, intercept, offset)
    weights = rng.random((len(cells), 3))
    weights = {"even": 0 * weights + 0.3, "uneven": weights, "few": weights * (weights < 0.2)}
    columns = None if all_columns else np.array([0, 2, 3, 5, 6, 7, 8, 9, 11, cells.shape[1] - 1])
    cells = cells if all_columns else cells[:, columns]
    expected = np.einsum("ik,ia,ib->kab", weights[weighing], cells, cells)
    np.testing.assert_allclose(design.grams(weights[weighing], columns), expected, atol=1e-8)


@pytest.mark.parametrize("form", FORMS)
def test_the_gram_matrix_of_coupled_outputs(form):
    design, cells = design_and_cells(form, rng := np.random.default_rng(0), True, 3)
    roots = rng.normal(size=(len(cells), 3))
    for rows in ALL, np.arange(0, len(cells), 3):
        vectors = np.array([np.kron(root, row) for root, row in zip(roots[rows], cells[rows])])
        np.testing.assert_allclose(design.gram(rows, roots[rows]), vectors.T @ vectors, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.float32, sp.csr_array])
@pytest.mark.parametrize("constant", [0.0, 1.0])
def test_a_sweep_visits_each_row_once_and_gives_both_products(form, constant):
    rng = np.random.default_rng(0)
    X = rng.integers(-9, 9, (70_001, 40)).astype(float)
    scaler, params = (
        Scaler(constant * rng.normal(size=40), rng.random(40)),
        rng.normal(size=(2, 41)),
    )
    shares = rng.normal(size=(len(X), 1))

    def visit(rows, scores):
        return np.array([[len(scores)] * 2, scores.sum(axis=0)]), np.tanh(scores) * shares[rows]

    sums, gradient = make_design(as_matrix(form(X)), scaler, constant).sweep(params, visit)
    cells = np.column_stack([(X - scaler.centre) * scaler.factor, np.full(len(X), constant)])
    scores = cells @ params.T
    np.testing.assert_allclose(sums, [[len(X)] * 2, scores.sum(axis=0)], rtol=1e-9)
    np.testing.assert_allclose(gradient, (np.tanh(scores) * shares).T @ cells, atol=1e-8)
