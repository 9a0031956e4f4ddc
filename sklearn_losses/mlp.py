"""Multi-layer perceptrons with a pluggable loss."""

from __future__ import annotations

from functools import partial
from typing import Any

from ._calibration.calibrate import Estimate, calibrate
from ._data.samples import Samples
from ._estimators import networks, parameters
from ._estimators.base import Attributes
from ._estimators.classifier import Classifier
from ._estimators.regressor import Regressor
from ._estimators.supervised import SupervisedEstimator, Targets
from ._input.offsets import OffsetColumn
from ._network.fit import default_alpha, train_network
from ._network.sample import count_distinct
from ._task.evaluation import Predict
from ._task.layers import ACTIVATIONS, Curves, Layers, curves_of, with_curves
from ._task.predictor import Predictor
from ._task.task import Monitor, Task, Trained
from ._typing import Array


class _MLP(SupervisedEstimator):
    _rules = networks.RULES | {
        "hidden_layer_sizes": parameters.or_auto(networks.RULES["hidden_layer_sizes"])
    }
    activation: str
    feature_curves: bool | str
    coefs_: list[Array]
    intercepts_: list[Array]
    curve_columns_: Array | None
    curve_knots_: Array
    curve_heights_: Array

    def _default_alpha(self, task: Task) -> float:
        return default_alpha(task)

    def _train(self, task: Task, alpha: Array | float, monitor: Monitor | None) -> Trained:
        settings = networks.settings_of(self, isinstance(task.data, Samples), self.feature_curves)
        return train_network(task, settings, float(alpha), monitor)

    def _layers(self) -> Layers:
        layers = networks.as_layers(self.coefs_, self.intercepts_)
        if self.curve_columns_ is None:
            return layers
        curves = Curves(self.curve_columns_, self.curve_knots_, self.curve_heights_)
        return with_curves(layers, curves)

    def _layer_attributes(self, layers: Layers, vector: bool) -> Attributes:
        names = "curve_columns_", "curve_knots_", "curve_heights_"
        curves = dict(zip(names, curves_of(layers) or (None, None, None)))
        return networks.as_attributes(layers, self.activation) | curves

    def hidden_features(self, X: Any) -> Array:
        """Return the activations of the last hidden layer, in which the outputs are linear.

        Parameters
        ----------
        X : array-like, sparse matrix or DataFrame of shape (n_samples, n_features)
            Rows with the columns that `fit` saw.

        Returns
        -------
        features : ndarray of shape (n_samples, n_units)
            A column for each unit of that layer.
        """
        self._require_fitted()
        if not (hidden := self._layers()[:-1]):
            raise ValueError(
                "This network has no hidden layer. Fit it with hidden_layer_sizes=(100,), say."
            )
        finish = partial(_activated, self.activation_)
        units = self._on_block(Predictor(hidden, self.activation_), finish)
        return self._map_rows(partial(_without_offset, units, self._offset_column()), X)


def _without_offset(
    units: Predict, column: OffsetColumn | None, X: Any, offset: None = None
) -> Array:
    """An offset belongs to the scores, and has no part in the hidden units."""
    return units(column.split(X)[0] if column else X)


def _activated(activation: str, units: Array) -> Array:
    ACTIVATIONS[activation][0](units)
    return units


class MLPLossClassifier(Classifier, _MLP):
    """A small neural network classifier for any loss, on features in any units.

    With sample weights s it minimises `sum(s * loss) / sum(s) + alpha / 2 * |W|^2`, where W are
    the weights on scaled inputs.

    Parameters
    ----------
    loss : str, Loss or callable, default="logistic"
        A name such as "hinge", "squared_hinge", "huber" or "cross_entropy", a loss object, or a
        NumPy function of the margin, or of y (0 or 1) and the score.
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" starts from a value that suits the size of the data.
        Under "adam" or "sgd", `fit` then tunes it on rows that it holds out for the first epochs.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The number of units in each hidden layer. "auto" is (100,) without curves. With them, it is
        the mean of five networks of (32, 32), which is held as one of (160, 160).
    feature_curves : bool or "auto", default="auto"
        Whether the network learns a scale for each column, and piecewise-linear curves of those
        with more than two values. "auto" takes them on tables, if `hidden_layer_sizes` is "auto"
        and alpha is tuned.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The function that hidden units apply.
    batch_size : int or "auto", default="auto"
        The most rows in a step of "sgd" or "adam". "auto" is 200, or with curves 128 or 256.
    dropout : float, default=0.0
        The probability that a hidden unit is left out of a row's step, under "sgd" or "adam".
    class_weight : dict, "balanced" or None, default=None
        Multiplies the weight of each class's rows. With several labels, "balanced" balances each.
    offset_column : str or int, default=None
        The name or position of a column of X that is added to every score, such as the logarithm of
        an exposure. It is no input of the network.
    solver : {"auto", "lbfgs", "sgd", "adam"}, default="auto"
        "auto" is Adam, or L-BFGS on a Dask collection. "sgd" has Nesterov momentum.
    tol : float, default=None
        The relative gain in the objective below which training stops. `None` is 1e-2.
        0 runs exactly `max_iter` iterations.
    max_iter : int, default=None
        The most iterations of L-BFGS, or epochs of another solver. `None` suits the solver and
        the size of the data.
    learning_rate_init : float or "auto", default="auto"
        The first rate of "sgd" or "adam". It falls linearly to zero.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted model, with its optimiser's state and its tuned alpha.
    early_stopping : bool, default=False
        Whether to stop once the validation loss has not improved for `n_iter_no_change`
        iterations, and keep the parameters at which it was lowest.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out when `fit` gets no `X_val`.
    n_iter_no_change : int, default=10
        The patience of `early_stopping`.
    random_state : int, RandomState or None, default=None
        Seeds the first weights, the order of rows, dropout and the choice of held-out rows.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_inputs, n_units)
        Each layer's weights. The first's inputs are the columns of X, in their own units, followed
        by any curves.
    intercepts_ : list of ndarray of shape (n_units,)
    curve_columns_ : ndarray of shape (n_curved,) or None
    curve_knots_ : ndarray of shape (n_curved, n_knots) or None
    curve_heights_ : ndarray of shape (n_curved, n_knots, n_curves) or None
        Curve k of the j-th curved column is `np.interp(X[:, curve_columns_[j]], curve_knots_[j],
        curve_heights_[j, :, k])`. They are None in a plain network.
    activation_ : str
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
    solver_ : str
        What `alpha` and `solver` were resolved to.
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
    LinearLossClassifier : A linear model, which reaches the optimum of a convex loss.
    MLPLossRegressor : The same network for real targets.
    LossSearchCV : Choose the loss and alpha by cross-validation.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> MLPLossClassifier(hidden_layer_sizes=(4,), random_state=0).fit(X, y).predict(X)
    array([0, 1, 1, 0])
    """

    def __init__(
        self,
        loss: Any = "logistic",
        *,
        alpha: float | str = "auto",
        hidden_layer_sizes: Any = "auto",
        feature_curves: bool | str = "auto",
        activation: str = "relu",
        batch_size: int | str = "auto",
        dropout: float = 0.0,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.feature_curves = feature_curves
        self.activation = activation
        self.batch_size = batch_size
        self.dropout = dropout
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

    def _new_estimate(
        self, task: Task, targets: Targets, predictor: Predictor, duals: Array | None
    ) -> Estimate:
        """Under alpha="auto", the weights' unit says nothing of how many rows there are."""
        by_distinct_rows = isinstance(self.alpha, str) and not task.stream
        n_rows = count_distinct(task.data) if by_distinct_rows else None
        return calibrate(task, predictor, None, targets.class_weights, n_rows)


class MLPLossRegressor(Regressor, _MLP):
    """A small neural network regressor for any loss, on features in any units.

    With sample weights s it minimises `sum(s * loss) / sum(s) + alpha / 2 * |W|^2`, where W are
    the weights on scaled inputs and outputs.

    Parameters
    ----------
    loss : str, Loss or callable, default="squared_error"
        A name such as "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie", a
        loss object, or a NumPy function of the residual, or of y and the score.
    alpha : float or "auto", default="auto"
        The strength of the penalty. "auto" starts from a value that suits the size of the data.
        Under "adam" or "sgd", `fit` then tunes it on rows that it holds out for the first epochs.
    hidden_layer_sizes : tuple of int or "auto", default="auto"
        The number of units in each hidden layer. "auto" is (100,) without curves. With them, it is
        the mean of five networks of (32, 32), which is held as one of (160, 160).
    feature_curves : bool or "auto", default="auto"
        Whether the network learns a scale for each column, and piecewise-linear curves of those
        with more than two values. "auto" takes them on tables, if `hidden_layer_sizes` is "auto"
        and alpha is tuned.
    activation : {"relu", "tanh", "logistic", "identity"}, default="relu"
        The function that hidden units apply.
    batch_size : int or "auto", default="auto"
        The most rows in a step of "sgd" or "adam". "auto" is 200, or with curves 128 or 256.
    dropout : float, default=0.0
        The probability that a hidden unit is left out of a row's step, under "sgd" or "adam".
    offset_column : str or int, default=None
        The name or position of a column of X that is added to every score, such as the logarithm of
        an exposure. It is no input of the network.
    solver : {"auto", "lbfgs", "sgd", "adam"}, default="auto"
        "auto" is Adam, or L-BFGS on a Dask collection. "sgd" has Nesterov momentum.
    tol : float, default=None
        The relative gain in the objective below which training stops. `None` is 1e-2.
        0 runs exactly `max_iter` iterations.
    max_iter : int, default=None
        The most iterations of L-BFGS, or epochs of another solver. `None` suits the solver and
        the size of the data.
    learning_rate_init : float or "auto", default="auto"
        The first rate of "sgd" or "adam". It falls linearly to zero.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted model, with its optimiser's state and its tuned alpha.
    early_stopping : bool, default=False
        Whether to stop once the validation loss has not improved for `n_iter_no_change`
        iterations, and keep the parameters at which it was lowest.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out when `fit` gets no `X_val`.
    n_iter_no_change : int, default=10
        The patience of `early_stopping`.
    random_state : int, RandomState or None, default=None
        Seeds the first weights, the order of rows, dropout and the choice of held-out rows.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    coefs_ : list of ndarray of shape (n_inputs, n_units)
        Each layer's weights. The first's inputs are the columns of X, in their own units, followed
        by any curves.
    intercepts_ : list of ndarray of shape (n_units,)
    curve_columns_ : ndarray of shape (n_curved,) or None
    curve_knots_ : ndarray of shape (n_curved, n_knots) or None
    curve_heights_ : ndarray of shape (n_curved, n_knots, n_curves) or None
        Curve k of the j-th curved column is `np.interp(X[:, curve_columns_[j]], curve_knots_[j],
        curve_heights_[j, :, k])`. They are None in a plain network.
    activation_ : str
    target_scale_ : float or ndarray of shape (n_outputs,)
        The median distance of y from its median, which `alpha="auto"`, `delta=None` and
        `epsilon=None` follow. Each column of y has its own.
    constants_ : dict of str to float
        Those that a `MultiScoreLoss` has learnt, by name. Empty under any other loss.
    loss_ : Loss
        The loss object, with every parameter resolved.
    alpha_ : float
    solver_ : str
        What `alpha` and `solver` were resolved to.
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
    LinearLossRegressor : A linear model, which reaches the optimum of a convex loss.
    MLPLossClassifier : The same network for classes.
    LossSearchCV : Choose the loss and alpha by cross-validation.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.linspace(0, 600, 100)[:, None]
    >>> y = np.sin(X[:, 0] / 100)
    >>> MLPLossRegressor(loss="huber", random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        alpha: float | str = "auto",
        hidden_layer_sizes: Any = "auto",
        feature_curves: bool | str = "auto",
        activation: str = "relu",
        batch_size: int | str = "auto",
        dropout: float = 0.0,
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
        self.hidden_layer_sizes = hidden_layer_sizes
        self.feature_curves = feature_curves
        self.activation = activation
        self.batch_size = batch_size
        self.dropout = dropout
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
