"""Tall data, which start on a sample of their rows and are proved on it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from sklearn_losses import LinearLossClassifier, LinearLossRegressor
from sklearn_losses._linear import facts
from sklearn_losses._linear.auto import plan
from sklearn_losses._linear.certificate import Tolerance
from sklearn_losses._linear.row_sample import RowSample, first_size, most_size
from sklearn_losses._linear.solvers.wrappers import corrected_sample
from sklearn_losses._linear.solvers.wrappers.corrected_sample import CorrectedSample

from ... import sweep
from ..problems import PENALTIES, Case, as_solvers_see, data_for

N = 40_000
LOSSES = ["logistic", "squared_hinge", "cross_entropy", "poisson", "squared_error", "huber"]


@pytest.fixture(autouse=True, scope="module")
def tall_from_fewer_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(facts, "SORTED_ROWS", N // 2)
        yield


@pytest.fixture
def sweeps(monkeypatch):
    """The parameters of each sweep over all the rows."""
    seen, original = [], corrected_sample.sweep_others
    monkeypatch.setattr(
        corrected_sample, "sweep_others", lambda shard, x: seen.append(x) or original(shard, x)
    )
    return seen


def first_stage(problem):
    stage = plan(problem, "auto", 1e-4, 0, False)[0]
    assert stage.make.func is CorrectedSample
    return stage


def assert_as_on_all_the_rows(model, X, y, *weights, **offset):
    """Newton's method by name takes every row, and is tested against cvxpy elsewhere."""
    exact = clone(model).set_params(solver="newton", tol=1e-11).fit(X, y, *weights, **offset)
    optimum = exact.loss_curve_[-1]
    for tol, most in (1e-4, 1e-4), (None, 1e-8):
        fit = clone(model).set_params(tol=tol).fit(X, y, *weights, **offset)
        assert -1e-10 * optimum <= fit.loss_curve_[-1] - optimum <= most * optimum
        assert fit.loss_curve_[-1] - optimum <= fit.dual_gap_ <= 1e-4 * optimum


@pytest.mark.parametrize("penalty", [*PENALTIES, "none"])
@pytest.mark.parametrize("loss", LOSSES)
def test_it_proves_the_optimum_with_no_other_solver_in_a_few_sweeps(loss, penalty, sweeps):
    X, y = data_for(loss, n=N)
    case = Case.of(loss, X, y, **PENALTIES.get(penalty, {"alpha": 0}))
    run = case.run(first_stage(case.problem), 1e-7, 20)
    assert run.proved.all()
    assert len(sweeps) <= 8
    assert case.in_units(run.objective) == pytest.approx(case.objective(run.best), rel=1e-11)
    exact = case.run(plan(case.problem, "newton", 0, 0, False)[0], 1e-11, 50, run.best)
    assert run.bound <= exact.objective + 1e-14


@settings(max_examples=15, deadline=None)
@given(st.sampled_from(LOSSES), st.sampled_from([*PENALTIES]), st.integers(0, 999))
def test_the_bound_holds_far_from_the_optimum_too(loss, penalty, seed):
    case = Case.of(loss, *data_for(loss, n=N, d=2), **PENALTIES[penalty])
    problem, rng = case.problem, np.random.default_rng(seed)
    best = case.run(plan(problem, "newton", 0, 0, False)[0], 1e-10, 50)
    noise = rng.normal(size=problem.shape) * 10 ** rng.uniform(-5, 0)
    params = problem.penalty.within_bounds(problem.centred(best.best + noise))
    with np.errstate(all="ignore"):
        solver = first_stage(problem).make(problem, best.best)
        solver.step(np.zeros(1))
        found = solver.certify(params, Tolerance(problem, 1e-4))
    assert case.in_units(found.objective) == pytest.approx(case.objective(params), rel=1e-11)
    assert found.objective - found.gap <= best.objective + 1e-14


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_the_weights_are_scikit_learns(dtype, sweeps):
    """X is large enough to be swept as it lies, in blocks and threads."""
    X, y = data_for("logistic", n=150_000, d=20)
    ours = LinearLossClassifier("logistic", alpha=1e-3).fit(X.astype(dtype), y)
    assert 0 < len(sweeps) <= 6
    theirs = LogisticRegression(C=1 / 150, solver="newton-cholesky", tol=1e-12).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


def test_rare_categories_and_wild_cells_are_in_the_sample(sweeps):
    X, y = data_for("poisson", n=N)
    rare = np.zeros((N, 2))
    rare[[5, 777], 0], rare[-3:, 1], y[[5, 777, -1]], X[99, 0] = 1, 1, [40, 55, 1], 1e5
    X = np.hstack([X, rare])
    ours = LinearLossRegressor("poisson", alpha=0).fit(X, y)
    assert len(sweeps) <= 12
    totals = ours.predict(X) @ rare
    np.testing.assert_allclose(totals, y @ rare, rtol=5e-4)


def test_an_offset_and_weights_with_zeros_on_rows_that_would_overflow():
    X, y = data_for("poisson", n=N)
    rng = np.random.default_rng(0)
    weights, exposure = rng.poisson(1, N) * rng.lognormal(size=N), rng.uniform(0.5, 2, N)
    kept = weights > 0
    X[np.flatnonzero(~kept)[:9]] = 1e100
    ours = LinearLossRegressor("poisson", alpha=0).fit(X, y, weights, offset=np.log(exposure))
    theirs = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    theirs.fit(X[kept], (y / exposure)[kept], (weights * exposure)[kept])
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


def hard_cases():
    X, y = data_for("logistic", n=N)
    logistic, by_label = LinearLossClassifier("logistic"), np.argsort(y, kind="stable")
    yield "sorted", logistic, X[by_label], y[by_label]
    yield "periodic", logistic, X * (1 + 30 * (np.arange(N)[:, None] % 89 == 0)), y
    yield "three positives", logistic, X, np.arange(N) < 3
    yield "separable", logistic, X, X[:, 0] > 0
    yield "separable, flat", LinearLossClassifier("squared_hinge"), X, X[:, 0] > 0
    yield "few distinct rows", logistic, (X > 0.5).astype(float), y
    yield "sparse", logistic, sp.csr_array(X * (np.abs(X) > 2)), y
    yield "by column", logistic, np.asfortranarray(X), y
    yield "labels", logistic, X, np.column_stack([y, X[:, 2] + X[::-1, 0] > 4])
    yield "one large claim", LinearLossRegressor("poisson"), X, y + 1e6 * (np.arange(N) == 7)
    yield "ordered", LinearLossClassifier("ordinal"), X, y + (X[::-1, 0] > 1)
    yield "one-hot", clone(logistic).set_params(alpha=0), np.eye(4)[X.argmax(axis=1)], y
    yield "two counts", LinearLossRegressor("poisson"), X, np.column_stack([y, 9 * y[::-1]])
    rare = np.column_stack([y, X[:, 2] + X[::-1, 0] > 4])
    yield "balanced labels", clone(logistic).set_params(class_weight="balanced"), X, rare
    yield "values only", LinearLossRegressor(lambda r: np.logaddexp(r, -r)), X, X[::-1, 0] + y


@pytest.mark.parametrize("case", [*hard_cases()], ids=lambda case: case[0])
def test_data_that_no_small_sample_resembles(case):
    assert_as_on_all_the_rows(*case[1:])


@pytest.mark.parametrize("seed", [805, 1997, 2849])
def test_a_sample_whose_problem_has_no_minimum_does_not_send_the_weights_far_out(seed):
    """Copies of a few rows with no penalty, which separate along some direction."""
    case = sweep.random_problem(seed)
    model = sweep.fit(case._replace(copies=24_000 // len(case.y)))  # with no warning
    assert np.abs(model.raw_predict(case.X, offset=case.offset)).max() < 1e6


def test_a_column_of_timestamps_changes_only_the_intercept():
    X, y = data_for("logistic", n=150_000)
    plain = LinearLossClassifier("logistic").fit(X, y)
    X[:, 0] += 1.7e9
    np.testing.assert_allclose(clone(plain).fit(X, y).coef_, plain.coef_, atol=1e-4)


def test_a_fit_that_no_sample_serves_is_finished_on_all_the_rows(monkeypatch):
    monkeypatch.setattr(corrected_sample, "most_size", lambda problem: 0)
    monkeypatch.setattr(corrected_sample, "LEAST_FALL", np.inf)
    assert_as_on_all_the_rows(LinearLossClassifier("logistic"), *data_for("logistic", n=N))


@pytest.mark.parametrize("sparse", [False, True])
def test_partitions_give_the_fit_in_memory(sparse):
    da = pytest.importorskip("dask.array")
    X, y = data_for("cross_entropy", n=N)
    X, y = X[np.argsort(y)], np.sort(y)  # so that a partition holds one class
    chunks = da.from_array(X, chunks=((5, 9995, 30_000), -1))
    model = LinearLossClassifier("cross_entropy")
    fit = clone(model).fit(chunks.map_blocks(sp.csr_matrix) if sparse else chunks, y)
    assert fit.solver_ == "newton"
    np.testing.assert_allclose(fit.coef_, model.fit(X, y).coef_, atol=2e-4)


def test_what_travels_is_bounded_however_many_the_rows():
    problem = as_solvers_see("logistic", *data_for("logistic", d=50))[2]
    huge = replace(problem, data=SimpleNamespace(shape=(10**12, 50), density=1.0))
    assert first_size(huge) <= most_size(huge) <= 2**26 / (8 * 50)


def test_a_sample_has_about_its_size_and_stands_for_all_the_rows():
    X, y = data_for("logistic", n=N)
    problem = as_solvers_see("logistic", X * np.random.default_rng(0).pareto(1, X.shape), y)[2]
    samples = RowSample.drawn(problem, problem.shards(), 2000).weighted
    assert 1300 < samples.shape[0] < 2300
    assert samples.weights.sum() == pytest.approx(1, abs=0.1)
