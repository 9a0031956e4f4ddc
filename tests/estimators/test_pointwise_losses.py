"""Fitting losses of the target and the score, and lists of quantiles."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.metrics import d2_tweedie_score, mean_poisson_deviance, r2_score

import sklearn_losses as sl
from sklearn_losses import LinearLossClassifier, LinearLossRegressor, MLPLossRegressor, losses

from ..reference import (
    LOG_LINK,
    MARGIN,
    MORE_RESIDUAL,
    Problem,
    costly_misses,
    excess,
    percentage_error,
)

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 0]
SIGNAL = 0.6 * X[:, 0] - 0.04 * (X[:, 1] - 50)
COUNTS, PRICES = RNG.poisson(np.exp(SIGNAL)), 1e4 * np.exp(SIGNAL) * RNG.gamma(5, 0.2, 300)
NEW = [*LOG_LINK, *MORE_RESIDUAL, percentage_error]


def targets(loss):
    return COUNTS if loss in ("poisson", "tweedie") else PRICES


def poisson(y, score):
    return np.exp(score) - y * score


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("loss", NEW)
def test_every_exact_solver_proves_the_optimum(loss, l1_ratio):
    optimum, y = None, targets(loss)
    for solver, rows in ("auto", X), ("lbfgs", sp.csr_array(X)), ("newton", X), ("cd", X):
        model = LinearLossRegressor(loss, l1_ratio=l1_ratio, solver=solver).fit(rows, y)
        problem = Problem(model, loss, X, y)
        optimum = optimum or problem.optimum()
        above = problem.objective_at_fit() - optimum - problem.rounding()  # a gap can be exact
        assert above <= model.dual_gap_ <= 1.001e-4 * optimum
        assert model.loss_curve_[-1] == pytest.approx(problem.objective_at_fit(), rel=1e-9)


@pytest.mark.parametrize(
    ("loss", "theirs"),
    [
        ("poisson", PoissonRegressor()),
        ("gamma", GammaRegressor()),
        ("tweedie", TweedieRegressor(power=1.5)),
        (losses.Tweedie(2.2), TweedieRegressor(power=2.2)),
    ],
    ids=str,
)
def test_coefficients_are_scikit_learns(loss, theirs):
    y = targets(loss) / (1 if isinstance(loss, str) else 1e4)
    weights = 1 + np.arange(300) % 3
    theirs.set_params(alpha=0.05, tol=1e-12, solver="newton-cholesky").fit(X, y, weights)
    ours = LinearLossRegressor(loss, alpha=0.05, tol=1e-12).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert_allclose(np.exp(ours.raw_predict(X)[:, 0]), ours.predict(X))


@pytest.mark.parametrize("loss", NEW)
def test_the_default_alpha_gives_one_model_in_any_unit(loss):
    first, *others = (
        LinearLossRegressor(loss).fit(X[:40], unit * targets(loss)[:40]).predict(X) / unit
        for unit in (1, 1e-7, 1e6)
    )
    for other in others:
        assert_allclose(other, first, rtol=0, atol=1e-3 * first.std())


def test_a_bare_function_gives_the_built_in_model_with_the_identity_link():
    bare, built_in = (
        LinearLossRegressor(loss).fit(X, 1000 * COUNTS) for loss in (poisson, "poisson")
    )
    assert bare.alpha_ == pytest.approx(built_in.alpha_)
    assert_allclose(np.exp(bare.predict(X)), built_in.predict(X), rtol=1e-2)
    # Its objective holds a large constant, which must not loosen the tolerance.
    assert bare.dual_gap_ < 1e-3 * built_in.loss_curve_[-1] < 1e-3 * abs(bare.loss_curve_[-1])
    assert_allclose(bare.loss_samples(X, COUNTS), poisson(COUNTS, bare.predict(X)))


def test_a_function_with_a_default_argument_still_takes_the_residual():
    model = LinearLossRegressor(lambda r, power=2: np.abs(r) ** power).fit(X, SIGNAL)
    assert isinstance(model.loss_, losses.ResidualFunction)


def test_a_logit_link_predicts_shares():
    class Binomial(losses.PointwiseLoss):
        link, y_range = "logit", "[0, 1]"

        @staticmethod
        def value(y, score):
            return np.logaddexp(0, score) - y * score

    model = LinearLossRegressor(Binomial(), alpha=0, tol=1e-10).fit(X, expit(SIGNAL))
    assert_allclose(model.predict(X), expit(SIGNAL), atol=1e-4)
    Binomial.link = "probit"
    with pytest.raises(ValueError, match=r"link.*'probit'"):
        model.fit(X, expit(SIGNAL))


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifier_passes_y_as_0_or_1(classes):
    y = np.array(["a", "b", "c"])[np.clip(COUNTS + classes - 3, 0, classes - 1)]
    model = LinearLossClassifier(costly_misses).fit(X, y)
    assert excess(model, costly_misses, X, y) < 1e-4 and model.dual_gap_ is not None
    probabilities = model.predict_proba(X)
    if classes == 2:  # the costs move the decision, and not the probabilities
        assert probabilities[:, 1].mean() == pytest.approx((y == "b").mean(), abs=0.01)
    else:  # they raise every class's score, which leaves the decision near the likeliest class
        assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(X))
    network = sl.MLPLossClassifier(costly_misses, max_iter=30, tol=0, random_state=0).fit(X, y)
    assert network.score(X, y) > model.score(X, y) - 0.05


@pytest.mark.parametrize("cost", [3, 50])
@pytest.mark.parametrize("name", ["logistic", "hinge", "squared_hinge"])
def test_a_cost_for_each_class_is_a_weight_on_its_rows(name, cost):
    def loss(y, score):
        return np.where(y == 1, cost, 1) * MARGIN[name][0]((2 * y - 1) * score)

    for y, alpha in (COUNTS > 2, 0.01), (SIGNAL > 1, 1e-9):  # the second is separable
        model, weights = LinearLossClassifier(loss, alpha=alpha).fit(X, y), np.where(y, cost, 1)
        weighted = LinearLossClassifier(name, alpha=alpha / weights.mean()).fit(X, y, weights)
        expected = weights.mean() * weighted.loss_curve_[-1]
        assert model.loss_curve_[-1] == pytest.approx(expected, rel=1e-4)
        assert 0 < model.dual_gap_ <= 1e-4 * expected


@pytest.mark.parametrize("loss", ["poisson", "gamma", poisson, percentage_error])
def test_sgd_and_a_stream_come_near_the_optimum(loss):
    y = COUNTS if loss in ("poisson", poisson) else PRICES
    exact = LinearLossRegressor(loss).fit(X, y)
    best = exact.loss_samples(X, y).mean()
    gain = LinearLossRegressor(loss).fit(0 * X, y).loss_samples(X, y).mean() - best
    for rows in X, sp.csr_array(X):
        sgd = LinearLossRegressor(loss, solver="sgd", max_iter=30, tol=0, random_state=0)
        assert sgd.fit(rows, y).loss_samples(X, y).mean() < best + 0.02 * gain
    stream = LinearLossRegressor(loss, random_state=0)
    for rows in np.array_split(np.tile(np.arange(300), 5), 30):
        stream.partial_fit(X[rows], y[rows])
    for model in stream, exact.partial_fit(X[:50], y[:50]):
        assert model.loss_samples(X, y).mean() < best + 0.15 * gain


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_wild_cell_does_not_make_an_exponential_overflow(loss):
    rows, y = X.copy(), targets(loss)
    rows[0, 0 if loss == "poisson" else 1] = 99999
    exact = LinearLossRegressor(loss).fit(rows, y)
    assert excess(exact, loss, rows, y) < 1e-4
    sgd = LinearLossRegressor(loss, solver="sgd", random_state=0).fit(rows, y)
    assert sgd.loss_samples(rows, y).mean() < 1.01 * exact.loss_samples(rows, y).mean()
    for solver in "adam", "lbfgs":
        network = MLPLossRegressor(loss, hidden_layer_sizes=(8,), solver=solver, random_state=0)
        found = network.fit(rows, y).loss_samples(rows[1:], y[1:]).mean()
        assert found < exact.loss_samples(rows[1:], y[1:]).mean()


def test_a_batch_that_weighs_nothing_changes_nothing():
    plain, model = (LinearLossRegressor("gamma", random_state=0) for _ in range(2))
    for _ in range(2):
        plain.partial_fit(X, PRICES)
        model.partial_fit(X, -PRICES, np.zeros(300)).partial_fit(X, PRICES)
    assert_array_equal(model.predict(X), plain.predict(X))


def test_a_stream_may_begin_with_no_claims_and_be_saved():
    model = LinearLossRegressor("poisson", random_state=0).partial_fit(X[:5], np.zeros(5))
    twin = pickle.loads(pickle.dumps(model))
    for _ in range(5):
        model.partial_fit(X, COUNTS), twin.partial_fit(X, COUNTS)
    assert_array_equal(model.predict(X), twin.predict(X))
    assert model.predict(X).mean() == pytest.approx(COUNTS.mean(), rel=0.15)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_a_network_learns_counts_that_no_linear_model_can(solver):
    y = np.random.default_rng(1).poisson(20 * np.exp(-np.abs(X[:, 0]) * 2))
    model = MLPLossRegressor("poisson", hidden_layer_sizes=(16,), solver=solver, random_state=0)
    assert d2_tweedie_score(y, model.fit(X.astype("f4"), y).predict(X), power=1) > 0.75
    assert 2 * model.loss_samples(X, y).mean() == pytest.approx(
        mean_poisson_deviance(y, model.predict(X))
    )


def test_each_output_is_fitted_as_if_alone():
    model = LinearLossRegressor("tweedie").fit(X, both := np.column_stack([COUNTS, PRICES]))
    assert_allclose(
        model.loss_samples(X, both), LOG_LINK["tweedie"][0](both, model.raw_predict(X)).sum(axis=1)
    )
    for found, y in zip(model.predict(X).T, both.T):
        assert_allclose(found, LinearLossRegressor("tweedie").fit(X, y).predict(X), rtol=1e-3)


@pytest.mark.parametrize(
    ("loss", "bad", "interval"),
    [("poisson", -2, r"\[0"), ("gamma", 0, r"\(0"), (losses.Tweedie(2.5), 0, r"\(0")],
)
def test_a_target_out_of_range_is_refused_unless_it_weighs_nothing(loss, bad, interval):
    y, model = np.where(np.arange(300) == 17, bad, PRICES / 1e4), LinearLossRegressor(loss)
    message = rf"(Poisson|Gamma|Tweedie).* in {interval}, inf\), but row 17 has {bad}"
    fitted = LinearLossRegressor(loss).fit(X, y, y > 0)
    assert_allclose(
        fitted.coef_, LinearLossRegressor(loss).fit(X[y > 0], y[y > 0]).coef_, atol=1e-6
    )
    for call in model.fit, model.partial_fit, fitted.loss_samples:
        with pytest.raises(ValueError, match=message):
            call(X, y)
    with pytest.raises(ValueError, match="y_val in"):
        model.fit(X, PRICES, X_val=X, y_val=y)


class WrongSlope(losses.PointwiseLoss):
    value = staticmethod(poisson)
    derivative = staticmethod(lambda y, score: y - np.exp(score))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearLossRegressor(lambda y, s: y - s), "falls without limit"),
        (LinearLossRegressor(lambda y, s: y + 0 * s), "flat"),
        (LinearLossRegressor(lambda y, s: ((y - s) ** 2).mean()), "wrong shape: a single number"),
        (LinearLossRegressor(lambda y, s: max(y - s, 0)), "raised ValueError"),
        (LinearLossRegressor(lambda y, s: (np.log(y - 1) - s) ** 2), "returned NaN"),
        (LinearLossRegressor(WrongSlope()), "derivative.*does not match"),
        (LinearLossRegressor("poisson", solver="sdca"), "sdca.*margin or residual"),
        (LinearLossRegressor("hinge"), "does not suit a regressor"),
        (LinearLossClassifier("poisson"), "does not suit a classifier"),
        (LinearLossClassifier(losses.Quantile([0.2, 0.8])), "one quantile"),
    ],
)
def test_a_loss_that_cannot_be_fitted_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, COUNTS)


@pytest.mark.parametrize("kind", [losses.Quantile, losses.Expectile])
def test_a_list_of_levels_gives_the_model_of_each(kind):
    levels = [0.05, 0.45, 0.95]
    model = LinearLossRegressor(kind(levels), tol=1e-9).fit(X, PRICES)
    for coef, level in zip(model.coef_, levels, strict=True):
        alone = LinearLossRegressor(kind(level), tol=1e-9).fit(X, PRICES)
        assert_allclose(coef, alone.coef_, rtol=1e-3)
    assert model.score(X, PRICES) == r2_score(PRICES, model.predict(X)[:, 1])
    assert_allclose(model.loss_samples(X, PRICES), kind(levels)(PRICES, model.raw_predict(X)))
    assert model.partial_fit(X, PRICES).predict(X).shape == (300, 3)
    with pytest.raises(ValueError, match="list of levels takes 1"):
        model.fit(X, np.column_stack([PRICES, PRICES]))


@pytest.mark.parametrize(
    "model", [LinearLossRegressor(), MLPLossRegressor(hidden_layer_sizes=(16,))], ids=repr
)
def test_quantiles_cover_new_rows_and_never_cross(model):
    rng = np.random.default_rng(2)
    rows = rng.uniform(size=(6000, 2))
    y = rows[:, 1] + rows[:, 0] * rng.normal(size=6000)
    model.set_params(loss=losses.Quantile([0.05, 0.5, 0.95]), random_state=0)
    low, _, high = model.fit(rows[:3000], y[:3000]).predict(rows[3000:]).T
    assert 0.88 < np.mean((low <= y[3000:]) & (y[3000:] <= high)) < 0.92
    far = 100 * rng.normal(size=(200, 2))
    assert (np.diff(model.raw_predict(far)) < 0).any()
    assert (np.diff(model.predict(far)) >= 0).all()


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "interior-point"])
def test_a_hinge_with_costs_is_proved_where_the_classes_separate(solver):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 30)), np.arange(40) % 2
    model = LinearLossClassifier(costly_misses, alpha=1e-8, solver=solver).fit(X, y)
    # The same objective, from the built-in hinge with a weight of 3 on each positive row.
    weighted = LinearLossClassifier("hinge", alpha=1e-8 / 2, tol=1e-6).fit(X, y, 1 + 2.0 * y)
    assert model.dual_gap_ <= 1e-4 * 1e-7 * 2
    np.testing.assert_allclose(model.coef_, weighted.coef_, atol=0.03 * abs(model.coef_).max())
