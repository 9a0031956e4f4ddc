"""Linear models with a pluggable loss."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._calibration.calibrate import Estimate, calibrate
from ._calibration.constant_model import warn_if_constant
from ._calibration.leverage import LinearFit
from ._estimators import parameters
from ._estimators.base import Attributes
from ._estimators.classifier import Classifier
from ._estimators.regressor import Regressor
from ._estimators.supervised import SupervisedEstimator, Targets
from ._input.columns import read_bounds, read_factors
from ._input.labels import ClassWeights
from ._linear.precision import exactly_within
from ._linear.training import LinearTask, train_linear
from ._linear.used_columns import UsedColumns
from ._optimize.result import Status
from ._task.label_weights import LabelWeighted, train_each_label
from ._task.layers import Layers
from ._task.predictor import Predictor
from ._task.task import Monitor, Task, Trained
from ._task.units import Units
from ._typing import Array


class _Linear(SupervisedEstimator):
    _rules = parameters.RULES | {
        "solver": parameters.one_of(
            ["auto", "lbfgs", "newton", "interior-point", "sgd", "sdca", "cd"]
        )
    }
    _copies_layers = _sorts_indices = False
    activation, dropout = "identity", 0.0  # there is no hidden layer
    fit_intercept: bool
    l1_ratio: float
    penalty_factor: Any
    lower_bounds: Any
    upper_bounds: Any
    coef_: Array
    intercept_: Any
    dual_gap_: float | None

    def _train(self, task: Task, alpha: Array | float, monitor: Monitor | None) -> Trained:
        return train_linear(self._linear_task(task, alpha), monitor)

    def _linear_task(self, task: Task, alpha: Array | float) -> LinearTask:
        l2, l1 = task.units.penalties(alpha, self.l1_ratio)
        factors = read_factors(self.penalty_factor, self.n_features_in_, self._names)
        return LinearTask(
            **vars(task),
            l2=l2,
            l1=l1,
            factors=self._of_inputs(factors),
            bounds=self._bounds(),
            fit_intercept=self.fit_intercept,
            solver=self.solver,
            tol=self.tol,
            max_iter=self.max_iter,
            learning_rate=parameters.unless_auto(self.learning_rate_init),
        )

    def _proof_attributes(self, trained: Trained, units: Units) -> Attributes:
        gap = trained.dual_gap
        return {"dual_gap_": None if gap is None else units.objective(gap)}

    def _advice(self, status: Status) -> str:
        gap = self.dual_gap_
        proof = "" if gap is None else f", at most {gap:.2g} above the optimum"
        other_solver = "" if self.solver == "auto" else ", or use solver='auto'"
        return proof + super()._advice(status) + other_solver

    def _bounds(self) -> tuple[Array, Array] | None:
        ends = read_bounds(self.lower_bounds, self.upper_bounds, self.n_features_in_, self._names)
        return ends and (self._of_inputs(ends[0]), self._of_inputs(ends[1]))

    def _layers(self) -> Layers:
        coef, intercept = self._of_inputs(self.coef_), self.intercept_
        return [(coef, intercept) if coef.ndim == 2 else (coef[None], np.array([intercept]))]

    def _layer_attributes(self, layers: Layers, vector: bool) -> Attributes:
        ((coef, intercept),) = layers
        if bounds := self._bounds():
            coef = exactly_within(coef, *bounds)
        if column := self._offset_column():
            coef = np.insert(coef, column.position, column.weights(len(coef)), axis=1)
        if vector:
            return {"coef_": coef[0], "intercept_": intercept[0]}
        return {"coef_": coef, "intercept_": intercept}


class LinearLossClassifier(Classifier, _Linear):
    """A linear classifier, trained to the optimum of any loss on features in any units.

    With sample weights s it minimises

        sum(s * loss) / sum(s) + alpha * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|^2)

    Parameters
    ----------
    loss : str, Loss or callable, default="logistic"
        A name such as "hinge", "squared_hinge", "huber" or "cross_entropy", a loss object, or a
        NumPy function of the margin, or of y (0 or 1) and the score.
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" is 1 / sum(s), which is scikit-learn's C=1.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, which gives exact zeros.
    penalty_factor : float, array-like of shape (n_features,) or dict, default=None
        Multiplies each column's penalty; 0 leaves a column unpenalised. A dict gives some columns,
        by name or position, or all of a category's by its name. `None`, like a column that is
        left out, is 1.
    lower_bounds, upper_bounds : float, array-like of shape (n_features,) or dict, default=None
        The least and the greatest weight of each column, for every output, in the units of `coef_`.
        They hold exactly. `None`, like a column that a dict leaves out, has no bound.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised. An ordinal loss always has thresholds.
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows. With several labels, "balanced" balances each.
    offset_column : str or int, default=None
        The name or position of a column of X that is added to every score, such as the logarithm of
        an exposure. Its weight is exactly 1.
    solver : {"auto", "lbfgs", "newton", "interior-point", "cd", "sdca", "sgd"}, default="auto"
        "auto" chooses by the loss, the penalty and the size of X, and goes on under another solver
        if one stalls. Small tables get "newton", or "interior-point" for a loss with a kink. Large
        ones start with "lbfgs", and wide ones with coordinate descent ("cd") under L1 or else
        often with dual coordinate ascent ("sdca"). A solver that is named is the only one to run.
    tol : float, default=None
        Stop once each output's objective is proved to be within this share of its optimum. "sgd"
        and losses that are not convex stop on an estimate instead. `None` is 1e-4, with a few
        more steps on a table so that the weights' digits are right too; for "sgd" it is 5e-3. 0
        runs exactly `max_iter` iterations.
    max_iter : int, default=None
        The most iterations, or epochs of "sgd" and "sdca". `None` suits the solver and the data.
    learning_rate_init : float or "auto", default="auto"
        The first rate of "sgd", as a multiple of the one that "auto" takes from the data.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted model.
    early_stopping : bool, default=False
        Whether to stop once the validation loss has not improved for `n_iter_no_change`
        iterations, and keep the parameters at which it was lowest.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out when `fit` gets no `X_val`.
    n_iter_no_change : int, default=10
        The patience of `early_stopping`.
    random_state : int, RandomState or None, default=None
        Seeds the validation split, and the order of rows under solver="sgd" or "sdca".
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_outputs, n_features)
        In the units of X. Two classes have one output, except under a multi-class loss. So
        do ordered classes.
    intercept_ : ndarray of shape (n_outputs,)
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the column numbers of a 2-D y, or a multi-label frame's column names.
    class_order_ : ndarray of shape (n_classes,) or None
        Under an ordinal loss, the classes from the lowest to the highest.
    thresholds_ : ndarray of shape (n_classes - 1,) or None
        Under an ordinal loss, the rising scores at which one class gives way to the next. They
        take the place of the score's intercept, which is 0.
    multilabel_ : bool
        Whether y was a 0/1 matrix of labels.
    score_multiplier_ : float or ndarray of shape (n_outputs,)
    score_offset_ : float or ndarray of shape (n_outputs,)
        `predict_proba` takes `score_multiplier_ * score + score_offset_` as log-odds. They are 1
        and 0 for a log-likelihood loss.
    loss_ : Loss
        The loss object, with every parameter resolved.
    alpha_ : float
        What `alpha` was resolved to.
    solver_ : str
        The solver that ended the fit. Under "auto", others may have run before it.
    dual_gap_ : float or None
        A proven bound on how far the objective, summed over the outputs, is above its optimum. None
        under "sgd", `partial_fit`, `early_stopping` or a loss that is not convex.
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each iteration. A stochastic solver takes losses as it meets them.
    validation_loss_curve_ : list of float or None
        The mean validation loss after each iteration, if there were validation data.
    best_iteration_ : int or None
        Under `early_stopping`, the iteration whose parameters were kept, counted from 1.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined when X has column names that are all strings.

    See Also
    --------
    MLPLossClassifier : A small network, for classes that no plane separates.
    LinearLossRegressor : The same model for real targets.
    LossSearchCV : Choose the loss and alpha by cross-validation.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> LinearLossClassifier(loss="hinge").fit(X, y).score(X, y) > 0.98
    True
    """

    def __init__(
        self,
        loss: Any = "logistic",
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        class_weight: Any = None,
        offset_column: str | int | None = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate_init: float | str = "auto",
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.offset_column = offset_column
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate_init = learning_rate_init
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose

    def _default_alpha(self, task: Task) -> float:
        return 1 / task.weight

    def _class_weights(
        self, classes: Array, totals: Array | None, multilabel: bool
    ) -> ClassWeights | None:
        factors = super()._class_weights(classes, totals, multilabel)
        if factors and factors.by_label and self.early_stopping:
            raise ValueError(
                "With class_weight='balanced' and a multi-label y, a linear model fits one "
                "label after another, so it cannot stop early. Set early_stopping=False."
            )
        return factors

    def _train(self, task: Task, alpha: Array | float, monitor: Monitor | None) -> Trained:
        train = super()._train
        if isinstance(task.calculus, LabelWeighted):
            return train_each_label(task, lambda label: train(label, alpha, None), monitor)
        return train(task, alpha, monitor)

    def _new_estimate(
        self, task: Task, targets: Targets, predictor: Predictor, duals: Array | None
    ) -> Estimate:
        linear, fit = self._linear_task(task, self._alpha(task)), None
        if columns := UsedColumns.of(task):
            task = columns.narrow_task(task)
            predictor = predictor._replace(layers=columns.narrow_layers(predictor.layers))
        # A model that stopped early is not at an optimum, which left-out scores would assume.
        offset = targets.attributes["_fitted_with_offset"] or self._offset_position is not None
        if not (self.early_stopping or offset):
            fit = LinearFit.of(linear, predictor.layers[0][0], duals)
        return calibrate(task, predictor, fit, targets.class_weights)

    def _warn_if_constant(self, task: Task, trained: Trained) -> None:
        linear = self._linear_task(task, self._alpha(task))
        offset = self._fitted_with_offset or self._offset_position is not None
        warn_if_constant(linear, trained, self.loss_, self.classes_, offset)


class LinearLossRegressor(Regressor, _Linear):
    """A linear regressor, trained to the optimum of any loss on features in any units.

    With sample weights s it minimises

        sum(s * loss) / sum(s) + alpha * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|^2)

    Parameters
    ----------
    loss : str, Loss or callable, default="squared_error"
        A name such as "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie", a
        loss object, or a NumPy function of the residual, or of y and the score.
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" makes the fit independent of y's unit; for squared
        error it is 1 / sum(s), as in `Ridge()`.
    l1_ratio : float, default=0.0
        The share of the penalty that is L1, which gives exact zeros.
    penalty_factor : float, array-like of shape (n_features,) or dict, default=None
        Multiplies each column's penalty; 0 leaves a column unpenalised. A dict gives some columns,
        by name or position, or all of a category's by its name. `None`, like a column that is
        left out, is 1.
    lower_bounds, upper_bounds : float, array-like of shape (n_features,) or dict, default=None
        The least and the greatest weight of each column, for every output, in the units of `coef_`.
        They hold exactly. `None`, like a column that a dict leaves out, has no bound.
    fit_intercept : bool, default=True
        Whether to fit an intercept. It is never penalised.
    offset_column : str or int, default=None
        The name or position of a column of X that is added to every score, such as the logarithm of
        an exposure. Its weight is exactly 1.
    solver : {"auto", "lbfgs", "newton", "interior-point", "cd", "sdca", "sgd"}, default="auto"
        "auto" chooses by the loss, the penalty and the size of X, and goes on under another solver
        if one stalls. Small tables get "newton", or "interior-point" for a loss with a kink. Large
        ones start with "lbfgs", and wide ones with coordinate descent ("cd") under L1 or else
        often with dual coordinate ascent ("sdca"). A solver that is named is the only one to run.
    tol : float, default=None
        Stop once each output's objective is proved to be within this share of its optimum. "sgd"
        and losses that are not convex stop on an estimate instead. `None` is 1e-4, with a few
        more steps on a table so that the weights' digits are right too; for "sgd" it is 5e-3. 0
        runs exactly `max_iter` iterations.
    max_iter : int, default=None
        The most iterations, or epochs of "sgd" and "sdca". `None` suits the solver and the data.
    learning_rate_init : float or "auto", default="auto"
        The first rate of "sgd", as a multiple of the one that "auto" takes from the data.
    warm_start : bool, default=False
        Whether `fit` starts from the fitted model.
    early_stopping : bool, default=False
        Whether to stop once the validation loss has not improved for `n_iter_no_change`
        iterations, and keep the parameters at which it was lowest.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out when `fit` gets no `X_val`.
    n_iter_no_change : int, default=10
        The patience of `early_stopping`.
    random_state : int, RandomState or None, default=None
        Seeds the validation split, and the order of rows under solver="sgd" or "sdca".
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coef_ : ndarray of shape (n_outputs, n_features)
        In the units of X. One-dimensional if y was. Under a `MultiScoreLoss`, a row for each score,
        or one-dimensional if it has one.
    intercept_ : ndarray of shape (n_outputs,)
    target_scale_ : float or ndarray of shape (n_outputs,)
        The median distance of y from its median, which `alpha="auto"`, `delta=None` and
        `epsilon=None` follow. Under a loss of y and the score, the like spread of the scores.
        Each column of y has its own.
    constants_ : dict of str to float
        Those that a `MultiScoreLoss` has learnt, by name. Empty under any other loss.
    loss_ : Loss
        The loss object, with every parameter resolved.
    alpha_ : float or ndarray of shape (n_outputs,)
        What `alpha` was resolved to: an array where "auto" gives the outputs different strengths.
    solver_ : str
        The solver that ended the fit. Under "auto", others may have run before it.
    dual_gap_ : float or None
        A proven bound on how far the objective, summed over the outputs, is above its optimum. None
        under "sgd", `partial_fit`, `early_stopping` or a loss that is not convex.
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each iteration. A stochastic solver takes losses as it meets them.
    validation_loss_curve_ : list of float or None
        The mean validation loss after each iteration, if there were validation data.
    best_iteration_ : int or None
        Under `early_stopping`, the iteration whose parameters were kept, counted from 1.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Defined when X has column names that are all strings.

    See Also
    --------
    MLPLossRegressor : A small network, for targets that are not linear in X.
    LinearLossClassifier : The same model for classes.
    LossSearchCV : Choose the loss and alpha by cross-validation.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4], [5]], [1, 3, 5, 70, 9, 11]
    >>> LinearLossRegressor(loss="absolute_error").fit(X, y).coef_.round(1)
    array([2.])
    """

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        fit_intercept: bool = True,
        offset_column: str | int | None = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate_init: float | str = "auto",
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.loss = loss
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.fit_intercept = fit_intercept
        self.offset_column = offset_column
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate_init = learning_rate_init
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.random_state = random_state
        self.verbose = verbose

    def _default_alpha(self, task: Task) -> Array | float:
        return task.units.alpha_scale(self.l1_ratio) / task.weight
