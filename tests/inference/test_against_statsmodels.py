"""Errors, p-values and intervals beside those of statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    coef_covariance,
    coef_table,
    losses,
)

rng = np.random.default_rng(0)
N = 300
X = rng.normal(size=(N, 3)) * [1, 30, 0.01] + [0, 2000, 0]
DESIGN = np.column_stack([X, np.ones(N)])
SCORE = 0.5 * X[:, 0] + 0.01 * (X[:, 1] - 2000) + 0.3
GROUPS, WEIGHTS, OFFSET = rng.integers(40, size=N), rng.uniform(0.3, 3, N), rng.normal(0, 0.3, N)
CHANCES = softmax(np.column_stack([0 * SCORE, SCORE, -SCORE]), axis=1)
CLASSES = (rng.random((N, 1)) > CHANCES.cumsum(axis=1)).sum(axis=1)
LOG = sm.families.links.Log()
MODELS = {
    "squared_error": (sm.families.Gaussian(), 500 * (SCORE + rng.normal(size=N) * np.exp(SCORE))),
    "logistic": (sm.families.Binomial(), 1 * (rng.random(N) < expit(SCORE))),
    "poisson": (sm.families.Poisson(), rng.poisson(np.exp(SCORE) * rng.gamma(2, 0.5, N))),
    "gamma": (sm.families.Gamma(LOG), 900 * rng.gamma(3, np.exp(SCORE))),
    "tweedie": (sm.families.Tweedie(LOG, 1.5), rng.gamma(rng.poisson(np.exp(SCORE)), 70)),
}


def unpenalised(loss):
    return (LinearLossClassifier if loss == "logistic" else LinearLossRegressor)(loss, alpha=0)


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "weights and offset"])
@pytest.mark.parametrize("loss", MODELS)
def test_a_likelihoods_errors_are_those_of_a_glm(loss, plain):
    (family, y), (weights, offset) = MODELS[loss], (None, None) if plain else (WEIGHTS, OFFSET)
    model = unpenalised(loss).fit(X, y, weights, offset=offset)
    table = coef_table(model, X, y, weights, offset=offset, robust=False, confidence_level=0.9)
    use_t = loss not in ("logistic", "poisson")  # as in R, where the dispersion is estimated
    glm = sm.GLM(y, DESIGN, family, offset, var_weights=weights).fit(tol=1e-12, use_t=use_t)
    assert_allclose(table.std_error, glm.bse, rtol=1e-5)
    assert_allclose(table.z, glm.tvalues, atol=1e-4)
    assert_allclose(table.p_value, glm.pvalues, rtol=1e-3)
    assert_allclose(table[["lower", "upper"]], glm.conf_int(0.1), rtol=1e-3)
    assert list(table.index) == ["x0", "x1", "x2", "intercept"] and not table.note.any()


def test_a_users_likelihood_is_recognised_by_its_formula():
    family, y = MODELS["poisson"]
    model = LinearLossRegressor(lambda y, f: 2 * (np.exp(f) - y * f), alpha=0).fit(X, y)
    expected = sm.GLM(y, DESIGN, family).fit().bse
    assert_allclose(coef_table(model, X, y, robust=False).std_error, expected, rtol=1e-4)


class Softmax(losses.MulticlassLoss):
    @staticmethod
    def value(y, scores):
        return np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(y)), y]


def test_a_softmax_is_relative_to_its_first_class():
    y = np.array(["a", "b", "c"])[CLASSES]
    model, logit = unpenalised("logistic").fit(X, y), sm.MNLogit(CLASSES, DESIGN).fit(disp=0)
    table = coef_table(model, X, y, robust=False)
    assert table.attrs["relative_to"] == "a" and "relative to class 'a'" in str(table)
    assert list(table.index.unique("output")) == ["b", "c"]
    assert_allclose(table.coef, logit.params.T.ravel(), rtol=1e-4)
    assert_allclose(coef_covariance(model, X, y, robust=False), logit.cov_params(), rtol=1e-4)

    # Each row's one-step effect on the weights, by a plain loop.
    scores, hessian = (
        logit.model.score_obs(logit.params.ravel("F")),
        np.linalg.inv(logit.cov_params()),
    )
    moves = [
        np.linalg.solve(hessian - np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)), score)
        for x, p, score in zip(DESIGN, logit.predict()[:, 1:], scores)
    ]
    for fitted in model, LinearLossClassifier(Softmax(), alpha=0).fit(X, y):
        errors = coef_table(fitted, X, y).std_error
        assert_allclose(errors, np.linalg.norm(moves, axis=0), rtol=1e-4)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_the_sandwich_of_least_squares_is_hc3(weights):
    y = MODELS["squared_error"][1]
    found = coef_covariance(unpenalised("squared_error").fit(X, y, weights), X, y, weights)
    expected = sm.WLS(y, DESIGN, 1 if weights is None else weights).fit(cov_type="HC3")
    assert_allclose(found, expected.cov_params(), rtol=1e-6)


@pytest.mark.parametrize("loss", MODELS)
def test_the_sandwich_of_a_glm_divides_each_slope_by_one_less_its_leverage(loss):
    family, y = MODELS[loss]
    glm = sm.GLM(y, DESIGN, family).fit(tol=1e-12)
    leverages = glm.get_hat_matrix_diag(observed=True)
    moves = glm.model.score_obs(glm.params) @ np.linalg.inv(glm.model.hessian(glm.params))
    expected = np.linalg.norm(moves / (1 - leverages[:, None]), axis=0)
    assert_allclose(coef_table(unpenalised(loss).fit(X, y), X, y).std_error, expected, rtol=1e-4)


@pytest.mark.parametrize("loss", MODELS)
def test_clustered_errors(loss):
    family, y = MODELS[loss]
    options = {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}, "use_t": True}
    glm = sm.GLM(y, DESIGN, family).fit(tol=1e-12, **options)
    glm = sm.GLM(y, DESIGN, family).fit(glm.params, method="newton", **options)
    table = coef_table(unpenalised(loss).fit(X, y), X, y, groups=[f"g{g}" for g in GROUPS])
    assert_allclose(table.std_error, glm.bse, rtol=1e-4)
    assert_allclose(table.p_value, glm.pvalues, rtol=2e-3)


def test_outputs_that_are_fitted_apart_covary():
    a, b = MODELS["squared_error"][1], MODELS["squared_error"][1] / 9 + MODELS["poisson"][1]
    Y = pd.DataFrame({"a": a, "b": b})
    found = coef_covariance(unpenalised("squared_error").fit(X, Y), X, Y)
    own = [sm.OLS(y, DESIGN).fit(cov_type="HC3").cov_params() for y in (a, b, a + b)]
    assert_allclose(found.loc["b", "b"], own[1], rtol=1e-6)
    assert_allclose(2 * found.loc["a", "b"], own[2] - own[0] - own[1], rtol=1e-6)
