"""Regressors under a loss of several targets, several scores and learnt constants."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import minimize
from scipy.special import gammaln, log_ndtr
from sklearn.base import clone
from sklearn.metrics import r2_score

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    LossSearchCV,
    MLPLossRegressor,
    coef_table,
    losses,
)

WEIGHTS = np.array([1.0, -2.0, 0.5])
rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
NOISY = 3 + X @ WEIGHTS + np.exp(0.5 * X[:, 0]) * rng.normal(size=600)
LATENT = 3 + X @ WEIGHTS + 1.5 * rng.normal(size=600)
CENSORED = np.column_stack([np.minimum(LATENT, 3), LATENT < 3])
COUNTS = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * X @ WEIGHTS)))


class Censored(losses.MultiScoreLoss):
    scores = ("mean",)
    constants = ("log_sd",)
    n_targets = 2

    @staticmethod
    def value(y, mean, log_sd):
        z = (y[:, 0] - mean) * np.exp(-log_sd)
        return np.where(y[:, 1] == 1, z * z / 2 + log_sd, -log_ndtr(-z))


CASES = pytest.mark.parametrize(
    ("loss", "y"),
    [("gaussian", NOISY), ("negative_binomial", COUNTS), (Censored(), CENSORED)],
    ids=["gaussian", "negative_binomial", "censored"],
)


def written(value, **members):
    return type("Own", (losses.MultiScoreLoss,), {"value": staticmethod(value), **members})()


def learnt(model):
    scores = np.column_stack([np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)])
    return np.append(scores, list(model.constants_.values()))


def maximum_likelihood(log_likelihood, size):
    return minimize(lambda p: -log_likelihood(p).mean(), np.zeros(size), jac="3-point", tol=1e-9).x


def coverage(model, X, y):
    mean, log_sd = model.raw_predict(X).T
    return np.mean(np.abs(y - mean) < stats.norm.ppf(0.95) * np.exp(log_sd))


def test_the_built_in_losses_are_scipys_log_likelihoods():
    scores = X[:, :2]
    expected = stats.norm.logpdf(NOISY, scores[:, 0], np.exp(scores[:, 1]))
    assert_allclose(losses.Gaussian(0)(NOISY, scores), -expected)
    found = losses.NegativeBinomial()(COUNTS, X[:, 0], {"log_dispersion": -np.log(3)})
    assert_allclose(found, -stats.nbinom.logpmf(COUNTS, 3, 3 / (3 + np.exp(X[:, 0]))))
    found = losses.NegativeBinomial()(COUNTS, X[:, 0], {"log_dispersion": -40})
    assert_allclose(found, -stats.poisson.logpmf(COUNTS, np.exp(X[:, 0])))


def test_the_gaussian_reaches_the_maximum_likelihood():
    expected = maximum_likelihood(
        lambda p: stats.norm.logpdf(NOISY, X @ p[:3] + p[3], np.exp(X @ p[4:7] + p[7])), 8
    )
    model = LinearLossRegressor("gaussian", alpha=0).fit(X, NOISY)
    assert_allclose(learnt(model), expected, atol=1e-4)
    assert model.dual_gap_ is None
    assert_array_equal(model.predict(X), model.raw_predict(X)[:, 0])


def test_the_negative_binomial_reaches_the_maximum_likelihood_with_an_offset():
    offset = np.log(np.linspace(0.5, 2, len(X)))

    def log_likelihood(p):
        r = np.exp(-p[4])
        return stats.nbinom.logpmf(COUNTS, r, r / (r + np.exp(X @ p[:3] + p[3] + offset)))

    model = LinearLossRegressor("negative_binomial", alpha=0).fit(X, COUNTS, offset=offset)
    assert_allclose(learnt(model), maximum_likelihood(log_likelihood, 5), atol=1e-4)
    assert_allclose(model.loss_samples(X, COUNTS, offset=offset), -log_likelihood(learnt(model)))
    assert_allclose(
        model.predict(X, offset=offset), np.exp(X @ model.coef_ + model.intercept_ + offset)
    )


@pytest.mark.parametrize("solver", ["auto", "newton", "cd", "sgd"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_a_censored_loss_reaches_the_penalised_optimum(solver, form):
    def objective(p):
        normal = stats.norm(X @ p[:3] + p[3], np.exp(p[4]))
        seen, hidden = normal.logpdf(CENSORED[:, 0]), normal.logsf(CENSORED[:, 0])
        return np.where(CENSORED[:, 1], seen, hidden) - 0.01 / 2 * p[:3] @ p[:3]

    model = LinearLossRegressor(Censored(), alpha=0.01, solver=solver, random_state=0)
    model.fit(form(X), CENSORED)
    within = 0.04 if solver == "sgd" else 2e-4
    assert_allclose(learnt(model), maximum_likelihood(objective, 5), atol=within)
    assert model.raw_predict(X).shape == (len(X), 1)
    assert model.score(X, CENSORED) == pytest.approx(r2_score(CENSORED[:, 0], model.predict(X)))


@settings(max_examples=10, deadline=None, derandomize=True)
@given(power=st.floats(-10, 10), shift=st.floats(-1e3, 1e3))
def test_a_fit_follows_the_unit_and_the_origin_of_y(power, shift):
    unit = 10**power
    for loss, y in ("gaussian", NOISY[:, None]), (Censored(), CENSORED):
        moved = np.column_stack([(y[:, 0] + shift) * unit, y[:, 1:]]).squeeze()
        first, second = (LinearLossRegressor(loss).fit(X, each) for each in (y.squeeze(), moved))
        assert_allclose(second.predict(X) / unit - shift, first.predict(X), atol=2e-3)


def test_constants_need_not_be_logarithms_and_may_be_named_in_any_order():
    loss = written(
        lambda y, sd, mean: ((y - mean) / sd) ** 2 / 2 + np.log(sd),
        scores=("mean",),
        constants=("sd",),
    )
    model = LinearLossRegressor(loss, alpha=0).fit(X, 1e6 * LATENT)
    squares = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), 1e6 * LATENT)[1][0]
    assert model.constants_["sd"] == pytest.approx(np.sqrt(squares / len(X)), 1e-4)


def test_a_shape_is_found_although_y_alone_would_have_it_infinite():
    def student(y, mean, log_scale, log_df):
        z, df = (y - mean) * np.exp(-log_scale), np.exp(log_df)
        constant = log_scale + log_df / 2 + gammaln(df / 2) - gammaln((df + 1) / 2)
        return constant + (df + 1) / 2 * np.log1p(z * z / df)

    x, noise = np.linspace(-3, 3, 600), stats.t(3).rvs(600, random_state=0)
    loss = written(student, scores=("mean",), constants=("log_scale", "log_df"))
    model = LinearLossRegressor(loss).fit(x[:, None], 10 * x + noise)
    assert np.exp(model.constants_["log_df"]) == pytest.approx(stats.t.fit(noise)[0], 0.05)


def test_counts_with_no_extra_spread_get_the_poisson_fit():
    y = np.random.default_rng(0).binomial(5, 1 / (1 + np.exp(-X[:, 0])))
    poisson = LinearLossRegressor("poisson", alpha=0).fit(X, y)
    model = LinearLossRegressor("negative_binomial", alpha=0).fit(X, y)
    assert_allclose(model.coef_, poisson.coef_, atol=1e-4)


@CASES
def test_a_weight_counts_as_copies(loss, y):
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    rows = np.arange(len(X)).repeat(weights)[::-1]
    weighted = LinearLossRegressor(loss).fit(X, y, weights)
    assert_allclose(learnt(weighted), learnt(clone(weighted).fit(X[rows], y[rows])), atol=1e-4)


@CASES
def test_a_column_of_ones_stands_in_for_the_intercept(loss, y):
    ones = np.column_stack([X, np.ones(len(X))])
    model = LinearLossRegressor(loss, alpha=0, fit_intercept=False).fit(ones, y)
    usual = LinearLossRegressor(loss, alpha=0).fit(X, y)
    assert not np.any(model.intercept_)
    assert_allclose(model.raw_predict(ones), usual.raw_predict(X), atol=1e-3)
    assert model.constants_ == pytest.approx(usual.constants_, abs=1e-3)


@CASES
def test_a_stream_nears_the_fit(loss, y):
    model = LinearLossRegressor(loss, random_state=0)
    for rows in np.split(np.arange(len(X)), 3) * 12:
        model.partial_fit(X[rows], y[rows])
    best = clone(model).fit(X, y).loss_samples(X, y).mean()
    assert model.loss_samples(X, y).mean() < best + 0.02


@CASES
def test_a_saved_model_goes_on_from_where_it_was(loss, y):
    model = LinearLossRegressor(loss, warm_start=True).fit(X, y)
    loaded = pickle.loads(pickle.dumps(model))
    assert_allclose(
        loaded.loss_samples(X, y), model.loss_(y, model.raw_predict(X), model.constants_)
    )
    assert loaded.fit(X, y).n_iter_ <= 2 < model.n_iter_
    assert loaded.set_params(loss="huber", warm_start=False).fit(X, NOISY).constants_ == {}


@CASES
def test_a_search_scores_by_the_loss(loss, y):
    search = LossSearchCV(LinearLossRegressor(loss), cv=2).fit(X, y)
    best = LinearLossRegressor(loss).fit(X, y).loss_samples(X, y).mean()
    assert -search.best_score_ == pytest.approx(best, abs=0.05)


@CASES
def test_dask_gives_the_fit_in_memory(loss, y):
    da = pytest.importorskip("dask.array")
    lazy = da.from_array(X, chunks=(350, -1)), da.from_array(y, chunks=(350, -1)[: y.ndim])
    model, usual = LinearLossRegressor(loss).fit(*lazy), LinearLossRegressor(loss).fit(X, y)
    assert_allclose(learnt(model), learnt(usual), atol=1e-4)
    assert_allclose(model.predict(lazy[0]).compute(), usual.predict(X), rtol=1e-3, atol=1e-3)
    assert model.score(*lazy) == pytest.approx(usual.score(X, y), abs=1e-4)


@CASES
@pytest.mark.parametrize("kind", [LinearLossRegressor, MLPLossRegressor])
def test_onnx_predicts_the_first_score(kind, loss, y):
    runtime, skl2onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("skl2onnx")
    pytest.importorskip("sklearn_losses.onnx")
    model = kind(loss, max_iter=3, tol=0, random_state=0).fit(X, y)
    session = runtime.InferenceSession(skl2onnx.to_onnx(model, X[:1]).SerializeToString())
    assert session.get_outputs()[0].shape[1] == 1
    assert_allclose(session.run(None, {"X": X})[0][:, 0], model.predict(X), atol=1e-9)


@CASES
@pytest.mark.parametrize("robust", [True, False])
def test_standard_errors_are_those_of_the_likelihood(loss, y, robust):
    if not robust and not isinstance(loss, str):
        loss = type("Likelihood", (Censored,), {"log_likelihood": True})()
    model = LinearLossRegressor(loss, alpha=0).fit(X, y)
    table, best, names = (
        coef_table(model, X, y, robust=robust),
        learnt(model),
        model.loss_.constants,
    )

    def row_losses(p):
        weights = p[: len(p) - len(names)].reshape(-1, 4)
        scores = X @ weights[:, :3].T + weights[:, 3]
        return model.loss_(y, scores, dict(zip(names, p[weights.size :])))

    def slopes(function, p):
        return np.array([function(p + e) - function(p - e) for e in 1e-4 * np.eye(len(p))]) / 2e-4

    covariance = np.linalg.inv(slopes(lambda p: slopes(row_losses, p).sum(axis=1), best))
    if robust:
        influences = covariance @ slopes(row_losses, best)
        covariance = influences @ influences.T
    assert_allclose(table["coef"], best)
    ratios = table["std_error"] / covariance.diagonal() ** 0.5
    assert ratios.between(0.999, 1.1 if robust else 1.001).all()  # leverages widen a sandwich
    assert table.index[-1] == (names[-1] if names else ("log_sd", "intercept"))


def test_one_column_of_offset_is_the_first_scores():
    offset = 10 * np.sin(np.arange(len(X)))
    model = LinearLossRegressor("gaussian", alpha=0).fit(X, NOISY + offset, offset=offset)
    expected = clone(model).fit(X, NOISY).raw_predict(X) + offset[:, None] * [1, 0]
    assert_allclose(model.raw_predict(X, offset=offset), expected, atol=2e-3)
    with pytest.raises(ValueError, match="offset needs one column, for the first score"):
        model.predict(X, offset=X)


def test_l1_and_bounds_hold_the_weights_and_not_the_constants():
    model = LinearLossRegressor(Censored(), alpha=0.2, l1_ratio=1, lower_bounds=-0.1)
    model.fit(X, CENSORED)

    def objective(p):  # of the weights' positive and negative parts
        scores, constants = X @ (p[:3] - p[3:6]) + p[6], {"log_sd": p[7]}
        return Censored()(CENSORED, scores, constants).mean() + 0.2 * p[:6].sum()

    bounds = [(0, None)] * 3 + [(0, 0.1)] * 3 + [(None, None)] * 2
    p = minimize(objective, np.zeros(8), bounds=bounds, tol=1e-13).x
    assert_allclose(learnt(model), [*(p[:3] - p[3:6]), *p[6:]], atol=1e-3)


def test_a_convex_loss_of_several_scores_is_proved():
    cp = pytest.importorskip("cvxpy")
    loss = written(
        lambda y, middle, width: np.maximum(np.abs(y - middle) - width, 0) + 0.2 * width,
        scores=("middle", "width"),
    )
    model = LinearLossRegressor(loss, alpha=0).fit(X[:80], NOISY[:80])
    middle, width = (X[:80] @ cp.Variable(3) + cp.Variable() for _ in range(2))
    total = cp.sum(cp.pos(cp.abs(NOISY[:80] - middle) - width) + 0.2 * width)
    excess = (
        model.loss_samples(X[:80], NOISY[:80]).mean() - cp.Problem(cp.Minimize(total / 80)).solve()
    )
    assert excess - 1e-7 <= model.dual_gap_ < 1e-4


@pytest.mark.parametrize(("n", "d"), [(100, 20), (100, 200)])
def test_the_spread_does_not_collapse_on_few_rows_for_the_columns(n, d):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n + 500, d))
    y = Z[:, :3].sum(axis=1) + np.exp(0.5 * Z[:, 0]) * rng.normal(size=len(Z))
    model = LinearLossRegressor("gaussian").fit(100 * Z[:n], y[:n])
    assert np.exp(model.raw_predict(100 * Z[:n])[:, 1]).min() > 0.2
    assert coverage(model, 100 * Z[n:], y[n:]) > 0.7


@pytest.mark.parametrize("kind", [LinearLossRegressor, MLPLossRegressor])
def test_intervals_cover_the_noisy_rows_and_the_quiet_ones(kind):
    rng = np.random.default_rng(0)
    Z = rng.uniform(-1, 1, (12_000, 3))
    y = 1e4 * (Z @ WEIGHTS + np.exp(1.5 * Z[:, 0] - 1) * rng.normal(size=len(Z)))
    model = kind("gaussian", random_state=0).fit(Z[:2000], y[:2000])
    for part in Z[2000:, 0] < -0.4, Z[2000:, 0] > 0.4:
        assert 0.87 < coverage(model, Z[2000:][part], y[2000:][part]) < 0.93


@pytest.mark.parametrize("n", [20, 150])
def test_a_networks_spread_does_not_collapse_on_rows_that_it_can_learn_by_heart(n):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(n + 1000, 20))
    y = Z[:, :3].sum(axis=1) + np.exp(0.5 * Z[:, 0]) * rng.normal(size=len(Z))
    model = MLPLossRegressor("gaussian", random_state=0).fit(Z[:n], y[:n])
    assert np.exp(model.raw_predict(Z[:n])[:, 1]).min() > 0.2
    assert coverage(model, Z[n:], y[n:]) > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"solver": "lbfgs"},
        {"hidden_layer_sizes": (8,)},
        {"hidden_layer_sizes": (), "feature_curves": True},
    ],
    ids=str,
)
def test_a_network_learns_a_constant_that_is_the_same_in_every_row(settings):
    model = MLPLossRegressor(Censored(), random_state=0, **settings)
    model.fit(X, CENSORED)
    # One member holds out 60 rows that were seen, which tell an sd to within 9%.
    assert np.exp(model.constants_["log_sd"]) == pytest.approx(1.5, 0.2)
    # Validation sees any weights that the constant has, and the fitted model has none.
    model.set_params(warm_start=True, max_iter=2, tol=0)
    model.fit(X[:400], CENSORED[:400], X_val=X[400:], y_val=CENSORED[400:])
    losses_now = model.loss_samples(X[400:], CENSORED[400:])
    assert model.validation_loss_curve_[-1] == pytest.approx(losses_now.mean(), 1e-5)


def test_a_network_stops_at_the_same_place_in_any_unit_of_y():
    small = MLPLossRegressor("gaussian", solver="lbfgs", activation="tanh", random_state=0)
    large = clone(small).fit(X, 1e30 * NOISY)
    assert_allclose(large.predict(X) / 1e30, small.fit(X, NOISY).predict(X), atol=0.1)
    assert large.loss_curve_[-1] - small.loss_curve_[-1] == pytest.approx(np.log(1e30), abs=0.01)


def test_a_wild_cell_does_not_overflow_a_networks_spread():
    wild = X.copy()
    wild[0, 1] = 1e9
    model = MLPLossRegressor("gaussian", random_state=0).fit(wild, NOISY)
    assert 0.85 < coverage(model, X, NOISY) < 0.95


def test_a_constant_spread_does_not_collapse_on_more_columns_than_rows():
    wide = np.random.default_rng(0).normal(size=(60, 300))
    model = LinearLossRegressor(Censored()).fit(wide, CENSORED[:60])
    assert np.exp(model.constants_["log_sd"]) > 1


@pytest.mark.parametrize("r", [0.3, 99.0, 101.0, 1e4])
def test_the_negative_binomials_series_meet_its_gamma_functions(r):
    y, at = np.arange(40.0), np.full((2, 40), [[2.0], [-np.log(r)]])
    value = losses.NegativeBinomial.value
    assert_allclose(value(y, *at), -stats.nbinom.logpmf(y, r, r / (r + np.exp(2))), atol=1e-9)
    for slopes, step in zip(
        losses.NegativeBinomial.derivative(y, *at), 1e-5 * np.eye(2)[..., None]
    ):
        assert_allclose(slopes, (value(y, *at + step) - value(y, *at - step)) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LinearLossRegressor(Censored()), LATENT, "needs y with 2 columns.*y has 1"),
        (LinearLossRegressor("gaussian"), CENSORED, "needs y with 1 column,.*y has 2"),
        (LinearLossRegressor("negative_binomial"), -1.0 - COUNTS, r"needs y in \[0, inf\)"),
        (LinearLossClassifier("gaussian"), COUNTS, "does not suit a classifier"),
        (LinearLossRegressor(Censored(), lower_bounds=1), CENSORED, "must allow a weight of 0"),
        (LinearLossRegressor("gaussian", lower_bounds=-1), NOISY, "only the signs"),
        (LinearLossRegressor(Censored(), solver="sgd", fit_intercept=False), CENSORED, "intercept"),
    ],
)
def test_what_cannot_be_fitted_is_refused(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


def squared(y, score):
    return (y - score) ** 2


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (written(lambda y, score: squared(y, score).mean()), "a single number for all the rows"),
        (written(lambda y, score: squared(y[:, None], score)), "wrong shape"),
        (written(lambda y, score: squared(y[:, 1], score)), "n_targets"),
        (written(squared, constants=("log_sd",)), "log_sd"),
        (written(squared, scores="mean"), "must be a tuple of names"),
        (written(lambda y, score: squared(y - y.mean(), score)), "on that row alone"),
        (written(lambda y, score: np.log(y - 1e9) + score**2), "NaN or infinite"),
        (written(lambda y, score: y - score), "falls without limit"),
        (written(squared, derivative=staticmethod(lambda y, score: y - score)), "does not match"),
        (written(squared, derivative=staticmethod(lambda y, score: (y, y))), "tuple of 1 arrays"),
    ],
)
def test_a_faulty_formula_is_refused_in_its_writers_terms(loss, message):
    with pytest.raises(ValueError, match=message):
        LinearLossRegressor(loss).fit(X, NOISY)
