"""Probabilities agree with `predict` where that is cheap, and are the true chances elsewhere."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp, softmax
from sklearn.metrics import log_loss

import sklearn_losses as sl
from sklearn_losses import losses
from sklearn_losses._estimators import saving

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8000, 3))
RISK = expit(2 * X[:, 0] - 1.8)
Y = RNG.random(len(X)) < RISK
CHANCES = softmax(1.5 * X + [0, -1.5, -3], axis=1)
CLASSES = (np.log(CHANCES) + RNG.gumbel(size=X.shape)).argmax(axis=1)


def costly_misses(y, score):
    return np.where(y == 1, 5 * np.logaddexp(0, -score), np.logaddexp(0, score))


class LogitAdjusted(losses.MulticlassLoss):
    """Its scores decide as if the classes were equally common (Menon et al., 2021)."""

    @staticmethod
    def value(y, scores):
        adjusted = scores + np.log(CHANCES.mean(axis=0))
        return logsumexp(adjusted, axis=1) - adjusted[np.arange(len(y)), y]


def fitted(kind, loss, y):
    model = sl.LinearLossClassifier(loss, random_state=0)
    if kind == "network":
        model = sl.MLPLossClassifier(loss, hidden_layer_sizes=(4,), alpha=1e-4, random_state=0)
        return model.set_params(solver="lbfgs", tol=1e-3).fit(X, y)
    if kind == "partitions":
        return model.fit(pytest.importorskip("dask.array").from_array(X, chunks=(4000, 3)), y)
    if kind == "stream":
        for rows in np.split(np.arange(len(X)), 40):
            model.partial_fit(X[rows], y[rows], classes=np.unique(y))
        return model
    return model.fit(X, y)


KINDS = ["linear", "network", "partitions", "stream"]


@pytest.mark.parametrize("kind", KINDS)
def test_unequal_costs_move_the_decision_and_not_the_probabilities(kind):
    model = fitted(kind, costly_misses, Y)
    found = model.predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(Y.mean(), abs=0.015)
    assert np.abs(found - RISK).mean() < 0.02
    assert (model.predict(X) == (RISK > 1 / 6)).mean() > 0.95
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X)[:, 1], found)


@pytest.mark.parametrize("kind", KINDS)
def test_a_logit_adjusted_loss(kind):
    model = fitted(kind, LogitAdjusted(), CLASSES)
    assert_allclose(model.predict_proba(X).mean(axis=0), CHANCES.mean(axis=0), atol=0.015)
    assert log_loss(CLASSES, model.predict_proba(X)) < 1.02 * log_loss(CLASSES, CHANCES)
    assert (model.predict(X) == (CHANCES / CHANCES.mean(axis=0)).argmax(axis=1)).mean() > 0.9


def test_huber_gives_a_rare_class_more_than_one_half():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(50_000, 5))
    risk = expit(3 * Z[:, 0] - 7)
    model = sl.LinearLossClassifier("huber").fit(Z, rng.random(len(Z)) < risk)
    likely = risk > 0.8
    assert model.predict_proba(Z[likely])[:, 1].mean() == pytest.approx(
        risk[likely].mean(), abs=0.04
    )
    assert not model.predict(Z[likely]).any()


@pytest.mark.parametrize("kind", KINDS)
def test_each_label_is_settled_alone(kind):
    rare = np.random.default_rng(1).random(len(X)) < (risk := expit(4 * X[:, 1] - 8))
    model = fitted(kind, "huber", np.column_stack([CLASSES == 0, rare]))
    found = model.predict_proba(X)
    assert_array_equal(found[:, 0] > 0.5, model.predict(X)[:, 0])
    if kind != "network":  # which can bend its scores, and so predicts the rare label
        assert not model.predict(X)[risk > 0.8, 1].all()
    assert found[risk > 0.8, 1].mean() > 0.7


@pytest.mark.parametrize(("cost", "agrees"), [(1.1, True), (1.5, True), (3, False), (10, False)])
def test_agreement_is_kept_where_it_costs_under_one_percent(cost, agrees):
    def loss(y, score):
        return np.where(y == 1, cost * np.logaddexp(0, -score), np.logaddexp(0, score))

    model = sl.LinearLossClassifier(loss).fit(X, Y)
    predicted, found = model.predict(X), model.predict_proba(X)[:, 1]
    free = expit(model.score_multiplier_ * model.decision_function(X) + model.score_offset_)
    held = np.where(predicted == (free > 0.5), free, 0.5)
    assert (held != free).any()
    assert (log_loss(Y, held) < 1.01 * log_loss(Y, free)) == agrees
    assert_allclose(found, held if agrees else free, atol=1e-3)
    assert ((found > 0.5) == predicted).all() == agrees


def test_a_model_of_format_2_agrees_as_it_did(monkeypatch):
    model = fitted("linear", costly_misses, Y)
    del model._agreement_slack
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 2)
        saved = pickle.dumps(model)
    old = pickle.loads(saved)
    assert_array_equal(old.predict_proba(X)[:, 1] > 0.5, old.predict(X))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (costly_misses, Y),
        (LogitAdjusted(), CLASSES),
        ("huber", np.column_stack([X[:, 0] + X[:, 1] > 0, X[:, 2] > 2])),
    ],
    ids=["two classes", "three classes", "several labels"],
)
def test_onnx_follows(loss, y, dtype):
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("sklearn_losses.onnx")
    model, rows = fitted("linear", loss, y), X.astype(dtype)
    graph = to_onnx(model, rows[:1], options={"zipmap": False}).SerializeToString()
    labels, found = runtime.InferenceSession(graph).run(None, {"X": rows})
    assert (labels != (found > 0.5 if y.ndim == 2 else found.argmax(axis=1))).any()
    assert_array_equal(labels, model.predict(rows))
    assert_allclose(found, model.predict_proba(rows), rtol=1e-3, atol=1e-6)
