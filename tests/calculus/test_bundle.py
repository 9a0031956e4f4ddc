"""A multi-class loss that has kinks, and is given by its value alone."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import scale

from sklearn_losses import LinearLossClassifier, MLPLossClassifier, losses
from sklearn_losses._calculus.multiclass import MulticlassCalculus


def shortfalls(y, scores):
    true = np.arange(scores.shape[1]) == y[:, None]
    return np.maximum(0, 1 + scores - scores[true][:, None]) * ~true


# Each as a function of the shortfalls, in NumPy and in cvxpy.
FORMULAS = {
    "sum": (lambda v: v.sum(axis=1), cp.sum),
    "largest": (lambda v: v.max(axis=1), lambda v: cp.sum(cp.max(v, axis=1))),
    "largest squared": (lambda v: v.max(axis=1) ** 2, lambda v: cp.sum(cp.max(v, axis=1) ** 2)),
}


def loss_of(name, unit=1.0):
    def value(y, scores):
        return unit * FORMULAS[name][0](shortfalls(y, scores))

    return type("Own", (losses.MulticlassLoss,), {"value": staticmethod(value)})()


def optimum(name, X, y, alpha):
    true = np.eye(3)[y]
    weights, bias = cp.Variable((X.shape[1], 3)), cp.Variable((1, 3))
    scores = X @ weights + np.ones((len(y), 1)) @ bias
    short = cp.multiply(1 - true, cp.pos(1 + scores - cp.multiply(true, scores) @ np.ones((3, 3))))
    objective = FORMULAS[name][1](short) / len(y) + alpha / 2 * cp.sum_squares(weights)
    return cp.Problem(cp.Minimize(objective)).solve("CLARABEL")


@pytest.mark.parametrize(
    ("name", "load", "unit", "options"),
    [
        ("sum", load_wine, 1, {}),
        ("sum", load_iris, 1e-6, {}),
        ("sum", load_iris, 1, {"solver": "newton"}),
        ("largest", load_wine, 1e4, {}),
        ("largest squared", load_iris, 1, {}),
    ],
)
def test_a_linear_model_is_proved_to_be_at_its_optimum(name, load, unit, options):
    (X, y), loss = load(return_X_y=True), loss_of(name, unit)
    model = LinearLossClassifier(loss, alpha=unit / len(y), **options).fit(X, y)
    objective = loss(y, model.decision_function(X)).mean()
    objective += model.alpha_ / 2 * (model.coef_**2).sum()
    best = unit * optimum(name, X, y, 1 / len(y))
    assert objective - best * (1 + 1e-7) <= model.dual_gap_ <= 1e-4 * best


def test_a_network_reaches_what_it_does_with_the_built_in_loss():
    X, y = load_wine(return_X_y=True)
    options = {"hidden_layer_sizes": (6,), "activation": "tanh", "alpha": 0.01, "random_state": 0}
    own, built_in = (
        MLPLossClassifier(loss, solver="lbfgs", **options).fit(scale(X), y)
        for loss in (loss_of("largest"), "multiclass_hinge")
    )
    assert own.loss_curve_[-1] == pytest.approx(built_in.loss_curve_[-1], rel=0.02)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    k=st.integers(2, 7),
    step=st.sampled_from([1e-3, 0.3, 4.0, 100.0]),
    on_kinks=st.booleans(),
    seed=st.integers(0, 100),
)
def test_the_envelope_and_the_conjugate_are_those_of_the_formulas(k, step, on_kinks, seed):
    rng = np.random.default_rng(seed)
    y, scores = rng.integers(k, size=30), 2 * rng.normal(size=(30, k))
    scores = scores.round() if on_kinks else scores
    own, exact = (MulticlassCalculus(f, k) for f in (loss_of("largest"), losses.MulticlassHinge()))
    values, slopes = exact.envelope(y, scores, np.array([step]))
    found = own.envelope(y, scores, np.array([step]))
    assert found[0] == pytest.approx(values, abs=1e-6)
    assert found[1] == pytest.approx(slopes, abs=1e-5)
    gaps = exact.conjugate_gap(y, scores, slopes)[1]
    assert own.conjugate_gap(y, scores, slopes)[1] == pytest.approx(gaps, abs=1e-6)
    beyond = own.conjugate_gap(y, scores, 1.01 * (np.eye(k)[y - 1] - np.eye(k)[y]))[1]
    assert np.isinf(beyond).all()
