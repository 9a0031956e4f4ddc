"""Ordered classes to test on, and the all-threshold objective as cvxpy takes it."""

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

WORDS = ["poor", "fair", "good", "great"]  # sorted, they are fair, good, great, poor
CUTS = np.array([-1.5, 0.3, 2.0])
FORMULAS = {
    "logistic": lambda margin: cp.logistic(-margin),
    "hinge": lambda margin: cp.pos(1 - margin),
    "squared_hinge": lambda margin: cp.square(cp.pos(1 - margin)),
}


def ratings(n=200, d=4, seed=0):
    """X, ranks from a cumulative logit model, and that model's probabilities."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X[:, :3] @ [1.5, -1.0, 0.5]
    passing = np.column_stack([np.ones(n), expit(scores[:, None] - CUTS), np.zeros(n)])
    return X, np.searchsorted(CUTS, scores + rng.logistic(size=n)), -np.diff(passing)


def in_words(ranks, words=WORDS):
    return pd.Series(pd.Categorical.from_codes(ranks, words, ordered=True))


def objective_and_optimum(model, loss, X, ranks, weights=None, offset=0.0):
    """That of a fitted linear model, and the least that cvxpy finds with rising thresholds."""
    X = X.toarray() if sp.issparse(X) else np.asarray(X, float)
    weights = np.ones(len(X)) if weights is None else weights
    w, thresholds = cp.Variable(X.shape[1]), cp.Variable(ranks.max())
    margins = (
        cp.multiply(np.where(ranks > j, 1, -1), X @ w + offset - thresholds[j])
        for j in range(ranks.max())
    )
    objective = sum(weights / weights.sum() @ FORMULAS[loss](margin) for margin in margins)
    objective += model.alpha_ * (1 - model.l1_ratio) / 2 * cp.sum_squares(w)
    objective += model.alpha_ * model.l1_ratio * cp.norm1(w)
    limits = [thresholds[j] <= thresholds[j + 1] for j in range(ranks.max() - 1)]
    limits += [] if model.lower_bounds is None else [w >= model.lower_bounds]
    optimum = cp.Problem(cp.Minimize(objective), limits).solve("CLARABEL")
    w.value, thresholds.value = model.coef_[0], model.thresholds_
    return objective.value, optimum
