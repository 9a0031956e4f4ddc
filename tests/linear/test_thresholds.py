"""A linear model of ordered classes reaches its optimum, and never repeats X."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sklearn_losses import LinearLossClassifier
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.moments import Scaler
from sklearn_losses._data.stacked import Stacked
from sklearn_losses._linear.design import ALL
from sklearn_losses._linear.designs import make_design
from sklearn_losses.losses import Ordinal

from ..ordered import CUTS, objective_and_optimum, ratings


def assert_proved(model, loss, X, y, **data):
    objective, optimum = objective_and_optimum(model, loss, X, y, **data)
    assert objective - optimum <= model.dual_gap_ + 1e-7
    assert model.dual_gap_ <= 1e-4 * objective
    assert model.loss_curve_[-1] == pytest.approx(objective, rel=2e-4)
    assert (np.diff(model.thresholds_) >= 0).all()


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": 0},
        {"alpha": 0.05, "l1_ratio": 1},
        {"lower_bounds": 0},
        {"solver": "lbfgs"},
        {"solver": "cd", "l1_ratio": 0.5},
    ],
    ids=str,
)
def test_the_optimum_is_that_of_cvxpy(loss, options):
    X, y, _ = ratings(120)
    X = X * [1, 30, 0.1, 1] + [0, 100, 0, 0]
    rng = np.random.default_rng(1)
    weights, offset = rng.integers(0, 4, len(y)).astype(float), rng.normal(size=len(y))
    model = LinearLossClassifier(Ordinal(loss), **options).fit(X, y, weights, offset=offset)
    assert_proved(model, loss, X, y, weights=weights, offset=offset)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize(("n", "d", "l1_ratio"), [(100, 10, 0), (30, 150, 0), (80, 250, 1)])
def test_sparse_and_wide_x(loss, n, d, l1_ratio):
    X, y, _ = ratings(n, d)
    X = sp.csr_array(X * (np.abs(X) > np.where(np.arange(d) < 3, 0.5, 2)))
    model = LinearLossClassifier(Ordinal(loss), alpha=0.02, l1_ratio=l1_ratio).fit(X, y)
    assert_proved(model, loss, X, y)


def test_dual_ascent_takes_one_threshold_and_refuses_more():
    X, y, _ = ratings(60, 20)
    model = LinearLossClassifier(Ordinal("hinge"), solver="sdca", random_state=0)
    assert_proved(model.fit(X, 1 * (y > 1)), "hinge", X, 1 * (y > 1))
    with pytest.raises(ValueError, match="the thresholds have none"):
        model.fit(X, y)


def test_a_penalty_that_leaves_only_thresholds_gives_the_shares_of_the_classes():
    X, y, _ = ratings(80, 600)
    with pytest.warns(UserWarning, match="constant model"):
        model = LinearLossClassifier("ordinal", alpha=10, l1_ratio=1).fit(X, y)
    assert_allclose(model.predict_proba(X[:1])[0], np.bincount(y) / len(y), atol=5e-3)


def test_a_function_of_the_margin_is_proved_too():
    X, y, _ = ratings(120)
    loss = Ordinal(lambda margin: np.maximum(1 - margin, 0) ** 2)
    assert_proved(LinearLossClassifier(loss).fit(X, y), "squared_hinge", X, y)


def test_float32_is_proved():
    X, y, _ = ratings(120)
    model = LinearLossClassifier("ordinal", alpha=0).fit(X := X.astype(np.float32), y)
    assert_proved(model, "logistic", X, y)
    assert model.predict_proba(X).dtype == np.float32


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_tall_x_gets_the_model_of_its_rows_written_out(loss):
    X, y, _ = ratings(40_000, 3)
    model = LinearLossClassifier(Ordinal(loss), alpha=0).fit(X, y)
    rows = np.hstack([np.tile(X, (3, 1)), -np.eye(3).repeat(len(X), axis=0)])
    signs = (y > np.arange(3)[:, None]).ravel()
    plain = LinearLossClassifier(loss, alpha=0, fit_intercept=False).fit(rows, signs)
    excess = model.loss_samples(X, y).mean() - 3 * plain.loss_samples(rows, signs).mean()
    assert -3 * plain.dual_gap_ - 1e-12 <= excess <= model.dual_gap_ + 1e-12 < 2e-4


def test_x_is_not_repeated():
    X, _, _ = ratings(3000, 200)
    y = np.searchsorted(np.linspace(-2, 2, 11), X[:, 0] + ratings(3000, seed=1)[0][:, 0])
    tracemalloc.start()
    LinearLossClassifier("ordinal").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes  # 11 copies would be needed


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_sgd_and_streams_come_near_the_optimum(form):
    X, y, _ = ratings(3000)
    X, best = form(X), LinearLossClassifier("ordinal").fit(X, y)
    sgd = LinearLossClassifier("ordinal", solver="sgd", random_state=0).fit(X, y)
    stream = LinearLossClassifier("ordinal", random_state=0)
    for start in range(0, 3000, 150):
        stream.partial_fit(X[start : start + 150], y[start : start + 150], classes=range(4))
    for model in sgd, stream:
        assert model.loss_samples(X, y).mean() < 1.01 * best.loss_samples(X, y).mean()
        assert_allclose(model.thresholds_, CUTS, atol=0.3)


def test_a_warm_start_begins_at_the_fitted_thresholds():
    X, y, _ = ratings()
    model = LinearLossClassifier("ordinal", warm_start=True).fit(X, y)
    before = model.thresholds_
    assert model.fit(X, y).n_iter_ == 1
    assert_allclose(model.thresholds_, before, atol=1e-5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 9), st.integers(1, 4), st.integers(1, 4), st.booleans(), st.integers(0, 99))
def test_the_design_is_that_of_the_rows_written_out(n, d, copies, sparse, seed):
    rng = np.random.default_rng(seed)
    X, codes = rng.normal(size=(n, d)) * (rng.random((n, d)) < 0.6), np.eye(copies)[:, 1:]
    matrix = Stacked(as_matrix(sp.csr_array(X) if sparse else X), codes)
    written = np.hstack([np.tile(X, (copies, 1)), codes.repeat(n, axis=0)])
    scaler = Scaler(*rng.uniform(0.5, 3, (2, written.shape[1])))
    design = make_design(matrix, scaler, 1.0)
    cells = np.column_stack([(written - scaler.centre) * scaler.factor, np.ones(len(written))])
    params, slopes = rng.normal(size=(2, cells.shape[1])), rng.random((len(cells), 2))
    rows = np.flatnonzero(rng.random(len(cells)) < 0.7)
    columns = np.flatnonzero(np.append(rng.random(written.shape[1]) < 0.6, True))
    some = cells[rows][:, columns] * slopes[rows, :1]
    for found, expected in [
        (design.forward(params), cells @ params.T),
        (design.backward(slopes), slopes.T @ cells),
        (design.cells(ALL), cells.T),
        (design.grams(slopes), [cells.T * own @ cells for own in slopes.T]),
        (design.gram(rows, slopes[rows, :1], columns), some.T @ some),
        (design.row_gram(np.ones(written.shape[1])), cells[:, :-1] @ cells[:, :-1].T),
        (design.squared_lengths(), (cells**2).sum(axis=1)),
        (matrix.squared_norms(scaler.centre, scaler.factor), (cells[:, :-1] ** 2).sum(axis=1)),
        (matrix.moments(slopes[:, 0]).mean, np.average(written, 0, slopes[:, 0])),
        (sp.csr_array(matrix.take(rows)).toarray(), written[rows]),
    ]:
        assert_allclose(found, expected, atol=1e-9)
