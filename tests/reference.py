"""The linear objective and its optimum, written without the package: NumPy formulas and cvxpy."""

import copy
import warnings
from dataclasses import dataclass, field

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp, xlogy
from sklearn.linear_model import LogisticRegression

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
MORE_RESIDUAL = {
    "squared_epsilon_insensitive": (
        lambda r, e: np.maximum(0, np.abs(r) - e) ** 2,
        lambda r, e: cp.square(cp.pos(cp.abs(r) - e)),
    ),
    "expectile": (
        lambda r, e: np.where(r > 0, e, 1 - e) * r**2,
        lambda r, e: e * cp.square(cp.pos(r)) + (1 - e) * cp.square(cp.neg(r)),
    ),
    "log_cosh": (
        lambda r, d: (
            d**2
            * np.where(
                np.abs(r) < d,
                np.log1p(2 * np.sinh(np.clip(r / d, -1, 1) / 2) ** 2),
                np.logaddexp(r / d, -r / d) - np.log(2),
            )
        ),
        lambda r, d: d**2 * (cp.logistic(2 * r / d) - r / d - np.log(2)),
    ),
}
# Each takes y and the score. cvxpy's forms leave out terms in y alone. Tweedie's power is 1.5.
LOG_LINK = {
    "poisson": (
        lambda y, s: xlogy(y, y) - y * s - y + np.exp(s),
        lambda y, s: cp.exp(s) - cp.multiply(y, s),
    ),
    "gamma": (
        lambda y, s: y * np.exp(-s) + s - np.log(y) - 1,
        lambda y, s: cp.exp(np.log(y) - s) + s,
    ),
    "tweedie": (
        lambda y, s: 2 * (np.sqrt(y) * np.exp(-s * (y > 0) / 4) - np.exp(s / 4)) ** 2,
        lambda y, s: 2 * (cp.multiply(y, cp.exp(-cp.multiply(y > 0, s) / 2)) + cp.exp(s / 2)),
    ),
}


def percentage_error(y, score):
    return np.abs(y - score) / y


def costly_misses(y, score):
    """A hinge that charges three times as much for a positive row."""
    return np.where(y == 1, 3 * np.maximum(0, 1 - score), np.maximum(0, 1 + score))


# The power of y's unit in each loss's unit, where that is not 1.
DEGREES = {"gamma": 0, "tweedie": 0.5, percentage_error: 0} | dict.fromkeys(
    ["huber", "squared_error", *MORE_RESIDUAL], 2
)


def per_column(given, default, n_columns):
    if isinstance(given, dict):
        return np.array([given.get(j, default) for j in range(n_columns)], float)
    return np.zeros(n_columns) + (default if given is None else given)


@dataclass
class Problem:
    """What a fitted linear estimator claims to have minimised."""

    model: object
    loss: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray = None
    offset: np.ndarray = None
    targets: np.ndarray = field(init=False)

    def __post_init__(self):
        model, y = self.model, np.asarray(self.y)
        weights = np.ones(len(y)) if self.weights is None else np.asarray(self.weights, float)
        X = self.X.toarray() if sp.issparse(self.X) else np.asarray(self.X)
        kept = weights > 0
        self.X, y, self.weights = X[kept].astype(float), y[kept], weights[kept] / weights.sum()
        offset = np.zeros(len(kept)) if self.offset is None else self.offset
        self.offset, d = np.reshape(offset, (len(kept), -1))[kept].astype(float), X.shape[1]
        self.strengths = model.alpha_ * per_column(model.penalty_factor, 1, d)
        self.lower = per_column(model.lower_bounds, -np.inf, d)
        self.upper = per_column(model.upper_bounds, np.inf, d)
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

    @classmethod
    def of_each_output(cls, model, loss, X, y, weights=None, offset=None):
        """A regressor's outputs are separate problems, each with its own scale."""
        if hasattr(model, "classes_") or model.coef_.ndim == 1:
            return [cls(model, loss, X, y, weights, offset)]
        problems = []
        for j, column in enumerate(np.broadcast_to(np.transpose(y), (len(model.coef_), len(y)))):
            own = copy.copy(model)
            own.coef_, own.intercept_ = model.coef_[j], model.intercept_[j]
            own.alpha_ = np.broadcast_to(model.alpha_, len(model.coef_))[j]
            own.loss_ = model.loss_.for_output(j)
            problems.append(cls(own, loss, X, column, weights, offset))
        return problems

    def objective_at_fit(self):
        return self.objective(self.model.coef_, self.model.intercept_)

    def rounding(self):
        """How far the objective moves if each term of each score is off in its last digits."""
        coef, intercept = np.atleast_2d(self.model.coef_), np.float64(self.model.intercept_)
        terms = (
            np.abs(self.X) @ np.abs(coef.T)
            + np.abs(intercept)
            + np.abs(self.offset)
            + 0 * self.targets
        )
        signs = np.where(np.arange(terms.shape[1]) % 2, 1, -1)
        losses, up, down = (
            self.losses(coef, intercept, e * signs * terms) for e in (0, 1e-15, -1e-15)
        )
        moves = np.maximum(np.abs(up - losses), np.abs(down - losses))
        return self.weights @ moves + 1e-13 * abs(self.objective_at_fit())

    def objective(self, coef, intercept):
        coef, ratio = np.asarray(coef, float), self.model.l1_ratio
        penalty = (self.strengths * (ratio * np.abs(coef) + (1 - ratio) / 2 * coef**2)).sum()
        return self.weights @ self.losses(coef, intercept) + penalty

    def losses(self, coef, intercept, errors=0.0):
        coef = np.atleast_2d(coef).astype(float)
        # Centred, so that a large offset in a column does not cost the scores their digits.
        centre = np.median(self.X, axis=0)
        scores, t = (
            (self.X - centre) @ coef.T + (np.float64(intercept) + coef @ centre),
            self.targets,
        )
        scores = scores + self.offset + errors
        if self.loss == "cross_entropy":
            losses = logsumexp(scores - (t * scores).sum(axis=1, keepdims=True), axis=1)
        elif self.loss == "multiclass_hinge":
            losses = (scores - (t * scores).sum(axis=1, keepdims=True) + (1 - t)).max(axis=1)
        elif self.loss in MARGIN:
            losses = MARGIN[self.loss][0](t * scores).sum(axis=1)
        elif self.loss in LOG_LINK:
            losses = LOG_LINK[self.loss][0](t, scores).sum(axis=1)
        elif callable(self.loss):
            losses = self.loss(np.maximum(t, 0), scores).sum(axis=1)
        else:
            losses = (RESIDUAL | MORE_RESIDUAL)[self.loss][0](t - scores, self.parameter).sum(
                axis=1
            )
        return losses

    def _basis(self, robust):
        """A centre and a change of variables, under which Clarabel keeps its digits. The robust
        one ignores wild cells, and parts columns that are nearly equal."""
        X, model = self.X, self.model
        # Wide data are sparse, and centring them would slow Clarabel tenfold.
        shifted = model.fit_intercept * ((X.shape[1] < 1000) | X.all(axis=0))
        centre = (np.median(X, axis=0) if robust else self.weights @ X) * shifted
        limits = 30 * np.quantile(np.abs(X - centre), 0.9, axis=0) * robust
        limits[limits == 0] = np.inf
        tame = np.clip(X - centre, -limits, limits)
        scale = np.sqrt(self.weights @ tame**2 + self.strengths)
        scale[scale < 1e-100] = 1
        basis = sp.diags_array(1 / scale).tolil()
        full = np.flatnonzero((X != 0).mean(axis=0) > 0.5)
        if robust and 0 < len(full) < min(len(X), 60):
            rows = (tame / scale * np.sqrt(self.weights)[:, None])[:, full]
            both = np.vstack([rows, np.diag(np.sqrt(self.strengths[full]) / scale[full] + 1e-9)])
            basis[np.ix_(full, full)] = np.linalg.inv(np.linalg.qr(both, "r")) / scale[full, None]
        return centre, basis.tocsr()

    def optimum(self, constant=False, robust=False):
        """The objective at Clarabel's solution, or infinity if it finds none."""
        model, t, weights = self.model, self.targets, self.weights
        centre, basis = self._basis(robust)
        # y's unit is taken out too: Clarabel's tolerances are absolute.
        middle = np.median if robust else np.mean
        unit, shift, size = 1.0, 0.0, 1.0
        if self.loss in LOG_LINK:
            size = middle(t[t > 0]) if t.any() else 1.0
            shift = (np.log(size) - middle(self.offset)) * model.fit_intercept
        elif not hasattr(model, "classes_"):
            rest = t - self.offset
            unit = size = middle(np.abs(rest - middle(rest, 0))) or 1.0
            shift = middle(rest, 0) * model.fit_intercept
        V, b = cp.Variable((t.shape[1], len(centre))), cp.Variable((1, t.shape[1]))
        scores = np.ones((len(t), 1)) @ b * float(model.fit_intercept)
        if not constant:
            scores = scores + ((self.X - centre) @ basis) @ V.T
        known = (self.offset + shift + 0 * t) / unit
        height, residual = size ** DEGREES.get(self.loss, 1), (t / unit - known) - scores
        scores = scores + known
        if self.loss == "cross_entropy":
            losses = cp.log_sum_exp(scores, axis=1) - cp.sum(cp.multiply(t, scores), axis=1)
        elif self.loss == "multiclass_hinge":
            losses = cp.max(scores + 1 - t, axis=1) - cp.sum(cp.multiply(t, scores), axis=1)
        elif self.loss in MARGIN:
            losses = cp.sum(MARGIN[self.loss][1](cp.multiply(t, scores)), axis=1)
        elif self.loss in LOG_LINK:
            losses = cp.sum(LOG_LINK[self.loss][1](t / size, scores - np.log(size)), axis=1)
        elif self.loss is percentage_error:
            losses = cp.sum(cp.multiply(unit / t, cp.abs(residual)), axis=1)
        elif self.loss is costly_misses:
            losses = cp.sum(cp.multiply(2 + t, cp.pos(1 - cp.multiply(t, scores))), axis=1)
        else:
            in_units = self.loss not in ("squared_error", "absolute_error", "quantile", "expectile")
            parameter = self.parameter / unit if in_units else self.parameter
            losses = cp.sum((RESIDUAL | MORE_RESIDUAL)[self.loss][1](residual, parameter), axis=1)
        l1, l2 = (self.strengths * share / height for share in (model.l1_ratio, 1 - model.l1_ratio))
        penalty = cp.sum(cp.abs(V @ (basis.T * (l1 * unit)))) if l1.any() else 0
        penalty += cp.sum_squares(V @ (basis.T * (np.sqrt(l2 / 2) * unit))) if l2.any() else 0
        constraints, lengths = [], np.sqrt((basis * basis).sum(axis=1))
        for sign, bound in () if constant else ((1, self.lower), (-1, self.upper)):
            if len(at := np.flatnonzero(np.isfinite(bound))):
                limits = np.tile(sign * bound[at] / unit / lengths[at], (t.shape[1], 1))
                constraints.append(V @ (basis[at].T * (sign / lengths[at])) >= limits)
        problem = cp.Problem(cp.Minimize(100 * (weights @ losses + penalty)), constraints)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-9, accept_unknown=True)
            except cp.SolverError:
                return np.inf
            if b.value is None:
                return np.inf
            coef = np.zeros(V.shape) if constant or V.value is None else unit * V.value @ basis.T
            coef = coef if constant else np.clip(coef, self.lower, self.upper)
            intercept = (unit * b.value[0] + shift - coef @ centre) * model.fit_intercept
            return self.objective(coef, intercept)

    def best_optimum(self):
        """The lower of two attempts, for data with flaws."""
        return np.fmin(self.optimum(), self.optimum(robust=True))

    def excess(self, optimum=None):
        """How far the model is above the optimum, relative as `tol` is. NaN with no optimum."""
        optimum = self.optimum() if optimum is None else optimum
        if not np.isfinite(optimum):
            return np.nan
        scale = optimum
        if optimum < 1e-5 * self.objective(0 * self.model.coef_, 0.0):
            scale = max(optimum, 1e-6 * self.optimum(constant=True))
            if hasattr(self.model, "classes_"):  # the manual's floor, which a rare class leaves
                scale = max(scale, 1e-7 * self.objective(0 * self.model.coef_, 0.0))
        if (self.loss in LOG_LINK or callable(self.loss)) and not np.ptp(self.targets):
            # A constant fits exactly. The loss has no scale then but that of a unit of the score.
            scale = max(scale, 1e-6 * max(self.objective(0 * self.model.coef_, b) for b in (0, 1)))
        if not scale > 1e-20:  # targets are fitted no better than the model's type can hold them
            share = max(1e-9, 1e4 * float(np.finfo(self.model.coef_.dtype).eps))
            scale = max(scale, share * np.abs(self.targets).max(), 1e-300)
        return (self.objective_at_fit() - optimum - self.rounding()) / scale


def excess(model, loss, X, y, weights=None, offset=None):
    """That of the worst output."""
    return np.max(
        [own.excess() for own in Problem.of_each_output(model, loss, X, y, weights, offset)]
    )


def logistic_regression(C, **options):
    """scikit-learn's, which from 1.10 has alpha = 1 / C in the place of C."""
    strength = {"alpha": 1 / C} if hasattr(LogisticRegression(), "alpha") else {"C": C}
    return LogisticRegression(**strength, **options)
