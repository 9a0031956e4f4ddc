"""No number may look surer than it is."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    MLPLossRegressor,
    coef_covariance,
    coef_table,
    losses,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
rng = np.random.default_rng(0)
N = 300
X = rng.normal(size=(N, 3))
SCORE = X @ [1.0, -1.0, 0.0]
REAL, COUNTS = SCORE + rng.normal(size=N), rng.poisson(np.exp(SCORE / 2))
LABELS, LEVELS = 1 * (rng.random(N) < expit(SCORE)), np.eye(3)[np.arange(N) % 3]
THREE = np.digitize(REAL, [-1, 1])
NUMBERS = ["std_error", "z", "p_value", "lower", "upper"]
FITS = {
    "squared_error": (LinearLossRegressor, REAL),
    "absolute_error": (LinearLossRegressor, REAL),
    "poisson": (LinearLossRegressor, COUNTS),
    "logistic": (LinearLossClassifier, LABELS),
    "hinge": (LinearLossClassifier, LABELS),
    "cross_entropy": (LinearLossClassifier, THREE),
    "multiclass_hinge": (LinearLossClassifier, THREE),
}
each_loss = pytest.mark.parametrize("loss", FITS)


def table_of(loss, X, y=None, options=None, **params):
    kind, usual = FITS.get(loss, FITS["logistic"])
    y = usual if y is None else y
    return coef_table(kind(loss, **{"alpha": 0} | params).fit(X, y), X, y, **options or {})


def marked(table, note):
    rows = table[table.note == note]
    assert rows[NUMBERS].isna().all(axis=None) and rows.coef.notna().all()
    assert table.loc[table.note == "", NUMBERS].notna().all(axis=None)
    return sorted(set(rows.index.get_level_values(-1)))


@each_loss
def test_a_weight_at_a_bound_has_no_error(loss):
    bounds = {"lower_bounds": {1: 0.1, 0: -50}, "upper_bounds": {1: 0.1001}}
    assert marked(table_of(loss, X, **bounds), "at a bound") == ["x1"]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_others_are_as_with_that_weight_known(dtype):
    table = table_of("squared_error", X.astype(dtype), lower_bounds={1: -0.3})
    fixed = sm.OLS(REAL + 0.3 * X[:, 1], np.column_stack([X[:, [0, 2]], np.ones(N)]))
    assert_allclose(table.std_error.dropna(), fixed.fit(cov_type="HC3").bse, rtol=1e-4)


@each_loss
@pytest.mark.parametrize("alpha", [0, 1e-5])
def test_collinear_columns_have_none_and_leave_the_others_alone(loss, alpha):
    wide = np.column_stack([X, 3 * X[:, 2] + 5, LEVELS, np.zeros(N)])
    table = table_of(loss, wide, alpha=alpha)
    assert marked(table, "collinear") == ["intercept", "x2", "x3", "x4", "x5", "x6", "x7"]
    expected = table_of(loss, np.column_stack([X, LEVELS[:, 1:]])).std_error
    kept = expected.index.get_level_values(-1).isin(["x0", "x1"])
    kinked = "hinge" in loss or loss == "absolute_error"
    assert_allclose(table.std_error.dropna(), expected[kept], rtol=0.1 if kinked else 1e-3)


def test_float32_columns_that_differ_by_their_rounding_are_collinear():
    wide = np.column_stack([X, X[:, 2] + 1000]).astype(np.float32)
    assert marked(table_of("squared_error", wide), "collinear") == ["intercept", "x2", "x3"]


def test_columns_that_are_only_nearly_collinear_keep_their_errors():
    wide = np.column_stack([X, X[:, 2] + 1e-4 * np.sin(np.arange(N))])
    expected = sm.OLS(REAL, np.column_stack([wide, np.ones(N)])).fit(cov_type="HC3", method="qr")
    assert_allclose(table_of("squared_error", wide).std_error, expected.bse, rtol=1e-3)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
@pytest.mark.parametrize("groups", [None, np.arange(N) // 5])
def test_a_category_of_one_row_has_no_sandwich(loss, groups):
    wide = np.column_stack([X, np.arange(N) == 7])
    assert marked(table_of(loss, wide, options={"groups": groups}), "too few rows") == ["x3"]


def test_but_least_squares_knows_its_error():
    wide = np.column_stack([X, np.arange(N) == 7])
    expected = sm.OLS(REAL, np.column_stack([wide, np.ones(N)])).fit().bse
    assert_allclose(table_of("squared_error", wide, options={"robust": False}).std_error, expected)


def test_a_category_whose_rows_have_no_curvature_has_no_error():
    wide, y = np.column_stack([X, np.arange(N) < 4]), REAL.copy()
    y[:4] = -50, 50, -60, 60
    table = coef_table(LinearLossRegressor("huber", alpha=0).fit(wide, y), wide, y)
    assert marked(table, "too few rows") == ["x3"]


@each_loss
def test_a_penalty_that_matters_is_named(loss):
    with pytest.warns(UserWarning, match=r"penalty moves the weights of \['x0'.*alpha=0"):
        table = table_of(loss, X, alpha=0.1)
    assert (table.note == "moved by the penalty").any()
    assert not table_of(loss, X, alpha=1e-5).note.any()


def test_the_penalty_is_named_from_a_quarter_of_an_error():
    free = table_of("squared_error", X)
    for alpha in 0.008, 0.02:
        model = LinearLossRegressor(alpha=alpha).fit(X, REAL)
        with pytest.warns(UserWarning) if alpha > 0.01 else np.errstate():
            table = coef_table(model, X, REAL)
        moved = abs(table.coef - free.coef) > table.std_error / 4
        assert list(table.note != "") == list(moved) and moved.any() == (alpha > 0.01)


def test_a_fit_that_is_loose_for_its_rows_is_named():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(5000, 2))
    y = rng.random(5000) < expit(2 * X[:, 0])
    with pytest.warns(UserWarning, match="lower tol"):
        table = table_of("logistic", X, y, tol=0.2, solver="lbfgs")
    assert table.note["x0"] == "not converged"


@each_loss
def test_other_data_are_refused(loss):
    kind, y = FITS[loss]
    model = kind(loss, alpha=0).fit(X[:200], y[:200])
    others = [
        {"X": X[100:], "y": y[100:]},
        {"X": X, "y": y},
        {"X": 1.5 * X[:200], "y": y[:200]},
        {"X": X[:200], "y": y[:200], "sample_weight": np.arange(200) % 4},
    ]
    for data in others:
        for function in coef_table, coef_covariance:
            with pytest.raises(ValueError, match="not fitted on these data"):
                function(model, **data)


def test_data_of_another_shape_are_refused():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = LinearLossClassifier(alpha=0).fit(frame, THREE)
    for data in (frame[["a", "b"]], THREE), (frame[["b", "a", "c"]], THREE), (frame, LABELS):
        with pytest.raises(ValueError, match="need the data that the model was fitted on"):
            coef_table(model, *data)
    with pytest.raises(ValueError, match="fitted with an offset"):
        coef_table(LinearLossRegressor().fit(X, REAL, offset=SCORE), X, REAL)


def test_a_model_with_no_proof_must_be_near_its_optimum():
    streamed = LinearLossRegressor(alpha=0, random_state=0).partial_fit(X[:20], REAL[:20])
    with pytest.raises(ValueError, match="ended short of the optimum"):
        coef_table(streamed, X, REAL)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
@pytest.mark.parametrize("alpha", [0, 1e-4])
def test_separated_classes_are_refused(loss, alpha):
    apart = X + np.outer(np.sign(X[:, 0]), [1, 0, 0])
    with pytest.raises(ValueError, match=r"separated.*Merge or drop"):
        table_of(loss, apart, X[:, 0] > 0, alpha=alpha)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["logistic", "poisson", "cross_entropy"])
@pytest.mark.parametrize("robust", [True, False])
@pytest.mark.parametrize("tol", [None, 1e-4, 1e-12])
@pytest.mark.parametrize("reference", [False, True])
def test_a_category_with_one_outcome_is_refused(loss, robust, tol, reference):
    rare = (FITS[loss][1] == 0) & (np.arange(N) < 40)
    with pytest.raises(ValueError, match=r"separated, by \[.*'x3'"):
        table_of(loss, np.column_stack([X, rare != reference]), None, {"robust": robust}, tol=tol)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("tol", [None, 1e-4, 1e-9])
def test_under_a_hinge_it_has_no_error(loss, tol):
    rare = (LABELS == 0) & (np.arange(N) < 40)
    assert marked(table_of(loss, np.column_stack([X, rare]), tol=tol), "too few rows") == ["x3"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("tol", [None, 1e-4, 1e-8])
def test_one_class_apart_from_the_others_is_refused(tol):
    with pytest.raises(ValueError, match="separated"):
        table_of("logistic", *load_iris(return_X_y=True), tol=tol)


@pytest.mark.parametrize(
    ("model", "rows", "options", "message"),
    [
        (LinearLossRegressor(l1_ratio=0.5), N, {}, "L1 penalty.*l1_ratio=0"),
        (MLPLossRegressor(max_iter=1, tol=0), 20, {}, "Only a linear model.*permutation"),
        (Ridge(), N, {}, "a model of sklearn_losses"),
        (LinearLossRegressor(), 4, {}, "too few rows.*4, for 4 weights"),
        (LinearLossRegressor("absolute_error"), 7, {}, "too few rows.*smooth loss"),
        (LinearLossRegressor(), N, {"groups": np.arange(N) % 3}, "too few groups"),
        (LinearLossRegressor(), N, {"groups": [1, 2]}, "groups has shape"),
        (LinearLossRegressor(), N, {"groups": [None, *range(N - 1)]}, "missing in row 0"),
        (LinearLossRegressor(), N, {"groups": range(N), "robust": False}, "with groups"),
        (LinearLossRegressor(), N, {"confidence_level": 95}, "between 0 and 1"),
        (LinearLossRegressor(), N, {"robust": "HC1"}, "True or False"),
        (LinearLossRegressor("huber"), N, {"robust": False}, "likelihood.*robust=True"),
        (LinearLossRegressor("quantile"), N, {"robust": False}, "likelihood.*robust=True"),
        (LinearLossRegressor(losses.Expectile(0.8)), N, {"robust": False}, "likelihood"),
    ],
)
def test_refusals_name_the_cause(model, rows, options, message):
    model.fit(X[:rows], REAL[:rows])
    with pytest.raises(ValueError, match=message):
        coef_table(model, X[:rows], REAL[:rows], **options)


def test_most_rows_on_a_kink_are_refused():
    with pytest.raises(ValueError, match=r"Most rows lie on the kink.*smooth loss"):
        table_of("absolute_error", X, COUNTS * (np.arange(N) % 3 == 0))


def test_refusals_of_classifiers():
    with pytest.raises(ValueError, match="likelihood"):
        table_of("squared_hinge", X, options={"robust": False})
    with pytest.raises(ValueError, match="with class_weight"):
        table_of("logistic", X, options={"robust": False}, class_weight="balanced")
    with pytest.raises(NotFittedError):
        coef_table(LinearLossClassifier(), X, LABELS)


def test_too_large_a_hessian_is_refused():
    wide = sp.random_array((N, 5000), density=0.002, format="csr", rng=0)
    with pytest.raises(ValueError, match=r"5,001 weights.*fewer columns"):
        table_of("squared_error", wide, alpha=1)
