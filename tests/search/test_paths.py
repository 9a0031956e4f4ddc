"""A path of alphas, against single fits."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from sklearn_losses._linear import path
from sklearn_losses._search.paths import fit_alphas
from tests.search.setups import LARGE, PRICES, WEIGHTS, X, y

pytestmark = pytest.mark.filterwarnings("ignore:The optimum of loss")

ALPHAS = [1.0, 0.1, 0.03, 0.03, 1e-3, 0]


def assert_each_is_optimal(model, X, y, weights=None):
    def objective(fit):
        penalty = fit.l1_ratio * np.abs(fit.coef_) + (1 - fit.l1_ratio) / 2 * fit.coef_**2
        return np.average(fit.loss_samples(X, y), weights=weights) + fit.alpha * penalty.sum()

    fits = list(fit_alphas(model, X, y, {"sample_weight": weights}, ALPHAS, True))
    assert [fit.alpha_ for fit in fits] == ALPHAS
    for fit in fits[:-1]:
        optimum = objective(clone(fit).set_params(tol=1e-7).fit(X, y, weights))
        assert objective(fit) == pytest.approx(fit.loss_curve_[-1], rel=1e-6)
        assert objective(fit) - optimum <= fit.dual_gap_ + 1e-12 <= 1e-4 * optimum


@settings(max_examples=16, deadline=None, derandomize=True)
@given(
    loss=st.sampled_from(["hinge", "squared_hinge", "logistic", "multiclass_hinge"]),
    l1_ratio=st.sampled_from([0.0, 0.5, 1.0]),
    shape=st.sampled_from([(150, 8), (1100, 8), (40, 120)]),
    n_classes=st.sampled_from([2, 3]),
    form=st.sampled_from([np.asarray, sp.csr_array]),
)
def test_every_alpha_proves_its_optimum(loss, l1_ratio, shape, n_classes, form):
    X, y = make_classification(*shape, n_informative=4, n_classes=n_classes, random_state=0)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    assert_each_is_optimal(LinearLossClassifier(loss, l1_ratio=l1_ratio), form(X), y, weights)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", losses.Huber(0.5)])
def test_outputs_in_different_units(loss):
    assert_each_is_optimal(LinearLossRegressor(loss), X, np.c_[PRICES, 30 * X[:, 1] + PRICES])


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_on_few_rows_each_is_the_model_of_a_single_fit(loss):
    model = LinearLossClassifier(loss)
    for fit in fit_alphas(model, X, y, {"sample_weight": WEIGHTS}, ALPHAS, True):
        alone = clone(fit).fit(X, y, WEIGHTS)
        np.testing.assert_allclose(fit.predict_proba(X), alone.predict_proba(X), atol=1e-7)


def test_l1_on_many_sparse_columns():
    X = sp.random_array((1000, 1500), density=0.01, rng=0).tocsr() * 20
    y = X[:, :300] @ np.sin(np.arange(300)) + np.random.default_rng(0).logistic(size=1000) > 0
    assert_each_is_optimal(LinearLossClassifier(l1_ratio=1), X, y)


def test_a_hinge_that_is_slow_for_lbfgs_goes_on_with_the_rows_that_matter(monkeypatch):
    monkeypatch.setattr(path, "SLOW_ITERATIONS", 0)
    model = LinearLossClassifier("hinge")
    assert_each_is_optimal(model, *LARGE)
    assert list(fit_alphas(model, *LARGE, {}, ALPHAS[1:3], False))[1].solver_ == "interior-point"


def test_labels_that_each_weigh_the_rows_in_their_own_way():
    model, labels = LinearLossClassifier(class_weight="balanced"), X[:, :2] > 1
    for fit in fit_alphas(model, X, labels, {}, ALPHAS[:3], True):
        np.testing.assert_allclose(fit.coef_, clone(fit).fit(X, labels).coef_)


def test_an_alpha_that_is_not_proved_beside_the_others_is_solved_alone(monkeypatch):
    monkeypatch.setattr(path, "MOST_ITERATIONS", 2)
    assert_each_is_optimal(LinearLossClassifier("hinge"), X, y)


def test_warm_starts_save_iterations():
    model, alphas = LinearLossClassifier(l1_ratio=1), list(np.geomspace(0.1, 1e-3, 12))
    fits = list(fit_alphas(model, *LARGE, {}, alphas, False))
    assert fits[-1].n_iter_ == 1 < clone(fits[-1]).fit(*LARGE).n_iter_


def test_an_alpha_that_cannot_be_proved_warns():
    with pytest.warns(ConvergenceWarning):
        list(fit_alphas(LinearLossClassifier("hinge", tol=1e-20), X, y, {}, ALPHAS[:3], False))
