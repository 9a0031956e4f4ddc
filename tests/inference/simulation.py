"""How often 95% intervals hold the true weights: `python -m tests.inference.simulation 500`."""

import sys

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, coef_table, losses

TRUTH = np.array([0.8, -0.4, 0.0, 0.3])  # the last is the intercept


def margin_truth(loss):
    """The best weights for logistic labels. X is normal, so they lie along the true ones."""
    length = np.linalg.norm(TRUTH[:3])
    z = norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    chance = expit(length * z + TRUTH[3])

    def risk(w):
        return np.mean(chance * loss(w[0] * z + w[1]) + (1 - chance) * loss(-w[0] * z - w[1]))

    slope, intercept = minimize(risk, [1, 0.3], method="Nelder-Mead").x
    return np.append(slope * TRUTH[:3] / length, intercept)


def labels(rng, score):
    return rng.random(len(score)) < expit(score), {}


def heavy_tails(rng, score):
    return score + rng.standard_t(3, len(score)), {}


def normal(rng, score):
    return score + rng.normal(size=len(score)), {}


def overdispersed(rng, score):
    return rng.poisson(np.exp(score) * rng.gamma(4, 1 / 4, len(score))), {}


def claims(rng, score):
    years = rng.uniform(0.5, 3, len(score))
    paid = rng.gamma(2 * rng.poisson(years * np.exp(score)), 0.5)
    return paid / years, {"sample_weight": years}


def clustered(rng, score):
    groups = np.arange(len(score)) // 5
    return normal(rng, score + rng.normal(size=len(score))[groups])[0], {"groups": groups}


def classifier(loss, formula):
    return LinearLossClassifier(loss, alpha=0), labels, lambda: margin_truth(formula)


def regressor(loss, draw, shift=0.0):
    return LinearLossRegressor(loss, alpha=0), draw, lambda: TRUTH + np.array([0, 0, 0, shift])


CASES = {
    "hinge": classifier("hinge", lambda m: np.maximum(1 - m, 0)),
    "squared hinge": classifier("squared_hinge", lambda m: np.maximum(1 - m, 0) ** 2),
    "huber": regressor("huber", heavy_tails),
    "median": regressor(losses.Quantile(0.5), heavy_tails),
    "90th percentile": regressor(losses.Quantile(0.9), normal, norm.ppf(0.9)),
    "overdispersed poisson": regressor("poisson", overdispersed),
    "tweedie with exposure": regressor("tweedie", claims),
    "clustered": regressor("squared_error", clustered),
    "bare function": regressor(lambda residual: np.sqrt(1 + residual**2), heavy_tails),
}


def coverage(case, n_rows, n_draws):
    """For each weight."""
    (model, draw, truth), rng = CASES[case], np.random.default_rng(0)
    truth, covered = truth(), []
    for _ in range(n_draws):
        X = rng.normal(size=(n_rows, 3))
        if draw is clustered:
            X[:, 0] = X[np.arange(n_rows) // 5, 0]
        y, given = draw(rng, X @ TRUTH[:3] + TRUTH[3])
        try:
            table = coef_table(model.fit(X, y, given.get("sample_weight")), X, y, **given)
        except ValueError:  # a hinge's optimum may be constant. That counts as a miss
            covered.append(np.zeros(4, bool))
            continue
        covered.append((table.lower.to_numpy() <= truth) & (truth <= table.upper.to_numpy()))
    return np.mean(covered, axis=0)


if __name__ == "__main__":
    for case in sys.argv[2:] or CASES:
        for n_rows in 200, 2000:
            shares = 100 * coverage(case, n_rows, int(sys.argv[1]))
            print(f"{case:22} {n_rows:5} rows: {shares.mean():.1f}%, by weight {shares.round(1)}")
