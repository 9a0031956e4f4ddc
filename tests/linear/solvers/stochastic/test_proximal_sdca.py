"""Dual ascent under L1 and bounds, and the fits of text that it keeps from crawling."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier
from sklearn_losses._linear.run import Stage
from sklearn_losses._linear.solvers.stochastic.proximal_sdca import (
    ProximalDualAscent,
    proximal_strengths,
)

from ...problems import PENALTIES, Case, as_solvers_see, data_for

STAGE = Stage("sdca", ProximalDualAscent)


def word_counts(n, d, seed=0):
    """Words of Zipf's law, in texts of which a few repeat one word many times."""
    rng = np.random.default_rng(seed)
    rows, words = np.repeat(np.arange(n), 20), (d ** rng.random(20 * n)).astype(int)
    counts = np.where(rng.random(20 * n) < 1e-3, 10.0, 1.0)
    X = sp.csr_array((counts, (rows, words)), (n, d))
    return X, (X > 0) @ rng.normal(size=d) + 2 * rng.normal(size=n) > 0


@pytest.mark.parametrize("penalty", ["l1", "elastic", "bounds"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "quantile"])
def test_it_reaches_clarabels_optimum_with_weights_and_an_offset(loss, penalty):
    X, y = data_for(loss, d=12, density=0.4)
    rng = np.random.default_rng(0)
    weights, offset = rng.integers(0, 4, len(y)) * 1.0, rng.normal(size=len(y))
    case = Case.of(loss, X, y, weights, offset, **PENALTIES[penalty])
    case.assert_solved_by(STAGE, 500, tol=1e-4)


def test_each_class_is_solved_and_weights_that_l1_holds_are_exactly_zero():
    X, y = data_for("cross_entropy", d=30, density=0.3)
    weights = Case.of("squared_hinge", X, y, alpha=0.1, l1_ratio=1).assert_solved_by(STAGE, 200)
    assert weights.shape == (3, 30) and 0.3 < np.mean(weights == 0) < 1


@pytest.mark.parametrize("parameters", [{"alpha": 0}, PENALTIES["free_column"]])
def test_it_does_not_take_a_column_with_no_penalty(parameters):
    problem = as_solvers_see("hinge", *data_for("hinge", density=0.4), **parameters)[2]
    assert not ProximalDualAscent.takes(problem)


@settings(max_examples=20)
@given(st.floats(-6, 6))
def test_a_proximal_term_follows_its_columns_unit(power):
    X, weights = word_counts(50, 20)[0], np.full(50, 1 / 50)
    units = np.where(np.arange(20) == 3, 10.0**power, 1)
    scaled = proximal_strengths(sp.csr_array(X * units), weights)
    assert scaled == pytest.approx(proximal_strengths(X, weights) * units**2)


@pytest.mark.parametrize(
    ("loss", "parameters", "most"),
    [
        ("hinge", {"l1_ratio": 1, "alpha": 2e-4}, 300),
        ("squared_hinge", {"l1_ratio": 1, "alpha": 1e-4}, 300),  # 50 to 150, by seed and rounding
        ("hinge", {"lower_bounds": 0}, 60),
    ],
)
def test_word_counts_need_no_hessian_under_l1_or_bounds(loss, parameters, most):
    model = LinearLossClassifier(loss, **parameters).fit(*word_counts(3000, 12_000))
    assert model.solver_ == "sdca" and model.n_iter_ <= most
