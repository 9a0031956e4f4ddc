"""Dual ascent on word counts beside a few columns of other sizes, against Clarabel's optimum."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from sklearn_losses import LinearLossClassifier
from sklearn_losses._data.matrix import as_matrix
from sklearn_losses._data.moments import Scaler
from sklearn_losses._linear.solvers.stochastic.proximal_point import column_factors
from sklearn_losses._linear.stages import stage

from ...problems import MULTICLASS, Case

N, WORDS = 90, 300


def words_beside(size, seed=0, empty_rows=0):
    """The last two columns are an amount of this size, and one that only some rows have."""
    rng = np.random.default_rng(seed)
    words = rng.poisson(0.04, (N, WORDS)) * (np.arange(N) >= empty_rows)[:, None]
    amounts = size * rng.lognormal(size=(N, 2)) * (rng.random((N, 2)) < [1, 0.3])
    signal = words @ rng.normal(size=WORDS) + amounts[:, 0] / size
    return np.hstack([words, amounts]), signal.argsort().argsort()


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic", "huber", *MULTICLASS])
@pytest.mark.parametrize("size", [30, 1e9])
@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_large_columns_take_few_epochs_and_move_no_optimum(loss, size, form):
    X, ranks = words_beside(size)
    y = ranks / N if loss == "huber" else ranks * (3 if loss in MULTICLASS else 2) // N
    case = Case.of(loss, form(X), y, alpha=1 / N)
    case.assert_solved_by(stage("sdca", case.problem), max_iter=150, tol=1e-5)


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(seed=st.integers(0, 1000), digits=st.integers(2, 12), empty_rows=st.sampled_from([0, 20]))
def test_a_scaled_column_is_a_small_part_of_a_row_but_not_nothing(seed, digits, empty_rows):
    X = words_beside(10.0**digits, seed, empty_rows)[0]
    unscaled = Scaler(np.zeros(WORDS + 2), np.ones(WORDS + 2))
    factors = column_factors(as_matrix(sp.csr_array(X)), np.ones(N), unscaled, step=1e6)[0]
    squares = ((X * factors) ** 2).mean(axis=0)
    assert 1e-3 < squares[-2] / squares[:-2].sum() < 0.2


def test_rows_that_are_short_for_the_penalty_are_left_as_they_are():
    X = words_beside(30)[0]
    unscaled = Scaler(np.zeros(WORDS + 2), np.ones(WORDS + 2))
    assert (column_factors(as_matrix(X), np.ones(N), unscaled, step=1e-5)[0] == 1).all()


def test_a_large_column_that_few_rows_have_takes_few_epochs():
    rng = np.random.default_rng(0)
    words = sp.random_array((3000, 4000), density=0.004, rng=rng, format="csr")
    rare = rng.lognormal(8, size=(3000, 1)) * (np.arange(3000)[:, None] < 7)
    y = words @ rng.normal(size=4000) + rng.normal(size=3000) > 0
    model = LinearLossClassifier("squared_hinge", solver="sdca", max_iter=60, random_state=0)
    model.fit(sp.hstack([words, rare], "csr"), y)
    assert model.dual_gap_ <= 1e-4 * model.loss_curve_[-1]


@pytest.mark.parametrize("level", [1, -37.3, 1e6])
@pytest.mark.parametrize("form", [sp.csr_array, np.asarray])
def test_a_constant_column_in_place_of_an_intercept_takes_few_epochs(form, level):
    X, ranks = words_beside(1)
    X = np.column_stack([X[:, :WORDS] / 3, np.full(N, level)])
    y, options = ranks > N / 4, {"loss": "squared_hinge", "fit_intercept": False}
    model = LinearLossClassifier(solver="sdca", tol=1e-6, max_iter=30, random_state=0, **options)
    newton = LinearLossClassifier(solver="newton", tol=1e-10, **options).fit(X, y)
    scores = model.fit(form(X), y).decision_function(X)
    assert scores == pytest.approx(newton.decision_function(X), abs=5e-3)
