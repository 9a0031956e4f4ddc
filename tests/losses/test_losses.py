"""One list of checks for every loss with a target."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, xlogy
from sklearn.base import clone

import sklearn_losses as sl
from sklearn_losses import losses
from sklearn_losses._calculus.multiclass import MulticlassCalculus
from sklearn_losses._calculus.scalar import ScalarCalculus

from ..own_losses import SoftHinge, bare_hinge
from ..reference import MARGIN, RESIDUAL

SCALAR = [
    *((losses.get(name), formula) for name, (formula, _) in MARGIN.items()),
    (losses.Focal(1.5), lambda m: -((1 - expit(m)) ** 1.5) * np.log(expit(m))),
    (SoftHinge(2.0), lambda m: np.log(1 + np.exp(2 - 2 * m)) / 2),
    (losses.MarginFunction(bare_hinge), MARGIN["hinge"][0]),
    (losses.SquaredError(), lambda r: r * r / 2),
    (losses.AbsoluteError(), np.abs),
    (losses.Huber(0.7), lambda r: RESIDUAL["huber"][0](r, 0.7)),
    (losses.Quantile(0.2), lambda r: np.where(r > 0, 0.2 * r, -0.8 * r)),
    (losses.EpsilonInsensitive(0.3), lambda r: np.clip(np.abs(r) - 0.3, 0, None)),
]
COUPLED = [
    (losses.CrossEntropy(), lambda t, s: -(t * log_softmax(s, axis=1)).sum(1)),
    (losses.CrossEntropy(0.3), lambda t, s: -((0.7 * t + 0.1) * log_softmax(s, axis=1)).sum(1)),
    (losses.KLDivergence(), lambda t, s: (xlogy(t, t) - t * log_softmax(s, axis=1)).sum(1)),
    (
        losses.MulticlassHinge(),
        lambda t, s: np.maximum(0, 1 + np.where(t, -np.inf, s).max(1) - (t * s).sum(1)),
    ),
]
ALL = [loss for loss, _ in SCALAR + COUPLED]
RNG = np.random.default_rng(0)
SCORES, LABELS = 2 * RNG.standard_normal((40, 3)), RNG.integers(3, size=40)


def case(loss):
    """Targets and scores for a direct call; the same for its calculus; and that calculus."""
    if isinstance(loss, losses.MulticlassLoss):
        targets = np.eye(3)[LABELS] if loss.soft_labels else LABELS
        return LABELS, SCORES, targets, MulticlassCalculus(loss, 3)
    signs = 2.0 * (LABELS[:, None] % 2) - 1
    y = signs if isinstance(loss, losses.ResidualLoss) else LABELS % 2
    return y, SCORES[:, :1], signs, ScalarCalculus(loss)


@pytest.mark.parametrize(("loss", "formula"), SCALAR + COUPLED, ids=map(repr, ALL))
def test_value(loss, formula):
    y, scores, targets, calculus = case(loss)
    if calculus.coupled:
        expected = formula(np.eye(3)[y], scores)
    else:
        expected = formula(targets - scores if calculus.residual else targets * scores)[:, 0]
    np.testing.assert_allclose(loss(y, scores), expected, atol=1e-12)


@pytest.mark.parametrize("loss", ALL, ids=repr)
class TestEveryLoss:
    def test_slope_is_the_numerical_gradient(self, loss):
        y, scores, targets, calculus = case(loss)
        nudges = 1e-6 * np.eye(scores.shape[1])
        numerical = [(loss(y, scores + e) - loss(y, scores - e)) / 2e-6 for e in nudges]
        slopes = calculus.height * calculus.value_and_slope(targets, scores)[1]
        np.testing.assert_allclose(slopes.T, numerical, rtol=1e-5, atol=1e-6)

    def test_curvature_is_the_size_of_the_numerical_one(self, loss):
        y, scores, targets, calculus = case(loss)
        if calculus.kinked and calculus.coupled:
            found = calculus.envelope_curvature(targets, scores, np.full(1, 1e-9))[0]
        else:
            found = calculus.height * calculus.curvature(targets, scores)[0]
        sides = [loss(y, scores + e) + loss(y, scores - e) for e in 1e-4 * np.eye(scores.shape[1])]
        np.testing.assert_allclose(found.T, np.abs(sides - 2 * loss(y, scores)) / 1e-8, 1e-3, 1e-4)

    def test_extreme_scores(self, loss):
        y, scores, targets, calculus = case(loss)
        for dtype in np.float32, np.float64:
            extreme = (1e6 * scores).astype(dtype)
            assert np.isfinite(loss(y, extreme)).all()
            assert (loss(y, extreme) >= 0).all()
        assert np.isfinite(calculus.value_and_slope(targets, 1e6 * scores)[1]).all()

    def test_float32(self, loss):
        y, scores, _, _ = case(loss)
        single = loss(y, scores.astype(np.float32))
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, loss(y, scores), rtol=1e-5, atol=1e-6)

    def test_pickle_and_clone(self, loss):
        y, scores, _, _ = case(loss)
        for copy in pickle.loads(pickle.dumps(loss)), clone(loss):
            assert copy.get_params() == loss.get_params()
            np.testing.assert_array_equal(copy(y, scores), loss(y, scores))


@pytest.mark.parametrize(("loss", "formula"), SCALAR, ids=map(repr, ALL[: len(SCALAR)]))
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(point=st.floats(-5, 5), step=st.floats(0.01, 3))
def test_proximal_step_minimises_its_objective(loss, formula, point, step):
    calculus = ScalarCalculus(loss)

    def objective(p):
        return formula(np.float64(p)) / calculus.height + (p - point) ** 2 / (2 * step)

    best = minimize_scalar(objective, bounds=(-12, 12), options={"xatol": 1e-10}).fun
    for prox in calculus.prox_at, calculus.table.prox:  # of L-BFGS, and of the row loop
        assert objective(prox(np.array([point]), step)[0]) <= best + 1e-6 * (1 + abs(best))


@pytest.mark.parametrize("step", [0.05, 1.0, 20.0])
def test_proximal_step_of_the_multiclass_hinge(step):
    loss = losses.MulticlassHinge()
    for label, scores, found in zip(LABELS[:8], SCORES, loss.prox(LABELS, SCORES, step)):
        # As a smooth programme: the least slack that is above every class's margin.
        limits = {
            "type": "ineq",
            "fun": lambda v, k=label: v[3] - (v[:3] + (np.arange(3) != k) - v[k]),
        }
        best = minimize(
            lambda v, s=scores: v[3] + ((v[:3] - s) ** 2).sum() / (2 * step),
            np.zeros(4),
            constraints=limits,
            tol=1e-13,
        )
        np.testing.assert_allclose(found, best.x[:3], atol=1e-4)


def test_worked_examples():
    assert losses.CrossEntropy()([0], [[2.0, 0.0]]) == pytest.approx(0.1269, abs=5e-5)
    assert losses.ZeroOne()([1, 1, 0], [0.5, 0.0, 0.5]).tolist() == [0, 1, 1]
    assert losses.MeanError()([1, 2], [3, 1]).tolist() == [-2, 1]
    model = sl.LinearLossClassifier("cross_entropy").fit([[0], [1]], [0, 1])
    model.coef_, model.intercept_ = np.array([[2.0], [0.0]]), np.zeros(2)
    np.testing.assert_allclose(model.predict_proba([[1]]), [[0.881, 0.119]], atol=5e-4)
    assert model.loss_samples([[1]], [0]) == pytest.approx(0.1269, abs=5e-5)


@pytest.mark.parametrize(
    ("kind", "loss", "message"),
    [
        (sl.LinearLossClassifier, "zero_one", "flat.*'hinge' or 'logistic'"),
        (sl.MLPLossRegressor, "mean_error", "cancel.*'squared_error'"),
        (sl.LinearLossRegressor, "hinge", "does not suit a regressor.*'huber'"),
        (sl.MLPLossClassifier, "triplet", "does not suit a classifier.*'hinge'"),
        (sl.LinearLossClassifier, "hing", "unknown.*'hinge'"),
        (sl.LinearLossClassifier, losses.Focal(-1), "gamma of Focal"),
    ],
)
def test_a_loss_that_does_not_fit_is_refused_with_those_that_do(kind, loss, message):
    with pytest.raises(ValueError, match=message):
        kind(loss).fit(SCORES, LABELS)
