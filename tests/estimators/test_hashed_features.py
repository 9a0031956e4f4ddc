"""Hashed features give the model of the same columns without the empty ones between them."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV

WIDTH = 2**16


def plain_and_hashed(seed=0, n_classes=3):
    rng = np.random.default_rng(seed)
    X = sp.csr_array(rng.normal(size=(150, 40)) * (rng.random((150, 40)) < 0.3))
    places = np.sort(rng.choice(WIDTH, 40, replace=False))
    hashed = sp.csr_array((X.data, places[X.indices], X.indptr), (150, WIDTH))
    return X, hashed, places, (X @ rng.normal(size=(40, n_classes))).argmax(axis=1)


def assert_same(wide, plain, places):
    assert wide.coef_.shape[-1] == WIDTH
    np.testing.assert_allclose(wide.coef_[..., places], plain.coef_, atol=1e-9)
    assert np.count_nonzero(wide.coef_) == np.count_nonzero(plain.coef_)


@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(
    seed=st.integers(0, 1000),
    loss=st.sampled_from(["logistic", "hinge", "sigmoid"]),
    options=st.sampled_from([{}, {"l1_ratio": 1}, {"early_stopping": True}]),
)
def test_the_fit_and_its_probabilities_are_the_same(seed, loss, options):
    X, hashed, places, y = plain_and_hashed(seed)
    plain, wide = (
        LinearLossClassifier(loss, random_state=0, **options).fit(own, y, X_val=own, y_val=y)
        for own in (X, hashed)
    )
    assert_same(wide, plain, places)
    np.testing.assert_allclose(wide.predict_proba(hashed), plain.predict_proba(X), atol=1e-9)


def test_penalty_factors_stay_with_their_columns():
    X, hashed, places, y = plain_and_hashed()
    plain = LinearLossRegressor(penalty_factor={5: 100}).fit(X, y)
    wide = LinearLossRegressor(penalty_factor={places[5]: 100}).fit(hashed, y)
    assert_same(wide, plain, places)


def test_a_bound_holds_for_an_empty_column():
    _, hashed, places, y = plain_and_hashed()
    empty = int(np.setdiff1d(np.arange(50), places)[0])
    assert LinearLossRegressor(lower_bounds={empty: 2}).fit(hashed, y).coef_[empty] == 2


def test_a_warm_start_forgets_a_column_that_is_now_empty_and_a_stream_goes_on():
    _, first, old_places, y = plain_and_hashed(0)
    X, second, places, labels = plain_and_hashed(1)
    model = LinearLossClassifier(warm_start=True, tol=1e-12).fit(first, y).fit(second, labels)
    expected = LinearLossClassifier(tol=1e-12).fit(X, labels)
    np.testing.assert_allclose(model.coef_[:, places], expected.coef_, atol=1e-5)
    assert not model.coef_[:, old_places].any()
    assert model.partial_fit(first, y).coef_[:, old_places].any()


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(
    seed=st.integers(0, 1000),
    loss=st.sampled_from(["logistic", "hinge"]),
    l1_ratio=st.sampled_from([0, 0.5]),
    n_classes=st.sampled_from([2, 3]),
)
def test_a_stream_is_the_same_though_its_batches_lack_some_columns(seed, loss, l1_ratio, n_classes):
    X, _, places, y = plain_and_hashed(seed, n_classes)
    plain, wide = (LinearLossClassifier(loss, l1_ratio=l1_ratio, random_state=0) for _ in range(2))
    # The last two batches are on another scale, at which the weights carry over in other units.
    for start, scale in zip(range(0, 150, 30), [1, 1, 1, 100, 1e4]):
        present = (np.arange(40) + start // 6) % 40 < (25 if start else 40)
        batch = sp.csr_array(X[start : start + 30].toarray() * present * scale)
        hashed = sp.csr_array((batch.data, places[batch.indices], batch.indptr), (30, WIDTH))
        for model, own in (plain, batch), (wide, hashed):
            model.partial_fit(own, y[start : start + 30], classes=range(n_classes))
        assert_same(wide, plain, places)
    np.testing.assert_allclose(wide.predict_proba(hashed), plain.predict_proba(batch), atol=1e-9)


def test_a_warm_start_on_other_columns_is_refused():
    _, hashed, _, y = plain_and_hashed()
    model = LinearLossClassifier(warm_start=True).fit(hashed, y)
    with pytest.raises(ValueError, match="features"):
        model.fit(hashed[:, :-1], y)


@pytest.mark.parametrize("cv", [3, "loo"])
def test_a_search_scores_the_same(cv):
    X, hashed, _, y = plain_and_hashed()
    plain, wide = (
        LossSearchCV(LinearLossClassifier(), ["logistic"], alphas=[0.1, 0.01], cv=cv).fit(own, y)
        for own in (X, hashed)
    )
    scores = "mean_test_score"
    assert wide.cv_results_[scores] == pytest.approx(plain.cv_results_[scores])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows_get_the_scores_of_a_dense_product(dtype):
    X, hashed, places, y = plain_and_hashed()
    model = LinearLossClassifier().fit(hashed, y)
    scores = model.decision_function(hashed.astype(dtype))
    assert scores.dtype == dtype
    expected = X.toarray() @ model.coef_[:, places].T + model.intercept_
    np.testing.assert_allclose(scores, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("method", "copies"), [("fit", 2), ("partial_fit", 2), ("score", 0.1)])
def test_only_the_fitted_weights_have_the_whole_width(method, copies):
    _, hashed, _, y = plain_and_hashed(n_classes=20)
    model = LinearLossClassifier("squared_hinge").fit(hashed, y)
    getattr(model, method)(hashed, y)  # to load what it needs
    model.coef_ = np.ascontiguousarray(model.coef_)  # the order that a sparse product would copy
    tracemalloc.start()
    getattr(model, method)(hashed, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < copies * model.coef_.nbytes
