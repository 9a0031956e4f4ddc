"""Losses of the target and the score: their formulas, levels and ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

from sklearn_losses import losses

from ..reference import MORE_RESIDUAL

RNG = np.random.default_rng(0)
Y, SCORES = RNG.gamma(2, size=(60, 1)), RNG.normal(size=(60, 1))
DEVIANCES = [(losses.Poisson(), 1), (losses.Gamma(), 2)]
DEVIANCES += [(losses.Tweedie(power), power) for power in (1, 1.2, 1.5, 2, 3)]


@pytest.mark.parametrize(("loss", "power"), DEVIANCES, ids=repr)
def test_a_deviance_is_half_of_scikit_learns_and_has_its_derivatives(loss, power):
    y = Y * (power >= 2 or Y > 1)
    expected = mean_tweedie_deviance(y, np.exp(SCORES), power=power) / 2
    assert loss(y, SCORES).mean() == pytest.approx(expected, rel=1e-12)
    below, at, above = (loss(y, SCORES + step)[:, None] for step in (-1e-4, 0, 1e-4))
    assert_allclose(loss.formula("derivative")(y, SCORES), (above - below) / 2e-4, atol=1e-6)
    assert_allclose(
        loss.formula("curvature")(y, SCORES), (above + below - 2 * at) / 1e-8, atol=1e-4
    )


@pytest.mark.parametrize("name", MORE_RESIDUAL)
def test_a_residual_loss_has_its_formula_and_derivatives(name):
    loss, formula = type(losses.get(name))(0.3), MORE_RESIDUAL[name][0]
    r = np.append(SCORES, [-1e4, 1e4])
    assert_allclose(loss(r, 0 * r), formula(r, 0.3), rtol=1e-12)
    below, at, above = (formula(SCORES + step, 0.3) for step in (-1e-4, 0, 1e-4))
    assert_allclose(loss.formula("derivative")(SCORES), (above - below) / 2e-4, atol=1e-6)
    assert_allclose(loss.formula("curvature")(SCORES), (above + below - 2 * at) / 1e-8, atol=1e-5)


def test_a_list_of_quantiles_sums_the_loss_of_each():
    scores, levels = RNG.normal(size=(60, 2)), [0.1, 0.7]
    expected = sum(mean_pinball_loss(Y, s, alpha=q) for s, q in zip(scores.T, levels))
    assert losses.Quantile(levels)(Y[:, 0], scores).mean() == pytest.approx(expected)


@pytest.mark.parametrize("levels", [[0.9, 0.1], [0.5, 0.5], [], [[0.5]], ["a"], [0.5, 1.0]])
def test_levels_must_rise_within_the_range(levels):
    with pytest.raises(ValueError, match="quantile of Quantile must be"):
        losses.Quantile(levels).resolved()


def test_margin_and_residual_losses_are_pointwise():
    assert all(isinstance(losses.get(name), losses.PointwiseLoss) for name in ("hinge", "huber"))


@pytest.mark.parametrize(
    ("interval", "accepted"),
    [("[0, 1]", [0, 0.5, 1]), ("(0, 1)", [0.5]), ("[-1e0, .5)", [-1, 0]), ("(0,inf)", [0.5, 1])],
)
def test_y_range_is_an_interval(interval, accepted):
    loss, y = (
        type("Own", (losses.PointwiseLoss,), {"y_range": interval})(),
        np.array([-1, 0, 0.5, 1]),
    )
    assert y[loss.accepts(y)].tolist() == accepted
