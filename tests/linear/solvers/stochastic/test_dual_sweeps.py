"""The sweeps of a sparse X take the very steps of the dense one."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from sklearn_losses._data.moments import Scaler
from sklearn_losses._linear.model import LinearModel
from sklearn_losses._linear.solvers.stochastic.dual_sweeps import sweeps_for
from sklearn_losses._linear.solvers.stochastic.rows import RowLoop
from sklearn_losses._linear.training import parts_of

N = 120


def raised_hinge(margin):
    return 2 + np.maximum(1 - margin, 0)


def sweeps_of(form, loss, kind, k, seed, intercept):
    """Some rows are empty."""
    rng = np.random.default_rng(seed)
    X = form(rng.random((N, 30)) * (rng.random((N, 30)) < 0.1))
    y = {
        "classes": np.arange(N) % max(k, 2),
        "shares": rng.dirichlet(np.ones(k), N),
        "real": np.array([rng.permutation(np.linspace(-3, 3, N)) for _ in range(k)]).T,
    }[kind]
    estimator = LinearLossRegressor if kind == "real" else LinearLossClassifier
    model = estimator(loss, alpha=0.01, fit_intercept=intercept)
    task, _, _ = model._read_task(X, y, None)
    ((_, problem),) = parts_of(model._linear_task(task, model.alpha))
    unscaled = LinearModel(Scaler(np.zeros(30), np.ones(30)), 0.5 * intercept)
    loop = RowLoop(problem.samples, problem.calculus, problem.n_outputs, unscaled, N)
    return sweeps_for(loop, np.arange(N), rng.uniform(0.1, 2, N), seed)


@pytest.mark.parametrize(
    ("loss", "kind", "k"),
    [
        ("hinge", "classes", 1),
        ("logistic", "classes", 1),
        (losses.EpsilonInsensitive(0.3), "real", 1),
        ("hinge", "classes", 3),
        ("squared_hinge", "classes", 20),
        (raised_hinge, "classes", 16),
        (losses.EpsilonInsensitive(0.3), "real", 2),
        (losses.Huber(0.5), "real", 5),
        ("logistic", "classes", 3),
        ("logistic", "classes", 20),
        (losses.CrossEntropy(0.1), "classes", 33),
        ("multiclass_hinge", "classes", 7),
        ("kl_divergence", "shares", 16),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(seed=st.integers(0, 1000), intercept=st.booleans())
def test_three_sweeps(loss, kind, k, seed, intercept):
    rng = np.random.default_rng(seed)
    both = (sweeps_of(form, loss, kind, k, seed, intercept) for form in (sp.csr_array, np.array))
    for sparse, dense in zip(*both, strict=True):
        for _ in range(3):
            order, before = rng.permutation(N), dense.duals.copy()
            found, expected = sparse.sweep(order), dense.sweep(order)
            for own, wanted in zip(found, expected):
                assert own == pytest.approx(wanted, rel=1e-6, abs=1e-5)
            changes = dense.steps * ((dense.duals - before) ** 2).sum(axis=1)
            assert found.by_visit == pytest.approx(changes[order], abs=1e-5)
        np.testing.assert_allclose(sparse.params, dense.params, atol=1e-6)
        np.testing.assert_allclose(sparse.duals, dense.duals, atol=1e-6)
