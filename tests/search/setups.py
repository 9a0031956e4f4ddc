"""Data and small searches, and the `GridSearchCV` that each should agree with."""

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_losses import LinearLossClassifier, LossSearchCV

X, y = make_classification(240, 6, n_informative=4, flip_y=0.1, random_state=0)
LARGE = make_classification(4000, 6, n_informative=4, flip_y=0.1, random_state=0)
WEIGHTS = np.random.default_rng(0).integers(1, 6, len(y)).astype(float)
PRICES = np.exp(X[:, 0] / 2 + np.random.default_rng(1).normal(0, 0.3, len(y)))
GROUPS = np.arange(len(y)) % 7
SMOOTH, ALPHAS = ["logistic", "squared_hinge"], [0.01, 1.0, 0.1]


class Doubler(TransformerMixin, BaseEstimator):
    """A transformer that learns nothing, so that scikit-learn never takes it to be fitted."""

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return 2 * X


def small(estimator=None, **params):
    estimator = LinearLossClassifier() if estimator is None else estimator
    return LossSearchCV(estimator, **{"losses": SMOOTH, "alphas": ALPHAS, "cv": 3} | params)


def scaled(model):
    return Pipeline([("scale", StandardScaler()), ("model", model)])


def grid_like(search, prefix=""):
    """The same search as a GridSearchCV, with its candidates in the same order."""
    grid = [{f"{prefix}loss": [loss], f"{prefix}alpha": search.alphas} for loss in search.losses]
    names = ("cv", "scoring", "refit", "error_score", "return_train_score")
    return GridSearchCV(search.estimator, grid, **{name: getattr(search, name) for name in names})


def assert_same_scores(search, grid, atol=0.002):
    assert set(grid.cv_results_) == set(search.cv_results_) - {"loss_name"}
    for key, expected in grid.cv_results_.items():
        if key.startswith(("mean_t", "std_t")):
            np.testing.assert_allclose(search.cv_results_[key], expected, atol=atol, err_msg=key)
