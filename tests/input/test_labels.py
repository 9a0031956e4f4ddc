"""Wrong labels, rare labels, several labels, and labels in unusual containers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits, load_iris, make_multilabel_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import GridSearchCV, cross_val_score

import sklearn_losses as sl

from ..calibration.test_probabilities import logistic_rows


@pytest.fixture(scope="module")
def clean_accuracy():
    """Of a model that is fitted to digits with 40% wrong labels."""
    X, y = load_digits(return_X_y=True)
    X, rng = X / 16, np.random.default_rng(0)
    noisy = np.where(rng.random(len(y)) < 0.4, (y + rng.integers(1, 10, len(y))) % 10, y)
    return lambda model: model.fit(X[::2], noisy[::2]).score(X[1::2], y[1::2])


@pytest.mark.parametrize("loss", ["generalized_cross_entropy", "sigmoid"])
def test_a_bounded_loss_beats_the_logistic_on_wrong_labels(loss, clean_accuracy):
    peer = clean_accuracy(LogisticRegression())
    assert clean_accuracy(sl.LinearLossClassifier(loss)) >= peer + 0.02


@pytest.mark.parametrize(
    "model", [sl.LinearLossClassifier(), sl.MLPLossClassifier(hidden_layer_sizes=(16,))], ids=repr
)
def test_a_users_bounded_loss_does_not_give_up_on_whole_classes(model, clean_accuracy):
    model.set_params(loss=lambda m: 1 - np.tanh(m), random_state=0)
    assert clean_accuracy(model) > 0.79


def test_the_ramp_ignores_far_rows_that_turn_the_hinge():
    X, y = load_iris(return_X_y=True)
    far, wrong = np.vstack([X, 2 * X[-6:] - X[:6]]), np.append(y, [0] * 6)
    hinge, ramp = (sl.LinearLossClassifier(n).fit(far, wrong) for n in ("multiclass_hinge", "ramp"))
    assert ramp.score(X, y) >= max(hinge.score(X, y) + 0.02, 0.95)


class ExpectedCost(sl.losses.MulticlassLoss):
    @staticmethod
    def value(y, scores):
        costs = np.array([[0, 1, 1], [1, 0, 1], [1, 30, 0]])
        return (costs[y] * softmax(scores, axis=1)).sum(axis=1)


def test_a_cost_matrix_avoids_the_dear_error():
    X, y = load_iris(return_X_y=True)
    plain, careful = (
        sl.LinearLossClassifier(loss).fit(X[:, :2], y).predict(X[:, :2])
        for loss in ("logistic", ExpectedCost())
    )
    assert (careful[y == 2] == 1).sum() <= 1 < (plain[y == 2] == 1).sum()
    assert (careful[y == 0] == 0).mean() > 0.9


def test_a_regressors_bounded_loss_starts_where_it_has_a_slope():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 20))
    y = X.sum(axis=1) * 10 + rng.normal(0, 0.1, 300)
    model = sl.LinearLossRegressor(lambda r: 1 - np.exp(-((r / 3) ** 2)), alpha=1e-6).fit(X, y)
    np.testing.assert_allclose(model.coef_, 10, atol=0.1)


@pytest.mark.parametrize("loss", ["hinge", "multiclass_hinge"])
def test_a_hinge_whose_optimum_is_constant_says_so(loss, recwarn):
    X, y, _ = logistic_rows(2000, -3.3, d=5, signal=1)
    with pytest.warns(UserWarning, match="constant model.*class_weight='balanced'"):
        sl.LinearLossClassifier(loss).fit(X, y)
    model = sl.LinearLossClassifier(loss, class_weight="balanced").fit(X, y)
    assert recall_score(y, model.predict(X)) > 0.6
    assert not recwarn


def test_an_l1_penalty_that_leaves_no_weight_says_so(recwarn):
    X, y, _ = logistic_rows(300, 0)
    largest = np.abs(X.T @ (y - y.mean())).max() / len(y)  # the least alpha that leaves none
    with pytest.warns(UserWarning, match="constant model.*Lower alpha"):
        sl.LinearLossClassifier(alpha=1.01 * largest, l1_ratio=1).fit(X, y)
    sl.LinearLossClassifier(alpha=0.9 * largest, l1_ratio=1).fit(X, y)
    assert not recwarn


@pytest.fixture
def tags():
    X, Y = make_multilabel_classification(300, 10, n_classes=3, n_labels=1, random_state=0)
    return X, pd.DataFrame(Y, columns=["sport", "art", "law"])


@pytest.mark.parametrize(("solver", "tolerance"), [("auto", 1e-4), ("sgd", 0.1)])
def test_balanced_weights_balance_each_label(tags, solver, tolerance):
    X, Y = tags
    weights = np.random.default_rng(0).integers(1, 4, len(X))
    options = {"solver": solver, "tol": 1e-10 if solver == "auto" else None, "random_state": 0}
    model = sl.LinearLossClassifier(class_weight="balanced", **options).fit(X, Y, weights)
    peer = LogisticRegression(class_weight="balanced", tol=1e-10, max_iter=5000)
    expected = [peer.fit(X, Y[name], weights).predict_proba(X)[:, 1] for name in Y]
    np.testing.assert_allclose(model.predict_proba(X).T, expected, atol=tolerance)


@pytest.mark.parametrize(
    "model",
    [
        sl.LinearLossClassifier("hinge", warm_start=True),
        sl.LinearLossClassifier("generalized_cross_entropy"),
        sl.MLPLossClassifier(hidden_layer_sizes=(2,), random_state=0),
        sl.MLPLossClassifier("hinge", hidden_layer_sizes=(2,), solver="lbfgs", random_state=0),
    ],
    ids=repr,
)
def test_a_balanced_rare_label_is_found(model):
    X, y, _ = logistic_rows(2000, -4, d=3)
    Y = np.column_stack([y, ~y, np.zeros_like(y)])
    model.set_params(class_weight="balanced").fit(X, Y).fit(X, Y)
    recalls = [recall_score(Y[:, j], model.predict(X)[:, j]) for j in (0, 1)]
    assert 0.6 < min(recalls) <= max(recalls) < 0.9
    assert not model.predict(X)[:, 2].any()
    risk = model.predict_proba(X)[:, 0]
    assert log_loss(y, risk, sample_weight=1 / np.bincount(y)[1 * y]) < 0.6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {0: 2}}, "ambiguous"),
        ({"class_weight": "balanced", "early_stopping": True}, "early_stopping=False"),
    ],
)
def test_weights_that_several_labels_cannot_take(tags, options, message):
    with pytest.raises(ValueError, match=message):
        sl.LinearLossClassifier(**options).fit(*tags)


def test_a_frame_of_labels_keeps_its_names(tags):
    X, Y = tags
    model = pickle.loads(pickle.dumps(sl.LinearLossClassifier(random_state=0).fit(X, Y)))
    assert model.partial_fit(X, Y.to_numpy()).classes_.tolist() == ["sport", "art", "law"]
    for method in model.partial_fit, model.score, model.loss_samples:
        with pytest.raises(ValueError, match="same order"):
            method(X, Y[["art", "sport", "law"]])
    with pytest.raises(ValueError, match="same order"):
        model.fit(X, Y, X_val=X, y_val=Y[["art", "sport", "law"]])
    for scoring in "f1_macro", "roc_auc":
        named, plain = (cross_val_score(model, X, y, scoring=scoring) for y in (Y, Y.to_numpy()))
        np.testing.assert_allclose(named, plain)
    assert model.fit(X, Y.to_numpy()).classes_.tolist() == [0, 1, 2]


def test_the_parameters_of_a_named_loss_can_be_set():
    model = sl.LinearLossClassifier("focal").set_params(loss__gamma=1)
    assert model.get_params()["loss__gamma"] == 1
    grid = {"loss": ["generalized_cross_entropy"], "loss__q": [0.3]}
    search = GridSearchCV(model, grid, cv=2).fit(*load_iris(return_X_y=True))
    assert search.best_estimator_.loss_.q == 0.3
    with pytest.raises(ValueError, match="Invalid parameter 'gamma'"):
        model.set_params(loss="hinge", loss__gamma=1)
    with pytest.raises(ValueError, match=r"losses\.Focal\(\)"):
        sl.LinearLossClassifier(np.exp).set_params(loss__gamma=1)


@pytest.mark.parametrize("fitted_on", [object, int])
@pytest.mark.parametrize("scored_on", [object, int])
def test_integers_held_as_objects_can_be_scored(fitted_on, scored_on):
    X, y = load_iris(return_X_y=True)
    model = sl.LinearLossClassifier().fit(X, pd.Series(y, dtype=fitted_on))
    assert model.score(X, pd.Series(y, dtype=scored_on)) == (model.predict(X) == y).mean() > 0.9


def test_a_polars_column_of_128_bit_integers():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"a": pl.Series([0, 1, 2, 3], dtype=pl.Int128), "b": [0.0, 1, 0, 1]})
    found, expected = (
        sl.LinearLossClassifier().fit(X, [0, 0, 1, 1]).decision_function(X)
        for X in (frame, frame.cast(pl.Float64))
    )
    np.testing.assert_array_equal(found, expected)
