"""Users' losses that are faulty, edited, or defined where workers cannot import them."""

import re

import numpy as np
import pytest
from scipy.special import expit, logsumexp

from sklearn_losses import LinearLossClassifier, LinearLossRegressor, losses
from tests.setups import CLASSIFIERS, SUPERVISED, each, run_python


def fail(argument):
    raise KeyError("oops")


FAULTS = {
    "NaN": {"value": lambda a: np.log(a)},
    "shape": {"value": lambda a: np.mean(a**2)},
    "KeyError.*oops": {"value": fail},
    "does not match": {"value": lambda a: (1 - a) ** 2, "derivative": lambda a: 2 * (1 - a)},
}
MULTICLASS_FAULTS = {
    "NaN": {"value": lambda y, scores: np.log(scores[:, 0])},
    "shape": {"value": lambda y, scores: scores**2},
    "KeyError.*oops": {"value": lambda y, scores: fail(y)},
    "does not match": {
        "value": lambda y, scores: (scores**2).sum(axis=1),
        "derivative": lambda y, scores: scores,
    },
}


def faulty(base, formulas):
    return type("Faulty", (base,), {name: staticmethod(f) for name, f in formulas.items()})()


@each(SUPERVISED)
def test_a_faulty_loss_is_named_with_its_fault(setup):
    base = losses.ResidualLoss if setup.regressor else losses.MarginLoss
    for cause, formulas in FAULTS.items():
        with pytest.raises(ValueError, match=f"Faulty.*{cause}"):
            setup.make(loss=faulty(base, formulas)).fit(*setup.data())
    with pytest.raises(ValueError, match=r"loss fail raised KeyError"):
        setup.make(loss=fail).fit(*setup.data())


@each(CLASSIFIERS)
def test_a_faulty_multiclass_loss_is_named_with_its_fault(setup):
    for cause, formulas in MULTICLASS_FAULTS.items():
        with pytest.raises(ValueError, match=f"Faulty.*{cause}"):
            setup.make(loss=faulty(losses.MulticlassLoss, formulas)).fit(*setup.data(classes=3))


@each([setup for setup in SUPERVISED if setup.regressor])
def test_a_loss_that_is_nan_only_far_out_is_named(setup):
    def bounded(residual):
        return np.where(np.abs(residual) < 100, residual**2, np.nan)

    X, y = setup.data()
    y[0] = 1e6
    with pytest.raises(ValueError, match=r"bounded.*NaN"):
        setup.make(loss=bounded).fit(X, y)


def cross_entropy(y, scores):
    return logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]


def logistic(y, score):
    return np.logaddexp(0, score) - y * score


@each(SUPERVISED)
def test_a_loss_that_uses_a_statistic_of_its_batch_is_refused(setup):
    shared = [
        lambda a: (1 - a) ** 2 / (1 + a.std()),
        lambda a: (1 - a) ** 2 / len(a),
        lambda a: (1 - a) ** 2 + 1e-3 * a.max(axis=0),
        lambda y, score: np.logaddexp(0, score[y <= y.min()].mean() - score) * y,
        lambda y, score: (y - score) ** 2 / y.mean(),
    ]
    if not setup.regressor:
        formulas = (
            lambda y, scores: cross_entropy(y, scores - scores.mean(axis=0)),
            lambda y, scores: cross_entropy(y, scores) / np.bincount(y)[y],
        )
        shared += [faulty(losses.MulticlassLoss, {"value": f}) for f in formulas]
    for loss in shared:
        with pytest.raises(ValueError, match="may depend on that row alone"):
            setup.make(loss=loss).fit(*setup.data())


@each(SUPERVISED)
def test_a_wrong_shape_is_described_without_the_shapes_of_the_probes(setup):
    X, y = setup.data()
    faults = {
        "a single number": lambda y, score: np.mean((y - score) ** 2),
        "too few numbers": lambda y, score: ((y - score) ** 2).sum(axis=-1),
        "a list": lambda a: list(a**2),
        "flattened": lambda a: np.ravel(a**2),
        "use sample_weight": lambda y, score: np.ones(1234) * (y - score) ** 2,
    }
    for cause, loss in faults.items():
        with pytest.raises(ValueError, match=cause) as caught:
            setup.make(loss=loss).fit(X, y)
        assert not re.search(r"\(\d+, ?\d+", str(caught.value))


def clipped_log_loss(y, p):
    p = np.clip(p, 1e-7, 1 - 1e-7)
    return -y * np.log(p) - (1 - y) * np.log(1 - p)


@each(CLASSIFIERS)
def test_a_loss_of_a_probability_is_told_that_it_gets_a_score(setup):
    for loss in (
        lambda y, p: (y - p) ** 2,
        lambda y, p: 1e-9 * np.abs(y - p),
        lambda y, p: (0.05 + 0.9 * y - p) ** 2,
        lambda y, p: -y * np.log(p) - (1 - y) * np.log(1 - p),
        clipped_log_loss,
    ):
        with pytest.raises(ValueError, match=r"a score, not a probability.*cut at 0"):
            setup.make(loss=loss).fit(*setup.data(classes=2))


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, score: np.where(y == 1, 1000, 1) * logistic(y, score),
        lambda y, score: logistic(y, score + np.log(1e-4)),
        lambda y, score: np.maximum(0, 1 - (2 * y - 1) * (score - 3)),
        lambda y, score: (y - expit(score)) ** 2,
        lambda y, score: (y - 0.2 - score) ** 2,
    ],
    ids=["costs", "adjusted logit", "adjusted hinge", "brier", "uneven targets"],
)
def test_a_loss_that_decides_at_another_chance_than_one_half_is_fitted(loss):
    X = np.linspace(-1, 1, 40)[:, None]
    model = LinearLossClassifier(loss, alpha=1e-3).fit(X, X[:, 0] > 0)
    assert model.predict([[-5.0], [5.0]]).tolist() == [False, True]


def test_squared_error_from_0_and_1_is_fitted_where_the_highest_score_decides():
    X = np.eye(3).repeat(5, axis=0)
    model = LinearLossClassifier(lambda y, score: (y - score) ** 2).fit(X, X.argmax(axis=1))
    assert model.predict(np.eye(3)).tolist() == [0, 1, 2]


def test_losses_that_differ_only_far_out_are_not_confused():
    y = np.append(np.tile([-1.0, 1.0], 50), np.full(10, 1e4))
    for delta in 800, 100:
        model = LinearLossRegressor(losses.Huber(delta), solver="sgd", random_state=0)
        # The 100 near rows pull with their residuals, and the 10 far ones with delta each.
        assert model.fit(np.zeros((110, 1)), y).intercept_ == pytest.approx(delta / 10, rel=0.2)


NOTEBOOK = """
import numpy as np
from sklearn.model_selection import cross_validate
from sklearn_losses import LinearLossRegressor, losses

X, y = np.zeros((404, 1)), np.tile(np.linspace(0, 1, 101), 4)
for quantile in 0.2, 0.8:
    class Pinball(losses.ResidualLoss):
        @staticmethod
        def value(residual):
            return np.maximum(quantile * residual, (quantile - 1) * residual)

    def pinball(residual):
        return Pinball.value(residual)

    for loss, solver in (Pinball(), "sgd"), (pinball, "lbfgs"):
        model = LinearLossRegressor(loss, solver=solver, random_state=0)
        found = cross_validate(model, X, y, cv=2, n_jobs=2, return_estimator=True)
        for fitted in *found["estimator"], model.fit(X, y):
            print(fitted.intercept_)
"""


def test_a_loss_of_the_main_module_works_in_workers_and_after_an_edit():
    intercepts = np.array(run_python("-c", NOTEBOOK).split(), float)
    np.testing.assert_allclose(intercepts, [0.2] * 6 + [0.8] * 6, atol=0.03)
