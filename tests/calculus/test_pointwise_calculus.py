"""What is read from the values of a loss of the target and the score."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq, minimize_scalar

from sklearn_losses import losses
from sklearn_losses._calculus.frame import Probes, find_frame
from sklearn_losses._calculus.pointwise import PointwiseCalculus, checked_value

from ..reference import percentage_error

RNG = np.random.default_rng(0)
Y, SCORES = RNG.gamma(2, size=(60, 1)), RNG.normal(size=(60, 1))
PROBES = Probes(np.sort(Y[:, 0]), np.full(60, 1 / 60))


def calculus_of(function, probes=PROBES):
    loss = function if isinstance(function, losses.Loss) else losses.PointwiseFunction(function)
    frame = find_frame(checked_value(loss), probes, np.ptp(probes.targets) / 6)
    return PointwiseCalculus(loss, frame, frame.middle).examined(probes.targets)


def bent(y, score):
    """Curved on both sides of a kink that moves with y."""
    return np.abs(np.log(y) - score) + np.exp(score) / y


@pytest.mark.parametrize("unit", [1e-6, 1, 1e8])
def test_the_frame_of_poissons_loss_lies_between_two_expectiles(unit):
    y = unit * PROBES.targets

    def log_expectile(e):
        balance = lambda m: np.where(y > m, e, 1 - e) @ (y - m)  # noqa: E731
        return np.log(brentq(balance, y[0], y[-1], xtol=1e-30))

    frame = calculus_of(lambda y, s: np.exp(s) - y * s, PROBES._replace(targets=y)).frame
    assert frame.middle == pytest.approx(np.log(y.mean()), abs=1e-3)
    assert frame.unit == pytest.approx((log_expectile(0.8) - log_expectile(0.2)) / 2, rel=1e-3)
    assert frame.height == pytest.approx(y.mean() * frame.unit**2, rel=0.03)


@pytest.mark.parametrize("unit", [1e-4, 1, 1e6])
@pytest.mark.parametrize(
    ("loss", "convex", "kinked"),
    [
        (losses.Poisson(), True, False),
        (losses.Gamma(), True, False),
        (losses.Tweedie(), True, False),
        (losses.Tweedie(3), False, False),
        (lambda y, s: np.exp(s) - y * s, True, False),
        (lambda y, s: (1 - s / y) ** 2, True, False),
        (lambda y, s: np.maximum(np.abs(1 - s / y) - 0.1, 0) ** 2, True, False),
        (lambda y, s: np.log1p((1 - s / y) ** 2), False, False),
        (percentage_error, True, True),
        (bent, True, True),
    ],
)
def test_convexity_and_kinks_are_read_from_the_values(loss, convex, kinked, unit):
    calculus = calculus_of(loss, PROBES._replace(targets=unit * PROBES.targets))
    assert (calculus.convex, calculus.kinked) == (convex, kinked)


def test_numerical_slopes_keep_their_digits_far_from_the_target():
    y = np.array([[1.0], [1e12]])
    straight = calculus_of(lambda y, score: np.abs(y - score))
    slopes = straight.value_and_slope(y, 0 * y)[1] * straight.height / straight.unit
    assert_allclose(slopes, [[1], [-1]], rtol=1e-6)
    steep = calculus_of(bent)
    with np.errstate(all="ignore"):
        slopes = steep.value_and_slope(y, 0 * y + 60)[1] * steep.height / steep.unit
    assert_allclose(slopes, 1 + np.exp(steep.centre + 60 * steep.unit) / y, rtol=1e-6)


def least(function, near):
    """Of a convex function of one number, by golden sections."""
    return minimize_scalar(function, bracket=(near, near + 0.1), method="golden", tol=1e-12)


@pytest.mark.parametrize("smoothing", [0.01, 30.0])
@pytest.mark.parametrize("loss", [percentage_error, bent])
def test_the_envelope_is_that_of_a_plain_search_in_each_row(loss, smoothing):
    calculus = calculus_of(loss)
    with np.errstate(all="ignore"):
        values, slopes = calculus.envelope(Y, 3 * SCORES, np.array([smoothing]))
    for i in range(0, 60, 3):
        y, start = Y[i : i + 1], 3 * SCORES[i, 0]
        best = least(
            lambda p, y=y, start=start: (
                calculus.value(y, np.array([[p]]))[0, 0] + (p - start) ** 2 / (2 * smoothing)
            ),
            start,
        )
        assert values[i, 0] == pytest.approx(best.fun, abs=1e-6)
        assert start - smoothing * slopes[i, 0] == pytest.approx(
            best.x, abs=1e-3
        )  # the root of that


@pytest.mark.parametrize(
    "loss",
    [losses.Poisson(), losses.Gamma(), losses.Tweedie(), lambda y, s: np.exp(s) - y * s, bent],
)
def test_the_gap_to_a_tangent_is_never_too_small_nor_much_too_large(loss):
    calculus = calculus_of(loss)
    with np.errstate(all="ignore"):
        wanted = calculus.value_and_slope(Y, SCORES + 0.3 * np.cos(50 * Y))[1]
        values, gaps = calculus.conjugate_gap(Y, SCORES, wanted)
        extremes = [calculus.nearest_slopes(Y, 0 * Y + side) for side in (-50, 50)]
        assert all(np.isfinite(calculus.conjugate_gap(Y, SCORES, u)[1]).all() for u in extremes)
    exact = []
    for y, score, u, value in zip(Y, SCORES[:, 0], wanted[:, 0], values[:, 0]):
        tilted = lambda p, y=y, u=u: calculus.value(y[None], np.array([[p]]))[0, 0] - u * p  # noqa: E731
        exact.append(value - u * score - least(tilted, score).fun)
    assert (gaps[:, 0] >= np.array(exact) - 1e-9).all()
    assert gaps.sum() < 3 * sum(exact)
