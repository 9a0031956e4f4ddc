"""Small linear problems as the solvers see them, each beside its independent reference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from sklearn_losses import LinearLossClassifier, LinearLossRegressor
from sklearn_losses._linear.certificate import Tolerance
from sklearn_losses._linear.dual_search import certify
from sklearn_losses._linear.run import Run
from sklearn_losses._linear.training import parts_of
from sklearn_losses._optimize.result import Status

from .. import reference

MULTICLASS = ("cross_entropy", "multiclass_hinge")
# The penalties that take different paths, as an estimator's parameters.
PENALTIES = {
    "l2": {},
    "l1": {"l1_ratio": 1.0},
    "elastic": {"l1_ratio": 0.5, "fit_intercept": False},
    "bounds": {"lower_bounds": {0: -0.05, 1: 0.0}, "upper_bounds": {0: 0.05}},
    "free_column": {"penalty_factor": {0: 0}},
}


def data_for(loss, n=60, d=4, seed=0, density=1.0):
    """Columns of several scales and centres, and targets that no line fits exactly."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    signal = X[:, 0] - X[:, 1] + rng.normal(size=n)
    X = X * np.resize([1, 3, 0.3], d) + np.resize([0, 0, 2], d)
    if density < 1:
        X = sp.csr_array(X * (rng.random((n, d)) < density))
    if loss in MULTICLASS or loss in reference.MARGIN:
        return X, signal.argsort().argsort() * (3 if loss in MULTICLASS else 2) // n
    return X, rng.poisson(np.exp(signal / 2)) if loss == "poisson" else 10 + 3 * signal


def as_solvers_see(loss, X, y, weights=None, offset=None, **parameters):
    """The estimator, with the attributes that precede training, and its task and problem."""
    classifies = loss in MULTICLASS or loss in reference.MARGIN
    model = (LinearLossClassifier if classifies else LinearLossRegressor)(loss, **parameters)
    task, targets, _ = model._read_task(X, y, weights, offset=offset)
    vars(model).update(targets.attributes, alpha_=model._alpha(task))
    ((_, problem),) = parts_of(model._linear_task(task, model.alpha_))
    return model, task, problem


@dataclass
class Case:
    """Objectives and gaps are in the user's units, and parameters in the solvers'."""

    problem: object
    units: object
    reference: reference.Problem

    @classmethod
    def of(cls, loss, X, y, weights=None, offset=None, alpha=0.02, **parameters):
        model, task, problem = as_solvers_see(
            loss, X, y, weights, offset, alpha=alpha, **parameters
        )
        model.coef_ = np.zeros((task.n_outputs, X.shape[1]))
        return cls(problem, task.units, reference.Problem(model, loss, X, y, weights, offset))

    @cached_property
    def optimum(self):
        optimum = self.reference.optimum()
        assert np.isfinite(optimum)
        return optimum

    def layer(self, params):
        return self.units.restored(self.problem.model.export(params))[0]

    def params(self, coef, intercept):
        layer = np.atleast_2d(coef), np.atleast_1d(intercept)
        return self.problem.model.load(self.units.standardised([layer]))

    def objective(self, params):
        return self.reference.objective(*self.layer(params))

    def in_units(self, blocks):
        return self.units.objective(self.units.total(blocks))

    @np.errstate(all="ignore")  # as in a fit
    def certificate(self, params, slopes, correction=None, shards=None):
        shards = shards or self.problem.shards()
        shards.local.state.slopes = slopes
        return certify(self.problem, shards, params, Tolerance(self.problem, 1e-6), correction)

    @np.errstate(all="ignore")
    def run(self, stage, tol, max_iter, start=None):
        start = np.zeros(self.problem.shape) if start is None else start
        run = Run(self.problem, [stage], start, tol, max_iter)
        run.finish()
        return run

    def assert_solved_by(self, stage, max_iter, tol=1e-6, start=None):
        """With no other solver to fall back on. Returns the weights in the units of X."""
        run = self.run(stage, tol, max_iter, start)
        assert run.status is Status.CONVERGED
        excess, gap = self.objective(run.params()) - self.optimum, self.in_units(run.gap)
        assert -1e-7 * self.optimum <= excess <= gap + 1e-12
        assert gap <= 1.001 * tol * self.optimum
        return self.layer(run.params())[0]
