"""Users' losses that are faulty, edited, or defined where workers cannot import them."""

import numpy as np
import pytest

from sklearn_losses import LinearLossRegressor, losses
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
