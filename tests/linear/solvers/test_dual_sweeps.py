"""The quick sweeps of a sparse X take the very steps of the general one."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from sklearn_losses._linear.solvers.stochastic import dual_sweeps
from sklearn_losses._linear.solvers.stochastic.dual_sweeps import (
    GatheredSweeps,
    OneOutputSweeps,
    RampSweeps,
    SoftmaxSweeps,
)
from sklearn_losses._linear.solvers.stochastic.sdca import DualAscent
from sklearn_losses._linear.training import parts_of

N = 120


def raised_hinge(margin):
    return 2 + np.maximum(1 - margin, 0)


def solver_for(loss, kind, k, seed, intercept):
    """Some rows are empty, and some weigh nothing."""
    rng = np.random.default_rng(seed)
    X = sp.csr_array(rng.random((N, 30)) * (rng.random((N, 30)) < 0.1))
    y = {
        "classes": np.arange(N) % max(k, 2),
        "shares": rng.dirichlet(np.ones(k), N),
        "real": np.array([rng.permutation(np.linspace(-3, 3, N)) for _ in range(k)]).T,
    }[kind]
    estimator = LinearLossRegressor if kind == "real" else LinearLossClassifier
    model = estimator(loss, alpha=0.01, fit_intercept=intercept)
    task, _, _ = model._read_task(X, y, None if kind == "real" else np.arange(N) % 7.0)
    ((_, problem),) = parts_of(model._linear_task(task, model.alpha))
    return DualAscent(0, problem, np.zeros(problem.shape))


@pytest.mark.parametrize(
    ("loss", "kind", "k", "sweeps"),
    [
        ("hinge", "classes", 1, OneOutputSweeps),
        ("logistic", "classes", 1, OneOutputSweeps),
        (losses.EpsilonInsensitive(0.3), "real", 1, OneOutputSweeps),
        ("hinge", "classes", 3, RampSweeps),
        ("squared_hinge", "classes", 20, RampSweeps),
        (raised_hinge, "classes", 16, RampSweeps),
        (losses.EpsilonInsensitive(0.3), "real", 2, RampSweeps),
        (losses.Huber(0.5), "real", 5, RampSweeps),
        ("logistic", "classes", 3, SoftmaxSweeps),
        ("logistic", "classes", 20, SoftmaxSweeps),
        (losses.CrossEntropy(0.1), "classes", 33, SoftmaxSweeps),
        ("kl_divergence", "shares", 16, SoftmaxSweeps),
    ],
)
@settings(derandomize=True, deadline=None, max_examples=4, database=None)
@given(seed=st.integers(0, 1000), intercept=st.booleans())
def test_three_sweeps(loss, kind, k, sweeps, seed, intercept):
    solver = solver_for(loss, kind, k, seed, intercept)
    loop, rng = solver.loop, np.random.default_rng(seed)
    general = loop.output_blocks(np.zeros(solver.problem.shape), 0)
    for quick, outputs in zip(solver.blocks, general, strict=True):
        plain = GatheredSweeps(loop, solver.rows, solver.steps, outputs)
        assert type(quick) is sweeps
        for _ in range(3):
            order = rng.permutation(len(solver.rows))
            found, expected = quick.sweep(order), plain.sweep(order)
            for own, wanted in zip(found, expected):
                assert own == pytest.approx(wanted, rel=1e-6, abs=1e-5)
        np.testing.assert_allclose(quick.params, plain.params, atol=1e-6)
        np.testing.assert_allclose(quick.duals, plain.duals, atol=1e-6)


def test_a_few_outputs_on_large_data_leave_no_lanes_spare(monkeypatch):
    monkeypatch.setattr(dual_sweeps, "MOST_SPARE", 0)
    apart = solver_for("hinge", "classes", 3, 0, True)
    assert [type(block) for block in apart.blocks] == [OneOutputSweeps] * 3
    signs = apart.problem.samples.targets[apart.rows]
    assert np.array_equal(np.transpose([block.targets for block in apart.blocks]), signs)
    assert type(solver_for("hinge", "classes", 8, 0, True).blocks[0]) is RampSweeps
