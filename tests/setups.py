"""Every estimator with every solver, and small problems for them."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.neighbors import NearestCentroid
from threadpoolctl import threadpool_info

from sklearn_losses import (
    LinearLossClassifier,
    LinearLossRegressor,
    MetricEmbedder,
    MLPLossClassifier,
    MLPLossRegressor,
)

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Setup:
    kind: type
    solver: str

    def __repr__(self):
        return f"{self.kind.__name__}-{self.solver}"

    @property
    def linear(self):
        return self.kind in (LinearLossClassifier, LinearLossRegressor)

    @property
    def regressor(self):
        return self.kind in (LinearLossRegressor, MLPLossRegressor)

    @property
    def embedder(self):
        return self.kind is MetricEmbedder

    def make(self, **parameters):
        """The estimator at its defaults, but for a small hidden layer."""
        if not (self.linear or self.embedder):
            parameters.setdefault("hidden_layer_sizes", (8,))
        return self.kind(**{"solver": self.solver, "random_state": 0} | parameters)

    def brief(self, **parameters):
        """The estimator for a few iterations, which is enough to tell whether two fits agree."""
        return self.make(**{"tol": 0, "max_iter": 5} | parameters)

    def data(self, n=200, d=5, classes=2, seed=0):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, d))
        signal = X[:, 0] - X[:, 1] + 0.3 * rng.normal(size=n)
        return X, signal if self.regressor else signal.argsort().argsort() * classes // n


SETUPS = [
    Setup(kind, solver)
    for kind in (LinearLossClassifier, LinearLossRegressor)
    for solver in ("lbfgs", "sgd", "sdca", "cd")
] + [
    Setup(kind, solver)
    for kind in (MLPLossClassifier, MLPLossRegressor, MetricEmbedder)
    for solver in ("lbfgs", "sgd", "adam")
]
ESTIMATORS = [Setup(kind, "auto") for kind in dict.fromkeys(setup.kind for setup in SETUPS)]
SUPERVISED = [setup for setup in SETUPS if not setup.embedder]
LINEAR = [setup for setup in SETUPS if setup.linear]
CLASSIFIERS = [setup for setup in SUPERVISED if not setup.regressor]
REGRESSORS = [setup for setup in SETUPS if setup.regressor]
STREAMING = [setup for setup in SUPERVISED if setup.solver in ("sgd", "adam")]


def each(setups):
    return pytest.mark.parametrize("setup", setups, ids=repr)


def feed(model, X, y, classes=(0, 1), **arguments):
    """`partial_fit`, for a classifier or a regressor."""
    if hasattr(model, "class_weight"):
        arguments["classes"] = classes
    return model.partial_fit(X, y, **arguments)


def quality(model, X, y):
    """Accuracy or R², or for an embedder the accuracy of the nearest class mean."""
    if not isinstance(model, MetricEmbedder):
        return model.score(X, y)
    return NearestCentroid().fit(points := model.transform(X), y).score(points, y)


def assert_same(first, second, X, tolerance=1e-7):
    expected = second.raw_predict(X)
    assert np.ptp(expected) > 0
    atol = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(first.raw_predict(X), expected, rtol=0, atol=atol)


def contents(value):
    """The bytes of an array or sparse matrix, as they are stored."""
    if not sp.issparse(value):
        return np.asarray(value).tobytes()
    names = ("data", "row", "col") if value.format == "coo" else ("data", "indices", "indptr")
    return [(getattr(value, name).dtype, getattr(value, name).tobytes()) for name in names]


def blas_threads():
    """The limit of each BLAS, but for the one without threads that cvxpy loads."""
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def run_python(*arguments, **variables):
    """What a new Python process prints. It must succeed."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
