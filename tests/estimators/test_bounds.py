"""Penalty factors and bounds, under every solver."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import nnls

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, LossSearchCV, losses

from ..reference import LOG_LINK, MORE_RESIDUAL, Problem, excess, percentage_error
from ..setups import ROOT

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(150, 6))
X = Z * [1, 30, 0.1, 1, 1, 3] + [0, 100, 0, 0, 5, 0]
SIGNAL = Z @ [0.6, -0.5, 0.4, 0.5, -0.3, 0] + 0.4 * RNG.normal(size=150)
Y, LABELS = np.exp(SIGNAL), np.digitize(SIGNAL, [-0.5, 0.5])
FRAME = pd.DataFrame(X, columns=list("abcdef"))
# A sign that binds, a box, a bound that excludes zero and a weight that is fixed.
LOWER = np.array([-np.inf, 0, -0.3, -np.inf, 0.07, 0.011])
UPPER = np.array([np.inf, np.inf, 0.3, 10, np.inf, 0.011])
OPTIONS = {"penalty_factor": [0, 1, 0.2, 5, 0, 1], "lower_bounds": LOWER, "upper_bounds": UPPER}
CLASSIFIERS = ["logistic", "hinge", "squared_hinge", "multiclass_hinge"]
REGRESSORS = ["squared_error", "quantile", *LOG_LINK, *MORE_RESIDUAL, percentage_error]
PIECEWISE = [*CLASSIFIERS[1:], "squared_error", "quantile", "expectile"]


def model_for(loss, **options):
    if loss in CLASSIFIERS:
        return LinearLossClassifier(loss, **options), LABELS
    return LinearLossRegressor(loss, **options), Y


def assert_within(model, lower=LOWER, upper=UPPER):
    assert ((lower <= model.coef_) & (model.coef_ <= upper)).all()


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("loss", CLASSIFIERS + REGRESSORS)
def test_every_exact_solver_proves_the_optimum_within_the_bounds(loss, l1_ratio):
    solvers, optimum = (
        ["auto", "lbfgs", "newton", "cd"] + ["interior-point"] * (loss in PIECEWISE),
        None,
    )
    for i, solver in enumerate(solvers):
        model, y = model_for(loss, alpha=0.02, l1_ratio=l1_ratio, solver=solver, **OPTIONS)
        problem = Problem(model.fit(sp.csr_array(X) if (i + l1_ratio) % 2 else X, y), loss, X, y)
        optimum = optimum or problem.optimum()
        assert_within(model)
        assert problem.objective_at_fit() - optimum <= model.dual_gap_ + 1e-12, solver
        assert model.dual_gap_ <= 1.001e-4 * optimum, solver


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("loss", ["logistic", "squared_error", "poisson"])
def test_sgd_and_streams_keep_the_bounds_and_come_near(loss, sparse):
    rows, options = sp.csr_array(X) if sparse else X, OPTIONS | {"alpha": 0.02, "l1_ratio": 0.5}
    model, y = model_for(loss, solver="sgd", random_state=0, **options)
    assert_within(model.fit(rows, y))
    assert excess(model, loss, X, y) < 0.01
    assert_within(model.partial_fit(rows[:20], y[:20]))
    assert excess(model, loss, X, y) < 0.1


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("logistic", {}),
        ("hinge", {}),
        ("poisson", {"l1_ratio": 1, "lower_bounds": {0: 0.2, 5: 0.1}, "upper_bounds": {1: 0}}),
        ("squared_error", {"lower_bounds": 0}),
    ],
)
def test_wide_data_with_unpenalised_columns(loss, options):
    rng = np.random.default_rng(1)
    wide = sp.hstack([Z[:80, :2], sp.random_array((80, 700), density=0.03, rng=rng)], "csr")
    model, y = model_for(loss, alpha=0.01, penalty_factor={0: 0, 1: 0, 2: 3}, **options)
    y = y[:80] > 0 if loss in CLASSIFIERS else y[:80]
    assert excess(model.fit(wide, y), loss, wide, y) < 1e-4


def test_non_negative_least_squares_is_scipys():
    model = LinearLossRegressor(alpha=0, lower_bounds=0, fit_intercept=False, tol=1e-12)
    expected = nnls(Z, SIGNAL)[0]
    assert_allclose(model.fit(Z, SIGNAL).coef_, expected, atol=1e-6)
    assert_array_equal(model.coef_ == 0, expected == 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bounds_hold_exactly_in_any_unit_of_each_output(dtype):
    y = np.column_stack([37 * SIGNAL, 1e5 * SIGNAL])
    for bound in np.linspace(0.01, 1, 12):
        model = LinearLossRegressor(lower_bounds=-bound, upper_bounds=bound).fit(Z.astype(dtype), y)
        assert_within(model, -bound, bound)
        at_bound = np.abs(model.coef_[:, :4].astype(float))
        assert_allclose(at_bound, bound, rtol=0 if dtype is np.float64 else 2e-7)


def test_a_weight_is_fixed_at_a_number_that_float32_lacks():
    model = LinearLossRegressor(lower_bounds={0: 0.1}, upper_bounds={0: 0.1})
    assert float(model.fit(Z.astype(np.float32), SIGNAL).coef_[0]) == 0.1


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "interior-point", "cd", "sgd"])
def test_a_constant_column_takes_the_weight_nearest_to_zero(solver):
    rows = np.column_stack([Z[:, :2], np.full(150, 7.0), np.zeros(150), np.ones(150)])
    model = LinearLossRegressor("huber", solver=solver, lower_bounds={2: 2, 3: 0.5, 4: 0})
    assert excess(model.fit(rows, Y), "huber", rows, Y) < (1e-2 if solver == "sgd" else 1e-4)
    assert_allclose(model.coef_[2:], [2, 0.5, 0], atol=1e-3)


def test_columns_are_given_by_name_position_or_in_order():
    factors, lower = [1, 0, 1, 1, 9, 1], [-np.inf, 0, *[-np.inf] * 4]
    expected = LinearLossRegressor(alpha=1, penalty_factor=factors, lower_bounds=lower).fit(X, Y)
    for factors in {"e": 9, "b": 0}, {4: 9, 1: 0}, pd.Series({"e": 9, "b": 0}):
        model = LinearLossRegressor(alpha=1, penalty_factor=factors, lower_bounds={"b": 0})
        assert_allclose(model.fit(FRAME, Y).coef_, expected.coef_, atol=1e-12)
    assert expected.coef_[1] == 0


def test_a_search_and_a_list_of_quantiles_keep_them():
    model = LinearLossRegressor(losses.Quantile([0.2, 0.8]), **OPTIONS)
    search = LossSearchCV(model, alphas=[1, 0.1, 0.01], cv=2, error_score="raise")
    assert_within(search.fit(X, Y).best_estimator_)
    assert excess(search.best_estimator_, "quantile", X, Y) < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_factor": {"z": 0}}, "penalty_factor names the column 'z'.*'a', 'b'"),
        ({"upper_bounds": {6: 0}}, "upper_bounds names the column 6"),
        ({"lower_bounds": [0, 0]}, r"lower_bounds has shape \(2,\), but X has 6"),
        ({"lower_bounds": 0, "upper_bounds": {"c": -1}}, "column 'c'.*lower_bounds, 0.*-1"),
        ({"lower_bounds": {"d": np.nan}}, "column 'd'"),
        ({"penalty_factor": {"b": -1}}, "penalty_factor' parameter must be.*-1 for column 'b'"),
        ({"upper_bounds": "high"}, "'upper_bounds' parameter must be a number"),
        ({"lower_bounds": 0, "solver": "sdca"}, "no bounds.*solver='auto'"),
        ({"penalty_factor": {"a": 0}, "solver": "sdca"}, "one penalty_factor"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        LinearLossClassifier(**options).fit(FRAME, LABELS)


def test_names_need_a_table_that_has_them():
    with pytest.raises(ValueError, match="no column names"):
        LinearLossClassifier(lower_bounds={"a": 0}).fit(X, LABELS)


def test_a_model_of_format_1_has_the_parameters():
    old = pickle.loads((ROOT / "tests" / "saved" / "format-1.pickle").read_bytes())
    for model in old["linear_regressor"], old["search"].estimator:
        assert [model.get_params()[name] for name in OPTIONS] == [None] * 3


RISKS = Z[:, [0, 2, 3]]  # each makes "bad" likelier
VERDICTS = np.where(SIGNAL > 0, "bad", "good")


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"l1_ratio": 1}], ids=str)
@pytest.mark.parametrize("loss", ["logistic", "hinge", "squared_hinge"])
def test_bounds_that_hold_every_weight_at_zero_name_the_class_of_positive_weights(loss, options):
    model = LinearLossClassifier(loss, lower_bounds=0, random_state=0, **options)
    with pytest.warns(UserWarning, match="every weight at 0. A positive weight favours.*'good'"):
        model.fit(RISKS, VERDICTS)
    with pytest.warns(UserWarning, match="every weight at 0. A positive weight favours.*'good'"):
        model.set_params(lower_bounds=None, upper_bounds=0).fit(
            -RISKS, VERDICTS, offset=Z[:, 5] / 9
        )


def test_bounds_that_hold_every_weight_of_several_labels_at_zero():
    labels = np.column_stack([SIGNAL < 0, SIGNAL < 0.5])
    with pytest.warns(UserWarning, match="every weight at 0. A positive weight favours.*label"):
        LinearLossClassifier(lower_bounds=0).fit(RISKS, labels)


@pytest.mark.parametrize(
    "options",
    [
        {"upper_bounds": 0},
        {"lower_bounds": {0: 0, 1: 0}},
        {"upper_bounds": 0, "l1_ratio": 1, "alpha": 10},
        {"upper_bounds": 0, "alpha": 1e6},
    ],
    ids=["right signs", "a free column", "zero under L1", "small under L2"],
)
def test_bounds_are_not_blamed_for_what_they_do_not_cause(options, recwarn):
    LinearLossClassifier(**options).fit(RISKS, VERDICTS)
    assert not [warning for warning in recwarn if "bounds" in str(warning.message)]
