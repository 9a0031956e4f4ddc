"""The linear objective and its optimum, written without the package: NumPy formulas and cvxpy."""

import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

MARGIN = {
    "hinge": (lambda m: np.maximum(0, 1 - m), lambda m: cp.pos(1 - m)),
    "squared_hinge": (lambda m: np.maximum(0, 1 - m) ** 2, lambda m: cp.square(cp.pos(1 - m))),
    "logistic": (lambda m: np.logaddexp(0, -m), lambda m: cp.logistic(-m)),
    "exponential": (lambda m: np.exp(-m), lambda m: cp.exp(-m)),
    "modified_huber": (
        lambda m: np.where(m >= -1, np.maximum(0, 1 - m) ** 2, -4 * m),
        lambda m: cp.huber(cp.pos(1 - m), 2),
    ),
}
# Each takes the residual and the loss's one parameter.
RESIDUAL = {
    "squared_error": (lambda r, _: r**2 / 2, lambda r, _: cp.square(r) / 2),
    "absolute_error": (lambda r, _: np.abs(r), lambda r, _: cp.abs(r)),
    "huber": (
        lambda r, d: np.where(np.abs(r) <= d, r**2 / 2, d * (np.abs(r) - d / 2)),
        lambda r, d: cp.huber(r, d) / 2,
    ),
    "quantile": (
        lambda r, q: np.maximum(q * r, (q - 1) * r),
        lambda r, q: cp.maximum(q * r, (q - 1) * r),
    ),
    "epsilon_insensitive": (
        lambda r, e: np.maximum(0, np.abs(r) - e),
        lambda r, e: cp.pos(cp.abs(r) - e),
    ),
}


@dataclass
class Problem:
    """What a fitted linear estimator claims to have minimised."""

    model: object
    loss: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray = None
    targets: np.ndarray = field(init=False)

    def __post_init__(self):
        model, y = self.model, np.asarray(self.y)
        weights = np.ones(len(y)) if self.weights is None else np.asarray(self.weights, float)
        X = self.X.toarray() if sp.issparse(self.X) else np.asarray(self.X)
        kept = weights > 0
        self.X, y, self.weights = X[kept].astype(float), y[kept], weights[kept] / weights.sum()
        self.parameter = next(iter(model.loss_.get_params().values()), None)
        if not hasattr(model, "classes_"):
            self.targets = y.reshape(len(y), -1).astype(float)
            return
        chosen = y if y.ndim == 2 else 1.0 * (y[:, None] == model.classes_)
        if self.loss == "logistic" and y.ndim == 1 and len(model.classes_) > 2:
            self.loss = "cross_entropy"
        if self.loss in ("cross_entropy", "multiclass_hinge"):
            self.targets = chosen
        else:
            self.targets = 2.0 * chosen[:, -len(model.coef_) :] - 1

    def objective(self, coef, intercept):
        coef = np.atleast_2d(coef).astype(float)
        # Centred, so that a large offset in a column does not cost the scores their digits.
        centre = self.weights @ self.X
        scores, t = (self.X - centre) @ coef.T + (intercept + coef @ centre), self.targets
        if self.loss == "cross_entropy":
            losses = logsumexp(scores - (t * scores).sum(axis=1, keepdims=True), axis=1)
        elif self.loss == "multiclass_hinge":
            losses = (scores + 1 - t).max(axis=1) - (t * scores).sum(axis=1)
        elif self.loss in MARGIN:
            losses = MARGIN[self.loss][0](t * scores).sum(axis=1)
        else:
            losses = RESIDUAL[self.loss][0](t - scores, self.parameter).sum(axis=1)
        ratio = self.model.l1_ratio
        penalty = ratio * np.abs(coef).sum() + (1 - ratio) / 2 * (coef**2).sum()
        return self.weights @ losses + self.model.alpha_ * penalty

    def optimum(self, constant=False):
        """The objective at Clarabel's solution, or infinity if it finds none."""
        model, t, weights = self.model, self.targets, self.weights
        # Wide data are sparse, and centring them would slow Clarabel tenfold.
        centre = weights @ self.X * (model.fit_intercept and self.X.shape[1] < 1000)
        scale = np.sqrt(weights @ (self.X - centre) ** 2 + model.alpha_) + 1e-300
        # y's unit is taken out too: Clarabel's tolerances are absolute.
        unit = 1.0 if hasattr(model, "classes_") else (np.abs(t - t.mean(axis=0)).mean() or 1.0)
        offset = 0.0 if hasattr(model, "classes_") else t.mean(axis=0) * model.fit_intercept
        V, b = cp.Variable((t.shape[1], len(scale))), cp.Variable((1, t.shape[1]))
        scores = np.ones((len(t), 1)) @ b * float(model.fit_intercept)
        if not constant:
            scores = scores + ((self.X - centre) / scale) @ V.T
        height = 1.0
        if self.loss == "cross_entropy":
            losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(t, scores), axis=1)
        elif self.loss == "multiclass_hinge":
            losses = cp.max(scores + 1 - t, axis=1) - cp.sum(cp.multiply(t, scores), axis=1)
        elif self.loss in MARGIN:
            losses = cp.sum(MARGIN[self.loss][1](cp.multiply(t, scores)), axis=1)
        else:
            in_units = self.loss in ("huber", "epsilon_insensitive")
            parameter = self.parameter / unit if in_units else self.parameter
            losses = cp.sum(RESIDUAL[self.loss][1]((t - offset) / unit - scores, parameter), axis=1)
            height = unit**2 if self.loss in ("huber", "squared_error") else unit
        strength = np.tile(unit / scale, (t.shape[1], 1))
        l1, l2 = (
            model.alpha_ * model.l1_ratio / height,
            model.alpha_ * (1 - model.l1_ratio) / height,
        )
        penalty = cp.sum(cp.abs(cp.multiply(l1 * strength, V))) if l1 else 0
        penalty += cp.sum_squares(cp.multiply(np.sqrt(l2 / 2) * strength, V)) if l2 else 0
        problem = cp.Problem(cp.Minimize(100 * (weights @ losses + penalty)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-9, accept_unknown=True)
            except cp.SolverError:
                return np.inf
            if b.value is None:
                return np.inf
            coef = 0 * strength if constant or V.value is None else V.value * strength
            intercept = (unit * b.value[0] + offset - coef @ centre) * model.fit_intercept
            return self.objective(coef, intercept)

    def excess(self):
        """How far the model is above the optimum, relative as `tol` is. NaN with no optimum."""
        optimum = self.optimum()
        if not np.isfinite(optimum):
            return np.nan
        scale = optimum
        if optimum < 1e-5 * self.objective(0 * self.model.coef_, 0.0):
            scale = max(optimum, 1e-6 * self.optimum(constant=True))
        # Targets of size t are fitted no better than their own rounding.
        scale = (
            max(scale, 1e-9 * np.abs(self.targets).max(), 1e-300) if not scale > 1e-20 else scale
        )
        return (self.objective(self.model.coef_, self.model.intercept_) - optimum) / scale


def excess(model, loss, X, y, weights=None):
    return Problem(model, loss, X, y, weights).excess()
