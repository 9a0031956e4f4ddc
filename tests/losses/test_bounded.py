"""The bounded losses, against their formulas written out."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from sklearn_losses import losses

RNG = np.random.default_rng(0)
SCORES, LABELS = 2 * RNG.standard_normal((40, 3)), RNG.integers(3, size=40)
FORMULAS = [  # of the true class's probability and the margin
    (losses.get("generalized_cross_entropy"), lambda p, m: (1 - p**0.7) / 0.7),
    (losses.GeneralizedCrossEntropy(0.2), lambda p, m: (1 - p**0.2) / 0.2),
    (losses.get("sigmoid"), lambda p, m: 1 - p),
    (losses.get("ramp"), lambda p, m: np.clip(1 - m, 0, 2)),
]


@pytest.mark.parametrize(("loss", "formula"), FORMULAS, ids=[repr(pair[0]) for pair in FORMULAS])
class TestEachLoss:
    def test_two_classes(self, loss, formula):
        margin = np.append(SCORES[:, 0], [-1e6, 1e6])
        expected = formula(expit(margin), margin)
        np.testing.assert_allclose(loss(np.ones(42), margin), expected, atol=1e-12)
        value, derivative = loss.formula("value"), loss.formula("derivative")
        numerical = (value(margin + 1e-6) - value(margin - 1e-6)) / 2e-6
        np.testing.assert_allclose(derivative(margin), numerical, atol=1e-6)

    def test_three_classes_are_coupled(self, loss, formula):
        true = np.eye(3, dtype=bool)[LABELS]
        margin = SCORES[true] - np.where(true, -np.inf, SCORES).max(axis=1)
        expected = formula(softmax(SCORES, axis=1)[true], margin)
        np.testing.assert_allclose(loss(LABELS, SCORES), expected, atol=1e-12)
        changes = [loss(LABELS, SCORES + e) - loss(LABELS, SCORES - e) for e in 1e-6 * np.eye(3)]
        slopes = loss.for_classes(3).formula("derivative")(LABELS, SCORES)
        np.testing.assert_allclose(slopes.T, np.divide(changes, 2e-6), atol=1e-6)

    def test_float32_and_extreme_scores(self, loss, formula):
        for scores in SCORES, SCORES[:, :1]:
            values = loss(LABELS % 2, (1e6 * scores).astype(np.float32))
            assert values.dtype == np.float32
            assert 0 <= values.min() < values.max() <= formula(0.0, -9) + 1e-6


@pytest.mark.parametrize("step", [0.1, 1.0, 10.0])
def test_no_point_beats_the_proximal_point_of_the_coupled_ramp(step):
    ramp = losses.Ramp().for_classes(3)

    def objective(points):
        return ramp(LABELS, points) + ((points - SCORES) ** 2).sum(axis=1) / (2 * step)

    best = objective(ramp.prox(LABELS, SCORES, step))
    for move in (
        np.random.default_rng(1).normal(size=(300, 3)) * np.geomspace(0.01, 2, 300)[:, None]
    ):
        assert (best <= objective(SCORES + move) + 1e-9).all()


def test_q_is_checked():
    with pytest.raises(ValueError, match="q of GeneralizedCrossEntropy"):
        losses.GeneralizedCrossEntropy(0)(LABELS, SCORES)
