"""A dense matrix's passes, which take it in blocks, against NumPy on the whole of it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses._data.matrix import Dense

FORMS = {
    "rows": lambda X: X.astype(float),
    "columns": lambda X: np.asfortranarray(X, float),
    "float32 with gaps": lambda X: X.astype(np.float32).repeat(2, axis=1)[:, ::2],
    "integers": np.asarray,
}


@pytest.mark.parametrize("form", FORMS)
@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(seed=st.integers(0, 1000), d=st.sampled_from([3, 70, 9000]))
def test_products_moments_and_lengths(form, seed, d):
    rng = np.random.default_rng(seed)
    X = rng.integers(-9, 9, (300_000 // d + 1, d))
    X[:, 0] += 10**6  # an offset, beside which a variance must keep its digits
    matrix, weights = Dense(FORMS[form](X)), rng.random(len(X))
    centre, factor = X.mean(axis=0), rng.random(d)
    coefficients = rng.integers(-3, 3, (2, d))  # whole numbers, so that float32 is exact too

    np.testing.assert_array_equal(matrix.dot(coefficients), X @ coefficients.T)
    lengths = (((X - centre) * factor) ** 2).sum(axis=1)
    np.testing.assert_allclose(matrix.squared_norms(centre, factor), lengths, rtol=1e-12)
    mean, moments = np.average(X, axis=0, weights=weights), matrix.moments(weights)
    np.testing.assert_allclose(moments.mean, mean, atol=1e-11, rtol=1e-12)
    variance = np.average((X - mean) ** 2, axis=0, weights=weights)
    np.testing.assert_allclose(moments.variance, variance, rtol=1e-10)
