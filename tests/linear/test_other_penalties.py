"""A penalty that the package has never seen is fitted and proved through the interface alone."""

import numpy as np
import pytest
import scipy.sparse as sp

from sklearn_losses import LinearLossClassifier, LinearLossRegressor
from sklearn_losses._linear import training
from sklearn_losses._linear.penalty import Penalty

from .problems import data_for


class GroupLasso(Penalty):
    """strength * the sum of the lengths of each two neighbouring weights."""

    def lengths(self, x):
        return np.hypot(x[:, ::2], x[:, 1::2]).repeat(2, axis=1)

    def value(self, x):
        return self.lengths(x) @ self.steepness / 2

    def prox(self, x, step):
        """z = x * r / (r + step * strength), where r = |z| is found by bisection."""
        low, high = np.zeros(x.shape), self.lengths(x)
        for _ in range(50):
            middle = (low + high) / 2
            too_short = self.lengths(x / (middle + step * self.steepness)) > 1
            low, high = np.where(too_short, middle, low), np.where(too_short, high, middle)
        return x * low / (low + step * self.steepness)

    def conjugate_gap(self, x, slopes):
        return self.value(x) - np.vecdot(slopes, x)

    def nearest_slopes(self, slopes):
        return slopes / np.maximum(self.lengths(slopes) / self.steepness, 1)

    def nearest_subgradient(self, x, slopes):
        gradient = self.steepness * x / self.lengths(x)
        return np.where(self.lengths(x) > 0, gradient, self.nearest_slopes(slopes))

    def curvature(self, x):
        lengths = self.lengths(x)
        return np.where(lengths > 0, self.steepness * (lengths**2 - x**2) / lengths**3, np.inf)

    def times(self, multiple):
        return GroupLasso(multiple * self.steepness)


@pytest.fixture(autouse=True)
def group_lasso_in_place_of_l1(monkeypatch):
    monkeypatch.setattr(training, "ElasticNet", lambda l2, l1, bounds: GroupLasso(l1))


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_auto_finds_the_group_lassos_closed_form(container):
    """With orthonormal columns, each group of correlations shrinks by alpha, or to zero."""
    X = np.random.default_rng(0).normal(size=(50, 6))
    X = np.linalg.qr(X - X.mean(axis=0))[0] * 50**0.5
    y = 7 + X @ [3, -4, 0.6, 0.5, 0.8, 1.5]
    model = LinearLossRegressor("squared_error", alpha=1, l1_ratio=1).fit(container(X), y)
    assert model.coef_ == pytest.approx([2.4, -3.2, 0, 0, 0.8 * 7 / 17, 1.5 * 7 / 17], abs=1e-4)
    assert not model.coef_[2:4].any()
    assert model.dual_gap_ < 1e-3


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
def test_the_gap_bounds_the_excess_on_columns_of_several_scales(loss):
    X, y = data_for(loss)

    def objective_and_gap(tol):
        model = LinearLossClassifier(loss, alpha=0.05, l1_ratio=1, tol=tol).fit(X, y)
        lengths = np.linalg.norm(model.coef_.reshape(2, 2), axis=1)
        return model.loss_samples(X, y).mean() + 0.05 * lengths.sum(), model.dual_gap_

    (rough, rough_gap), (close, gap) = objective_and_gap(0.1), objective_and_gap(1e-5)
    assert gap <= 1e-5 * close
    assert 0 < rough - close <= rough_gap


@pytest.mark.parametrize("solver", ["newton", "interior-point", "cd", "sdca", "sgd"])
def test_a_solver_that_needs_the_elastic_net_says_so(solver):
    with pytest.raises(ValueError, match=f"{solver!r} cannot fit this model"):
        LinearLossClassifier("hinge", l1_ratio=1, solver=solver).fit(*data_for("hinge"))


def test_bounds_that_the_penalty_ignores_are_refused_and_not_imposed_after_the_proof():
    with pytest.raises(ValueError, match="GroupLasso takes no lower_bounds"):
        LinearLossClassifier(l1_ratio=1, lower_bounds=0).fit(*data_for("logistic"))
