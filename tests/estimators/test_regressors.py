"""Units, outliers, quantiles and several outputs."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import sklearn_losses as sl

from ..reference import RESIDUAL, excess

KINDS = [sl.LinearLossRegressor, sl.MLPLossRegressor]


def line(n=400):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3)) * [1, 100, 0.5]
    return X, X @ [3, 0.02, -4] + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("loss", RESIDUAL)
@pytest.mark.parametrize(
    "model",
    [
        sl.LinearLossRegressor(),
        sl.LinearLossRegressor(l1_ratio=1),
        sl.LinearLossRegressor(solver="sgd", random_state=0),
        sl.MLPLossRegressor(hidden_layer_sizes=(8,), random_state=0),
    ],
    ids=repr,
)
def test_defaults_do_not_depend_on_the_unit_of_y(model, loss):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    first, second = (model.set_params(loss=loss).fit(X, t).predict(X) for t in (y, 1000 * y + 5))
    np.testing.assert_allclose(second, 1000 * first + 5, rtol=1e-6)


def test_resolved_defaults_show_and_given_numbers_are_literal():
    X, y = load_diabetes(return_X_y=True)
    spread = np.median(np.abs(y - np.median(y)))
    assert sl.LinearLossRegressor("huber").fit(X, y).loss_.delta == pytest.approx(spread)
    model = sl.LinearLossRegressor(sl.losses.Huber(2.0), alpha=1e-3).fit(X, y)
    assert (model.loss_.delta, model.alpha_) == (2.0, 1e-3)
    assert excess(model, "huber", X, y) <= 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_robust_losses_withstand_a_tenth_of_wild_targets(kind):
    X, y = line()
    wild = np.where(np.arange(len(y)) % 10 == 0, y + 500, y)

    def drift(loss):
        clean, spoilt = (kind(loss, random_state=0).fit(X, t).predict(X) for t in (y, wild))
        return np.abs(spoilt - clean).mean() / y.std()

    assert drift("huber") < 0.15
    assert drift("absolute_error") < 0.05
    assert drift("squared_error") > 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_quantile_has_its_share_of_targets_below(kind):
    X, y = line(1000)
    model = kind(sl.losses.Quantile(0.9), random_state=0).fit(X, y)
    assert np.mean(y < model.predict(X)) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_several_outputs_and_a_users_function(kind):
    X, y = line()
    Y = np.column_stack([y, 40 - y + X[:, 0]])
    model = kind(lambda residual: np.logaddexp(residual, -residual), random_state=0).fit(X, Y)
    assert model.predict(X).shape == Y.shape
    assert model.score(X, Y) > 0.98
