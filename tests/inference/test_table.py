"""The table is the same however the model and its data are held, and its intervals cover."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    coef_covariance,
    coef_table,
    losses,
)
from tests.inference.simulation import CASES, coverage
from tests.saved import make
from tests.setups import ROOT

rng = np.random.default_rng(0)
N = 240
X = rng.normal(size=(N, 3)) * (rng.random((N, 3)) < 0.7)
SCORE = X @ [1.0, -0.5, 0.0]
REAL, LABELS = SCORE + rng.normal(size=N), 1 * (rng.random(N) < expit(SCORE))
COPIES, GROUPS = rng.integers(4, size=N), rng.integers(30, size=N)
THREE = np.digitize(REAL, [-1, 1])
FITS = {
    "huber": (LinearLossRegressor("huber", alpha=0), REAL),
    "poisson": (LinearLossRegressor("poisson", alpha=0), rng.poisson(np.exp(SCORE))),
    "quantiles": (LinearLossRegressor(losses.Quantile([0.3, 0.7]), alpha=0, tol=1e-8), REAL),
    "balanced": (LinearLossClassifier(alpha=1e-4, class_weight="balanced"), LABELS),
    "softmax": (LinearLossClassifier(alpha=0), THREE),
    "one against the rest": (LinearLossClassifier("huber", alpha=0), THREE),
}
each_fit = pytest.mark.parametrize(("model", "y"), FITS.values(), ids=FITS)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.filterwarnings("ignore:The optimum of loss")
def test_intervals_cover(case):
    """240 intervals tell a share to within 1.4%. `simulation.py` runs more."""
    assert 0.9 <= coverage(case, 200, 60).mean() <= 0.99


def test_a_quantiles_errors_tend_to_the_textbooks():
    """sqrt(q * (1 - q) / n) over the density at the quantile, which is 1 - q for an exponential."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 2)), rng.exponential(size=20_000)
    table = coef_table(LinearLossRegressor(losses.Quantile([0.5, 0.9]), alpha=0).fit(X, y), X, y)
    for q in 0.5, 0.9:
        assert_allclose(table.loc[q].std_error, np.sqrt(q / (1 - q) / 20_000), rtol=0.12)


def test_tied_targets_do_not_shrink_the_window_to_nothing():
    table = coef_table(LinearLossRegressor("absolute_error", alpha=0).fit(X, THREE), X, THREE)
    assert (table.std_error > 0.02).all()


def test_a_loss_that_is_not_convex_keeps_the_sign_of_its_curvature():
    model = LinearLossRegressor(lambda r: np.log1p(r**2), alpha=0, tol=1e-10).fit(X, REAL)
    r, design = REAL - model.predict(X), np.column_stack([X, np.ones(N)])
    slopes, curvature = 2 * r / (1 + r**2), 2 * (1 - r**2) / (1 + r**2) ** 2
    solved = design @ np.linalg.inv(design.T * curvature @ design)
    moves = solved.T * slopes / (1 - curvature * np.vecdot(solved, design))
    assert_allclose(coef_table(model, X, REAL).std_error, np.linalg.norm(moves, axis=1), rtol=1e-3)


@each_fit
@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
def test_frequency_weights_are_copies(model, y, groups):
    rows, model = np.repeat(np.arange(N), COPIES), clone(model).fit(X, y, COPIES)
    found = coef_covariance(model, X, y, COPIES, groups=groups, frequency_weights=True)
    expected = coef_covariance(
        model, X[rows], y[rows], groups=None if groups is None else groups[rows]
    )
    assert_allclose(found, expected, rtol=1e-6, atol=1e-12)


def test_frequency_weights_count_in_the_degrees_of_freedom():
    model = LinearLossRegressor(alpha=0, fit_intercept=False).fit(X, REAL, COPIES)
    table = coef_table(model, X, REAL, COPIES, robust=False, frequency_weights=True)
    expected = sm.OLS(REAL.repeat(COPIES), X.repeat(COPIES, axis=0)).fit()
    assert_allclose(table[["lower", "upper"]], expected.conf_int())


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.sampled_from(list(FITS)), st.floats(-6, 6), st.floats(-6, 6), st.integers(0, 99))
def test_units_order_and_rows_of_no_weight_do_not_show(name, of_weights, of_x, seed):
    (model, y), rows = FITS[name], np.random.default_rng(seed).permutation(np.flatnonzero(COPIES))
    model = clone(model).set_params(alpha=0)
    expected = coef_table(model.fit(X, y, COPIES), X, y, COPIES)
    data = X[rows] * 10**of_x, y[rows], COPIES[rows] * 10**of_weights
    assert_allclose(coef_table(model.fit(*data), *data).z, expected.z, rtol=1e-3, atol=1e-3)


@each_fit
def test_sparse_x_and_the_covariance_agree_with_the_table(model, y):
    table = coef_table(model := clone(model).fit(X, y), X, y)
    covariance = coef_covariance(model, sp.csr_array(X), y)
    assert covariance.index.equals(table.index) and covariance.columns.equals(table.index)
    assert_allclose(np.sqrt(np.diag(covariance)), table.std_error, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("poisson", {"robust": False, "frequency_weights": True}),
        ("softmax", {"groups": GROUPS}),
        ("quantiles", {}),
    ],
)
def test_dask(name, options):
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    pytest.importorskip("distributed")
    model, y = FITS[name]
    expected = coef_covariance(model := clone(model).fit(X, y, COPIES), X, y, COPIES, **options)
    lazy = da.from_array(X, (150, 3)), da.from_array(y, 100), da.from_array(COPIES, 240)
    with dask.config.set(scheduler="synchronous"):
        assert_allclose(coef_covariance(model, *lazy, **options), expected, rtol=1e-6)


def test_each_balanced_label_is_a_model_of_its_own():
    Y, model = pd.DataFrame({"a": LABELS, "b": 1 * (REAL > 1)}), clone(FITS["balanced"][0])
    table = coef_table(model.fit(X, Y), X, Y)
    for name, y in Y.items():
        assert_allclose(table.loc[name].z, coef_table(model.fit(X, y), X, y).z, rtol=1e-4)


@pytest.mark.parametrize("search", [None, LossSearchCV, GridSearchCV])
def test_pipelines_and_searches_give_the_encoded_columns_names(search):
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.array(list("abc"))[GROUPS % 3]})
    encoder = make_column_transformer(
        (OneHotEncoder(drop="first"), ["kind"]), remainder="passthrough"
    )
    model = TransformedTargetRegressor(
        LinearLossRegressor(alpha=0), func=np.log, inverse_func=np.exp
    )
    fitted = make_pipeline(encoder, model)
    if search:
        grid = (["squared_error"], [0]) if search is LossSearchCV else ({},)
        fitted = search(fitted, *grid, cv=2, scoring="neg_median_absolute_error")
    table = coef_table(fitted.fit(frame, np.exp(REAL)), frame, np.exp(REAL))
    design = np.column_stack([GROUPS % 3 == 1, GROUPS % 3 == 2, X[:, 0], np.ones(N)])
    assert_allclose(table.std_error, sm.OLS(REAL, design).fit(cov_type="HC3").bse)
    names = ["onehotencoder__kind_b", "onehotencoder__kind_c", "remainder__size", "intercept"]
    assert list(table.index) == names


def test_the_model_stays_as_it_was():
    model = LinearLossRegressor("huber", alpha=0, random_state=np.random.RandomState(0))
    before = pickle.dumps(model.fit(X, REAL))
    coef_table(model, X, REAL, groups=GROUPS)
    assert pickle.dumps(model) == before


@pytest.mark.filterwarnings("ignore:The penalty moves")
def test_a_model_that_an_earlier_release_saved():
    old = pickle.loads((ROOT / "tests" / "saved" / "format-2.pickle").read_bytes())
    model = old["linear_regressor"]
    expected = coef_table(clone(model).fit(make.X, make.TARGET), make.X, make.TARGET)
    assert_allclose(coef_table(model, make.X, make.TARGET).std_error, expected.std_error, rtol=0.05)
