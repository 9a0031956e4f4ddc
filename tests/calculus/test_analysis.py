"""What is read from a loss depends on that loss alone: not on its unit, y's, or earlier fits."""

import warnings
from ast import literal_eval
from decimal import Decimal, localcontext

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp, softmax
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from sklearn_losses._calculus.scalar import ScalarCalculus, calculus_in_units
from tests.own_losses import RoundedHinge
from tests.setups import run_python

CANCER = scale(load_breast_cancer().data), load_breast_cancer().target
DIABETES = scale(load_diabetes().data), load_diabetes().target


def assert_proved(model, objective, optimum, tol=1e-4):
    assert objective - optimum <= model.dual_gap_ + 1e-9 * abs(optimum)
    assert model.dual_gap_ <= tol * abs(objective)


def penalty(model):
    return model.alpha_ / 2 * (model.coef_**2).sum()


def rounded_hinge_optimum(h, alpha):
    """The rounded hinge is the least of max(0, z - t) + (t + h)^2 / (4 h) over t, for z = 1 - m."""
    X, y = CANCER
    w, b, t = cp.Variable(X.shape[1]), cp.Variable(), cp.Variable(len(y))
    z = 1 - cp.multiply(2 * y - 1, X @ w + b)
    loss = cp.sum(cp.pos(z + h - 2 * h * t)) + h * cp.sum_squares(t)
    problem = cp.Problem(cp.Minimize(loss / len(y) + alpha / 2 * cp.sum_squares(w)))
    return problem.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)


@pytest.mark.parametrize("of_y_and_score", [False, True])
@pytest.mark.parametrize("h", [1e-3, 1e-5, 1e-6, 1e-8])
def test_a_finely_rounded_corner_gets_a_true_gap_after_a_wider_one(h, of_y_and_score):
    X, y = CANCER
    for loss in RoundedHinge(0.05), RoundedHinge(h):

        def apart(y, score, h=loss.h):
            return RoundedHinge.value((2 * y - 1) * score, h)

        model = LinearLossClassifier(apart if of_y_and_score else loss, tol=1e-5).fit(X, y)
    objective = loss(y, model.decision_function(X)).mean() + penalty(model)
    assert_proved(model, objective, rounded_hinge_optimum(h, model.alpha_), 1e-5)


ALONE = """
import importlib, sys
from tests.calculus.test_analysis import NEARLY_EQUAL, fitted

results = []
for case in NEARLY_EQUAL:
    for name in [name for name in sys.modules if name.startswith("sklearn_losses")]:
        del sys.modules[name]
    results.append(fitted(*case, importlib.import_module("sklearn_losses").LinearLossClassifier))
print(results)
"""
NEARLY_EQUAL = [
    (h, corner, solver)
    for h, corner in [(0.05, 1.0), (0.02, 1.0), (1e-3, 1.0), (1e-6, 1.0), (1e-3, 1 + 1e-13)]
    for solver in ("auto", "lbfgs")
]


def fitted(h, corner, solver, kind=LinearLossClassifier):
    def loss(margin):  # one function's code for them all
        return RoundedHinge.value(margin + (1 - corner), h)

    model = kind(loss, solver=solver, alpha=0.1, tol=1e-2, random_state=0)
    model.fit(CANCER[0][:80, :3], CANCER[1][:80])
    return model.coef_.tolist(), model.dual_gap_


@pytest.fixture(scope="module")
def alone():
    """Each fit in a package that has just been imported, and so has no history."""
    return dict(zip(NEARLY_EQUAL, literal_eval(run_python("-c", ALONE))))


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(sequence=st.lists(st.sampled_from(NEARLY_EQUAL), min_size=2, max_size=5))
def test_each_of_a_sequence_of_nearly_equal_losses_is_fitted_as_if_alone(alone, sequence):
    assert [fitted(*case) for case in sequence] == [alone[case] for case in sequence]


def test_outputs_share_an_analysis_only_if_their_losses_agree_at_the_finest_feature():
    def loss(residual):  # in y's unit, so the corner is wider for the output of smaller scale
        size = np.abs(residual)
        return np.where(size < 1e-3, size**2 / 1e-3, size)

    calculus, heights = calculus_in_units(losses.ResidualFunction(loss), np.array([1.0, 2.0]))
    values = calculus.value(np.full((1, 2), 2e-4), np.zeros((1, 2)))[0]
    assert heights * values == pytest.approx(loss(np.array([2e-4, 4e-4])))


@pytest.mark.parametrize(
    "loss",
    ["hinge", "logistic", "modified_huber", "huber", "epsilon_insensitive"],
)
@pytest.mark.parametrize("wrong", [None, [0.3], [-2, 0.999]])
def test_breakpoints_that_are_missing_or_wrong_leave_the_loss_as_it_is(loss, wrong):
    right = losses.get(loss).resolved()
    other = losses.get(loss).resolved()
    other.breakpoints = None if wrong is None else lambda: wrong
    first, second = ScalarCalculus(right), ScalarCalculus(other)
    assert (first.convex, first.kinked, first.piecewise, first.goes_flat) == (
        (second.convex, second.kinked, second.piecewise, second.goes_flat)
    )
    at = np.linspace(-5, 5, 101) + 0.003
    for table in first.table, second.table:
        expected = first.slope_at(at.copy())
        assert np.interp(at, table.knots, table.slopes) == pytest.approx(expected, 3e-4, 1e-9)


def test_a_loss_that_claims_to_be_smooth_gets_no_false_gap():
    class Own(losses.Hinge):
        breakpoints = staticmethod(list)

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = LinearLossClassifier(Own(), max_iter=40).fit(*CANCER)
    assert model.loss_curve_[-1] - rounded_hinge_optimum(1e-9, model.alpha_) <= model.dual_gap_


def test_breakpoints_must_be_a_method():
    kind = type("Own", (RoundedHinge,), {"breakpoints": [1.0]})
    with pytest.raises(ValueError, match="breakpoints of loss Own"):
        LinearLossClassifier(kind()).fit(*CANCER)


def least(value_and_slope, X, alpha, k=1):
    """The optimum by BFGS, from the sum of the rows' losses and their slopes."""

    def objective(params):
        weights, bias = params[k:].reshape(-1, k), params[:k]
        value, slopes = value_and_slope(X @ weights + bias)
        gradient = np.append(slopes.mean(axis=0), X.T @ slopes / len(X) + alpha * weights)
        return value / len(X) + alpha / 2 * (weights**2).sum(), gradient

    start = np.zeros((X.shape[1] + 1) * k)
    return minimize(objective, start, jac=True, method="BFGS", options={"gtol": 1e-10}).fun


@pytest.mark.parametrize("load", [load_iris, load_wine])
@pytest.mark.parametrize("unit", [1e-12, 1e-6, 1e8])
def test_a_multiclass_loss_in_any_unit_gets_a_true_gap(load, unit):
    class Scaled(losses.MulticlassLoss):
        @staticmethod
        def value(y, scores):
            return unit * (logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])

    X, y = scale(load().data), load().target
    model, true = LinearLossClassifier(Scaled(), alpha=unit / len(y)).fit(X, y), np.eye(3)[y]
    optimum = least(
        lambda s: (-(true * log_softmax(s, 1)).sum(), softmax(s, 1) - true), X, 1 / len(y), 3
    )
    objective = Scaled()(y, model.decision_function(X)).mean() + penalty(model)
    assert_proved(model, objective, unit * optimum)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e8])
def test_a_multiclass_loss_that_is_not_convex_has_no_gap_in_any_unit(unit):
    class Missed(losses.MulticlassLoss):
        @staticmethod
        def value(y, scores):
            return unit * (1 - softmax(scores, axis=1)[np.arange(len(y)), y])

    X, y = load_iris(return_X_y=True)
    model = LinearLossClassifier(Missed(), alpha=unit / 100).fit(X, y)
    assert model.dual_gap_ is None and model.score(X, y) > 0.9


@pytest.mark.parametrize("typical", [1e3, 1e5])
def test_a_convex_loss_whose_terms_cancel_is_proved_on_large_counts(typical):
    def negative_binomial(y, f):
        return (y + 2) * np.logaddexp(f, np.log(2)) - y * f

    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = 1.0 * rng.negative_binomial(2, 2 / (2 + typical * np.exp(X @ [0.3, -0.2, 0])))
    model = LinearLossRegressor(negative_binomial, alpha=0.01).fit(X, y)

    def exact(scores):
        f, counts = scores + np.log(typical / 2), y[:, None]
        value = counts * np.logaddexp(0, -f) + 2 * np.logaddexp(0, f) + 2 * np.log(2)
        return value.sum(), 2 * expit(f) - counts * expit(-f)

    objective = negative_binomial(y, model.predict(X)).mean() + penalty(model)
    assert_proved(model, objective, least(exact, X, 0.01))


@pytest.mark.parametrize("of_y_and_score", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1e-4, 1e-2, 1, 1e4])
def test_pseudo_huber_is_proved_in_any_unit_of_y(unit, of_y_and_score):
    def loss(r):
        return np.sqrt(1 + r**2) - 1

    X, y = DIABETES[0], unit * (DIABETES[1] - 150)
    model = LinearLossRegressor((lambda y, f: loss(y - f)) if of_y_and_score else loss).fit(X, y)
    size = y.std()
    height = size**2 / (1 + size)

    def exact(scores):  # in units of order 1, and with nothing that cancels
        r = y[:, None] - size * scores
        root = np.sqrt(1 + r**2)
        return (r**2 / (1 + root)).sum() / height, -r / root * size / height

    objective = height * exact(model.predict(X)[:, None] / size)[0] / len(y) + penalty(model)
    assert_proved(model, objective, height * least(exact, X, model.alpha_ * size**2 / height))


@pytest.mark.parametrize("unit", [1e-6, 1e-4, 1])
@pytest.mark.parametrize("of_y_and_score", [False, True])
def test_a_loss_with_few_digits_that_is_not_convex_has_no_gap(unit, of_y_and_score):
    def loss(r):
        return np.sqrt(1 + r**2 / (1 + (r / (300 * unit)) ** 2)) - 1

    model = LinearLossRegressor((lambda y, f: loss(y - f)) if of_y_and_score else loss)
    assert model.fit(DIABETES[0], unit * DIABETES[1]).dual_gap_ is None


NEAR_LIMITS = [np.arange(1.1, 2.05, 0.1)[-1], 2 - 1e-7, 2 - 1e-15, 1 + 1e-10, 1 + 1e-15]


@pytest.mark.parametrize("power", NEAR_LIMITS)
def test_tweedie_keeps_its_digits_near_its_limits(power):
    y, scores = np.array([0.01, 1.5, 3.0, 2000.0]), np.array([-3.0, 0.4, 5.0, 7.0])
    with localcontext(prec=60):
        a, b = 2 - Decimal(power), 1 - Decimal(power)
        expected = [
            float(t**a / (a * b) - t * (b * s).exp() / b + (a * s).exp() / a)
            for t, s in zip(map(Decimal, y), map(Decimal, scores))
        ]
    assert losses.Tweedie(power)(y, scores) == pytest.approx(expected, rel=1e-10)

    X, y = DIABETES
    model = LinearLossRegressor(losses.Tweedie(power)).fit(X, y)
    limit = LinearLossRegressor("gamma" if power > 1.5 else "poisson").fit(X, y)
    assert model.coef_ == pytest.approx(limit.coef_, abs=1e-4)
    assert model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]
