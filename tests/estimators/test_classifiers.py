"""Probabilities, networks, and every kind of class target."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import (
    load_breast_cancer,
    load_iris,
    load_wine,
    make_classification,
    make_multilabel_classification,
)
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

import sklearn_losses as sl

from ..linear.test_optimum import words
from ..own_losses import OwnSoftmax, SoftHinge, bare_hinge

MAIN = ["hinge", "logistic", "squared_hinge", "huber"]
KINDS = [sl.LinearLossClassifier, sl.MLPLossClassifier]
XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "loss", [*MAIN, "focal", "exponential", "kl_divergence", "multiclass_hinge"]
)
def test_probabilities_agree_with_predictions_unless_that_spoils_them(loss, classes):
    X, y = load_iris(return_X_y=True)
    model = sl.LinearLossClassifier(loss).fit(X, y % classes)
    X = np.vstack([X, 1e4 * X, -1e4 * X])
    probabilities = model.predict_proba(X)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    likeliest, predicted = probabilities.argmax(axis=1), model.predict(X)
    if (loss, classes) == ("huber", 3):  # a regression on the labels masks the middle species
        assert (likeliest[:150] == y).mean() >= (predicted[:150] == y).mean()
    else:
        np.testing.assert_array_equal(likeliest, predicted)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("shape", ["tall", "text"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_probabilities_are_calibrated(loss, shape, classes):
    X, y = make_classification(2000, 10, n_informative=6, n_classes=classes, random_state=0)
    X, y = words(2000, 4000, classes) if shape == "text" else (X, y)
    model = sl.LinearLossClassifier(loss, random_state=0)
    ours, *peers = (
        log_loss(y[1::2], each.fit(X[::2], y[::2]).predict_proba(X[1::2]))
        for each in (model, LogisticRegression(), CalibratedClassifierCV(model))
    )
    assert ours <= 1.3 * max(peers)


def least_log_loss(model, X, y):
    """The log loss under the best of all multipliers of the scores, found by SciPy."""
    scores = model.raw_predict(X)
    if scores.shape[1] == 1:
        scores = np.hstack([0 * scores, scores])

    def at(log_multiplier):
        return log_loss(y, softmax(np.exp(log_multiplier) * scores, axis=1))

    return minimize_scalar(at, bounds=(-4, 4)).fun


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "huber"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_other_multiplier_gives_much_better_probabilities(kind, loss, streamed, classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 4))
    y = (3 * X[:, :classes] + rng.gumbel(size=(6000, classes))).argmax(axis=1)
    model = kind(loss, random_state=0)
    if kind is sl.MLPLossClassifier:
        model.set_params(hidden_layer_sizes=(8,))
    if streamed:
        for rows in np.split(np.arange(4000), 40):
            model.partial_fit(X[rows], y[rows], classes=range(classes))
    else:
        model.fit(X[:4000], y[:4000])
    X, y = X[4000:], y[4000:]
    slack = 1.03 if streamed else 1.02  # a stream's multiplier trails a model that is still moving
    assert log_loss(y, model.predict_proba(X)) <= slack * least_log_loss(model, X, y)


@pytest.mark.parametrize("solver", ["sgd", "adam"])
def test_a_stochastic_solver_penalises_a_network_as_lbfgs_does(solver):
    X, y = load_iris(return_X_y=True)
    options = {"hidden_layer_sizes": (4,), "activation": "tanh", "alpha": 0.05, "random_state": 0}

    def objective(model):
        first, last = model.coefs_
        squares = ((first * X.std(axis=0)[:, None]) ** 2).sum() + (last**2).sum()
        return log_loss(y, model.predict_proba(X)) + 0.05 / 2 * squares

    best = sl.MLPLossClassifier(solver="lbfgs", tol=1e-6, **options).fit(X, y)
    model = sl.MLPLossClassifier(solver=solver, **options).fit(X, y)
    assert objective(model) <= 1.05 * objective(best)


def test_dropout_leaves_the_mean_output_as_it_is():
    """Units that survive are scaled by 1 / (1 - p), since all of them take part in `predict`."""
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = sl.MLPLossRegressor(dropout=0.5, alpha=0, random_state=0).fit(X, X[:, 0])
    assert np.polyfit(X[:, 0], model.predict(X), 1)[0] == pytest.approx(1, abs=0.1)


def test_a_network_of_22_parameters_solves_xor_and_a_line_does_not():
    model = sl.MLPLossClassifier("cross_entropy", hidden_layer_sizes=(4,))
    scores = [model.set_params(random_state=seed).fit(*XOR).score(*XOR) for seed in range(100)]
    assert scores.count(1) >= 99
    assert sum(array.size for array in model.coefs_ + model.intercepts_) == 22
    assert sl.LinearLossClassifier("cross_entropy").fit(*XOR).score(*XOR) <= 0.75


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_networks_need_no_scaling(load):
    X, y = load(return_X_y=True)
    peer = cross_val_score(MLPClassifier(random_state=0), scale(X), y, cv=3).mean()
    for loss in MAIN:
        ours = cross_val_score(sl.MLPLossClassifier(loss, random_state=0), X, y, cv=3).mean()
        assert ours >= peer - 0.015


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_a_network_ends_where_its_objective_is_flat(activation, form):
    """The objective is written out here, and moved a little along random directions."""
    X, y = load_iris(return_X_y=True)
    options = {"hidden_layer_sizes": (4, 3), "activation": activation, "alpha": 0.02, "tol": 1e-7}
    model = sl.MLPLossClassifier(solver="lbfgs", random_state=0, **options).fit(form(X), y)
    function = {"relu": lambda a: a * (a > 0), "logistic": lambda a: 1 / (1 + np.exp(-a))}
    function = (function | {"tanh": np.tanh, "identity": np.array})[activation]

    def objective(a, b, c):
        hidden = function(function(X @ a + model.intercepts_[0]) @ b + model.intercepts_[1])
        penalty = sum((w**2).sum() for w in (a * X.std(axis=0)[:, None], b, c))
        return log_loss(y, softmax(hidden @ c + model.intercepts_[2], axis=1)) + 0.01 * penalty

    found, rng = objective(*model.coefs_), np.random.default_rng(0)
    assert model.loss_curve_[-1] == pytest.approx(found, rel=1e-5)
    for _ in range(20):
        assert objective(*(w + rng.normal(0, 1e-3, w.shape) for w in model.coefs_)) > found - 1e-5


@pytest.mark.parametrize("solver", ["lbfgs", "sgd", "adam"])
@pytest.mark.parametrize("loss", [bare_hinge, SoftHinge(), OwnSoftmax()])
def test_a_users_loss_trains_a_network(loss, solver):
    model = sl.MLPLossClassifier(loss, solver=solver, hidden_layer_sizes=(8,), random_state=0)
    assert model.fit(*XOR).score(*XOR) == 1


def test_a_losss_parameters_can_be_searched():
    grid = {"loss__sharpness": [1e-3, 3.0]}
    search = GridSearchCV(sl.LinearLossClassifier(SoftHinge()), grid, scoring="neg_log_loss")
    search.fit(*load_wine(return_X_y=True))
    assert search.best_estimator_.loss_.sharpness == 3.0


def test_dropout_holds_back_a_network_that_would_memorise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(150, 10)), rng.integers(2, size=150)
    models = [sl.MLPLossClassifier(alpha=0, dropout=p, random_state=0).fit(X, y) for p in (0, 0.8)]
    assert models[1].loss_samples(X, y).mean() > 3 * models[0].loss_samples(X, y).mean()
    np.testing.assert_array_equal(models[1].raw_predict(X), models[1].raw_predict(X))
    with pytest.raises(ValueError, match="dropout needs solver='adam' or 'sgd'"):
        sl.MLPLossClassifier(dropout=0.5, solver="lbfgs").fit(X, y)


def test_class_weights_are_logistic_regressions():
    X, y = make_classification(200, 5, weights=[0.8], random_state=0)
    for option in "balanced", {0: 0.3, 1: 2}:
        peer = LogisticRegression(class_weight=option, tol=1e-10).fit(X, y)
        model = sl.LinearLossClassifier(class_weight=option, tol=1e-12).fit(X, y)
        np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_multilabel_logistic_is_one_model_for_each_label(form):
    X, Y = make_multilabel_classification(150, 10, n_classes=4, random_state=0)
    model = sl.LinearLossClassifier(tol=1e-12).fit(X, form(Y))
    peers = [LogisticRegression(tol=1e-10, max_iter=5000).fit(X, y) for y in Y.T]
    expected = np.transpose([peer.predict_proba(X)[:, 1] for peer in peers])
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    np.testing.assert_array_equal(model.predict(X), expected > 0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_multilabel_with_a_label_that_never_occurs(kind):
    X = np.random.default_rng(0).normal(size=(200, 3))
    Y = np.column_stack([X > 0, np.zeros(200, bool)])
    assert kind("hinge", random_state=0).fit(X, Y).score(X, Y) > 0.9


# `tol` is relative, and cross-entropy's optimum is the teacher's entropy, not zero.
@pytest.mark.parametrize(("loss", "tol"), [("kl_divergence", None), ("cross_entropy", 1e-8)])
def test_soft_labels_recover_a_linear_teacher(loss, tol):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5)) * [1, 10, 100, 0.1, 1]
    teacher = softmax(scale(X) @ rng.normal(size=(5, 4)), axis=1)
    student = sl.LinearLossClassifier(loss, alpha=0, tol=tol).fit(X, teacher)
    np.testing.assert_allclose(student.predict_proba(X), teacher, atol=1e-3)
    with pytest.raises(ValueError, match=r"sum of 1.*multi-label"):
        student.fit(X, teacher > 0.2)


def test_label_smoothing_is_training_on_smoothed_labels():
    X, y = load_iris(return_X_y=True)
    smoothed = sl.LinearLossClassifier(sl.losses.CrossEntropy(0.3), tol=1e-12).fit(X, y)
    weights = (0.7 * np.eye(3)[y] + 0.1).ravel()
    peer = LogisticRegression(tol=1e-10, max_iter=5000)
    peer.fit(np.repeat(X, 3, axis=0), np.tile([0, 1, 2], 150), weights)
    np.testing.assert_allclose(smoothed.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_early_stopping_restores_the_best_parameters(kind):
    X, y = make_classification(160, 40, flip_y=0.3, random_state=0)
    model = kind(alpha=0, early_stopping=True, n_iter_no_change=3, random_state=0)
    model.fit(X[:80], y[:80], X_val=X[80:], y_val=y[80:])
    curve = model.validation_loss_curve_
    assert len(curve) == model.best_iteration_ + 3
    assert model.loss_samples(X[80:], y[80:]).mean() == pytest.approx(min(curve))
